"""What the answer to a tool call means."""

from contextlib import suppress
from typing import Any

from reach_base import exact_json
from registry.adapters import payloads
from registry.adapters.base import Attempt
from registry.adapters.errors import AdapterError, BusinessRefusal, ServiceFault, unusable
from registry.adapters.mcp.messages import Message
from registry.adapters.mcp.session import ErrorAnswer

# The request's text, headers or revision were wrong. "Invalid request", "method not found" and "invalid params" are not
# here: servers also say them when a tool's question to the client is declined, or its output does not fit.
_NEVER_RAN = (-32700, -32020, -32022)
_INTERNAL_ERROR = -32603
# The server turns the call away until its client has something.
_NEEDED_FIRST = {
    -32042: "The server first needs a person to open a URL, such as to connect an account.",
    -32021: "The server needs a client that can do more than call tools, such as ask a person.",
}


def value_of(result: Message, attempt: Attempt) -> Any:
    if result.get("resultType", "complete") != "complete":
        message = "The tool asks for more input, or started a task, and neither can be followed from here."
        raise ServiceFault(message, code="input_required", transient=False)
    blocks, structured = result.get("content", []), result.get("structuredContent")
    if not isinstance(blocks, list) or not result.keys() & {"content", "structuredContent"}:
        raise unusable("The tool's result has no content.")
    parts = [_part(block) for block in blocks]
    if structured is None:
        value = parts[0] if len(parts) == 1 else parts or None
    else:
        more = _not_repeating(structured, parts)
        value = {"structured": structured, "content": more} if more else structured
    if result.get("isError"):
        raise _reported(value, attempt)
    return value


def failure_of(error: ErrorAnswer, attempt: Attempt) -> AdapterError:
    code = error.body.get("code")
    if code in _NEVER_RAN:
        return BusinessRefusal("The server refused the request.", body=error.body)
    if isinstance(code, int) and code in _NEEDED_FIRST:
        return BusinessRefusal(_NEEDED_FIRST[code], body=error.body)
    if code == _INTERNAL_ERROR:
        return ServiceFault("The server failed.", body=error.body)
    return _reported(error.body, attempt)


def _reported(reason: Any, attempt: Attempt) -> AdapterError:
    """MCP reports a refusal and a crash halfway through in the same way."""
    if attempt.read_only or attempt.endpoint.get("errors_change_nothing"):
        return BusinessRefusal("The tool reported an error.", body=reason)
    return ServiceFault("The tool reported an error.", code="tool_error", transient=False, body=reason)


def _part(block: Any) -> Any:
    """Text as itself, and bytes as other adapters give them. A link is passed on, and never fetched."""
    match block:
        case {"type": "text", "text": str(text)}:
            return text
        case {"type": "image" | "audio", "data": data}:
            return {"encoding": "base64", "content_type": block.get("mimeType"), "data": data}
        case {"type": "resource", "resource": {"blob": data} as resource}:
            about = {"uri": resource.get("uri"), "content_type": resource.get("mimeType", "application/octet-stream")}
            return {"encoding": "base64", **about, "data": data}
        case {"type": "resource", "resource": resource}:
            return resource
    return block


def _not_repeating(structured: Any, parts: list[Any]) -> list[Any]:
    """For older clients, servers repeat the structured result as text: whole, or each of its values."""
    values = list(structured.values()) if isinstance(structured, dict) else [structured]
    items = [item for value in values if isinstance(value, list) for item in value]
    known = set(map(exact_json.canonical, [structured, *values, *items]))

    def repeats(part: Any) -> bool:
        with suppress(ServiceFault):
            return exact_json.canonical(part) in known or (
                isinstance(part, str)
                and exact_json.canonical(payloads.decoded(part.encode(errors="replace"), "json", "")) in known
            )
        return False

    return [part for part in parts if not repeats(part)]
