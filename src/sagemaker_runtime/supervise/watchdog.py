"""Shows where a hung job is stuck, with no hook in the user's processes."""

from __future__ import annotations

import contextlib
import signal

import psutil

from sagemaker_runtime import log
from sagemaker_runtime.supervise import tree

_PER_PROCESS = 2.0


def dump_stacks(pid: int, silent_for: float) -> None:
    """Abort each Python process in turn: `faulthandler` then prints all its threads' stacks.

    All are frozen first, so that none reacts to the death of another and no two dumps mix.
    """
    log.error(f"No output for {silent_for:g} s. Aborting each Python process to show its stack.")
    with contextlib.suppress(psutil.Error):
        processes = [psutil.Process(pid), *tree.descendants(pid)]
        tree.signal_each(processes, signal.SIGSTOP)
        for process in filter(tree.is_python, processes):
            _abort(process)
        tree.signal_each(processes, signal.SIGKILL)


def _abort(process: psutil.Process) -> None:
    with contextlib.suppress(psutil.Error, AttributeError, OSError):
        process.rlimit(psutil.RLIMIT_CORE, (0, 0))  # A core of a training process fills the disk.
    tree.signal_each([process], signal.SIGABRT)
    tree.signal_each([process], signal.SIGCONT)
    tree.wait_until(lambda: not tree.is_alive(process), _PER_PROCESS)
