"""Makes a rank's Python exit once it has failed. Importing this is what turns it on.

Left alone, it would wait for its threads, for its child processes and in MPI_Finalize, while the
other ranks wait for it. This file runs in the user's process, and imports nothing of ours.
"""

from __future__ import annotations

import atexit
import contextlib
import gc
import io
import os
import sys
import time
from types import FrameType, TracebackType

_PATIENCE = 1.5
_RUNS_THE_SCRIPT = ("<module>", "_run_module_as_main")
_JOINS_THREADS, _JOINS_PROCESSES = "_shutdown", "_exit_function"
_JOINS_POOLS = "_python_exit"  # Python 3.8 does this among the exit functions.

status = 0


def fail(code: int) -> None:
    """Call this from the main thread, as the script ends."""
    import threading

    global status
    if code and not status:
        status = code
        threading.Thread(target=_end_waits, args=[threading.get_ident()], daemon=True).start()


def _on_exception(
    kind: type[BaseException], error: BaseException, traceback: TracebackType | None
) -> None:
    _usual_hook(kind, error, traceback)
    # A script may also call the hook by itself, and go on.
    if getattr(sys, "last_value", None) is error and _task(sys._getframe()) not in _RUNS_THE_SCRIPT:
        fail(130 if isinstance(error, KeyboardInterrupt) else 1)


def _task(frame: FrameType) -> str:
    while frame.f_back:
        frame = frame.f_back
    return frame.f_code.co_name


def _end_waits(main_thread: int) -> None:
    """The script's own exit functions may take their time, since they may be saving."""
    while True:
        time.sleep(_PATIENCE)  # Python gives no word of what it waits for.
        frame = sys._current_frames().get(main_thread)
        task = frame and _task(frame)
        multiprocessing = sys.modules.get("multiprocessing")
        children = multiprocessing.active_children() if multiprocessing else []
        if children and task in (_JOINS_THREADS, _JOINS_PROCESSES, _JOINS_POOLS):
            for child in children:
                child.kill()
        elif task == _JOINS_THREADS:
            atexit._run_exitfuncs()
            _exit_now()
        elif task == _JOINS_POOLS:
            _exit_now()


def _skip_mpi_finalize() -> None:
    if status and "OMPI_COMM_WORLD_RANK" in os.environ:
        _exit_now()


def _exit_now() -> None:
    buffered = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
    for file in (each for each in gc.get_objects() if type(each) in buffered):
        with contextlib.suppress(OSError, ValueError):
            file.flush()
    os._exit(status)


_usual_hook, sys.excepthook = sys.excepthook, _on_exception
atexit.register(_skip_mpi_finalize)  # Registered first, so that the script's own run before it.
