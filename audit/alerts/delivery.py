"""Delivers the outbox's messages, in every server and worker: one thread for each channel that has a message due."""

import logging
import random
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from typing import Any

from django.conf import settings
from django.db import connection, transaction
from django.db.models import F, Min, Q, QuerySet
from django.utils import timezone

from audit.alerts import Condition, outbox, raise_alert
from audit.models import Alert, ChannelLease, Delivery
from reach_base.deadline import Deadline
from reach_base.encryption import DecryptionFailed
from reach_base.ids import new_id
from reach_base.messages.base import Envelope, Sender, SendFailed, Target
from reach_base.store import statements
from reach_base.store.statements import release_connection
from reach_base.wiring import not_wired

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

# Runs in the transaction that records a message as accepted. Set in `reach_site.wiring`.
after_delivery: Callable[[Delivery], None] = not_wired

# Only for what another process has left behind: a process is woken at once by its own messages.
LOOK_SECONDS = 2
# A message cut off at shutdown is sent again, so those on the wire get a moment to finish.
DRAIN_SECONDS = 5


def send_next(channel: str, directory: Directory) -> None:
    """Take a channel's lease, send its next message, record the outcome, and free the lease.

    It does nothing unless the lease is free and a message is due. So a channel has one message on the wire at a time,
    over all processes, which is what keeps its rate limit.
    """
    holder = new_id()
    if delivery := _claim(channel, holder):
        failure, gap = _attempt(delivery, directory)
        _record_attempt(delivery, holder, failure, gap)


@transaction.atomic
def _claim(channel: str, holder: str) -> Delivery | None:
    """Take the channel's lease and return its next message, or None if either is not to be had."""
    now = timezone.now()
    statements.insert(ChannelLease(channel=channel, free_at=now))
    lease = timedelta(seconds=SEND_SECONDS + settings.REACH_LEASE_SECONDS)
    if not ChannelLease.objects.filter(pk=channel, free_at__lte=now).update(holder=holder, free_at=now + lease):
        return None
    waiting = outbox.waiting().filter(channel=channel)
    _give_up_old(channel)
    is_test = Q(event=outbox.TEST_EVENT)
    due = waiting.filter(due_at__lte=now).alias(is_test=is_test)
    delivery = due.order_by("-is_test", "due_at", "pk").first()
    if delivery and waiting.filter(pk=delivery.pk).update(attempts=F("attempts") + 1):
        return delivery
    ChannelLease.objects.filter(pk=channel).update(holder="", free_at=now)
    return None


def _give_up_old(channel: str) -> None:
    old = outbox.waiting().filter(channel=channel, created_at__lte=timezone.now() - GIVE_UP_AFTER)
    old.filter(error="").update(error="It was not delivered in time, and was given up.")
    if outbox.finish(old, Delivery.State.FAILED):
        _alert(channel)


def _attempt(delivery: Delivery, directory: Directory) -> tuple[SendFailed | None, float]:
    """Send a message. Returns the failure, if any, and the pause that the channel's rate limit asks for."""
    gap = 0.0
    try:
        sender, target = directory(delivery.channel)
        gap, envelope = sender.gap_seconds, _decrypted(delivery)
        release_connection()
        sender.send(target, envelope, Deadline.after(SEND_SECONDS))
    except SendFailed as failure:
        return failure, gap
    except Exception:
        # Counted as a failure, so that this message backs off and the ones behind it are sent.
        logger.exception("Message %s to channel %s could not be sent", delivery.uid, delivery.channel)
        return SendFailed("The gateway failed while sending; its log says why."), gap
    return None, gap


def _decrypted(delivery: Delivery) -> Envelope:
    try:
        return outbox.envelope_of(delivery)
    except DecryptionFailed:
        raise SendFailed("The stored message is damaged.", permanent=True) from None


@transaction.atomic
def _record_attempt(delivery: Delivery, holder: str, failure: SendFailed | None, gap: float) -> None:
    """Free the lease, and mark the message as delivered, failed or to be tried again."""
    now = timezone.now()
    asked = min((failure and failure.retry_after) or 0, GIVE_UP_AFTER.total_seconds())
    free_at = now + timedelta(seconds=max(gap, asked))
    still_held = ChannelLease.objects.filter(pk=delivery.channel, holder=holder).update(holder="", free_at=free_at)
    if failure is None:
        # It has arrived, even if it was withdrawn or the lease ran out meanwhile.
        outbox.finish(Delivery.objects.filter(pk=delivery.pk), Delivery.State.SUCCESS, error="")
        after_delivery(delivery)
        return
    if not still_held:
        return
    row, is_test = outbox.waiting().filter(pk=delivery.pk), delivery.event == outbox.TEST_EVENT
    if failure.permanent or is_test:
        needs_alert = outbox.finish(row, Delivery.State.FAILED, error=str(failure)) and not is_test
    else:
        due_at = max(free_at, now + _backoff(delivery.attempts))
        needs_alert = row.update(error=str(failure), due_at=due_at) and due_at - delivery.created_at > ALERT_AFTER
    if needs_alert:
        _alert(delivery.channel)


def _backoff(earlier_attempts: int) -> timedelta:
    return timedelta(seconds=min(FIRST_BACKOFF * 2**earlier_attempts, LONGEST_BACKOFF) * random.uniform(0.75, 1))


def _alert(channel: str) -> None:
    # Without the receiver's words, which may quote the message. Alerts are stored in clear and sent on.
    message = f"Messages to channel {channel} are not getting through. The Deliveries page has the last error."
    raise_alert("delivery_failed", Alert.Severity.WARNING, message, key=channel, subject=channel)


def failing_channels(is_in_use: Callable[[str], bool]) -> Condition:
    """The condition behind `delivery_failed` alerts, which ends when a channel works again or is not in use."""

    def gone(alerts: QuerySet[Alert]) -> QuerySet[Alert]:
        channels = set(alerts.values_list("subject", flat=True))
        return alerts.filter(subject__in=[each for each in channels if not is_in_use(each) or _works_again(each)])

    return Condition(("delivery_failed",), gone)


def _works_again(channel: str) -> bool:
    """Whether a test, or a message to the recipient who last missed one, has arrived since. Others' prove nothing."""
    failed = Delivery.objects.filter(channel=channel).exclude(error="").exclude(event=outbox.TEST_EVENT)
    if failed.filter(state=Delivery.State.QUEUED).exists():
        return False
    ended = failed.filter(state__in=(Delivery.State.FAILED, Delivery.State.WITHDRAWN))
    if (last := ended.order_by("finished_at").values_list("recipient", "finished_at").last()) is None:
        return True
    since = Delivery.objects.filter(state=Delivery.State.SUCCESS, channel=channel, finished_at__gt=last[1])
    return since.filter(Q(recipient=last[0]) | Q(event=outbox.TEST_EVENT)).exists()


@contextmanager
def delivering(directory: Directory) -> Iterator[None]:
    """Deliver messages in the background for as long as the block runs."""
    dispatcher = _Dispatcher(directory)
    dispatcher.start()
    try:
        yield
    finally:
        dispatcher.stop()


class _Dispatcher(threading.Thread):
    """Watches the outbox, and starts a sending thread for each channel that has a message due."""

    def __init__(self, directory: Directory) -> None:
        super().__init__(name="deliveries", daemon=True)
        self._directory = directory
        self._stopping = threading.Event()
        self._senders: dict[str, threading.Thread] = {}

    def run(self) -> None:
        while True:
            outbox.wake_up.clear()
            if self._stopping.is_set():
                return
            pause: float = LOOK_SECONDS
            try:
                pause = self._start_senders()
            except Exception:
                logger.exception("The outbox could not be read, and will be tried again")
            finally:
                release_connection()
            outbox.wake_up.wait(pause)

    def stop(self) -> None:
        self._stopping.set()
        outbox.wake_up.set()
        deadline = Deadline.after(DRAIN_SECONDS)
        self.join(deadline.remaining())
        for sender in list(self._senders.values()):
            sender.join(deadline.remaining())

    def _start_senders(self) -> float:
        """Start a thread for each channel that is ready. Returns the seconds until there may be more to do."""
        pauses: list[float] = [LOOK_SECONDS]
        for channel, ready_at in _ready_times().items():
            if (pause := (ready_at - timezone.now()).total_seconds()) > 0:
                pauses.append(pause)
            elif channel not in self._senders:
                sender = self._senders[channel] = threading.Thread(target=self._send_next, args=[channel], daemon=True)
                try:
                    sender.start()
                except RuntimeError:  # The system has no thread to spare just now.
                    del self._senders[channel]
        return min(pauses)

    def _send_next(self, channel: str) -> None:
        try:
            send_next(channel, self._directory)
        except Exception:
            logger.exception("Sending to channel %s failed, and will be tried again", channel)
            release_connection()
            self._stopping.wait(LOOK_SECONDS)
        finally:
            del self._senders[channel]
            outbox.wake_up.set()
            connection.close()


def _ready_times() -> dict[str, datetime]:
    """When each channel with messages has one due and its lease free. It takes one query if there are none."""
    due: dict[str, Any] = dict(outbox.waiting().values_list("channel").annotate(Min("due_at")))
    free = dict(ChannelLease.objects.filter(pk__in=due).values_list("channel", "free_at")) if due else {}
    return {channel: max(at, free.get(channel, at)) for channel, at in due.items()}
