"""Print what the profiler costs, as a share of one core.

It is the CPU time that `train` takes beside a sleeping job, with a profile less without one.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SCRIPT = """
import os, sys, time
for _ in range(int(sys.argv[2]) - 1):
    if not os.fork():
        time.sleep(3600)
print(os.getppid())
time.sleep(3600)
"""
WARM_UP = 2.0


def lay_out(base: Path, processes: int, interval: int | None) -> None:
    parameters = {
        "sagemaker_program": "train.py",
        "sagemaker_runtime_profile": json.dumps(interval is not None),
        "processes": str(processes),
    }
    files = {
        "hyperparameters": parameters,
        "inputdataconfig": {},
        "resourceconfig": {"current_host": "algo-1", "hosts": ["algo-1"]},
        "profilerconfig": {"ProfilingIntervalInMilliseconds": interval},
    }
    for folder in ("code", "model", "input/config"):
        (base / folder).mkdir(parents=True)
    (base / "code/train.py").write_text(SCRIPT)
    for name, content in files.items():
        (base / f"input/config/{name}.json").write_text(json.dumps(content))


def cpu_seconds(pid: int) -> float:
    """The scheduler's own count, which is far finer than the ticks that psutil reads."""
    threads = Path(f"/proc/{pid}/task").iterdir()
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e9


def samples(base: Path) -> int:
    return sum(path.read_text().count("\n") for path in base.rglob("profile.jsonl"))


def measure(processes: int, interval: int | None, seconds: float) -> tuple[float, float]:
    """The share of a core that `train` takes, and its samples a second."""
    with tempfile.TemporaryDirectory() as folder:
        base = Path(folder)
        lay_out(base, processes, interval)
        with subprocess.Popen(
            [sys.executable, "-m", "sagemaker_runtime.train"],
            env={**os.environ, "SAGEMAKER_BASE_DIR": folder},
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        ) as train:
            try:
                pid = int(train.stdout.readline())
                time.sleep(WARM_UP)
                spent, taken = cpu_seconds(pid), samples(base)
                time.sleep(seconds)
                return (cpu_seconds(pid) - spent) / seconds, (samples(base) - taken) / seconds
            finally:
                train.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=20, help="for each row (default: 20)")
    seconds = parser.parse_args().seconds
    without, _ = measure(1, None, seconds)
    print("processes  interval  samples/s  share of one core")
    for processes, interval in ((1, 1000), (1, 500), (1, 100), (64, 1000)):
        share, rate = measure(processes, interval, seconds)
        print(f"{processes:9}  {interval:5} ms  {rate:9.1f}  {share - without:17.2%}", flush=True)


if __name__ == "__main__":
    main()
