"""Keeps a subscription going: a call at each interval, or one for each message that a feed pushes."""

import asyncio
from collections.abc import Container
from contextlib import suppress
from functools import partial

from django.conf import settings

from registry.snapshot import Snapshot
from routing.api.ws.calls import progress
from routing.api.ws.connection import Connection, first_of
from routing.api.ws.messages import Incoming
from routing.calls import subscriptions
from routing.calls.envelope import Envelope
from routing.calls.errors import Refusal, overloaded
from routing.calls.feeds import Listener
from routing.calls.request import CallRequest
from routing.policy.caller import Caller

DEFAULT_INTERVAL = 10
# How often a silent feed is given the chance to see whether its connection is alive.
SILENCE_SECONDS = 5
# These pass, so they interrupt a subscription and do not end it.
_PASSING = (429, 503)

_live: set["_Subscription"] = set()
# A change to the registry wakes every subscription at once, which must not take a thread for each.
_checking = asyncio.Semaphore(8)


async def subscribe(connection: Connection, incoming: Incoming) -> None:
    """Lasts until it is refused or cancelled, or the client has gone."""

    def parse(_: Snapshot, __: Caller) -> tuple[CallRequest, float]:
        fields = incoming.fields()
        interval = float(fields.pop("interval_sec", DEFAULT_INTERVAL))
        return CallRequest.parse(fields), interval

    subscription = _Subscription(connection, incoming, *await connection.as_caller(parse))
    if len(_live) >= settings.REACH_MAX_CALLS:
        await connection.turn_away(overloaded("keeping as many subscriptions"))
    _live.add(subscription)
    try:
        await first_of(subscription.deliver(), subscription.keep_checking())
    finally:
        _live.discard(subscription)
        subscription.listener.close()


def check_again(connections: Container[Connection]) -> None:
    for subscription in _live:
        if subscription.connection in connections:
            subscription.unchecked.set()


class _Subscription:
    def __init__(self, connection: Connection, incoming: Incoming, request: CallRequest, interval: float) -> None:
        self.listener = Listener()
        self.unchecked = asyncio.Event()
        self.connection = connection
        self._id = incoming.id
        self._interval = interval
        self._call = partial(subscriptions.call_again, request=request, listener=self.listener)
        self._check = partial(subscriptions.check_again, request=request, listener=self.listener)
        self._stirred = asyncio.Event()
        self._accepted = asyncio.Event()
        self._told = b""

    async def deliver(self) -> None:
        while not self.connection.ended.is_set():
            try:
                await self._take_turn()
            except Refusal as refusal:
                if not (self._accepted.is_set() and refusal.status in _PASSING and refusal.envelope):
                    raise
                await self._tell_if_new(refusal.envelope, subscriptions.outcome_digest(refusal.envelope))
                await self._doze(refusal.failure.extra["retry_after_ms"] / 1000)

    async def keep_checking(self) -> None:
        """So that a subscription ends with its grant, however far off its next call is."""
        # Until then the first call is being checked, and one refusal would be recorded twice.
        await self._accepted.wait()
        while True:
            await self.unchecked.wait()
            self.unchecked.clear()
            try:
                async with _checking:
                    await self.connection.as_caller(self._check)
            except Refusal as refusal:
                if refusal.status not in _PASSING:
                    raise
                await asyncio.sleep(refusal.failure.extra["retry_after_ms"] / 1000)
                self.unchecked.set()
            self._stirred.set()

    async def _take_turn(self) -> None:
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
            self._told = b""
            await connection.push("listening" if opened else "update", self._id, envelope)
        else:
            await self._tell_if_new(envelope, await connection.as_caller(partial(self._digest_if_allowed, envelope)))
        if listener.feed and listener.pushed is None:
            await self._until_pushed()
        else:
            await asyncio.sleep(self._interval)

    def _digest_if_allowed(self, envelope: Envelope, snapshot: Snapshot, caller: Caller) -> bytes:
        """The grant may have gone while the service was answering."""
        self._check(snapshot, caller)
        return subscriptions.outcome_digest(envelope)

    async def _tell_if_new(self, envelope: Envelope, digest: bytes) -> None:
        if digest != self._told:
            self._told = digest
            await self.connection.push("update", self._id, envelope)

    async def _until_pushed(self) -> None:
        loop = asyncio.get_running_loop()
        while not await self.connection.run(self.listener.listen):
            assert self.listener.feed
            socket = self.listener.feed.fileno()
            loop.add_reader(socket, self._stirred.set)
            try:
                await self._doze(SILENCE_SECONDS)
            finally:
                loop.remove_reader(socket)

    async def _doze(self, seconds: float) -> None:
        """Ends early when the feed has bytes or the registry has changed, as at the end of a pause."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._stirred.wait(), seconds)
        self._stirred.clear()
