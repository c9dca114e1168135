"""`sagemaker-runtime run`: one job, from its request to its run folder."""

from __future__ import annotations

import argparse
import os

from sagemaker_runtime import console
from sagemaker_runtime.host import backends, options
from sagemaker_runtime.host.runfolder import Result, RunFolder
from sagemaker_runtime.supervise import stops

_TICK = 0.1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_job_arguments(parser)


def main(given: argparse.Namespace) -> int:
    spec = options.job_spec(given)
    backend = backends.create(given.backend or "local", show_output=True)
    with stops.handled():
        with stops.interrupting():
            backend.start([spec])
        while not (ended := backend.poll(_TICK)):
            if stops.received():
                backend.stop(spec)
        signum = stops.received()
    ((_, result),) = ended
    _print_result(result, RunFolder(spec.out))
    if result.status == "Completed":
        return 0
    return 128 + signum if signum else result.exit_code or 1


def _print_result(result: Result, folder: RunFolder) -> None:
    lines = [f"Status: {result.status}, in {result.seconds:.1f} s"]
    if result.failure_reason:
        lines.append(f"Cause:  {result.failure_reason.splitlines()[0]}")
    if folder.model.exists():
        lines.append(f"Model:  {shown(folder.model)}")
    lines.append(f"Logs:   {shown(folder.logs)}")
    console.STREAMS[console.STDOUT].write_line(os.fsencode("\n".join(lines)))


def shown(path: os.PathLike[str]) -> str:
    """Relative where that is shorter."""
    relative = os.path.relpath(path)
    return os.fspath(path) if relative.startswith("..") else relative
