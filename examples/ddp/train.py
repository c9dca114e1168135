"""PyTorch DistributedDataParallel, on CPUs.

Each rank takes a share of the rows. At the end rank 0 checks the result against training on all
rows in one process.
"""

import argparse
import copy
import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn


def fit(model: nn.Module, x: torch.Tensor, y: torch.Tensor, steps: int) -> float:
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(steps):
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(model(x), y)
        loss.backward()
        optimizer.step()
    return loss.item()


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=50)
    steps = parser.parse_args().steps

    dist.init_process_group("gloo")
    rank, ranks = dist.get_rank(), dist.get_world_size()
    print(f"rank {rank} of {ranks} is on {os.environ['SM_CURRENT_HOST']}")
    torch.manual_seed(0)
    x = torch.randn(256 * ranks, 8)
    y = x.sin().sum(dim=1, keepdim=True)
    model = nn.Sequential(nn.Linear(8, 32), nn.Tanh(), nn.Linear(32, 1))
    alone = copy.deepcopy(model)

    fit(nn.parallel.DistributedDataParallel(model), x[rank::ranks], y[rank::ranks], steps)
    if rank == 0:
        loss = fit(alone, x, y, steps)
        torch.testing.assert_close(model.state_dict(), alone.state_dict())
        print(f"same model as one process; loss = {loss:.4f}")
        torch.save(model.state_dict(), Path(os.environ["SM_MODEL_DIR"], "model.pt"))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
