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
_SAME_MOMENT = 0.05
_ESCAPES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b\x0c\x0e-\x1f]")
_SAYS_ERROR = re.compile(
    r"\b(?:ERROR|FATAL|CRITICAL)\b|(?i:error|exception|fatal):|(?i:\bfailed\b|not found|no such )"
)
_NOISE = re.compile(
    r"^[\s=*│+-]*$|^[╭╰]─|^\[\.\.\.\]$|:\d+: \w*Warning: |^  .*\bwarn\(|^WARNING:|^\[notice|\d%\|"
    rf"|^wandb: |HYDRA_FULL_ERROR|^\[rank\d+\]:\[W|^{re.escape(log.PREFIX)}"
)
_OPEN_BAR = re.compile(r"\d%\|[^|\r\n]{0,500}\| *\S{1,40} \[[\d:]+<[^\]\r\n]{0,300}\](?=\S)")
_GOES_ON = re.compile(r"\s|[-*] |(?:Check|Did you mean|Hint|Make sure|Please|See|Try|Use)\b")
_MEMBER_OF_A_GROUP = re.compile(r" +\| (\w[\w.]*(?::.*)?)$")
_OPEN_MPI_RULE = re.compile("-{60,74}")
_END_OF_BUILD = "[end of output]"
_ABOUT_A_CHILD = ("ChildFailedError", "CalledProcessError")


class Finding(NamedTuple):
    cause: str
    excerpt: list[str]
    raised_at: float | None = None
    """When the exception was printed, if the cause is one that went uncaught."""


def lines_of(tail: Tail) -> list[str]:
    """Masked before anything is shortened, so that no secret survives in part."""
    text = _OPEN_BAR.sub(r"\g<0>\n", _ESCAPES.sub("", masking.mask(tail.text)))
    return [line[:_LONGEST_LINE].rstrip() for line in re.split(r"\r\n|\r|\n", text.rstrip())]


def explain(finished: Finished, code: Path) -> Finding | None:
    streams = [(lines_of(tail), tail.at) for tail in (finished.stderr, finished.stdout)]
    last_words = _last_words(streams)
    ending = [line for lines, _ in reversed(streams) for line in lines[-12:] if line]
    for lines, at in streams:
        found = tracebacks.find_tracebacks(lines)
        traceback = _deciding_traceback(found, code)
        if traceback is None:
            continue
        after = _telling(lines[traceback.end + 1 :])
        stdout, stdout_at = streams[1]
        later = _telling(stdout[-200:])[-1:] if stdout_at > at + _STDERR_HEAD_START else []
        excerpt = lines[: traceback.end + 1 + _NEARBY][(traceback.chained_to or traceback).start :]
        is_fatal = tracebacks.was_uncaught(traceback, code) or _is_restyled(traceback, lines)
        if finished.returncode == 1 and is_fatal:
            cause = describe(traceback, lines, code)
            went_on = later or after[2 * _NEARBY :]
            if went_on and traceback is found[-1]:
                # It may have ended only a child, such as one that probes for a package.
                cause += f"; the output ends with: {shorten(went_on[-1], 180)}"
                excerpt += [line for line in ending if line not in excerpt]
            return Finding(cause, excerpt, at)
        after += later
        if len(after) <= _NEARBY and not (after and traceback.is_aside):
            cause = describe(traceback, lines[: traceback.end + 1], code)
            if after:
                cause = f"{shorten(after[-1], 400)}; before that: {cause}"
            return Finding(cause, [*excerpt, *(x for x in ending if x not in excerpt)])
    return Finding(_boxed(streams[0][0]) or last_words, ending) if last_words else None


def explain_installer(finished: Finished, code: Path) -> Finding | None:
    """Installers close with advice, and bury a `setup.py`'s exception in the middle."""
    lines = [*lines_of(finished.stdout), *lines_of(finished.stderr)]
    errors = [line.strip() for line in lines if line.lstrip().startswith(("ERROR:", "error:", "×"))]
    stripped = [line.strip() for line in lines]
    found = tracebacks.find_tracebacks(lines)
    if found:
        cause = describe(found[-1], lines[: found[-1].end + 1], code)
    elif _END_OF_BUILD in stripped[1:]:
        cause = next(
            filter(None, reversed(stripped[: stripped.index(_END_OF_BUILD, 1)])), "no output"
        )
    elif errors and not errors[-1].startswith("ERROR:"):
        cause = " ".join(" ".join(lines[stripped.index(errors[0]) :]).split())
    elif errors:
        cause = errors[0 if "ResolutionImpossible" in errors[-1] else -1][len("ERROR: ") :]
    else:
        return explain(finished, code)
    return Finding(cause, [line for line in lines if line])


def describe(traceback: Traceback, lines: list[str], code: Path) -> str:
    """The exception, the rest of its message, where it was raised, and what first went wrong."""
    message = [traceback.exception]
    rest = lines[traceback.end + 1 : traceback.end + 1 + 2 * _NEARBY]
    if "sub-exception" in traceback.exception:
        message += [found[1] for found in map(_MEMBER_OF_A_GROUP.match, rest) if found]
        rest = []
    for line in (line for line in rest if line.strip() != traceback.prefix.strip()):
        if not line.startswith(traceback.prefix) or _NOISE.search(line) or "Traceback" in line:
            break
        message.append(line[len(traceback.prefix) :].strip())
    text = f"{shorten(' / '.join(message), 480)} ({tracebacks.place(traceback.frames, code)})"
    root = traceback.chained_to
    if root:
        text += (
            f", caused by {shorten(root.exception, 200)} ({tracebacks.place(root.frames, code)})"
        )
    return text


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit - 3]}..."


def _deciding_traceback(found: list[Traceback], code: Path) -> Traceback | None:
    found = [traceback for traceback in found if not traceback.is_aside] or found
    if len(found) > 1 and any(name in found[-1].exception for name in _ABOUT_A_CHILD):
        # A launcher only reports that its child failed. The child said why.
        child = next(filter(lambda each: tracebacks.was_uncaught(each, code), found[:-1]), None)
        return child or found[-1]
    return found[-1] if found else None


def _is_restyled(traceback: Traceback, lines: list[str]) -> bool:
    """Hydra and rich print a fatal exception themselves, without its outermost frames."""
    is_last = len(lines) - traceback.end <= 2 * _NEARBY
    return is_last and ("HYDRA_FULL_ERROR" in lines[-1] or "╭─" in lines[traceback.start])


def _boxed(lines: list[str]) -> str:
    """Open MPI explains itself between two rules, and its first sentence says the most."""
    rules = [number for number, line in enumerate(lines) if _OPEN_MPI_RULE.fullmatch(line)]
    if len(rules) < 2 or len(lines) - rules[-1] > _NEARBY:
        return ""
    return shorten(" ".join(" ".join(lines[rules[0] + 1 : rules[1]]).split()), 400)


def _telling(lines: list[str]) -> list[str]:
    """What is no noise. A message of several lines counts as one."""
    messages: list[list[str]] = []
    is_open = False
    for line in lines:
        text, is_noise = line.strip("│ \t"), _NOISE.search(line)
        if is_open and not is_noise and (_GOES_ON.match(line) or messages[-1][-1].endswith(":")):
            messages[-1].append(text)
        elif not is_noise:
            messages.append([text])
        is_open = not is_noise and len(messages[-1]) <= _NEARBY
    return [" / ".join(shorten(text, 400) for text in message) for message in messages]


def _last_words(streams: list[tuple[list[str], float]]) -> str:
    """The last line, with any nearby one that speaks of an error or may have come later."""
    (stderr, stderr_at), (stdout, stdout_at) = streams
    errors, prints = (_telling(lines[-200:])[-_NEARBY:] for lines in (stderr, stdout))
    is_stdout_last = stdout_at > stderr_at + _STDERR_HEAD_START
    recent = [*errors, *prints] if is_stdout_last else [*prints, *errors]
    if not recent:
        return next((line.strip() for line in reversed([*stdout, *stderr]) if line.strip()), "")
    last, alarm = recent[-1], next(filter(_SAYS_ERROR.search, reversed(recent)), None)
    if alarm and alarm != last:
        return f"{shorten(alarm, 400)}; {last}"
    if not alarm and prints and prints[-1] != last and stdout_at > stderr_at - _SAME_MOMENT:
        return f"{shorten(last, 400)} (on stdout: {shorten(prints[-1], 400)})"
    return last
