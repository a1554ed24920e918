"""MCP's messages, and what a tool's result means.

The SDK's client is not used, since it reads decimals as floats and opens its own connections.
"""

import re
from contextlib import suppress
from functools import cache
from typing import Any, Protocol

from reach_base import exact_json
from reach_base.deadline import paced
from reach_base.event_loop import BYTES_A_STEP, will_take
from registry.adapters import errors, payloads
from registry.adapters.base import READ_LINK, Attempt, Reply

STATELESS_REVISION = "2026-07-28"
HANDSHAKE_REVISION = "2025-11-25"
METHOD_NOT_FOUND = -32601
TOOLS_CHANGED = "notifications/tools/list_changed"

Message = dict[str, Any]

# The request's text, headers or revision were wrong. "Invalid request", "method not found" and "invalid params" are not
# here: servers also say them when a tool's question to the client is declined, or its output does not fit.
_NEVER_RAN = (-32700, -32020, -32022)
_INTERNAL_ERROR = -32603
# A text, or what Python writes for a number that JSON lacks.
_TEXT_OR_NO_NUMBER = re.compile(rb'("(?:[^"\\]++|\\.)*+"?)|-?Infinity|NaN')
# The server turns the call away until its client has something.
_NEEDED_FIRST = {
    -32042: "The server first needs a person to open a URL, such as to connect an account.",
    -32021: "The server needs a client that can do more than call tools, such as ask a person.",
}


class Channel(Protocol):
    """Carries the messages of one session, many at once."""

    # False once it can carry no more.
    usable: bool

    @property
    def has_state(self) -> bool:
        """Whether it leads to a program or a session of its own."""

    async def exchange(self, message: Message, attempt: Attempt, headers: dict[str, str]) -> Message:
        """Send a message. Returns a request's answer, or else `{}`. Raises a subclass of `AdapterError`."""

    def listen(self, request: Message | None, attempt: Attempt, headers: dict[str, str]) -> None:
        """Take the server's notifications in the background, unless that is being done. `request` asks for them."""

    def close(self) -> None:
        """Take no new messages, and close once the running exchanges have finished."""


def parse_message(data: bytes) -> Message:
    """Parse a message, or return `{}` for what is none, such as a log line. Too many values raise `ServiceFault`."""
    try:
        message = payloads.decoded(data, "json", "The message")
    except errors.ServiceFault as error:
        if error.code == "reply_too_large":
            raise
        return _list_with_infinities(data)
    return message if isinstance(message, dict) else {}


def _list_with_infinities(data: bytes) -> Message:
    """Read a list of tools in which one has a bound or default such as `Infinity`. A result must stay exact."""
    will_take(len(data) // BYTES_A_STEP)
    if (mended := _TEXT_OR_NO_NUMBER.sub(lambda found: found[1] or b"null", data)) != data:
        match message := parse_message(mended):
            case {"result": {"tools": list()} as result} if not result.keys() & {"content", "structuredContent"}:
                return message
    return {}


def is_answer(message: Message) -> bool:
    return "method" not in message and ("result" in message or isinstance(message.get("error"), dict))


def answer_to(message: Message) -> Message | None:
    """Answer a server's request: a ping succeeds, and anything else is not found. None if it is no request."""
    if "method" not in message or "id" not in message:
        return None
    refusal = {"error": {"code": METHOD_NOT_FOUND, "message": "Method not found"}}
    return {"jsonrpc": "2.0", "id": message["id"], **({"result": {}} if message["method"] == "ping" else refusal)}


class ErrorAnswer(errors.ServiceFault):
    """A JSON-RPC error, which is its `body`."""

    transient = False


def tool_reply(result: Message, attempt: Attempt) -> Reply:
    _require_complete(result)
    blocks, structured = result.get("content", []), result.get("structuredContent")
    if not isinstance(blocks, list) or not result.keys() & {"content", "structuredContent"}:
        raise errors.unusable("The tool's result has no content.")
    parts = [_part(block) for block in paced(blocks)]
    if structured is None:
        value = parts[0] if len(parts) == 1 else parts or None
    else:
        if files := {part["data"]: part for part in parts if _is_file(part)}:
            structured = _with_files(structured, files)
        more = _not_repeating(structured, parts)
        value = {"structured": structured, "content": more} if more else structured
    if result.get("isError"):
        raise _reported(value, attempt)
    links = (block.get("uri") for block in blocks if isinstance(block, dict) and block.get("type") == "resource_link")
    return Reply(value, links=tuple(uri for uri in links if isinstance(uri, str)))


def resource_reply(result: Message) -> Reply:
    _require_complete(result)
    if not isinstance(contents := result.get("contents"), list):
        raise errors.unusable("The resource has no contents.")
    parts = [_part({"type": "resource", "resource": each}) for each in paced(contents)]
    return Reply(parts[0] if len(parts) == 1 else parts, is_content=True)


def _require_complete(result: Message) -> None:
    if result.get("resultType", "complete") != "complete":
        message = "The server asks for more input, or started a task, and neither can be followed from here."
        raise errors.ServiceFault(message, code="input_required", transient=False)


def failure_of(error: ErrorAnswer, attempt: Attempt) -> errors.AdapterError:
    code = error.body.get("code")
    if code in _NEVER_RAN:
        return errors.BusinessRefusal("The server refused the request.", body=error.body)
    if isinstance(code, int) and code in _NEEDED_FIRST:
        return errors.BusinessRefusal(_NEEDED_FIRST[code], body=error.body)
    if code == _INTERNAL_ERROR:
        return errors.ServiceFault("The server failed.", body=error.body)
    return _reported(error.body, attempt)


def _reported(reason: Any, attempt: Attempt) -> errors.AdapterError:
    """Make the error for a tool's failure. MCP does not tell a refusal from a crash, so a write may have acted."""
    if attempt.endpoint == READ_LINK:
        return errors.BusinessRefusal("The server did not give the resource.", body=reason)
    if attempt.read_only or attempt.endpoint.get("errors_change_nothing"):
        return errors.BusinessRefusal("The tool reported an error.", body=reason)
    return errors.ServiceFault("The tool reported an error.", code="tool_error", transient=False, body=reason)


def _part(block: Any) -> Any:
    """Convert a content block to JSON: text as it is, and bytes as base64. A link is passed on as it is."""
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


def _is_file(part: Any) -> bool:
    return isinstance(part, dict) and part.get("encoding") == "base64" and isinstance(part.get("data"), str)


def _with_files(value: Any, files: dict[str, Any]) -> Any:
    """Label the base64 where a structured result repeats a file block's, so that it is not shown as text."""
    if isinstance(value, dict):
        return (
            part
            if _is_file(part := _part(value))
            else {name: _with_files(item, files) for name, item in paced(value.items())}
        )
    if isinstance(value, list):
        return [_with_files(item, files) for item in paced(value)]
    return files.get(value, value) if isinstance(value, str) and value else value


def _not_repeating(structured: Any, parts: list[Any]) -> list[Any]:
    """Drop the parts that only repeat the structured result, whole or in pieces, as servers do for older clients."""

    @cache
    def pieces() -> set[bytes]:
        values = list(structured.values()) if isinstance(structured, dict) else [structured]
        items = [item for value in values if isinstance(value, list) for item in value]
        return set(map(exact_json.canonical, [*values, *items]))

    def repeats(part: Any) -> bool:
        readings = [part]
        if isinstance(part, str):
            with suppress(errors.ServiceFault):
                readings.append(payloads.decoded(part.encode(errors="replace"), "json", ""))
        is_whole = any(_same(each, structured) for each in readings)
        return is_whole or any(exact_json.canonical(each) in pieces() for each in readings)

    return [part for part in parts if not repeats(part)]


def _same(one: Any, other: Any) -> bool:
    """`exact_json.same`, sparing its slow comparison for values that are also written alike."""
    return one == other and (exact_json.dumps(one) == exact_json.dumps(other) or exact_json.same(one, other))
