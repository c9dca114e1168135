"""Data-parallel logistic regression with numpy and mpi4py.

Each rank takes a share of the rows, and the gradients are summed. At the end rank 0 checks the
result against training on all rows in one process.
"""

import argparse
import os
from pathlib import Path
from typing import Callable

import numpy as np
from mpi4py import MPI

ROWS, FEATURES = 4000, 20


def fit(x: np.ndarray, y: np.ndarray, steps: int, add_up: Callable) -> np.ndarray:
    weights = np.zeros(FEATURES)
    for _ in range(steps):
        errors = 1 / (1 + np.exp(-x @ weights)) - y
        weights -= add_up(x.T @ errors) / ROWS
    return weights


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=50)
    steps = parser.parse_args().steps

    random = np.random.default_rng(0)
    x = random.normal(size=(ROWS, FEATURES))
    y = x @ random.normal(size=FEATURES) + random.normal(size=ROWS) > 0

    world = MPI.COMM_WORLD
    share = slice(world.rank, None, world.size)
    print(f"rank {world.rank} of {world.size} is on {os.environ['SM_CURRENT_HOST']}")
    weights = fit(x[share], y[share], steps, world.allreduce)
    if world.rank == 0:
        np.testing.assert_allclose(weights, fit(x, y, steps, lambda gradient: gradient))
        print(f"same model as one process; accuracy = {np.mean((x @ weights > 0) == y):.3f}")
        np.save(Path(os.environ["SM_MODEL_DIR"], "weights.npy"), weights)


if __name__ == "__main__":
    main()
