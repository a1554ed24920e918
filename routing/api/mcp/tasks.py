"""The tasks extension. A task is a call that has not finished, and its id is the call's."""

from contextlib import suppress
from datetime import timedelta

import mcp_types as types
from django.conf import settings
from django.utils import timezone
from mcp.shared.exceptions import MCPError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from reach_base.times import timestamp
from routing.api.mcp.exchange import Exchange, Json
from routing.api.mcp.resources import with_links
from routing.api.mcp.results import call_result, unflagged
from routing.calls import interventions
from routing.calls.envelope import call_envelope
from routing.calls.errors import Refusal
from routing.calls.models import Call
from routing.calls.states import Status
from routing.calls.visibility import calls_of, find_call

EXTENSION = "io.modelcontextprotocol/tasks"
POLL_MS = 1000


def declared(exchange: Exchange) -> bool:
    """Say whether the client has declared the extension."""
    match exchange.meta.get(types.CLIENT_CAPABILITIES_META_KEY):
        case {"extensions": dict(extensions)} if _is_modern(exchange):
            return EXTENSION in extensions
    return False


def created(call: Call) -> Json:
    return {"resultType": "task"} | _task(call)


async def get(exchange: Exchange) -> Json:
    def describe() -> Json:
        call = _find(exchange)
        if not call.finished or call.status == Status.CANCELLED:
            return _task(call)
        result = call_result(exchange.telling(call_envelope(call)), exchange.snapshot.capabilities.get(call.capability))
        result = unflagged(result) if "relayed" in call.readable_request else result
        return _task(call) | {"result": with_links(exchange, result) | {"resultType": "complete"}}

    return await exchange.do(describe)


async def update(exchange: Exchange) -> Json:
    """Accept and ignore an update, since no task asks its client for input. It never counts as an approval."""
    await exchange.do(lambda: _find(exchange))
    return {}


async def cancel(exchange: Exchange) -> Json:
    """Cancel the call if there is still time. The answer is the same either way, and `tasks/get` tells which."""

    def try_to_cancel() -> None:
        call = _find(exchange)
        with suppress(Refusal):
            interventions.cancel(call.pk)

    await exchange.do(try_to_cancel)
    return {}


def _is_modern(exchange: Exchange) -> bool:
    return exchange.headers.get("mcp-protocol-version") in MODERN_PROTOCOL_VERSIONS


def _find(exchange: Exchange) -> Call:
    if not _is_modern(exchange):
        raise MCPError(types.METHOD_NOT_FOUND, "Method not found")
    if not declared(exchange):
        needed: Json = {"requiredCapabilities": {"extensions": {EXTENSION: {}}}}
        raise MCPError(types.MISSING_REQUIRED_CLIENT_CAPABILITY, f"Declare the extension {EXTENSION}.", needed)
    return find_call(calls_of(exchange.caller), exchange.message["params"]["taskId"])


def _task(call: Call) -> Json:
    """Describe a call as a task. A failed one is `completed`, as the extension keeps `failed` for the protocol."""
    kept = timedelta(days=min(settings.REACH_READ_DAYS, settings.REACH_HISTORY_DAYS or settings.REACH_READ_DAYS))
    ended = "cancelled" if call.status == Status.CANCELLED else "completed"
    return {
        "taskId": call.task_id,
        "status": ended if call.finished else "working",
        "statusMessage": str(Status(call.status).label),
        "createdAt": timestamp(call.created_at),
        "lastUpdatedAt": timestamp(call.finished_at or call.started_at or call.created_at),
        "ttlMs": ((call.finished_at or timezone.now()) + kept - call.created_at) // timedelta(milliseconds=1),
        "pollIntervalMs": POLL_MS,
    }
