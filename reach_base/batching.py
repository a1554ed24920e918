"""Gathers small jobs from many callers, so that one thread does them in one round trip or one commit."""

import asyncio
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, Generic, TypeVar

from reach_base import event_loop

Job = TypeVar("Job")
Result = TypeVar("Result")
Waiter = Future[Any] | asyncio.Future[Any]

# Databases limit the values and columns of one statement.
MAX_BATCH = 500
# The thread keeps its database connection for this long, since taking one from the pool costs as much as a batch.
HOLD_SECONDS = 0.02


class Batcher(Generic[Job, Result]):
    """`work` gives one result for each job of a batch. If it raises, every caller in the batch gets that error.

    A batch holds the jobs that came while the last one was being done, so a lone job never waits for company.
    """

    def __init__(self, name: str, work: Callable[[list[Job]], Sequence[Result]]) -> None:
        self._work = work
        self._queue: SimpleQueue[list[tuple[Job, Waiter]]] = SimpleQueue()
        self._this_turn: list[tuple[Job, Waiter]] = []
        self._thread = threading.Thread(target=self._serve, name=name, daemon=True)
        self._unstarted = threading.Lock()

    def do(self, job: Job) -> Result:
        """Have the job done, and wait for its result on this thread."""
        event_loop.will_block()
        self._hand_over([(job, result := Future[Result]())])
        event_loop.release_thread()
        return result.result()

    def ado(self, job: Job) -> asyncio.Future[Result]:
        """`do` for the event loop. The jobs of one turn of the loop wake the thread only once."""
        loop = asyncio.get_running_loop()
        if not self._this_turn:
            loop.call_soon(self._end_turn)
        self._this_turn.append((job, result := loop.create_future()))
        return result

    def _end_turn(self) -> None:
        jobs, self._this_turn = self._this_turn, []
        self._hand_over(jobs)

    def _hand_over(self, jobs: list[tuple[Job, Waiter]]) -> None:
        self._queue.put(jobs)
        if self._unstarted.acquire(blocking=False):
            self._thread.start()

    def _serve(self) -> None:
        while True:
            succeeded = self._do_all(self._queue.get())
            until = time.monotonic() + HOLD_SECONDS
            with suppress(Empty):
                while succeeded and (seconds := until - time.monotonic()) > 0:
                    succeeded = self._do_all(self._queue.get(timeout=seconds))
            with suppress(Exception):
                event_loop.release_thread()

    def _do_all(self, waiting: list[tuple[Job, Waiter]]) -> bool:
        while not self._queue.empty():
            waiting += self._queue.get()
        batches = (waiting[start : start + MAX_BATCH] for start in range(0, len(waiting), MAX_BATCH))
        return False not in list(map(self._do_batch, batches))

    def _do_batch(self, batch: list[tuple[Job, Waiter]]) -> bool:
        try:
            results, error = self._work([job for job, _ in batch]), None
        except Exception as failure:
            results, error = [None] * len(batch), failure  # type: ignore[list-item]
        answers = [(waiter, result) for (_, waiter), result in zip(batch, results, strict=True)]
        _answer([answer for answer in answers if isinstance(answer[0], Future)], error)
        if on_loop := [answer for answer in answers if isinstance(answer[0], asyncio.Future)]:
            with suppress(RuntimeError):  # The loop has closed.
                on_loop[0][0].get_loop().call_soon_threadsafe(_answer, on_loop, error)  # type: ignore[union-attr]
        return error is None


def _answer(answers: Sequence[tuple[Waiter, Any]], error: Exception | None) -> None:
    for waiter, result in answers:
        if not waiter.cancelled():
            waiter.set_exception(error) if error else waiter.set_result(result)
