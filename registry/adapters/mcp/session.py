"""Sessions with an MCP server, in whichever revision it speaks, and the pool that keeps them."""

import threading
import time
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http import HTTPStatus
from itertools import islice
from typing import Any
from uuid import uuid4

from mcp.shared.inbound import encode_header_value, find_invalid_x_mcp_header, mcp_param_headers, x_mcp_header_map
from mcp_types import CLIENT_CAPABILITIES_META_KEY, CLIENT_INFO_META_KEY, PROTOCOL_VERSION_META_KEY
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS

from reach_base import __version__, exact_json
from registry.adapters import errors, servers
from registry.adapters.base import Attempt, Login
from registry.adapters.mcp.messages import HANDSHAKE_REVISION, STATELESS_REVISION, Channel, ErrorAnswer, Message

MAX_PAGES = 100
# Before a call that the server has put off is made again. These are the official client's.
FIRST_PAUSE, LONGEST_PAUSE = 0.05, 0.25

_CLIENT = {"name": "agent-reach", "version": __version__}
_ENVELOPE = {
    PROTOCOL_VERSION_META_KEY: STATELESS_REVISION,
    CLIENT_INFO_META_KEY: _CLIENT,
    CLIENT_CAPABILITIES_META_KEY: {},
}

# A digest of the credential, and the caller.
_Key = tuple[bytes, str]


@dataclass(frozen=True)
class Link:
    """A channel, and the revision that is spoken over it."""

    channel: Channel
    revision: str

    def request(self, method: str, params: Message, attempt: Attempt, headers: dict[str, str] | None = None) -> Message:
        routing, meta = {"MCP-Protocol-Version": self.revision}, {}
        if self.revision == STATELESS_REVISION:
            routing, meta = routing | {"Mcp-Method": method} | (headers or {}), dict(_ENVELOPE)
        meta |= {name: value for name, value in attempt.trace_headers.items() if name == "traceparent"}
        params = params | ({"_meta": meta} if meta else {})
        message = {"jsonrpc": "2.0", "id": uuid4().hex, "method": method, "params": params}
        answer = self.channel.exchange(message, attempt, {} if method == "initialize" else routing)
        if isinstance(answer.get("error"), dict):
            raise ErrorAnswer(f"The server answered {method} with an error.", body=answer["error"])
        if not isinstance(answer["result"], dict):
            raise errors.unusable(f"The server's answer to {method} is not an object.")
        return answer["result"]

    def call(self, tool: Message, attempt: Attempt) -> Message:
        arguments, schema = dict(attempt.params), tool.get("inputSchema")
        # The revision has a client repeat the name and marked arguments in headers, encoded so that they stay text.
        mirrored = {} if find_invalid_x_mcp_header(schema) else x_mcp_header_map(schema)
        headers = {"Mcp-Name": encode_header_value(tool["name"]), **mcp_param_headers(mirrored, arguments)}
        params, pause = {"name": tool["name"], "arguments": arguments}, FIRST_PAUSE
        while True:
            started = time.monotonic()
            result = self.request("tools/call", params, attempt, headers)
            # The server may put a call off, asking only to be called again, with the state that it hands over.
            unfinished = result.get("resultType") == "input_required" and not result.get("inputRequests")
            if not (unfinished and isinstance(result.get("requestState"), str)):
                return result
            # A request that the deadline cut short would leave a write's outcome unknown.
            if attempt.deadline.remaining() < pause + max(LONGEST_PAUSE, 2 * (time.monotonic() - started)):
                raise errors.Throttled("The server kept putting the call off.")
            time.sleep(pause)
            params["requestState"], pause = result["requestState"], min(2 * pause, LONGEST_PAUSE)

    def tools(self, attempt: Attempt, limit: int) -> list[Message]:
        tools: list[Message] = []
        params: Message = {}
        size = 0
        for _ in range(MAX_PAGES):
            page = self.request("tools/list", params, attempt)
            if not isinstance(page.get("tools"), list):
                raise errors.unusable("The server's answer to tools/list holds no list.")
            tools += [tool for tool in page["tools"] if isinstance(tool, dict) and isinstance(tool.get("name"), str)]
            if not page.get("nextCursor"):
                return tools
            if (size := size + len(exact_json.dumps(page))) > limit:
                raise errors.too_large("The server's list of tools", limit)
            params = {"cursor": page["nextCursor"]}
        raise errors.unusable(f"The server's list of tools has over {MAX_PAGES} pages.")


class Session:
    """One caller's session. It connects on first use, and again if the server has forgotten it."""

    def __init__(self, open_channel: Callable[[], Channel], revision: str, reply_bytes: int) -> None:
        self._open_channel = open_channel
        self._revision = revision
        self._reply_bytes = reply_bytes
        self._channel: Channel | None = None
        self._link: Link | None = None
        self._connecting = threading.Lock()

    def tools(self, attempt: Attempt) -> tuple[Link, list[Message]]:
        """List the server's tools now, and return the link that was used with them."""
        known = self._link
        link = self.link(attempt)
        try:
            return link, link.tools(attempt, self._reply_bytes)
        except errors.AdapterError as error:
            # The server may have been restarted, or replaced by one of another revision.
            forgotten = error.code == "session_ended" or error.status in (HTTPStatus.BAD_REQUEST, HTTPStatus.NOT_FOUND)
            if link is not known or not (forgotten or isinstance(error, ErrorAnswer)):
                raise
        link.channel.close()
        link = self.link(attempt)
        return link, link.tools(attempt, self._reply_bytes)

    def link(self, attempt: Attempt) -> Link:
        late = errors.NotSent("The server did not start a session in time.", code="timeout")
        with servers.acquired(self._connecting, attempt.deadline, late):
            if not (self._link and self._link.channel.usable):
                self._link = self._negotiate(attempt)
            return self._link

    def close(self) -> None:
        if self._channel:
            self._channel.close()

    def _usable_channel(self) -> Channel:
        """Return the open channel or a new one. A program that was slow to start is kept for the next try."""
        if not (self._channel and self._channel.usable):
            self._channel = self._open_channel()
        return self._channel

    def _negotiate(self, attempt: Attempt) -> Link:
        if self._revision != HANDSHAKE_REVISION:
            stateless = Link(self._usable_channel(), STATELESS_REVISION)
            if self._revision == STATELESS_REVISION or _is_stateless(stateless, attempt):
                return stateless
        channel = self._usable_channel()
        offer = {"protocolVersion": HANDSHAKE_REVISION, "capabilities": {}, "clientInfo": _CLIENT}
        try:
            agreed: Any = Link(channel, HANDSHAKE_REVISION).request("initialize", offer, attempt).get("protocolVersion")
            if agreed not in HANDSHAKE_PROTOCOL_VERSIONS:
                raise errors.unusable("The server speaks no revision of MCP that is known here.")
            ready = {"jsonrpc": "2.0", "method": "notifications/initialized"}
            channel.exchange(ready, attempt, {"MCP-Protocol-Version": agreed})
        except errors.AdapterError as error:
            if error.code != "timeout" or self._revision == "auto":
                channel.close()
            raise
        return Link(channel, agreed)


def _is_stateless(link: Link, attempt: Attempt) -> bool:
    """Ask whether the server speaks the stateless revision. An older one answers with an error, or exits."""
    try:
        revisions = link.request("server/discover", {}, attempt).get("supportedVersions")
    except errors.AdapterError as error:
        if isinstance(error, ErrorAnswer | errors.BusinessRefusal) or error.code in ("server_ended", "session_ended"):
            return False
        raise
    return isinstance(revisions, list) and STATELESS_REVISION in revisions


class SessionPool:
    """One service's sessions, one for each credential and caller, since a server may keep state in them.

    Beyond `size`, it closes those that have been idle longest. The service's slots limit how many are in use.
    """

    def __init__(self, open_session: Callable[[Login | None], Session], size: int, shared: bool) -> None:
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
            session = self._sessions[key] = known or self._open_session(login)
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
