"""Records that a write's caller has heard its outcome, after which the same write may be made again.

A write starts as `unheard`, and an entrance notes a receipt only after it has sent the outcome to a client that was
still connected. A crash can therefore lose a receipt, which refuses a repeat, but cannot invent one, which would
allow it. Receipts are stored in batches, so that a write needs no further commit. A callback counts once it is
accepted, and a plan's receipt covers its steps.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from audit.models import Delivery
from reach_base.event_loop import will_block
from reach_base.store import group_commit
from registry.snapshot.flows import PLAN
from routing.calls.models import Call, steps_of

STORE_SECONDS = 0.25
_BATCH = 500
# The callbacks that tell a call's outcome.
_OUTCOME_EVENTS = ("call.finished", "call.resolved")

_noted: set[str] = set()
_storing = threading.Lock()


@contextmanager
def delivering(task_id: str, client_left: Callable[[], bool] | None) -> Iterator[None]:
    """Note a receipt once the block has sent the reply, if the client was still there.

    That is asked beforehand, since afterwards every client seems to have left.
    """
    heard = task_id and client_left and not client_left()
    yield
    if heard:
        note(task_id)


def note(task_id: str) -> None:
    """Note a receipt, to be stored with the next batch. Safe on the event loop."""
    _noted.add(task_id)


def store() -> None:
    """Store the receipts that have been noted so far."""
    will_block()
    with _storing:
        pending = list(_noted)
        for start in range(0, len(pending), _BATCH):
            _store(pending[start : start + _BATCH])


def _store(task_ids: list[str]) -> None:
    group_commit.commit(lambda: _mark_heard(task_ids))
    _noted.difference_update(task_ids)


def note_delivery(delivery: Delivery) -> None:
    """A callback that was accepted has told the caller the outcome."""
    if delivery.event in _OUTCOME_EVENTS and delivery.about:
        _mark_heard([delivery.about])


def _mark_heard(task_ids: list[str]) -> None:
    calls = Call.objects.filter(pk__in=task_ids, unheard=True)
    for plan_id in calls.filter(capability=PLAN).values_list("pk", flat=True):
        steps_of(plan_id).filter(unheard=True).update(unheard=False)
    calls.update(unheard=False)
