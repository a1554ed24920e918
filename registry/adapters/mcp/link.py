"""The requests that are made of an MCP server, once a revision has been agreed."""

import asyncio
import time
from dataclasses import dataclass
from uuid import uuid4

from mcp.shared.inbound import encode_header_value, find_invalid_x_mcp_header, mcp_param_headers, x_mcp_header_map
from mcp_types import CLIENT_CAPABILITIES_META_KEY, CLIENT_INFO_META_KEY, PROTOCOL_VERSION_META_KEY

from reach_base import __version__, exact_json
from reach_base.event_loop import BYTES_A_STEP, inline_or_thread, will_take
from registry.adapters import errors
from registry.adapters.base import Attempt
from registry.adapters.mcp.messages import METHOD_NOT_FOUND, STATELESS_REVISION, Channel, ErrorAnswer, Message

# Before a call that the server has put off is made again. These are the official client's.
FIRST_PAUSE, LONGEST_PAUSE = 0.05, 0.25

CLIENT = {"name": "agent-reach", "version": __version__}
_ENVELOPE = {
    PROTOCOL_VERSION_META_KEY: STATELESS_REVISION,
    CLIENT_INFO_META_KEY: CLIENT,
    CLIENT_CAPABILITIES_META_KEY: {},
}


@dataclass(frozen=True)
class Link:
    """A channel, and the revision that is spoken over it."""

    channel: Channel
    revision: str
    # Whether the server has said that it tells of changes to its tools.
    announces_changes: bool = False

    @property
    def has_session(self) -> bool:
        """Whether the server holds a session, which it loses when it is restarted or replaced."""
        return self.revision != STATELESS_REVISION and self.channel.has_state

    async def request(
        self, method: str, params: Message, attempt: Attempt, headers: dict[str, str] | None = None
    ) -> Message:
        message, routing = self._framed(method, params, attempt, headers or {})
        answer = await self.channel.exchange(message, attempt, {} if method == "initialize" else routing)
        if isinstance(answer.get("error"), dict):
            raise ErrorAnswer(f"The server answered {method} with an error.", body=answer["error"])
        if not isinstance(answer["result"], dict):
            raise errors.unusable(f"The server's answer to {method} is not an object.")
        return answer["result"]

    async def call(self, attempt: Attempt) -> Message:
        name, arguments = attempt.endpoint["tool"], dict(attempt.params)
        # The revision has a client repeat the name and marked arguments in headers, encoded so that they stay text.
        headers = await inline_or_thread(_mirrored, attempt) if self.revision == STATELESS_REVISION else {}
        headers["Mcp-Name"] = encode_header_value(name)
        return await self._until_answered("tools/call", {"name": name, "arguments": arguments}, attempt, headers)

    async def read(self, attempt: Attempt) -> Message:
        headers = {"Mcp-Name": encode_header_value(uri := attempt.params["uri"])}
        return await self._until_answered("resources/read", {"uri": uri}, attempt, headers)

    async def session_lives(self, attempt: Attempt) -> bool:
        try:
            await self.request("ping", {}, attempt)
        except errors.AdapterError as error:
            return isinstance(error, ErrorAnswer) and error.body.get("code") == METHOD_NOT_FOUND
        return True

    def watch_tools(self, attempt: Attempt) -> None:
        """Ask to be told when the tools change. The older revision tells whoever listens, without being asked."""
        wanted = {"notifications": {"toolsListChanged": True}}
        if self.announces_changes and self.revision == STATELESS_REVISION:
            message, routing = self._framed("subscriptions/listen", wanted, attempt, {})
            self.channel.listen(message, attempt, routing)
        elif self.announces_changes:
            self.channel.listen(None, attempt, {"MCP-Protocol-Version": self.revision})

    async def _until_answered(self, method: str, params: Message, attempt: Attempt, headers: dict[str, str]) -> Message:
        pause = FIRST_PAUSE
        while True:
            started = time.monotonic()
            result = await self.request(method, params, attempt, headers)
            # The server may put a call off, asking only to be called again, with the state that it hands over.
            unfinished = result.get("resultType") == "input_required" and not result.get("inputRequests")
            if not (unfinished and isinstance(result.get("requestState"), str)):
                return result
            # A request that the deadline cut short would leave a write's outcome unknown.
            if attempt.deadline.remaining() < pause + max(LONGEST_PAUSE, 2 * (time.monotonic() - started)):
                raise errors.Throttled("The server kept putting the call off.")
            await asyncio.sleep(pause)
            params, pause = params | {"requestState": result["requestState"]}, min(2 * pause, LONGEST_PAUSE)

    def _framed(
        self, method: str, params: Message, attempt: Attempt, headers: dict[str, str]
    ) -> tuple[Message, dict[str, str]]:
        routing, meta = {"MCP-Protocol-Version": self.revision}, {}
        if self.revision == STATELESS_REVISION:
            routing, meta = routing | {"Mcp-Method": method} | headers, dict(_ENVELOPE)
        meta |= {name: value for name, value in attempt.trace_headers.items() if name == "traceparent"}
        params = params | ({"_meta": meta} if meta else {})
        return {"jsonrpc": "2.0", "id": uuid4().hex, "method": method, "params": params}, routing


def _mirrored(attempt: Attempt) -> dict[str, str]:
    """Make the headers for the arguments that the accepted schema marks. Few mark any, and looking is slow."""
    schema = attempt.endpoint["definition"].get("inputSchema")
    will_take(len(written := exact_json.dumps(schema)) // BYTES_A_STEP)
    if b'"x-mcp-header"' not in written or find_invalid_x_mcp_header(schema):
        return {}
    return mcp_param_headers(x_mcp_header_map(schema), attempt.params)
