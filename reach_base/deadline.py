"""Deadlines: one point in time by which work must end, and the checks that stop loops and patterns there."""

import math
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, TypeVar

from reach_base.event_loop import STEPS_ON_LOOP, will_block, will_take

T = TypeVar("T")

# Some milliseconds of work. An ordinary reply needs less, so one that arrives at the last moment is still used.
STEPS_BETWEEN_LOOKS = 5000

# A match that takes longer than this is left to a thread.
SECONDS_ON_LOOP = 0.002


class OutOfTime(Exception):
    """Work on a value was stopped at the deadline."""


class Overrun(Exception):
    """The work was still running at the deadline. `future` resolves if it ever ends."""

    def __init__(self, future: Future[Any]) -> None:
        super().__init__("still running at the deadline")
        self.future = future


@dataclass(frozen=True)
class Deadline:
    at: float
    # Earlier than `at` when time must be left to try elsewhere, should no connection be made.
    connect_by: float = math.inf

    @classmethod
    def after(cls, seconds: float) -> "Deadline":
        return cls(time.monotonic() + seconds)

    def remaining(self) -> float:
        return max(0.0, self.at - time.monotonic())

    def passed(self) -> bool:
        return time.monotonic() >= self.at

    def within(self, seconds: float) -> "Deadline":
        return Deadline(min(self.at, time.monotonic() + seconds))

    def for_connecting(self) -> "Deadline":
        return Deadline(min(self.at, self.connect_by))

    def run(self, work: Callable[[], T]) -> T:
        """Run work that cannot be interrupted on a thread of its own, and abandon it at the deadline."""
        will_block()
        future: Future[T] = Future()

        def target() -> None:
            try:
                future.set_result(work())
            except BaseException as error:
                future.set_exception(error)

        threading.Thread(target=target, name="bounded-work", daemon=True).start()
        if not wait([future], self.remaining()).done:
            raise Overrun(future)
        return future.result()


NEVER = Deadline(math.inf)


@dataclass
class _Watch:
    deadline: Deadline
    steps_to_next_look: int = STEPS_BETWEEN_LOOKS


_watch: ContextVar[_Watch | None] = ContextVar("watch", default=None)


@contextmanager
def enforced(deadline: Deadline) -> Iterator[None]:
    """Make `checkpoint` stop this thread's work once the deadline has passed."""
    outer = _watch.set(_Watch(deadline))
    try:
        yield
    finally:
        _watch.reset(outer)


def checkpoint(steps: int = 1) -> None:
    """Raise `OutOfTime` if an enforced deadline has passed. A loop over a reply calls this for each value."""
    will_take(steps)
    if watch := _watch.get():
        watch.steps_to_next_look -= steps
        if watch.steps_to_next_look < 0:
            watch.steps_to_next_look = STEPS_BETWEEN_LOOKS
            if watch.deadline.passed():
                raise OutOfTime


def paced(items: Collection[T]) -> Iterable[T]:
    """The items, with checkpoints. That costs a short list one call, where `checkpoint` would cost one an item."""
    if len(items) > STEPS_BETWEEN_LOOKS:
        return chain.from_iterable(_in_batches(iter(items)))
    checkpoint(len(items))
    return items


def _in_batches(items: Iterator[T]) -> Iterator[list[T]]:
    while batch := list(islice(items, STEPS_BETWEEN_LOOKS // 10)):
        checkpoint(len(batch))
        yield batch


def matched_within(seconds: float, match: Callable[..., T]) -> T:
    """`match` is given `timeout` and `concurrent` for `regex`. Raises `TimeoutError` only if it has itself been slow.

    The library counts the processor time of all threads, so in a busy server any match may time out.
    """
    started = time.thread_time()
    with suppress(TimeoutError):
        # It keeps the interpreter's lock. A thread that lets go of it for every short text takes it back before any
        # other wakes, and is never made to hand it over.
        found = match(timeout=min(seconds, SECONDS_ON_LOOP), concurrent=False)
        will_take((time.thread_time() - started) / SECONDS_ON_LOOP * STEPS_ON_LOOP)
        return found
    will_take()
    # A real timeout comes a little before the whole time is this thread's, and is not worth a second try.
    until = time.thread_time() + seconds / 2
    while True:
        try:
            return match(timeout=seconds, concurrent=True)
        except TimeoutError:
            if time.thread_time() >= until:
                raise
