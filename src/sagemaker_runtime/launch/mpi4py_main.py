"""Runs a script as `python -m mpi4py` does, but leaves it to `train` to abort a failed job.

Left alone, a rank that raises waits for ever in MPI_Finalize. mpi4py calls MPI_Abort instead,
and then mpirun kills all ranks within a second, also those that are saving a checkpoint.
Here the rank just exits. This file runs in the user's process, and imports nothing of ours.
"""

import atexit
import contextlib
import gc
import io
import os
import signal
import sys

_status = 0


def _leave(rank: int, keeper: "str | None") -> None:
    if not _status and keeper and os.getpid() == rank:
        # MPI_Finalize comes next, and never returns if another rank has died.
        with contextlib.suppress(OSError):
            os.kill(int(keeper), signal.SIGURG)
    if _status:
        buffered = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
        for file in (each for each in gc.get_objects() if type(each) in buffered):
            with contextlib.suppress(OSError, ValueError):
                file.flush()
        os._exit(_status)


if __name__ == "__main__":
    if sys.path[0] == os.path.dirname(os.path.realpath(__file__)):
        sys.path[0] = os.getcwd()
    from mpi4py.run import run_command_line

    # Registered first, so that the script's own functions run before it.
    atexit.register(_leave, os.getpid(), os.environ.pop("SMRT_KEEPER", None))
    try:
        run_command_line(sys.argv[1:])
    except SystemExit as leaving:
        _status = leaving.code if isinstance(leaving.code, int) else int(leaving.code is not None)
        raise
    except BaseException as error:
        _status = 130 if isinstance(error, KeyboardInterrupt) else 1
        raise
