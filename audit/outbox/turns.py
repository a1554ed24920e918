"""One turn at a channel: take its lane, send its next message, record the outcome, and free the lane.

A channel has one message on the wire at a time, over all processes. That is what keeps its rate limit.
"""

import logging
import random
from collections.abc import Callable
from datetime import timedelta

from django.conf import settings
from django.db import transaction
from django.db.models import F, Q, QuerySet
from django.utils import timezone

from audit import rows, signals
from audit.alerts import Condition, raise_alert
from audit.models import Alert, Delivery, Lane
from audit.outbox import queue
from reach_base.deadline import Deadline
from reach_base.encryption import DecryptionFailed
from reach_base.ids import new_id
from reach_base.messages.base import Envelope, Sender, SendFailed, Target

logger = logging.getLogger(__name__)

# The least that Standard Webhooks asks a sender to wait.
SEND_SECONDS = 15
FIRST_BACKOFF = 5
LONGEST_BACKOFF = 600
GIVE_UP_AFTER = timedelta(hours=6)
# Most approvals expire, and take their messages with them, long before those would be given up.
ALERT_AFTER = timedelta(minutes=5)

# Finds a channel by name, as it is configured now. Raises `SendFailed` if it cannot be used.
Directory = Callable[[str], tuple[Sender, Target]]


def take_turn(channel: str, directory: Directory) -> None:
    """Does nothing unless the lane is free and a message is due."""
    holder = new_id()
    if delivery := _claim(channel, holder):
        failure, gap = _attempt(delivery, directory)
        _settle(delivery, holder, failure, gap)


@transaction.atomic
def _claim(channel: str, holder: str) -> Delivery | None:
    now = timezone.now()
    rows.insert(Lane(channel=channel, free_at=now))
    lease = timedelta(seconds=SEND_SECONDS + settings.REACH_LEASE_SECONDS)
    if not Lane.objects.filter(pk=channel, free_at__lte=now).update(holder=holder, free_at=now + lease):
        return None
    waiting = queue.waiting().filter(channel=channel)
    _give_up_old(channel)
    is_test = Q(event=queue.TEST_EVENT)
    due = waiting.filter(due_at__lte=now).alias(is_test=is_test)
    delivery = due.order_by("-is_test", "due_at", "pk").first()
    if delivery and waiting.filter(pk=delivery.pk).update(attempts=F("attempts") + 1):
        return delivery
    Lane.objects.filter(pk=channel).update(holder="", free_at=now)
    return None


def _give_up_old(channel: str) -> None:
    old = queue.waiting().filter(channel=channel, created_at__lte=timezone.now() - GIVE_UP_AFTER)
    old.filter(error="").update(error="It was not delivered in time, and was given up.")
    if queue.finish(old, Delivery.State.FAILED):
        _alert(channel)


def _attempt(delivery: Delivery, directory: Directory) -> tuple[SendFailed | None, float]:
    """The failure, if any, and the pause that the channel's rate limit asks for."""
    gap = 0.0
    try:
        sender, target = directory(delivery.channel)
        gap, envelope = sender.gap_seconds, _opened(delivery)
        rows.release_connection()
        sender.send(target, envelope, Deadline.after(SEND_SECONDS))
    except SendFailed as failure:
        return failure, gap
    except Exception:
        # Counted as a failure, so that this message backs off and the ones behind it get their turn.
        logger.exception("Message %s to channel %s could not be sent", delivery.uid, delivery.channel)
        return SendFailed("The gateway failed while sending; its log says why."), gap
    return None, gap


def _opened(delivery: Delivery) -> Envelope:
    try:
        return queue.envelope_of(delivery)
    except DecryptionFailed:
        raise SendFailed("The stored message is damaged.", permanent=True) from None


@transaction.atomic
def _settle(delivery: Delivery, holder: str, failure: SendFailed | None, gap: float) -> None:
    now = timezone.now()
    asked = min((failure and failure.retry_after) or 0, GIVE_UP_AFTER.total_seconds())
    free_at = now + timedelta(seconds=max(gap, asked))
    still_held = Lane.objects.filter(pk=delivery.channel, holder=holder).update(holder="", free_at=free_at)
    if failure is None:
        # It has arrived, even if it was withdrawn or the lease ran out meanwhile.
        queue.finish(Delivery.objects.filter(pk=delivery.pk), Delivery.State.SUCCESS, error="")
        signals.delivered.send(Delivery, delivery=delivery)
        return
    if not still_held:
        return
    row, is_test = queue.waiting().filter(pk=delivery.pk), delivery.event == queue.TEST_EVENT
    if failure.permanent or is_test:
        worrying = queue.finish(row, Delivery.State.FAILED, error=str(failure)) and not is_test
    else:
        due_at = max(free_at, now + _backoff(delivery.attempts))
        worrying = row.update(error=str(failure), due_at=due_at) and due_at - delivery.created_at > ALERT_AFTER
    if worrying:
        _alert(delivery.channel)


def _backoff(earlier_attempts: int) -> timedelta:
    return timedelta(seconds=min(FIRST_BACKOFF * 2**earlier_attempts, LONGEST_BACKOFF) * random.uniform(0.75, 1))


def _alert(channel: str) -> None:
    # Without the receiver's words, which may quote the message. Alerts are stored in clear and sent on.
    message = f"Messages to channel {channel} are not getting through. The Deliveries page has the last error."
    raise_alert("delivery_failed", Alert.Severity.WARNING, message, key=channel, subject=channel)


def failing_channels(is_in_use: Callable[[str], bool]) -> Condition:
    def gone(alerts: QuerySet[Alert]) -> QuerySet[Alert]:
        channels = set(alerts.values_list("subject", flat=True))
        return alerts.filter(subject__in=[each for each in channels if not is_in_use(each) or _works_again(each)])

    return Condition(("delivery_failed",), gone)


def _works_again(channel: str) -> bool:
    """Whether a test, or a message to the recipient who last missed one, has arrived since. Others' prove nothing."""
    failed = Delivery.objects.filter(channel=channel).exclude(error="").exclude(event=queue.TEST_EVENT)
    if failed.filter(state=Delivery.State.QUEUED).exists():
        return False
    ended = failed.filter(state__in=(Delivery.State.FAILED, Delivery.State.WITHDRAWN))
    if (last := ended.order_by("finished_at").values_list("recipient", "finished_at").last()) is None:
        return True
    since = Delivery.objects.filter(state=Delivery.State.SUCCESS, channel=channel, finished_at__gt=last[1])
    return since.filter(Q(recipient=last[0]) | Q(event=queue.TEST_EVENT)).exists()
