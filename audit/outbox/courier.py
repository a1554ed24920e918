"""Runs in every server and worker, and gives each channel that has a message due a thread for its turn."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any

from django.db import connection
from django.db.models import Min
from django.utils import timezone

from audit.models import Lane
from audit.outbox import queue
from audit.outbox.turns import Directory, take_turn
from audit.rows import release_connection
from reach_base.deadline import Deadline

logger = logging.getLogger(__name__)

# Only for what another process has left behind: a process is woken at once by its own messages.
LOOK_SECONDS = 2
# A message cut off at shutdown is sent again, so those on the wire get a moment to finish.
DRAIN_SECONDS = 5


@contextmanager
def delivering(directory: Directory) -> Iterator[None]:
    courier = _Courier(directory)
    courier.start()
    try:
        yield
    finally:
        courier.stop()


class _Courier(threading.Thread):
    def __init__(self, directory: Directory) -> None:
        super().__init__(name="courier", daemon=True)
        self._directory = directory
        self._stopping = threading.Event()
        self._turns: dict[str, threading.Thread] = {}

    def run(self) -> None:
        while True:
            queue.news.clear()
            if self._stopping.is_set():
                return
            pause: float = LOOK_SECONDS
            try:
                pause = self._start_turns()
            except Exception:
                logger.exception("The outbox could not be read, and will be tried again")
            finally:
                release_connection()
            queue.news.wait(pause)

    def stop(self) -> None:
        self._stopping.set()
        queue.news.set()
        deadline = Deadline.after(DRAIN_SECONDS)
        self.join(deadline.remaining())
        for turn in list(self._turns.values()):
            turn.join(deadline.remaining())

    def _start_turns(self) -> float:
        """Returns the seconds until there may be more to do."""
        pauses: list[float] = [LOOK_SECONDS]
        for channel, ready_at in _ready_times().items():
            if (pause := (ready_at - timezone.now()).total_seconds()) > 0:
                pauses.append(pause)
            elif channel not in self._turns:
                turn = self._turns[channel] = threading.Thread(target=self._take_turn, args=[channel], daemon=True)
                try:
                    turn.start()
                except RuntimeError:  # The system has no thread to spare just now.
                    del self._turns[channel]
        return min(pauses)

    def _take_turn(self, channel: str) -> None:
        try:
            take_turn(channel, self._directory)
        except Exception:
            logger.exception("The turn of channel %s failed, and will be tried again", channel)
            release_connection()
            self._stopping.wait(LOOK_SECONDS)
        finally:
            del self._turns[channel]
            queue.news.set()
            connection.close()


def _ready_times() -> dict[str, datetime]:
    """For each channel with messages: when both one of them and its lane are ready. One query when there are none."""
    due: dict[str, Any] = dict(queue.waiting().values_list("channel").annotate(Min("due_at")))
    free = dict(Lane.objects.filter(pk__in=due).values_list("channel", "free_at")) if due else {}
    return {channel: max(at, free.get(channel, at)) for channel, at in due.items()}
