"""One MCP message as it is served: its caller, the call that it asks for, and ways to do its work."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

from django.db import Error as DatabaseError

from reach_base.event_loop import Args, in_thread, inline_or_thread
from registry.snapshot import Snapshot, acurrent_snapshot
from registry.snapshot.capabilities import READ_RESOURCE
from routing.api.http import CLIENT_LEFT, bearer_in, with_headers
from routing.api.waiting import Waiters
from routing.calls import history
from routing.calls.envelope import Envelope, awaiting_receipt
from routing.calls.errors import Refusal
from routing.calls.gate.authentication import authenticate
from routing.calls.request import CALL_SCHEMA, CallRequest, without_nulls
from routing.policy.caller import Caller

Json = dict[str, Any]
Run = Callable[[Callable[[], Any]], Awaitable[Any]]
T = TypeVar("T")

# The code for a refusal of ours that is no tool's result. JSON-RPC leaves this range to applications.
REFUSED = -31000


_FIELDS = CALL_SCHEMA["properties"].keys() - {"capability", "params"}


@dataclass
class Exchange:
    environ: Json
    run: Run
    waiters: Waiters
    message: Any = None
    snapshot: Snapshot = field(init=False)
    _caller: Caller | None = None
    # The SDK would write a decimal as text, so the parts of a result that hold users' values go round it.
    exact: Json = field(default_factory=dict)
    # The write whose outcome the reply tells for the first time, if any.
    receipt_for: str = ""

    @property
    def caller(self) -> Caller:
        assert self._caller
        return self._caller

    @cached_property
    def headers(self) -> dict[str, str]:
        named = ((name, value) for name, value in self.environ.items() if name.startswith("HTTP_"))
        return {name.removeprefix("HTTP_").replace("_", "-").lower(): value for name, value in named}

    @property
    def meta(self) -> Json:
        meta = (self.message.get("params") or {}).get("_meta")
        return meta if isinstance(meta, dict) else {}

    @property
    def progress_token(self) -> str | int | None:
        """The token under which the client asks to hear of a slow call's progress, if it can take a stream."""
        match self.message:
            case {"id": _, "method": "tools/call", "params": {"_meta": {"progressToken": str() | int() as token}}}:
                return token if "text/event-stream" in self.headers.get("accept", "") else None
        return None

    async def authenticate(self) -> None:
        self.snapshot = await self.recording(acurrent_snapshot())
        self._caller = await self.do_quickly(
            authenticate, self.snapshot, bearer_in(self.headers.get("authorization", ""))
        )

    async def do(self, work: Callable[[], T]) -> T:
        """Run blocking work on a thread, and record a refusal."""
        return await self.recording(self.run(work))

    async def do_quickly(self, work: Callable[[*Args], T], *args: *Args) -> T:
        """Run work as `inline_or_thread` does, and record a refusal."""
        return await self.recording(inline_or_thread(work, *args))

    async def recording(self, work: Awaitable[T]) -> T:
        """Await the work. A `Refusal` that it raises is recorded in the history, and given its envelope."""
        try:
            return await work
        except (Refusal, DatabaseError) as error:
            raise await in_thread(history.recorded, error, self._caller) from None

    def telling(self, envelope: Envelope) -> Envelope:
        """Note that the reply is made from this envelope, so that its delivery counts as a receipt."""
        self.receipt_for = awaiting_receipt(envelope)
        return envelope

    async def record(self, refusal: Refusal) -> None:
        await self.run(lambda: history.refused(refusal, self._caller))


@dataclass(frozen=True)
class Reply:
    status: int
    # None for a notification's.
    body: Json | None = None
    headers: dict[str, str] = field(default_factory=dict)


def rpc_error(message: Any, code: int, text: str, data: Any = None) -> Json:
    """Make a JSON-RPC error in answer to `message`, which is the request as far as it could be read."""
    asked = message.get("id") if isinstance(message, dict) else None
    error = {"code": code, "message": text} | ({} if data is None else {"data": data})
    return {"jsonrpc": "2.0", "id": asked if type(asked) in (str, int) else None, "error": error}


def rpc_refusal(message: Any, code: int, refusal: Refusal) -> Json:
    text = f"{refusal.failure.message.rstrip('.')}. {refusal.failure.hint}"
    return rpc_error(message, code, text, refusal.envelope)


def call_request(
    exchange: Exchange, name: str, arguments: Json | None = None, repeat_of: str = "", **from_tool: str | None
) -> CallRequest:
    """Read a call from a tool's name and arguments, and from `_meta`, where the host can speak and the model cannot.

    `from_tool` has the fields that one of the gateway's own tools sets.
    """
    meta = without_nulls(exchange.meta)
    body = {field: meta[field] for field in _FIELDS & meta.keys()} | {"capability": name, "params": arguments}
    body |= {field: value for field, value in from_tool.items() if value}
    # Not Idempotency-Key: an MCP client sends the same headers with every call.
    headers = {
        "HTTP_TRACEPARENT": str(meta.get("traceparent") or exchange.headers.get("traceparent", "")),
        "HTTP_X_TRACE_ID": exchange.headers.get("x-trace-id", ""),
    }
    client_left = exchange.environ[CLIENT_LEFT]
    from_entrance = {"repeat_of": repeat_of, "relayed": bool(from_tool.get("only")) or name == READ_RESOURCE}
    return CallRequest.parse(
        with_headers(body, headers), client_left, from_model=True, times_out_unseen=True, **from_entrance
    )
