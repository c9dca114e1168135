"""Measures what a job's processes and their machine use, with psutil."""

from __future__ import annotations

import contextlib
import os
import time
from pathlib import Path
from typing import Mapping

import psutil

from sagemaker_runtime.job import cgroup, machine


class _Member:
    def __init__(self, process: psutil.Process, inherited: int = 0) -> None:
        """`inherited` is the memory that a fork, as of a data loader, shares with its parent."""
        self.process = process
        self._inherited = inherited
        self._reading: dict[str, float] = {}

    def read(self) -> dict[str, float]:
        process, reading = self.process, self._reading
        with process.oneshot():
            cpu, status = sum(process.cpu_times()[:4]), process.status()
            # Most processes sleep, and what has not run has not changed.
            if cpu != reading.get("cpu") or status != psutil.STATUS_SLEEPING:
                reading["memory"] = max(_private_memory(process) - self._inherited, 0)
                with contextlib.suppress(psutil.AccessDenied, AttributeError):  # As on macOS.
                    counters = process.io_counters()
                    reading.update(read=counters.read_bytes, write=counters.write_bytes)
        is_running, is_blocked = status == psutil.STATUS_RUNNING, status == psutil.STATUS_DISK_SLEEP
        reading.update(cpu=cpu, running=is_running, blocked=is_blocked)
        return reading


class Tree:
    """The job's processes. psutil's own `children` reads every process of the machine each time."""

    def __init__(self, with_parent: bool) -> None:
        own = psutil.Process(_own_pid())
        root = (own.parent() if with_parent else None) or own
        self._members = {root.pid: _Member(root)}
        self._seen: set[int] = set()

    def totals(self) -> dict[str, float]:
        """CPU and I/O count from the start, and include the children that were waited for."""
        self._update()
        totals = dict.fromkeys(("cpu", "memory", "running", "blocked", "read", "write"), 0.0)
        for member in self._members.values():
            with contextlib.suppress(psutil.Error, OSError):
                for key, value in member.read().items():
                    totals[key] += value
        return totals

    def _update(self) -> None:
        alive = set(psutil.pids())
        self._members = {pid: member for pid, member in self._members.items() if pid in alive}
        children: dict[int, list[psutil.Process]] = {}
        for pid in alive - self._seen:
            with contextlib.suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                children.setdefault(process.ppid(), []).append(process)
        self._seen = alive
        parents = [member.process for member in self._members.values()]
        for parent in parents:
            for child in children.pop(parent.pid, ()):
                self._members[child.pid] = _Member(child, _inherited(child, parent))
                parents.append(child)


def _own_pid() -> int:
    """In a PID namespace without a /proc of its own, /proc knows us by another id."""
    try:
        return int(os.readlink("/proc/self"))
    except OSError:
        return os.getpid()


def _private_memory(process: psutil.Process) -> int:
    """Less mapped files, which the kernel can drop, and shared memory, which /dev/shm shows."""
    memory = process.memory_info()
    return memory.rss - getattr(memory, "shared", 0)


def _inherited(child: psutil.Process, parent: psutil.Process) -> int:
    """An estimate. The exact figure takes a walk of the page tables, which stalls the process."""
    with contextlib.suppress(psutil.Error, OSError):
        if child.cmdline() == parent.cmdline():
            return min(_private_memory(child), _private_memory(parent))
    return 0


class Usage:
    """Turns the counters of the tree and of the machine into samples."""

    def __init__(self, tree: Tree, disks: Mapping[str, Path]) -> None:
        self._tree = tree
        self._disks = _distinct(disks)
        self.limits = {"cpu": _cpu_limit(), "memory": _memory_limit()}
        for key, path in self._disks.items():
            space = psutil.disk_usage(str(path))
            self.limits[key] = space.used + space.free
        self._before = self._read()
        self._were_behind: set[str] = set()

    def sample(self) -> dict[str, float]:
        now = self._read()
        seconds, ticks = self._gain(now, "clock"), self._gain(now, "ticks")
        sample = {
            "cpu": round(min(self._gain(now, "cpu") / seconds, self.limits["cpu"]), 2),
            "iowait": round(min(100 * self._gain(now, "iowait") / ticks, 100), 1) if ticks else 0,
            **{key: round(now[key]) for key in ("running", "blocked", "memory")},
        }
        for key in ("read", "write", "received", "sent"):
            sample[key] = round(self._gain(now, key) / seconds)
        return {**sample, **self.disk_space()}

    def disk_space(self) -> dict[str, float]:
        used: dict[str, float] = {}
        for key, path in self._disks.items():
            with contextlib.suppress(OSError):
                used[key] = psutil.disk_usage(str(path)).used
        return used

    def _gain(self, now: Mapping[str, float], key: str) -> float:
        """A process that has just ended is missing from a total until its parent counts it."""
        gain = now[key] - self._before[key]
        if gain < 0 and key not in self._were_behind:
            self._were_behind.add(key)
        else:
            self._were_behind.discard(key)
            self._before[key] = now[key]
        return max(gain, 0)

    def _read(self) -> dict[str, float]:
        times = psutil.cpu_times()
        interfaces = psutil.net_io_counters(pernic=True, nowrap=False)
        outward = [counters for name, counters in interfaces.items() if name not in ("lo", "lo0")]
        return {
            **self._tree.totals(),
            "clock": time.monotonic(),
            "ticks": sum(times[:8]),  # What follows is counted twice.
            "iowait": getattr(times, "iowait", 0.0),
            "received": sum(counters.bytes_recv for counters in outward),
            "sent": sum(counters.bytes_sent for counters in outward),
        }


def _cpu_limit() -> float:
    return min(machine.cpus(), cgroup.cpu_quota() or float("inf"))


def _memory_limit() -> float:
    return min(psutil.virtual_memory().total, cgroup.memory_limit() or float("inf"))


def _distinct(disks: Mapping[str, Path]) -> dict[str, Path]:
    """The first of the folders on each file system."""
    by_device: dict[int, tuple[str, Path]] = {}
    for key, path in disks.items():
        with contextlib.suppress(OSError):
            by_device.setdefault(os.stat(path).st_dev, (key, path))
    return dict(by_device.values())
