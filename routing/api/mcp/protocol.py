"""Hands one message to the SDK, which negotiates the revision, validates, dispatches and frames the result."""

import logging
from dataclasses import dataclass, field
from typing import Any

import anyio
import mcp_types as types
from mcp.server.connection import Connection
from mcp.server.runner import serve_one
from mcp.shared import inbound
from mcp.shared.exceptions import MCPError, NoBackChannelError
from mcp.shared.message import ServerMessageMetadata
from mcp.shared.transport_context import TransportContext
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS, MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from reach_base import exact_json
from reach_base.problems import Problem, field_path, printable
from registry.snapshot import CapabilityEntry
from routing.api.mcp.exchange import REFUSED, Exchange, Json, Reply, rpc_error, rpc_refusal
from routing.api.mcp.server import SERVER
from routing.calls.errors import Refusal
from routing.calls.request import malformed
from routing.policy.access import decide
from routing.search.formats import mcp_tool, once_per_tool

logger = logging.getLogger(__name__)

_UNEXPECTED = (
    "Agent-Reach failed unexpectedly. If this was a call that changes something, it may have: do not repeat it."
)
_HTTP = TransportContext(kind="streamable-http", can_send_request=False)


@dataclass
class _OneWay:
    """The SDK's `DispatchContext` for a server that asks its clients nothing."""

    request_id: types.RequestId | None
    message_metadata: Any
    transport: TransportContext = _HTTP
    cancel_requested: anyio.Event = field(default_factory=anyio.Event)
    can_send_request: bool = False

    async def send_raw_request(self, method: str, params: Any, opts: Any = None) -> Json:
        raise NoBackChannelError(method)

    async def notify(self, method: str, params: Any, opts: Any = None) -> None:
        raise NoBackChannelError(method)

    async def progress(self, progress: float, total: float | None = None, message: str | None = None) -> None:
        raise NoBackChannelError("notifications/progress")


async def serve(exchange: Exchange) -> Reply:
    """Answer one authenticated message."""
    try:
        request = _request_in(exchange.message)
        if request is None:
            # Even a cancellation: with no session, its id could be that of someone else's request.
            return Reply(202)
        connection = _connection(exchange, request)
    except MCPError as error:
        await exchange.record(malformed(Problem("", printable(error.message, 300))))
        return Reply(400, rpc_error(exchange.message, error.code, error.message, error.data))
    modern = connection.protocol_version in MODERN_PROTOCOL_VERSIONS
    context = _OneWay(request.id, ServerMessageMetadata(request_context=exchange))
    try:
        result = await serve_one(
            SERVER, context, request.method, request.params, connection=connection, lifespan_state=None
        )
    except Exception as error:
        status, reported = await _explained(exchange, error)
        return Reply(status if modern else 200, reported)
    meta = result.get("_meta", {}) | exchange.exact.get("_meta", {})
    result |= exchange.exact | ({"_meta": meta} if meta else {})
    return Reply(200, {"jsonrpc": "2.0", "id": request.id, "result": result})


def _request_in(message: Any) -> types.JSONRPCRequest | None:
    try:
        if isinstance(message, dict) and "id" not in message:
            types.JSONRPCNotification.model_validate(message)
            return None
        return types.JSONRPCRequest.model_validate(message)
    except ValidationError:
        raise MCPError(types.INVALID_REQUEST, "The body must be one JSON-RPC request or notification.") from None


def _connection(exchange: Exchange, request: types.JSONRPCRequest) -> Connection:
    """Make the SDK's connection from this request alone, since the server keeps no sessions."""
    version = exchange.headers.get(inbound.MCP_PROTOCOL_VERSION_HEADER)
    if version in HANDSHAKE_PROTOCOL_VERSIONS or not (version or types.PROTOCOL_VERSION_META_KEY in exchange.meta):
        return Connection.from_envelope(version or types.DEFAULT_NEGOTIATED_VERSION, None, None)
    name_param = "taskId" if request.method in ("tasks/get", "tasks/update", "tasks/cancel") else None
    route = inbound.classify_inbound_request(exchange.message, headers=exchange.headers, name_param=name_param)
    if isinstance(route, inbound.InboundLadderRejection):
        raise MCPError(route.code, route.message, route.data)
    if rejection := _mirrored_arguments_differ(exchange):
        raise MCPError(rejection.code, rejection.message)
    return Connection.from_envelope(route.protocol_version, route.client_info, route.client_capabilities)


def _mirrored_arguments_differ(exchange: Exchange) -> inbound.InboundLadderRejection | None:
    """Compare the arguments with the headers that a schema asks to repeat them, on which a proxy might act."""
    match exchange.message:
        case {"method": "tools/call", "params": {"name": str(name)} as params}:
            if (tool := exchange.snapshot.capabilities.get(name)) and _mirrors_arguments(tool):
                schema, arguments = mcp_tool(tool)["inputSchema"], params.get("arguments") or {}
                rejection = inbound.validate_mcp_param_headers(schema, arguments, exchange.headers)
                # Someone who may not use the tool learns nothing of its schema.
                return rejection if rejection and decide(exchange.snapshot, exchange.caller, tool).routes else None
    return None


@once_per_tool
def _mirrors_arguments(tool: CapabilityEntry) -> bool:
    """Say whether the schema may ask for that. The SDK would walk all of it at each call to find out."""
    return b'"x-mcp-header"' in exact_json.dumps(tool.input_schema)


async def _explained(exchange: Exchange, error: Exception) -> tuple[int, Json]:
    """Word an error for the client, with the HTTP status that revision 2026-07-28 gives it."""
    message = exchange.message
    if isinstance(error, MCPError):
        status = inbound.ERROR_CODE_HTTP_STATUS.get(error.code, 200)
        return status, rpc_error(message, error.code, error.message, error.data)
    if isinstance(error, ValidationError):
        problems = (Problem(field_path(each["loc"][:4]), each["msg"]) for each in error.errors()[:3])
        await exchange.record(refusal := malformed(*problems))
        return 400, rpc_error(message, types.INVALID_PARAMS, refusal.failure.message)
    if isinstance(error, Refusal):
        code = types.INVALID_PARAMS if error.status in (400, 404) else REFUSED
        return 200, rpc_refusal(message, code, error)
    logger.error("An MCP request failed", exc_info=error)
    return 200, rpc_error(message, types.INTERNAL_ERROR, _UNEXPECTED)
