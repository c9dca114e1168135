"""Reads the cause of a failure out of what a process wrote."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

from sagemaker_runtime import log, masking
from sagemaker_runtime.job.plan import Finished, Tail
from sagemaker_runtime.outcome import tracebacks
from sagemaker_runtime.outcome.tracebacks import Traceback

_LONGEST_LINE = 2000
_NEARBY = 5  # How many lines from the end something may stand and still be the cause.
_STDERR_HEAD_START = 0.5  # Seconds. The order of two pipes is not known more finely.
_ESCAPES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b\x0c\x0e-\x1f]")
_SAYS_ERROR = re.compile(
    r"\b(?:ERROR|FATAL|CRITICAL)\b|(?i:error|exception|fatal):|(?i:\bfailed\b|not found|no such )"
)
_NOISE = re.compile(
    r"^[\s=*-]*$|^\[\.\.\.\]$|\w*Warning: |^  .*\bwarn\(|^\[?(?:WARNING|notice)\b|\d%\|"
    rf"|^wandb: |HYDRA_FULL_ERROR|^\[rank\d+\]:\[W|^{re.escape(log.PREFIX)}"
)
_OPEN_MPI_RULE = "-" * 74
_ABOUT_A_CHILD = ("ChildFailedError", "CalledProcessError")


class Finding(NamedTuple):
    cause: str
    excerpt: list[str]
    raised_at: float | None = None
    """When the exception was printed, if the cause is one that went uncaught."""


def lines_of(tail: Tail) -> list[str]:
    """Masked before anything is shortened, so that no secret survives in part."""
    text = _ESCAPES.sub("", masking.mask(tail.text))
    return [line[:_LONGEST_LINE].rstrip() for line in re.split(r"\r\n|\r|\n", text.rstrip())]


def explain(finished: Finished, code: Path) -> Finding | None:
    streams = [(lines_of(tail), tail.at) for tail in (finished.stderr, finished.stdout)]
    last_words = _last_words(streams)
    ending = [line for lines, _ in reversed(streams) for line in lines[-12:] if line]
    for lines, at in streams:
        traceback = _deciding_traceback(lines, code)
        if traceback is None:
            continue
        after = _telling(lines[traceback.end + 1 :])
        excerpt = lines[: traceback.end + 1 + _NEARBY][(traceback.chained_to or traceback).start :]
        if finished.returncode == 1 and tracebacks.was_uncaught(traceback, code):
            return Finding(describe(traceback, lines, code), excerpt, at)
        if len(after) <= _NEARBY and not (after and traceback.is_aside):
            cause = describe(traceback, lines[: traceback.end + 1], code)
            if last_words and traceback.exception not in last_words and after:
                cause = f"{shorten(last_words, 400)}; before that: {cause}"
            elif last_words and traceback.exception not in last_words:
                cause = f"{cause}; then: {shorten(last_words, 200)}"
            return Finding(cause, [*excerpt, *(x for x in ending if x not in excerpt)])
    return Finding(_boxed(streams[0][0]) or last_words, ending) if last_words else None


def explain_installer(finished: Finished, code: Path) -> Finding | None:
    """Installers close with advice, and bury a `setup.py`'s exception in the middle."""
    lines = [*lines_of(finished.stdout), *lines_of(finished.stderr)]
    errors = [line.strip() for line in lines if line.lstrip().startswith(("ERROR:", "error:", "×"))]
    found = tracebacks.find_tracebacks(lines)
    if found:
        cause = describe(found[-1], lines[: found[-1].end + 1], code)
    elif errors and not errors[-1].startswith("ERROR:"):
        cause = " ".join(" ".join(lines[[x.strip() for x in lines].index(errors[0]) :]).split())
    elif errors:
        cause = errors[0 if "ResolutionImpossible" in errors[-1] else -1][len("ERROR: ") :]
    else:
        return explain(finished, code)
    return Finding(cause, [line for line in lines if line])


def describe(traceback: Traceback, lines: list[str], code: Path) -> str:
    """The exception, the rest of its message, where it was raised, and what first went wrong."""
    message = [traceback.exception]
    for line in lines[traceback.end + 1 : traceback.end + 1 + _NEARBY]:
        if not line.startswith(traceback.prefix) or _NOISE.search(line) or "Traceback" in line:
            break
        message.append(line[len(traceback.prefix) :].strip())
    text = f"{shorten(' '.join(message), 480)} ({tracebacks.place(traceback.frames, code)})"
    root = traceback.chained_to
    if root:
        text += (
            f", caused by {shorten(root.exception, 200)} ({tracebacks.place(root.frames, code)})"
        )
    return text


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit - 3]}..."


def _deciding_traceback(lines: list[str], code: Path) -> Traceback | None:
    found = tracebacks.find_tracebacks(lines)
    found = [traceback for traceback in found if not traceback.is_aside] or found
    if len(found) > 1 and any(name in found[-1].exception for name in _ABOUT_A_CHILD):
        # A launcher only reports that its child failed. The child said why.
        child = next(filter(lambda each: tracebacks.was_uncaught(each, code), found[:-1]), None)
        return child or found[-1]
    return found[-1] if found else None


def _boxed(lines: list[str]) -> str:
    """Open MPI explains itself between two rules, and its first sentence says the most."""
    rules = [number for number, line in enumerate(lines) if line == _OPEN_MPI_RULE]
    if len(rules) < 2 or len(lines) - rules[-1] > _NEARBY:
        return ""
    return shorten(" ".join(" ".join(lines[rules[0] + 1 : rules[1]]).split()), 400)


def _telling(lines: list[str]) -> list[str]:
    return [line.strip() for line in lines if not _NOISE.search(line)]


def _last_words(streams: list[tuple[list[str], float]]) -> str:
    """The last line, after a nearby one that speaks of an error if the last does not."""
    (stderr, stderr_at), (stdout, stdout_at) = streams
    endings = [_telling(lines[-200:])[-_NEARBY:] for lines in (stdout, stderr)]
    if stdout_at > stderr_at + _STDERR_HEAD_START:
        endings.reverse()
    recent = [line for ending in endings for line in ending]
    alarm = next(filter(_SAYS_ERROR.search, reversed(recent)), None)
    if not recent or alarm in (None, recent[-1]):
        return recent[-1] if recent else ""
    return f"{shorten(alarm or '', 400)}; {recent[-1]}"
