"""What a host application can say about a call in `_meta`, where the model cannot."""

from dataclasses import replace

from routing.api.http import CLIENT_LEFT, with_headers
from routing.api.mcp.exchange import Exchange, Json
from routing.calls.request import CALL_SCHEMA, CallRequest, without_nulls

_FIELDS = CALL_SCHEMA["properties"].keys() - {"capability", "params"}


def call_request(exchange: Exchange, name: str, arguments: Json | None = None, repeat_of: str = "") -> CallRequest:
    """Raises a `Refusal`."""
    meta = without_nulls(exchange.meta)
    body = {field: meta[field] for field in _FIELDS & meta.keys()} | {"capability": name, "params": arguments}
    # Not Idempotency-Key: an MCP client sends the same headers with every call.
    headers = {
        "HTTP_TRACEPARENT": str(meta.get("traceparent") or exchange.headers.get("traceparent", "")),
        "HTTP_X_TRACE_ID": exchange.headers.get("x-trace-id", ""),
    }
    request = CallRequest.parse(with_headers(body, headers), exchange.environ[CLIENT_LEFT])
    return replace(request, from_model=True, repeat_of=repeat_of)
