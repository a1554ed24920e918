"""Holds a regular expression to a time limit that the rest of the process cannot use up."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from reach_base.event_loop import STEPS_ON_LOOP, on_loop, will_take

T = TypeVar("T")

# A match that takes longer than this is left to a thread.
SECONDS_ON_LOOP = 0.002


def matched_within(seconds: float, match: Callable[[float], T]) -> T:
    """`match` is given the timeout for `regex`. Raises `TimeoutError` only if it has itself been slow.

    The library counts the processor time of all threads, so in a busy server any match may time out.
    """
    if on_loop():
        started = time.thread_time()
        with suppress(TimeoutError):
            found = match(min(seconds, SECONDS_ON_LOOP))
            will_take((time.thread_time() - started) / SECONDS_ON_LOOP * STEPS_ON_LOOP)
            return found
        will_take()
    # A real timeout comes a little before the whole time is this thread's, and is not worth a second try.
    until = time.thread_time() + seconds / 2
    while True:
        try:
            return match(seconds)
        except TimeoutError:
            if time.thread_time() >= until:
                raise
