"""Holds a regular expression to a time limit that the rest of the process cannot use up."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def matched_within(seconds: float, match: Callable[[float], T]) -> T:
    """`match` is given the timeout for `regex`. Raises `TimeoutError` only if it has itself been slow.

    The library counts the processor time of all threads, so in a busy server any match may time out.
    """
    # A real timeout comes a little before the whole time is this thread's, and is not worth a second try.
    until = time.thread_time() + seconds / 2
    while True:
        try:
            return match(seconds)
        except TimeoutError:
            if time.thread_time() >= until:
                raise
