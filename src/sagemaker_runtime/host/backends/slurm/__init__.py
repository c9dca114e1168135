"""Runs jobs on a Slurm cluster, through submitit. docs/slurm.md describes it."""

from __future__ import annotations

import importlib.util
from typing import TYPE_CHECKING

from sagemaker_runtime.errors import missing_extra

if TYPE_CHECKING:
    from sagemaker_runtime.host.backends import Backend


def create(show_output: bool) -> Backend:
    if importlib.util.find_spec("submitit") is None:
        raise missing_extra("--backend slurm", "slurm")
    from sagemaker_runtime.host.backends.slurm.backend import SlurmBackend

    return SlurmBackend(show_output)
