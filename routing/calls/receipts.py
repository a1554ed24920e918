"""Records that a write's caller has heard its outcome, after which the same write may be made again.

A write starts as `unheard`, and an entrance notes a receipt only after it has sent the outcome to a client that was
still connected. A crash can therefore lose a receipt, which refuses a repeat, but cannot invent one, which would
allow it. Receipts are stored in batches, so that a write needs no further commit.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from audit import group_commit
from routing.calls.models import Call

STORE_SECONDS = 0.25
_BATCH = 500

_noted: set[str] = set()
_storing = threading.Lock()


@contextmanager
def delivering(task_id: str, client_left: Callable[[], bool] | None) -> Iterator[None]:
    """Around the sending of an HTTP reply. Asks beforehand, since afterwards every client seems to have left."""
    heard = task_id and client_left and not client_left()
    yield
    if heard:
        note(task_id)


def note(task_id: str) -> None:
    """Safe on the event loop."""
    _noted.add(task_id)


def store() -> None:
    """Returns when all that were noted before it are in the database."""
    with _storing:
        pending = list(_noted)
        for start in range(0, len(pending), _BATCH):
            _store(pending[start : start + _BATCH])


def _store(task_ids: list[str]) -> None:
    group_commit.commit(lambda: Call.objects.filter(pk__in=task_ids).update(unheard=False), one_write=True)
    _noted.difference_update(task_ids)
