"""One point in time by which a piece of work must end."""

import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass
from typing import Any, TypeVar

T = TypeVar("T")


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
