"""Turns an exception that ended the job in our own process into its outcome."""

from __future__ import annotations

import signal
import traceback
from pathlib import Path

from sagemaker_runtime.errors import ClientError, CommandError, JobStopped
from sagemaker_runtime.job.plan import Tail
from sagemaker_runtime.outcome import diagnosis, hints, output, tracebacks
from sagemaker_runtime.outcome.results import Outcome

_COMPILER_PATHS = ("tensorflow/compiler/", "tensorflow/python/compiler/xla", "torch_xla/")


def outcome_of(error: BaseException, code: Path) -> Outcome:
    if isinstance(error, KeyboardInterrupt):
        error = JobStopped(signal.SIGINT)
    if isinstance(error, CommandError):
        return Outcome(error.exit_code, str(error))
    if isinstance(error, (ClientError, JobStopped)):
        return Outcome(error.exit_code, f"{type(error).__name__}: {error}")
    if isinstance(error, SystemExit) and error.code in (0, None):
        return Outcome(0)
    status = error.code if isinstance(error, SystemExit) else getattr(error, "errno", None)
    exit_code = status if isinstance(status, int) and 0 < status < 256 else 1
    cause, lines = describe(error, code)
    in_compiler = any(path in line for line in lines for path in _COMPILER_PATHS)
    hint = hints.for_text(cause)
    parts = (
        f"{'SMTrainingCompiler' if in_compiler else 'Framework'} Error: {cause}",
        f"ExitCode {int(exit_code)}",
        hint and f"Hint: {hint}",
        diagnosis.end_of(lines),
    )
    return Outcome(int(exit_code), "\n".join(filter(None, parts)))


def describe(error: BaseException, code: Path) -> tuple[str, list[str]]:
    """The cause in one line, and the traceback. Both are masked."""
    text = "".join(traceback.format_exception(type(error), error, error.__traceback__))
    lines = output.lines_of(Tail(text))
    found = tracebacks.find_tracebacks(lines)
    return output.describe(found[-1], lines, code) if found else lines[-1], lines
