"""Decides why a process failed."""

from __future__ import annotations

import signal
import sys
from typing import NamedTuple

from sagemaker_runtime import masking
from sagemaker_runtime.errors import CommandError, shell_status
from sagemaker_runtime.job import cgroup
from sagemaker_runtime.job.plan import Finished, LaunchPlan, Tail
from sagemaker_runtime.outcome import hints, output, tracebacks
from sagemaker_runtime.outcome.output import Finding

_LONGEST_CAUSE = 900  # With the error's name it must fit SageMaker's 1,024 characters.
_LONGEST_EXCERPT = 4000
_SIGNAL_MEANINGS = {
    "SIGSEGV": "a segmentation fault",
    "SIGABRT": "an abort in native code",
    "SIGBUS": "a bus error",
    "SIGILL": "an illegal instruction",
    "SIGFPE": "an arithmetic fault",
}


class Failure(NamedTuple):
    cause: str
    exit_code: int
    hint: str | None = None
    excerpt: str = ""
    command: str = ""

    def as_error(self, kind: type[CommandError]) -> CommandError:
        error = kind(self.command, self.exit_code, self.excerpt, self.hint)
        error.cause = self.cause
        return error


def diagnose(plan: LaunchPlan, finished: Finished) -> Failure:
    """All of the result is masked."""
    status = shell_status(finished.returncode)
    explain = output.explain_installer if plan.output == "masked" else output.explain
    said = explain(finished, plan.cwd) or Finding(f"exited with code {status}, without output", [])
    lines = output.lines_of(finished.stderr)
    dumps = tracebacks.find_dumps(lines, of_culprit=finished.silent_for is None)
    cause, excerpt, hint = said.cause, said.excerpt, None
    if finished.silent_for is not None:
        cause = f"hung, with no output for {finished.silent_for:g} s{_stuck_at(dumps, plan)}"
        hint = "If the job was only quiet, raise sagemaker_runtime_stall_timeout."
        excerpt, status = lines[dumps[0][0] :][:40] if dumps else excerpt, 1
    elif finished.stopped_by and (finished.outlasted_grace is not None or status > 128):
        cause, hint = _stopped(finished, finished.stopped_by)
    elif _ended_by_signal(plan, finished):
        cause, hint = killed_by(status - 128, finished.oom_killed)
        if dumps and dumps[-1][1] and status - 128 != signal.SIGKILL:
            cause += f" ({tracebacks.place(dumps[-1][1], plan.cwd)})"
            excerpt = lines[max(dumps[-1][0] - 5, 0) :][:45]
        elif dumps and not dumps[-1][1] and (raised := _uncaught(lines[: dumps[-1][0]], plan)):
            # With no Python frame left, the crash came as that exception ended the process.
            cause, excerpt = f"{raised.cause}; then {cause}", raised.excerpt
    elif finished.oom_killed:
        cause += "; the kernel had killed one of the job's processes: out of memory"
        hint = hints.OUT_OF_MEMORY
    return Failure(
        cause=output.shorten(cause, _LONGEST_CAUSE),
        exit_code=status or 1,
        hint=hint or hints.for_text(cause, "\n".join(excerpt[-8:])),
        excerpt=end_of(excerpt),
        command=output.shorten(masking.mask_command(plan.argv), _LONGEST_EXCERPT),
    )


def _uncaught(stderr: list[str], plan: LaunchPlan) -> Finding | None:
    said = output.explain(Finished(1, stderr=Tail("\n".join(stderr))), plan.cwd)
    return said if said and said.raised_at is not None else None


def _ended_by_signal(plan: LaunchPlan, finished: Finished) -> bool:
    """Directly, or as a shell reports it of the program that it ran."""
    reported = finished.returncode - 128
    is_familiar = signal_name(reported) in ("SIGKILL", "SIGTERM", "SIGINT", *_SIGNAL_MEANINGS)
    return finished.returncode < 0 or (is_familiar and plan.argv[0] != sys.executable)


def killed_by(signum: int, oom_killed: bool) -> tuple[str, str | None]:
    """The cause and the hint."""
    name = signal_name(signum)
    if signum == signal.SIGKILL and oom_killed:
        limit = cgroup.memory_limit()
        at_limit = f" at the limit of {limit >> 20} MiB" if limit else ""
        return (
            f"out of memory: the kernel killed the process (SIGKILL){at_limit}",
            hints.OUT_OF_MEMORY,
        )
    if signum == signal.SIGKILL:
        return (
            "killed by SIGKILL",
            "The sender is unknown. A shortage of memory is one possibility.",
        )
    meaning = _SIGNAL_MEANINGS.get(name)
    return f"killed by {name}, {meaning}" if meaning else f"killed by {name}", None


def signal_name(signum: int) -> str:
    try:
        return signal.Signals(signum).name
    except ValueError:
        return f"signal {signum}"


def end_of(lines: list[str]) -> str:
    """As many of the last lines as a failure file should hold."""
    kept: list[str] = []
    room = _LONGEST_EXCERPT
    for line in reversed(lines):
        line = output.shorten(line, _LONGEST_CAUSE)
        room -= len(line) + 1
        if room < 0:
            kept.append("[...]")
            break
        kept.append(line)
    return "\n".join(reversed(kept))


def _stopped(finished: Finished, signum: int) -> tuple[str, str | None]:
    cause = f"stopped by {signal_name(signum)}"
    if finished.outlasted_grace is None:
        return cause, None
    return (
        f"{cause}, and killed (SIGKILL) after the grace of {finished.outlasted_grace:g} s",
        "Make the handler save and exit sooner, or raise sagemaker_runtime_stop_grace.",
    )


def _stuck_at(dumps: list[tuple[int, list[tracebacks.Frame]]], plan: LaunchPlan) -> str:
    stacks = [frames for _, frames in dumps if frames]
    stacks = [frames for frames in stacks if tracebacks.own_frames(frames)] or stacks
    places = list(dict.fromkeys(tracebacks.place(frames, plan.cwd) for frames in stacks))
    return f", at {' and at '.join(places[:3])}" if places else ""
