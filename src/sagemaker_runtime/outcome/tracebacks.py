"""Finds Python's tracebacks and crash dumps in a process's output."""

from __future__ import annotations

import ast
import os
import re
from pathlib import Path
from typing import NamedTuple, Sequence

_HEADER = "Traceback (most recent call last)"
_FRAME = re.compile(r'  File "(?P<file>[^"]+)", line (?P<line>\d{1,9})(?:,? in (?P<function>.+))?$')
_BOXED_FRAME = re.compile(r"(?P<file>/.+):(?P<line>\d{1,9}) ?in ?(?P<function>\S+)")
_MOST_WRAPS = 4
_EXCEPTION = re.compile(r"[^\W\d][\w.<>]*(?::|$)")
_CHAINS = ("The above exception was the direct cause", "During handling of the above exception")
_ASIDES = ("Exception ignored", "Exception in thread", "--- Logging error")
_DUMP_HEADER = "Fatal Python error: "
_LIBRARY = re.compile(r"^<|/(?:site|dist)-packages/|/lib/python\d|/sagemaker_runtime/")


class Frame(NamedTuple):
    file: str
    line: int
    function: str | None


class Traceback(NamedTuple):
    frames: list[Frame]
    """Outermost first."""
    exception: str
    start: int
    end: int
    """The numbers of its first line and of its exception's line."""
    prefix: str
    """What a launcher or a logger put before each line, such as `[rank1]: `."""
    chained_to: Traceback | None = None
    is_aside: bool = False
    """It comes from a thread or a destructor, and so did not end the process."""


def find_tracebacks(lines: Sequence[str]) -> list[Traceback]:
    found: list[Traceback] = []
    frames: list[Frame] = []
    start, prefix = 0, ""
    for number, line in enumerate(lines):
        framed = _frame_at(lines, number)
        if _HEADER in line:
            frames = []
        elif framed:
            if not frames:
                start = number - 1 if number and _HEADER in lines[number - 1] else number
                prefix = framed[0]
            frames.append(framed[1])
        elif frames and line.startswith(prefix) and _EXCEPTION.match(line, len(prefix)):
            traceback = Traceback(frames, line[len(prefix) :], start, number, prefix)
            found.append(_in_context(traceback, lines, found[-1] if found else None))
            frames = []
    return found


def _frame_at(lines: Sequence[str], number: int) -> tuple[str, Frame] | None:
    """The line's prefix and its frame, as Python prints it, or as rich wraps it in a box."""
    line = lines[number]
    if 'File "' in line and (found := _FRAME.search(line)):
        return line[: found.start()], _frame(found)
    prefix, is_boxed, _ = line.partition("│ /")
    unwrapped = ""
    for piece in lines[number : number + _MOST_WRAPS] if is_boxed else ():
        unwrapped += piece[len(prefix) :].strip("│ ")
        if found := _BOXED_FRAME.fullmatch(unwrapped):
            return prefix, _frame(found)
    return None


def _frame(match: re.Match[str]) -> Frame:
    return Frame(match["file"], int(match["line"]), match["function"])


def _in_context(new: Traceback, lines: Sequence[str], previous: Traceback | None) -> Traceback:
    before = lines[max(new.start - 2, previous.end + 1 if previous else 0) : new.start]
    if previous and any(chain in line for line in before for chain in _CHAINS):
        return new._replace(chained_to=previous.chained_to or previous, is_aside=previous.is_aside)
    return new._replace(is_aside=any(aside in line for line in before[-1:] for aside in _ASIDES))


def find_dumps(lines: Sequence[str], of_culprit: bool) -> list[tuple[int, list[Frame]]]:
    """Each `faulthandler` dump's first line, and one thread's frames, outermost first.

    That is the thread that crashed, or else the main thread, which comes last.
    """
    is_settled = is_wanted = False
    dumps: list[tuple[int, list[Frame]]] = []
    for number, line in enumerate(lines):
        if _DUMP_HEADER in line:
            dumps.append((number, []))
            is_settled = is_wanted = False
        elif dumps and line.endswith("(most recent call first):"):
            is_wanted = not is_settled
            is_settled |= of_culprit and "Current thread" in line
            if is_wanted:
                dumps[-1][1].clear()
        elif is_wanted and ", in " not in line and (frame := _FRAME.search(line)):
            dumps[-1][1].insert(0, _frame(frame))
    return dumps


def place(frames: Sequence[Frame], code: Path) -> str:
    """The innermost frame of the user's own, or else the innermost of all."""
    frame = (own_frames(frames) or frames)[-1]
    roots = (f"{code}/", f"{os.path.realpath(code)}/")
    file = next((frame.file[len(root) :] for root in roots if frame.file.startswith(root)), None)
    where = f"{os.path.normpath(file or frame.file)}, line {frame.line}"
    return where if frame.function in (None, "<module>") else f"{where}, in {frame.function}"


def own_frames(frames: Sequence[Frame]) -> list[Frame]:
    return [frame for frame in frames if not _LIBRARY.search(frame.file)]


def was_uncaught(traceback: Traceback, code: Path) -> bool:
    """Tell an exception that ended the process from one that the script printed and survived.

    A traceback starts at the frame that caught it. So an uncaught one starts at a module's top
    level, outside any `try` that swallows errors.
    """
    outermost = traceback.frames[0]
    if traceback.is_aside or outermost.function not in (None, "<module>", "_run_module_as_main"):
        return False
    try:
        module = ast.parse((code / outermost.file).read_bytes())
    except (OSError, SyntaxError, ValueError, RecursionError):
        return True
    return not any(
        isinstance(node, ast.Try)
        and node.lineno <= outermost.line <= (node.body[-1].end_lineno or 0)
        and any(_swallows(handler, traceback.exception) for handler in node.handlers)
        for node in ast.walk(module)
    )


def _swallows(handler: ast.ExceptHandler, exception: str) -> bool:
    if any(isinstance(node, ast.Raise) for node in ast.walk(handler)):
        return False
    caught = ast.dump(handler.type) if handler.type else "'Exception'"
    name = exception.partition(":")[0].rpartition(".")[2]
    return any(f"'{each}'" in caught for each in (name, "Exception", "BaseException"))
