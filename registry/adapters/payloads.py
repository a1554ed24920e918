"""Converts between JSON values and the bytes of a file, a message, or a program's input and output."""

import base64
from typing import Any

from reach_base import exact_json, reply_limits
from reach_base.http.messages import Response
from registry.adapters.errors import unusable
from registry.adapters.http.outcomes import Unexpected, result_of
from registry.adapters.placeholders import invalid_field, text_of

FORMATS = ("text", "json", "binary")
CONTENT_TYPES = {"text": "text/plain; charset=utf-8", "json": "application/json", "binary": "application/octet-stream"}


def encoded(name: str, value: Any, format_: str, encoding: str = "utf-8") -> bytes:
    """Return a parameter as bytes in the given format. Raises `InvalidInput`."""
    if format_ == "binary":
        labelled = isinstance(value, dict) and value.get("encoding") == "base64"
        try:
            return base64.b64decode(value.get("data") if labelled else value, validate=True)
        except (TypeError, ValueError):
            raise invalid_field(name, 'must be base64, alone or as {"encoding": "base64", "data": ...}') from None
    text = exact_json.dumps_text(value) if format_ == "json" else text_of(name, {name: value})
    try:
        return text.encode(encoding)
    except UnicodeError:
        raise invalid_field(name, f"has a character that {encoding} cannot hold") from None


def decoded(data: bytes, format_: str, subject: str, encoding: str = "utf-8") -> Any:
    """Parse bytes in the given format. Raises `ServiceFault`, with a message that starts with `subject`."""
    if format_ != "json":
        reply_limits.admit(1, len(data))
    if format_ == "binary":
        return blob(data)
    try:
        text = data.decode(encoding).removeprefix("\ufeff")
    except UnicodeError:
        raise unusable(f"{subject} is not {encoding} text; it is binary, or in another encoding.") from None
    if "\x00" in text:
        raise unusable(f"{subject} holds NUL characters, as binary data and UTF-16 do, so it is not {encoding} text.")
    try:
        return text if format_ == "text" else result_of(Response(200, {}, text.encode()), "json", [])
    except Unexpected as cause:
        raise unusable(f"{subject} {cause}.") from None


def text_or_blob(data: bytes) -> str | dict[str, str]:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return blob(data)


def blob(data: bytes) -> dict[str, str]:
    return {"encoding": "base64", "data": base64.b64encode(data).decode()}
