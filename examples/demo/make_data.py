"""Write a small data set: points on three interleaved spiral arms, labelled by arm."""

import sys
from pathlib import Path

import numpy as np


def spirals(count: int, seed: int) -> np.ndarray:
    random = np.random.default_rng(seed)
    arm, radius = random.integers(3, size=count), random.uniform(0.1, 1, count)
    angle = 2 * np.pi * arm / 3 + 4 * radius + random.normal(0, 0.3, count)
    return np.column_stack([radius * np.cos(angle), radius * np.sin(angle), arm])


if __name__ == "__main__":
    for seed, (channel, count) in enumerate({"train": 1500, "test": 500}.items()):
        folder = Path(sys.argv[1], channel)
        folder.mkdir(parents=True, exist_ok=True)
        np.savetxt(folder / "points.csv", spirals(count, seed), delimiter=",", fmt="%.5f")
