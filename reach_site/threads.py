"""The threads on which the event loop has its synchronous work done.

Python's executor uses its threads in rotation and never ends one. Here the thread that was busy last goes first, as
its memory is still in the processor's cache, and those that a burst left behind end.
"""

import asyncio
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

from django.db import connections

from audit.rows import release_connection

IDLE_SECONDS = 60

Job = tuple[Callable[[], Any], asyncio.Future[Any]]


class Threads:
    def __init__(self, limit: int) -> None:
        self._unstarted = limit
        self._idle: list[SimpleQueue[Job]] = []
        self._waiting: deque[Job] = deque()
        self._lock = threading.Lock()

    def run(self, work: Callable[[], Any]) -> asyncio.Future[Any]:
        job = work, asyncio.get_running_loop().create_future()
        with self._lock:
            if self._idle:
                self._idle.pop().put(job)
            elif self._unstarted:
                inbox = SimpleQueue[Job]()
                threading.Thread(target=self._serve, args=[inbox], daemon=True).start()
                self._unstarted -= 1
                inbox.put(job)
            else:
                self._waiting.append(job)
        return job[1]

    def _serve(self, inbox: SimpleQueue[Job]) -> None:
        while self._do_next(inbox):
            pass
        connections.close_all()

    def _do_next(self, inbox: SimpleQueue[Job]) -> bool:
        """False when the thread is to end."""
        try:
            work, future = inbox.get(timeout=IDLE_SECONDS)
        except Empty:
            return not self._retire(inbox)
        outcome = (None, None) if future.cancelled() else _outcome_of(work)
        # Before the reply, or the caller's next request would find no thread idle, and start one.
        with self._lock:
            if self._waiting:
                inbox.put(self._waiting.popleft())
            else:
                self._idle.append(inbox)
        with suppress(RuntimeError):  # The loop has closed.
            future.get_loop().call_soon_threadsafe(_settle, future, *outcome)
        return True

    def _retire(self, inbox: SimpleQueue[Job]) -> bool:
        with self._lock:
            if idle := inbox in self._idle:
                self._idle.remove(inbox)
                self._unstarted += 1
            return idle


def _outcome_of(work: Callable[[], Any]) -> tuple[Any, BaseException | None]:
    try:
        try:
            return work(), None
        finally:
            release_connection()
    except StopIteration as error:
        return None, RuntimeError(repr(error))  # A future refuses to hold this one.
    except BaseException as error:
        return None, error


def _settle(future: asyncio.Future[Any], result: Any, error: BaseException | None) -> None:
    if future.cancelled():
        return
    if error:
        future.set_exception(error)
    else:
        future.set_result(result)
