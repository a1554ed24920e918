"""What REST, MCP and the WebSocket share of HTTP: reading the key, the body and the headers, and wording a refusal.

These are plain functions over a WSGI environ, so that DRF's classes and the code on the event loop use the same ones.
"""

import math
import re
from collections.abc import Awaitable, Callable
from typing import Any

from django.conf import settings

from reach_base import exact_json
from reach_base.problems import InvalidInput, Problem
from routing.calls.envelope import Envelope, envelope_without_call
from routing.calls.errors import Failure, Refusal
from routing.calls.request import TRACE_ID_PATTERN, CallRequest, malformed, without_nulls
from routing.calls.states import UNFINISHED, Status

Send = Callable[[dict[str, Any]], Awaitable[None]]

# Set by the server in place of a body that it stopped reading.
BODY_TOO_LARGE = "reach.body_too_large"
# Set by the server to a function that tells whether the client has closed its connection.
CLIENT_LEFT = "reach.client_left"
# Set by the server for an upload, whose body it has not read: the length that was announced, if any, and the type.
UPLOAD_LENGTH, UPLOAD_TYPE = "reach.upload_length", "reach.upload_type"
# Proxies commonly give up on a silent connection after a minute.
MAX_WAIT_SECONDS = 55
REPLY_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}

NO_SUCH_ROUTE = Failure(
    "no_such_route", "There is no such route.", "Routes have no trailing slash. /v1/docs lists them.", "request"
)
FAILED_UNEXPECTEDLY = Failure(
    "internal_error",
    "Agent-Reach failed unexpectedly.",
    "Send the same request again with the same request_id, to learn whether it ran.",
    "request",
    "system",
    side_effect="unknown",
)

_TRACEPARENT = re.compile(r"(?!ff)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}(-.*)?")


def bearer_in(authorization: str) -> str:
    """Return the key or token in an `Authorization` header, or "" if it has none."""
    scheme, _, key = authorization.partition(" ")
    return key.strip() if scheme.lower() == "bearer" else ""


def json_body(environ: dict[str, Any]) -> Any:
    """Parse a request's body as JSON, whatever its content type. No cookie is accepted, so no form can be forged."""
    if environ.get(BODY_TOO_LARGE):
        raise too_large()
    return parse_json(environ["wsgi.input"].getvalue())


def parse_json(data: str | bytes) -> Any:
    """Parse a request with its numbers exact, and leave out its null fields. Raises `Refusal`."""
    try:
        return without_nulls(exact_json.loads_strict(data, settings.REACH_MAX_REQUEST_DEPTH))
    except InvalidInput as error:
        raise malformed(*error.problems) from None


def with_headers(body: Any, headers: dict[str, Any]) -> Any:
    """Fill in a call's `request_id` and `trace_id` from the headers that stand for them."""
    if not isinstance(body, dict):
        return body
    # The draft standard puts the key in quotes, and most clients do not.
    key = headers.get("HTTP_IDEMPOTENCY_KEY", "").strip('"')
    if key and body.setdefault("request_id", key) != key:
        raise malformed(Problem("request_id", "differs from the Idempotency-Key header"))
    if trace_id := header_trace_id(headers):
        body.setdefault("trace_id", trace_id)
    return body


def call_request(body: Any, environ: dict[str, Any]) -> CallRequest:
    """Read a call from a request's body and headers. Raises `Refusal`."""
    return CallRequest.parse(with_headers(body, environ), environ[CLIENT_LEFT])


def header_trace_id(headers: dict[str, Any]) -> str:
    """Return the trace id in `traceparent` or `X-Trace-Id`. A malformed one is ignored."""
    if parent := _TRACEPARENT.fullmatch(headers.get("HTTP_TRACEPARENT", "")):
        return parent[1]
    return trace_id if re.fullmatch(TRACE_ID_PATTERN, trace_id := headers.get("HTTP_X_TRACE_ID", "")) else ""


def too_large() -> Refusal:
    message = f"The body is larger than the limit of {settings.REACH_MAX_REQUEST_BYTES:,} bytes."
    return Refusal(
        413,
        Failure(
            "request_too_large",
            message,
            "Send less in one call. Store a file with POST /v1/files, and give its reference.",
            "request",
        ),
    )


def status_and_headers(envelope: Envelope) -> tuple[int, dict[str, str]]:
    """200 for a call that has ended, and otherwise 202 with the address to poll."""
    return (202, {"Location": f"/v1/tasks/{envelope['task_id']}"}) if envelope["status"] in UNFINISHED else (200, {})


def refusal_envelope(refusal: Refusal, about_earlier_call: bool = False) -> Envelope:
    """Return the envelope that the history gave a refusal, or a bare one if the refusal is not recorded."""
    envelope = refusal.envelope or envelope_without_call(None, Status.FAILED.value, refusal.failure.as_json())
    if about_earlier_call and refusal.status != 409:
        # Not being told about a call must not read as "it changed nothing".
        return envelope | {"error": envelope["error"] | {"side_effect": "unknown"}}
    return envelope


def refusal_headers(refusal: Refusal) -> dict[str, str]:
    headers = {"WWW-Authenticate": "Bearer"} if refusal.status == 401 else {}
    if (wait_ms := refusal.failure.extra.get("retry_after_ms")) is not None:
        headers["Retry-After"] = str(math.ceil(wait_ms / 1000))
    return headers


async def send_json(send: Send, status: int, value: Any, headers: dict[str, str]) -> None:
    """Send a whole ASGI reply. None is sent as no body."""
    body = b"" if value is None else exact_json.dumps(value)
    kind = {"Content-Type": "application/json"} if body else {}
    await start_reply(send, status, headers | kind | {"Content-Length": str(len(body))})
    await send({"type": "http.response.body", "body": body})


async def start_reply(send: Send, status: int, headers: dict[str, str]) -> None:
    encoded = [(name.encode(), value.encode()) for name, value in (headers | REPLY_HEADERS).items()]
    await send({"type": "http.response.start", "status": status, "headers": encoded})
