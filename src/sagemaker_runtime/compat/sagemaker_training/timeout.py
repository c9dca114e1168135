"""A time limit on a block of code, in the main thread."""

from __future__ import annotations

import contextlib
import signal
from typing import Iterator


class TimeoutError(Exception):
    """The block took too long."""


@contextlib.contextmanager
def timeout(seconds: float = 0, minutes: float = 0, hours: float = 0) -> Iterator[None]:
    limit = seconds + 60 * minutes + 3600 * hours

    def expire(*_: object) -> None:
        raise TimeoutError(f"timed out after {limit} seconds")

    previous = signal.signal(signal.SIGALRM, expire)
    try:
        signal.setitimer(signal.ITIMER_REAL, limit)
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
