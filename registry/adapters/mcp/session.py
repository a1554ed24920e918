"""Sessions with an MCP server, in whichever revision it speaks, and the pool that keeps them."""

import asyncio
import threading
from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from http import HTTPStatus
from itertools import islice

from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS

from reach_base import event_loop, exact_json
from registry.adapters import errors
from registry.adapters.base import Attempt, Login
from registry.adapters.mcp.link import CLIENT, Link
from registry.adapters.mcp.messages import HANDSHAKE_REVISION, STATELESS_REVISION, Channel, ErrorAnswer, Message
from registry.adapters.mcp.pins import check_pin
from registry.adapters.mcp.tool_lists import KeptLists, ToolList, list_tools

# Some older servers never answer a method that they do not know.
DISCOVERY_SECONDS = 5
# Half of a shorter deadline is kept for the older handshake, but a newer server always gets this long.
LEAST_DISCOVERY_SECONDS = 2

# A digest of the credential, and the caller.
_Key = tuple[bytes, str]
# Is given what to call, on any thread, when the server's tools may have changed.
OpenChannel = Callable[[Callable[[], None]], Channel]


def lost_session(error: errors.AdapterError) -> bool:
    """Whether the server may have been restarted, or replaced by one of another revision."""
    return error.code == "session_ended" or error.status in (HTTPStatus.BAD_REQUEST, HTTPStatus.NOT_FOUND)


class Session:
    """One caller's session. It connects on first use, and again if the server has forgotten it."""

    def __init__(
        self, open_channel: OpenChannel, revision: str, reply_bytes: int, lists: KeptLists, credential: bytes
    ) -> None:
        self._open_channel = open_channel
        self._revision = revision
        self._reply_bytes = reply_bytes
        self._lists, self._credential = lists, credential
        self._channel: Channel | None = None
        self._link: Link | None = None
        self._connecting = asyncio.Lock()

    async def checked_by_kept_list(self, attempt: Attempt) -> Link | None:
        """Give the link over which to call the tool, if a kept list has it as it was accepted."""
        link = await self.link(attempt)
        # Without a session, a server that has been replaced by a new version looks the same.
        tools = self._lists.get(self._holder, unstated_too=attempt.read_only or link.has_session)
        if tools is None:
            return None
        try:
            await _check(tools, attempt)
        except errors.HeldForReview:
            return None
        # A write that met a forgotten session could not be sent again.
        if link.has_session and not attempt.read_only and not await link.session_lives(attempt):
            return None
        return link

    async def checked_afresh(self, attempt: Attempt) -> Link:
        """List the tools, and give the link over which to call. Raises `HeldForReview` if the tool has changed."""
        changes = self._lists.changes
        link, tools = await self.tools(attempt)
        if self._lists.keep(self._holder, tools, changes):
            link.watch_tools(attempt)
        await _check(tools, attempt)
        return link

    def drop_list(self) -> None:
        self._lists.drop(self._holder)

    async def tools(self, attempt: Attempt) -> tuple[Link, ToolList]:
        """List the server's tools now, and return the link that was used with them."""
        known = self._link
        link = await self.link(attempt)
        try:
            return link, await list_tools(link, attempt, self._reply_bytes)
        except errors.AdapterError as error:
            if link is not known or not (lost_session(error) or isinstance(error, ErrorAnswer)):
                raise
        link.channel.close()
        link = await self.link(attempt)
        return link, await list_tools(link, attempt, self._reply_bytes)

    async def read(self, attempt: Attempt, again: bool = True) -> Message:
        """Read a resource. An error in answer does not end the session, which may hold others."""
        known = self._link if again else None
        with errors.before_sending("No session could be started."):
            link = await self.link(attempt)
        try:
            return await link.read(attempt)
        except errors.AdapterError as error:
            if link is not known or not (link.has_session and lost_session(error)):
                raise
        link.channel.close()
        return await self.read(attempt, again=False)

    async def link(self, attempt: Attempt) -> Link:
        if self._link and self._link.channel.usable:
            return self._link
        try:
            async with asyncio.timeout(attempt.deadline.remaining()):
                await self._connecting.acquire()
        except TimeoutError:
            raise errors.NotSent("The server did not start a session in time.", code="timeout") from None
        try:
            if not (self._link and self._link.channel.usable):
                self._link = await self._negotiate(attempt)
                if self._link.channel.has_state:
                    self.drop_list()
            return self._link
        except errors.AdapterError as error:
            # A program that is still starting is kept for the next try.
            if error.code != "timeout":
                self.close()
            raise
        finally:
            self._connecting.release()

    def close(self) -> None:
        if self._channel:
            self._channel.close()

    @property
    def _holder(self) -> Hashable:
        """Whom a private list is for. A server that keeps no state can tell callers apart only by their credential."""
        return self if self._channel and self._channel.has_state else self._credential

    def _note_change(self) -> None:
        if event_loop.on_loop():
            self._lists.note_change(self._holder)
        else:
            with suppress(RuntimeError):  # The loop has ended.
                event_loop.the_loop().call_soon_threadsafe(self._lists.note_change, self._holder)

    async def _usable_channel(self) -> Channel:
        if not (self._channel and self._channel.usable):
            self._channel = await event_loop.inline_or_thread(self._open_channel, self._note_change)
        return self._channel

    async def _negotiate(self, attempt: Attempt) -> Link:
        if self._revision == HANDSHAKE_REVISION:
            return await self._handshake(attempt)
        if self._revision == STATELESS_REVISION:
            return Link(await self._usable_channel(), STATELESS_REVISION)
        share = max(attempt.deadline.remaining() / 2, LEAST_DISCOVERY_SECONDS)
        patience = attempt.deadline.within(min(DISCOVERY_SECONDS, share))
        try:
            if link := await self._discover(replace(attempt, deadline=patience)):
                return link
            return await self._handshake(attempt)
        except _NoVerdict:
            pass
        try:
            return await self._handshake(attempt)
        except (ErrorAnswer, errors.BusinessRefusal):
            # It may be a newer server after all, which was slow to start or failed once.
            try:
                if link := await self._discover(attempt):
                    return link
            except _NoVerdict as unanswered:
                raise unanswered.error from None
            raise

    async def _discover(self, attempt: Attempt) -> Link | None:
        """Ask whether the server speaks the stateless revision. An older one refuses the question, or exits."""
        channel = await self._usable_channel()
        try:
            said = await Link(channel, STATELESS_REVISION).request("server/discover", {}, attempt)
        except (ErrorAnswer, errors.BusinessRefusal):
            return None
        except errors.AdapterError as error:
            if error.code in ("server_ended", "session_ended"):
                return None
            raise _NoVerdict(error) if error.may_have_acted or error.code == "timeout" else error from None
        speaks = isinstance(revisions := said.get("supportedVersions"), list) and STATELESS_REVISION in revisions
        return Link(channel, STATELESS_REVISION, _announces_changes(said)) if speaks else None

    async def _handshake(self, attempt: Attempt) -> Link:
        channel = await self._usable_channel()
        offer = {"protocolVersion": HANDSHAKE_REVISION, "capabilities": {}, "clientInfo": CLIENT}
        said = await Link(channel, HANDSHAKE_REVISION).request("initialize", offer, attempt)
        if (agreed := said.get("protocolVersion", HANDSHAKE_REVISION)) not in HANDSHAKE_PROTOCOL_VERSIONS:
            raise errors.unusable("The server speaks no revision of MCP that is known here.")
        ready = {"jsonrpc": "2.0", "method": "notifications/initialized"}
        # Some servers take it for a request that they do not know. One that needed it refuses the next.
        with suppress(errors.BusinessRefusal, errors.ServiceFault):
            await channel.exchange(ready, attempt, {"MCP-Protocol-Version": agreed})
        return Link(channel, agreed, _announces_changes(said))


class _NoVerdict(Exception):
    """The server failed or stayed silent when asked for its revision, as some older ones do."""

    def __init__(self, error: errors.AdapterError) -> None:
        self.error = error


def _announces_changes(greeting: Message) -> bool:
    match greeting:
        case {"capabilities": {"tools": {"listChanged": True}}}:
            return True
    return False


async def _check(tools: ToolList, attempt: Attempt) -> None:
    offered = tools.definitions.get(attempt.endpoint["tool"], [])
    await event_loop.inline_or_thread(check_pin, attempt.endpoint, offered)


class SessionPool:
    """One service's sessions, one for each credential and caller, since a server may keep state in them.

    Beyond `size`, it closes those that have been idle longest. The service's slots limit how many are in use.
    """

    def __init__(self, open_session: Callable[[Login | None, bytes], Session], size: int, shared: bool) -> None:
        self._open_session, self._size, self._shared = open_session, size, shared
        self._sessions: OrderedDict[_Key, Session] = OrderedDict()
        self._users: Counter[Session] = Counter()
        self._lock = threading.Lock()

    @contextmanager
    def session(self, attempt: Attempt) -> Iterator[Session]:
        login = attempt.login
        login_digest = exact_json.digest(login and [login.type, dict(login.config), login.secret, login.refresh_token])
        key = (login_digest, "" if self._shared else attempt.caller)
        with self._lock:
            # One that only probes have used holds nobody's state, and its program has already started.
            known = self._sessions.pop(key, None) or self._sessions.pop((login_digest, ""), None)
            session = self._sessions[key] = known or self._open_session(login, login_digest)
            self._users[session] += 1
            self._close_surplus()
        try:
            yield session
        finally:
            with self._lock:
                self._users[session] -= 1
                if not self._users[session]:
                    del self._users[session]
                self._close_surplus()

    def close(self) -> None:
        """Close the idle sessions now, and the others when their last call ends."""
        with self._lock:
            self._size = 0
            self._close_surplus()

    def _close_surplus(self) -> None:
        idle = (key for key, session in self._sessions.items() if session not in self._users)
        for key in list(islice(idle, max(0, len(self._sessions) - self._size))):
            self._sessions.pop(key).close()
