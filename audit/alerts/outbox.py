"""The outbox: messages that are stored with the change they announce, and delivered at least once, with no broker."""

import threading
from datetime import timedelta
from typing import Any

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from audit.models import ChannelLease, Delivery
from reach_base import exact_json
from reach_base.ids import new_id
from reach_base.messages.base import Envelope, Message
from reach_base.store.keyring import keyring

# A test goes before the other messages, is tried once and raises no alert, because someone is watching it.
TEST_EVENT = "test"
KEPT_FOR = timedelta(days=30)
# Longer than any vendor's gap between messages, so that an edit cannot break a rate limit.
_SHORT_PAUSE = timedelta(seconds=4)

# Wakes this process's delivery thread. Those of other processes find the rows when they next look.
wake_up = threading.Event()


def post(channel: str, event: str, message: Message, *, recipient: str = "", about: str = "") -> Delivery:
    """Store a message for a channel, encrypted. Call it in the transaction of the change that it announces."""
    delivery = Delivery(uid=new_id(), channel=channel, recipient=recipient, event=event, about=about)
    delivery.due_at = delivery.created_at
    delivery.encrypted_message = keyring.encrypt(exact_json.dumps(vars(message)), _binding(delivery))
    delivery.save()
    transaction.on_commit(wake_up.set)
    return delivery


def envelope_of(delivery: Delivery) -> Envelope:
    """Decrypt a stored message. Raises `DecryptionFailed` if the row was tampered with."""
    fields = exact_json.loads(keyring.decrypt(delivery.encrypted_message, _binding(delivery)))
    message = Message(**fields | {"facts": tuple(map(tuple, fields["facts"]))})
    return Envelope(delivery.uid, delivery.event, delivery.created_at, message, delivery.recipient)


def waiting() -> QuerySet[Delivery]:
    return Delivery.objects.filter(state=Delivery.State.QUEUED)


def finish(deliveries: QuerySet[Delivery], state: Delivery.State, **changes: Any) -> int:
    """End these deliveries, and drop their messages."""
    return deliveries.update(state=state, finished_at=timezone.now(), due_at=None, encrypted_message=b"", **changes)


def withdraw(about: str) -> None:
    """Drop the undelivered messages about a task. One that is on the wire may still arrive."""
    if about:
        finish(waiting().filter(about=about), Delivery.State.WITHDRAWN)


def withdraw_all(channel: str) -> None:
    finish(waiting().filter(channel=channel), Delivery.State.WITHDRAWN)


def end_pause(channel: str) -> None:
    """Try a channel's messages again soon. With new settings it should not wait out the failures of the old ones."""
    now = timezone.now()
    soon = now + _SHORT_PAUSE
    ChannelLease.objects.filter(pk=channel, holder="", free_at__gt=soon).update(free_at=soon)
    waiting().filter(channel=channel).update(due_at=now)


@transaction.atomic
def prune() -> None:
    long_ago = timezone.now() - KEPT_FOR
    Delivery.objects.filter(finished_at__lt=long_ago).delete()
    ChannelLease.objects.filter(free_at__lt=long_ago).delete()


def _binding(delivery: Delivery) -> str:
    return exact_json.dumps_text(["delivery", delivery.uid, delivery.channel, delivery.recipient])
