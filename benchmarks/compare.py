"""`make bench`: us, the toolkit and the floor, interleaved in one run. Prints medians and ratios.

`make bench ARGS="no_op memory"` runs only those. The MPI rows need root, Open MPI and sshd.
"""

from __future__ import annotations

import logging
import os
import shutil
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Callable, NamedTuple

import cases
import growth
from harness import Side

from support.rigs import isolate_environment

ALL = ("ours", "toolkit", "floor")


class Row(NamedTuple):
    title: str
    measure: Callable[[Side], float]
    goal: float | None
    rounds: int = 5
    toolkit_rounds: int | None = None
    """Fewer where the toolkit takes minutes."""
    unit: str = "s"
    sides: tuple[str, ...] = ALL


ROWS = [
    Row("No-op job", cases.no_op, 6, rounds=21),
    Row("Memory beside the script (PSS)", cases.memory, 3.5, unit="MB", sides=ALL[:2]),
    Row("Source from S3", cases.source_from_s3, 1.4, rounds=11),
    Row("Requirements already met", cases.requirements_met, 6, rounds=11),
    Row("Five packages, with uv", cases.five_packages, 5),
    Row("`import_module` of a plain script", cases.import_module, 20),
    Row("1M lines, `capture_error=True`", cases.captured_lines, 15, toolkit_rounds=1),
    Row("The same, buffered on all sides", cases.captured_buffered_lines, 15, toolkit_rounds=1),
    Row("100,000 lines after `ValueError`", cases.lines_after_an_error, 200, toolkit_rounds=1),
    Row(
        "The same, buffered on all sides",
        cases.buffered_lines_after_an_error,
        200,
        toolkit_rounds=1,
    ),
    Row("Two-host MPI job", cases.mpi, 10, rounds=3, toolkit_rounds=1),
    Row(
        "The same, with a failing rank",
        cases.mpi_with_a_failing_rank,
        30,
        rounds=3,
        toolkit_rounds=1,
    ),
    Row("1 GiB of output, plain `train`", cases.gigabyte, None),
    Row("1M unbuffered lines, plain `train`", cases.unbuffered_lines, None, rounds=3),
    Row("Installed size, whole venv", cases.installed_size, None, 1, unit="MB", sides=ALL[:2]),
]
GROWTH = {
    "Log, from 100 MB": growth.log,
    "Tarball, from 20 MB": growth.tarball_size,
    "Files, from 2,000": growth.file_count,
    "MPI hosts, from 2": growth.hosts,
}


def once(measure: Callable[..., float], side: str, *arguments: int) -> float:
    with tempfile.TemporaryDirectory(prefix="bench-") as folder:
        return measure(Side(side, Path(folder)), *arguments)


def compare(row: Row) -> str:
    samples: dict[str, list[float]] = {side: [] for side in row.sides}
    for number in range(row.rounds):
        for side in row.sides:
            if side != "toolkit" or number < (row.toolkit_rounds or row.rounds):
                samples[side].append(once(row.measure, side))
    medians = {side: statistics.median(values) for side, values in samples.items()}
    cells = [f"{medians[side]:.3g} {row.unit}" if side in medians else "" for side in ALL]
    ratio = medians["toolkit"] / medians["ours"]
    goal = f"{row.goal:g}x{'' if ratio >= row.goal else ', missed'}" if row.goal else ""
    return f"| {row.title} | {' | '.join(cells)} | {ratio:.3g}x | {goal} |"


def grow(title: str, measure: Callable[[Side, int], float]) -> str:
    seconds, peaks = [], []
    for times in (1, 10):
        seconds.append(statistics.median(once(measure, "ours", times) for _ in range(3)))
        with growth.peak_memory_of_train() as peak:  # Apart, since watching takes time too.
            once(measure, "ours", times)
        peaks += peak
    time = f"{seconds[0]:.3g} s to {seconds[1]:.3g} s ({seconds[1] / seconds[0]:.1f}x)"
    return f"| {title} | {time} | {peaks[0]:.0f} MB to {peaks[1]:.0f} MB |"


def is_wanted(measure: Callable[..., float]) -> bool:
    name = measure.__name__
    can_make_hosts = os.geteuid() == 0 and shutil.which("mpirun")
    if name.startswith(("mpi", "hosts")) and not can_make_hosts:
        print(f"Left out {name}, which needs root and Open MPI.", file=sys.stderr)
        return False
    return name in sys.argv or len(sys.argv) == 1


def main() -> None:
    from moto.server import ThreadedMotoServer

    isolate_environment()
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    s3 = ThreadedMotoServer(ip_address="127.0.0.1", port=0, verbose=False)
    s3.start()
    os.environ["AWS_ENDPOINT_URL"] = "http://{}:{}".format(*s3.get_host_and_port())
    print("| Work | Ours | Toolkit | Floor | Ratio | Goal |\n|---|---|---|---|---|---|")
    for row in ROWS:
        if is_wanted(row.measure):
            print(compare(row), flush=True)
    print("\n| Ten times the work | Time | Peak memory of `train` |\n|---|---|---|")
    for title, measure in GROWTH.items():
        if is_wanted(measure):
            print(grow(title, measure), flush=True)
    s3.stop()


if __name__ == "__main__":
    main()
