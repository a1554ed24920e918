"""The `subscribe` and `follow` messages: updates from a capability or a schedule."""

import asyncio
import logging
from collections.abc import Container
from contextlib import suppress
from functools import partial
from typing import Any

from django.conf import settings
from django.db import Error as DatabaseError

from registry.snapshot import Snapshot
from registry.version import current_version
from routing.api.ws.calls import STORE_PAUSE_SECONDS, progress
from routing.api.ws.connection import Connection, Incoming, first_of
from routing.calls import subscriptions
from routing.calls.envelope import Envelope
from routing.calls.errors import Refusal, overloaded
from routing.calls.feeds import Listener
from routing.calls.request import CallRequest
from routing.policy.caller import Caller
from routing.workflows.schedules import status as schedule_status

logger = logging.getLogger(__name__)

DEFAULT_INTERVAL = 10
SCHEDULE_POLL_SECONDS = 1
# How often a silent feed checks that its connection is alive.
SILENCE_SECONDS = 5
# Temporary refusals interrupt a subscription, and do not end it.
_TEMPORARY = (429, 503)

_live: set["_Subscription"] = set()
# A change to the registry wakes every subscription at once, which must not take a thread for each.
_checking = asyncio.Semaphore(8)
_followers: set["_Follower"] = set()
_poller: asyncio.Task[None] | None = None
# One run or one change to the registry may wake every follower, which must not take a thread for each.
_reading = asyncio.Semaphore(8)


async def subscribe(connection: Connection, incoming: Incoming) -> None:
    """Send a capability's result whenever it changes, until that is refused or cancelled, or the client has gone."""

    def parse(_: Snapshot, __: Caller) -> tuple[CallRequest, float]:
        fields = incoming.fields()
        interval = float(fields.pop("interval_sec", DEFAULT_INTERVAL))
        return CallRequest.parse(fields), interval

    subscription = _Subscription(connection, incoming, *await connection.as_caller(parse))
    if len(_live) >= settings.REACH_MAX_CALLS:
        await connection.raise_recorded(overloaded("keeping as many subscriptions"))
    _live.add(subscription)
    try:
        await first_of(subscription.deliver(), subscription.keep_checking())
    finally:
        _live.discard(subscription)
        subscription.listener.close()


def check_again(connections: Container[Connection]) -> None:
    """Have these connections' subscriptions check their grants, after a change of the registry or the key."""
    for subscription in _live:
        if subscription.connection in connections:
            subscription.unchecked.set()


class _Subscription:
    """Calls a capability at each interval, or once for each message that its feed pushes."""

    def __init__(self, connection: Connection, incoming: Incoming, request: CallRequest, interval: float) -> None:
        self.listener = Listener()
        self.unchecked = asyncio.Event()
        self.connection = connection
        self._id = incoming.id
        self._interval = interval
        self._call = partial(subscriptions.call_again, request=request, listener=self.listener)
        self._check = partial(subscriptions.check_again, request=request, listener=self.listener)
        self._woken = asyncio.Event()
        self._accepted = asyncio.Event()
        # The digest of the last outcome that was sent.
        self._sent = b""

    async def deliver(self) -> None:
        while not self.connection.ended.is_set():
            try:
                await self._call_once()
            except Refusal as refusal:
                if not (self._accepted.is_set() and refusal.status in _TEMPORARY and refusal.envelope):
                    raise
                await self._send_if_new(refusal.envelope, subscriptions.outcome_digest(refusal.envelope))
                await self._sleep(refusal.failure.extra["retry_after_ms"] / 1000)

    async def keep_checking(self) -> None:
        """Check the grant whenever asked to, so that a subscription ends with it however far off its next call is."""
        # Until then the first call is being checked, and one refusal would be recorded twice.
        await self._accepted.wait()
        while True:
            await self.unchecked.wait()
            self.unchecked.clear()
            try:
                async with _checking:
                    await self.connection.as_caller(self._check)
            except Refusal as refusal:
                if refusal.status not in _TEMPORARY:
                    raise
                await asyncio.sleep(refusal.failure.extra["retry_after_ms"] / 1000)
                self.unchecked.set()
            self._woken.set()

    async def _call_once(self) -> None:
        """Make one call, send its outcome if that is news, and wait until the next is due."""
        connection, listener = self.connection, self.listener
        await connection.run(listener.listen)
        earlier_feed, waiting = listener.feed, listener.pushed
        answer = await connection.as_caller(self._call)
        if not self._accepted.is_set():
            self._accepted.set()
            await connection.push("subscribed", self._id)
        *_, envelope = [each async for each in progress(connection, answer.envelope, answer.wait_seconds)]
        opened = listener.feed not in (None, earlier_feed)
        if opened or (waiting and listener.pushed is None):
            self._sent = b""
            await connection.push("listening" if opened else "update", self._id, envelope)
        else:
            await self._send_if_new(envelope, await connection.as_caller(partial(self._digest_if_allowed, envelope)))
        if listener.feed and listener.pushed is None:
            await self._wait_for_feed()
        else:
            await asyncio.sleep(self._interval)

    def _digest_if_allowed(self, envelope: Envelope, snapshot: Snapshot, caller: Caller) -> bytes:
        """Check the grant, which may have gone while the service was answering, and digest the outcome."""
        self._check(snapshot, caller)
        return subscriptions.outcome_digest(envelope)

    async def _send_if_new(self, envelope: Envelope, digest: bytes) -> None:
        if digest != self._sent:
            self._sent = digest
            await self.connection.push("update", self._id, envelope)

    async def _wait_for_feed(self) -> None:
        loop = asyncio.get_running_loop()
        while not await self.connection.run(self.listener.listen):
            assert self.listener.feed
            socket = self.listener.feed.fileno()
            loop.add_reader(socket, self._woken.set)
            try:
                await self._sleep(SILENCE_SECONDS)
            finally:
                loop.remove_reader(socket)

    async def _sleep(self, seconds: float) -> None:
        """Sleep, but wake when the feed has bytes or the registry has changed, as at the end of a pause."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._woken.wait(), seconds)
        self._woken.clear()


async def follow(connection: Connection, incoming: Incoming) -> None:
    """Send an update for each run that a schedule delivers, including those made while the client was away."""
    global _poller
    follower = await connection.as_caller(partial(_Follower, connection, incoming))
    if len(_followers) >= settings.REACH_MAX_CALLS:
        await connection.raise_recorded(overloaded("keeping as many subscriptions"))
    _followers.add(follower)
    if _poller is None or _poller.done():
        _poller = asyncio.create_task(_poll_schedules())
    try:
        await connection.push("subscribed", incoming.id, {"run": follower.after})
        await follower.deliver()
    finally:
        _followers.discard(follower)


class _Follower:
    """One client's position in a schedule's runs."""

    def __init__(self, connection: Connection, incoming: Incoming, snapshot: Snapshot, caller: Caller) -> None:
        fields = incoming.fields()
        self.connection, self._id, self._name = connection, incoming.id, fields["schedule"]
        self.schedule_id = schedule_status.followed(snapshot, caller, self._name).pk
        after = fields["after"] if "after" in fields else schedule_status.last_delivered().get(self.schedule_id)
        self.after = int(after or 0)
        # The registry's version and the key or token that it was last checked with.
        self.checked = snapshot.version, connection.bearer
        self.woken = asyncio.Event()

    async def deliver(self) -> None:
        while not self.connection.ended.is_set():
            self.woken.clear()
            try:
                async with _reading:
                    number, report = await self.connection.as_caller(self._read)
            except Refusal as refusal:
                if refusal.status != 503:
                    raise
                await asyncio.sleep(STORE_PAUSE_SECONDS)
                continue
            if report:
                await self.connection.push("update", self._id, report)
            if number == self.after:
                await self.woken.wait()
            self.after = number

    def _read(self, snapshot: Snapshot, caller: Caller) -> tuple[int, dict[str, Any] | None]:
        schedule = schedule_status.followed(snapshot, caller, self._name)
        self.schedule_id, self.checked = schedule.pk, (snapshot.version, self.connection.bearer)
        return schedule_status.next_report(snapshot, caller, schedule, self.after)


async def _poll_schedules() -> None:
    """Wake the followers that have a new run or need checking again. Two queries serve all of them."""
    while _followers:
        try:
            version, latest = await next(iter(_followers)).connection.run(_latest_runs)
        except DatabaseError:
            pass  # Nothing can be delivered meanwhile.
        except Exception:
            logger.exception("The schedules' runs could not be read, and will be tried again")
        else:
            for follower in _followers:
                behind = (latest.get(follower.schedule_id) or 0) > follower.after
                if behind or follower.checked != (version, follower.connection.bearer):
                    follower.woken.set()
        await asyncio.sleep(SCHEDULE_POLL_SECONDS)


def _latest_runs() -> tuple[int, dict[int, int | None]]:
    return current_version(), schedule_status.last_delivered()
