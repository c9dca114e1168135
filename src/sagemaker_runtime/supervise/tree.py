"""Finds and signals the processes of a job. Only stops and clean-ups import this, and psutil."""

from __future__ import annotations

import contextlib
import os
import signal
import stat
import time
from typing import Callable, Iterable

import psutil

_SHELLS = ("sh", "bash", "dash", "ash", "ksh", "zsh", "busybox")
_LONGEST_WAIT = 0.5
_GLANCE = 0.005


class Stopping:
    """The processes that a stop concerns, which all get the grace."""

    def __init__(self) -> None:
        self._told: list[psutil.Process] = []
        self._left_to_a_trap: list[psutil.Process] = []

    def tell(self, process: psutil.Process, signum: int) -> None:
        """Signal a program but not its helpers; signal a shell and the programs that it runs."""
        with contextlib.suppress(psutil.Error, OSError):
            if _is_shell(process):
                self._tell_shell(process, signum)
            else:
                self._send(process, signum)

    def _tell_shell(self, shell: psutil.Process, signum: int) -> None:
        shell.suspend()  # So that it starts no program behind our back.
        held: list[psutil.Process] = []
        try:
            traps, children = _has(shell.pid, "SigCgt", signum), shell.children()
            held = [child for child in children if traps and _in_background(child)]
            signal_each(held, signal.SIGSTOP)
            wait_until(lambda: all(map(_is_still, held)))
            filters = _filters(children, shell, signum)  # A `tee` must see the saving out.
            for child in children:
                if child not in held and child not in filters:
                    self.tell(child, signum)
            self._send(shell, signum)
            shell.resume()
            self._watch_the_trap(shell, held)
        finally:
            signal_each([shell, *held], signal.SIGCONT)

    def _watch_the_trap(self, shell: psutil.Process, held: list[psutil.Process]) -> None:
        """A trap usually passes the signal on. On a suspended program, that stays visible."""
        wait_until(lambda: all(map(_was_told, held)) or not is_alive(shell))
        for process in held:
            (self._told if _was_told(process) else self._left_to_a_trap).append(process)

    def _send(self, process: psutil.Process, signum: int) -> None:
        # A shell starts its background programs deaf to SIGINT.
        process.send_signal(signal.SIGTERM if _has(process.pid, "SigIgn", signum) else signum)
        self._told.append(process)

    def shell_ended(self) -> None:
        """Tell the programs that were left to a trap which did not see them out."""
        orphans, self._left_to_a_trap = self._left_to_a_trap, []
        for process in filter(is_alive, orphans):
            self.tell(process, signal.SIGTERM)

    def anyone_left(self) -> bool:
        return any(map(is_alive, self._told))

    def kill(self) -> None:
        signal_each(self._told, signal.SIGKILL)


def ask_to_stop(pid: int, signum: int) -> Stopping:
    stopping = Stopping()
    with contextlib.suppress(psutil.Error, OSError):
        if _proc_is_ours():
            stopping.tell(psutil.Process(pid), signum)
        else:
            os.kill(pid, signum)
    return stopping


def descendants(pid: int) -> list[psutil.Process]:
    with contextlib.suppress(psutil.Error):
        if _proc_is_ours():
            return psutil.Process(pid).children(recursive=True)
    return []


def marked(variable: str, mark: str) -> list[psutil.Process]:
    """The processes that inherited this mark, however far they have strayed."""
    found = []
    for process in psutil.process_iter() if _proc_is_ours() else ():
        with contextlib.suppress(psutil.Error, OSError):
            if mark in process.environ().get(variable, "").split():
                found.append(process)
    return found


def signal_each(processes: Iterable[psutil.Process], signum: int) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.send_signal(signum)


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _proc_is_ours() -> bool:
    """In a PID namespace without a /proc of its own, the ids there name other processes."""
    try:
        return os.readlink("/proc/self") == str(os.getpid())
    except OSError:
        return True


def _is_shell(process: psutil.Process) -> bool:
    return os.path.basename(process.exe()) in _SHELLS


def _in_background(process: psutil.Process) -> bool:
    # POSIX has a shell ignore SIGQUIT in what it starts with `&`.
    inherited = signal.getsignal(signal.SIGQUIT) is signal.SIG_IGN
    return not inherited and _has(process.pid, "SigIgn", signal.SIGQUIT)


def wait_until(done: Callable[[], bool], limit: float = _LONGEST_WAIT) -> None:
    """Processes that are not our children send no word when their state changes."""
    deadline = time.monotonic() + limit
    while not done() and time.monotonic() < deadline:
        time.sleep(_GLANCE)


def _is_still(process: psutil.Process) -> bool:
    try:
        return process.status() in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE)
    except psutil.Error:
        return True


def _was_told(process: psutil.Process) -> bool:
    return any(_has(process.pid, "ShdPnd", each) for each in (signal.SIGTERM, signal.SIGINT))


def _filters(
    children: list[psutil.Process], shell: psutil.Process, signum: int
) -> list[psutil.Process]:
    """A Python behind a pipe may be the script itself, unless another Python feeds it."""
    piped = [child for child in children if _is_piped(child, shell)]
    is_fed_by_python = any(is_python(child) for child in children if child not in piped)

    def is_filter(child: psutil.Process) -> bool:
        if is_python(child):  # Every Python handles SIGINT.
            return is_fed_by_python and not _has(child.pid, "SigCgt", signal.SIGTERM)
        return not _has(child.pid, "SigCgt", signum)

    return list(filter(is_filter, piped))


def _is_piped(process: psutil.Process, shell: psutil.Process) -> bool:
    try:
        own, shells = (os.stat(f"/proc/{each.pid}/fd/0") for each in (process, shell))
    except OSError:
        return False
    return stat.S_ISFIFO(own.st_mode) and not os.path.samestat(own, shells)


def is_python(process: psutil.Process) -> bool:
    try:
        return os.path.basename(process.exe()).lower().startswith("python")
    except psutil.Error:
        return False


def _has(pid: int, signal_set: str, signum: int) -> bool:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/status", errors="replace") as status:
        for line in status:
            if line.startswith(signal_set):
                return bool(int(line.split()[1], 16) >> (signum - 1) & 1)
    return False
