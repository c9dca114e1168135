"""Our time and memory at a usual size of work, and at ten times that."""

from __future__ import annotations

import contextlib
import os
import threading
from pathlib import Path
from typing import Iterator

import cases
import psutil
from harness import Side

from support.jobs import tarball


def log(side: Side, times: int) -> float:
    return side.seconds(f"import os\nfor _ in range({1600 * times}): os.write(1, bytes(65536))")


def tarball_size(side: Side, times: int) -> float:
    return _unpacking(side, {"weights": os.urandom(20_000_000 * times)})


def file_count(side: Side, times: int) -> float:
    return _unpacking(side, {f"d{n // 100}/f{n}": "x" for n in range(2000 * times)})


def hosts(side: Side, times: int) -> float:
    return cases.mpi(side, hosts=2 * times)


def _unpacking(side: Side, files: dict[str, bytes] | dict[str, str]) -> float:
    source = side.folder / "source.tar.gz"
    source.write_bytes(tarball({"train.py": "import time; time.sleep(0.05)", **files}))
    side.job.set(sagemaker_submit_directory=source)
    return side.seconds()


@contextlib.contextmanager
def peak_memory_of_train() -> Iterator[list[float]]:
    """Yields a list whose item is, in the end, the highest peak in MB of any `train` process."""
    peak, over = [0.0], threading.Event()

    def watch() -> None:
        while not over.wait(0.02):
            for process in psutil.Process().children(recursive=True):
                with contextlib.suppress(psutil.Error, OSError, IndexError):
                    if process.name() == "train":
                        status = Path(f"/proc/{process.pid}/status").read_text()
                        peak[0] = max(peak[0], int(status.split("VmHWM:")[1].split()[0]) / 1000)

    threading.Thread(target=watch, daemon=True).start()
    yield peak
    over.set()
