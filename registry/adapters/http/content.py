"""Parses the body of a response into a JSON value."""

import base64
import re
from decimal import Decimal
from email.message import Message
from functools import lru_cache
from typing import Any

from reach_base import exact_json, reply_limits
from reach_base.deadline import paced
from reach_base.event_loop import will_take
from reach_base.http.messages import SCANNED_BYTES_A_STEP, Response
from reach_base.problems import InvalidInput
from reach_base.redaction.secrets import DISTINCTIVE_LENGTH, Scrubber
from registry.adapters.errors import counting_values

# Far beyond real data, and shallow enough for the recursive code that masks, trims and stores a result.
MAX_REPLY_DEPTH = 200

_KINDS = {
    "json": re.compile(r"|(application|text)/(.+\+|x-)?json"),
    "html": re.compile(r"text/html|application/xhtml\+xml"),
    "text": re.compile(
        r"text/.+|.+\+(xml|yaml)|application/(x-)?(xml|yaml|csv|ndjson|jsonl|javascript|www-form-urlencoded)"
    ),
}


class Unexpected(Exception):
    """The body is not what the endpoint expects. The message follows the words "The reply"."""


def result_of(response: Response, expected: str, secrets: list[str]) -> Any:
    """Parse a successful response as `expected`: json, text, binary or auto. Raises `Unexpected`."""
    if not response.body:
        return None
    will_take(len(response.body) // SCANNED_BYTES_A_STEP)
    kind, charset = _described(response.headers.get("content-type", ""))
    match kind if expected == "auto" else expected:
        case "json":
            return None if response.body.isspace() else _json(_text(response.body, charset))
        case "text":
            reply_limits.admit(1, len(response.body))
            return _text(response.body, charset)
        case "binary" if kind != "html":
            reply_limits.admit(1, len(response.body))
            return _binary(response, secrets)
    raise Unexpected("is an HTML page, as a login or error page would be")


def evidence_of(response: Response) -> Any:
    """Return a failed response's body as JSON or text, so that secrets in it can be masked."""
    if not response.body:
        return None
    will_take(len(response.body) // SCANNED_BYTES_A_STEP)
    kind, charset = _described(response.headers.get("content-type", ""))
    try:
        text = _text(response.body, charset)
    except Unexpected:
        return response.body.decode("utf-8", "backslashreplace")
    try:
        return _json(text) if kind == "json" else text
    except Unexpected:
        return text


@lru_cache(maxsize=64)
def _described(content_type: str) -> tuple[str, str]:
    """The kind of content and its charset. A reply that names no type is expected to be JSON."""
    header = Message()
    header["Content-Type"] = content_type
    media_type = content_type.partition(";")[0].strip().lower()
    kind = next((kind for kind, pattern in _KINDS.items() if pattern.fullmatch(media_type)), "binary")
    return kind, header.get_content_charset() or "utf-8"


def _text(body: bytes, charset: str) -> str:
    try:
        return body.decode(charset).removeprefix("\ufeff")
    except LookupError:
        raise Unexpected("names a charset that is not known") from None
    except ValueError:
        raise Unexpected("is not valid text in its charset, which is UTF-8 unless it names one") from None


def _json(text: str) -> Any:
    with counting_values():
        reply_limits.admit_json(text)
    try:
        value = exact_json.loads(text)
    except InvalidInput as error:
        raise Unexpected(str(error)) from None
    _check_size(value)
    return value


def _check_size(value: Any) -> None:
    """Refuse deep nesting and huge numbers. `value_problems` is slower, and would also refuse a NUL."""
    level = [value]
    for _ in range(MAX_REPLY_DEPTH + 1):
        below: list[Any] = []
        for item in paced(level):
            kind = type(item)
            if kind is dict:
                below += item.values()
            elif kind is list:
                below += item
            elif (kind is Decimal or kind is int) and _absurd(item):
                raise Unexpected(f"holds a number of more than {exact_json.MAX_DIGITS} digits")
        if not below:
            return
        level = below
    raise Unexpected(f"is nested more than {MAX_REPLY_DEPTH} levels deep")


def _absurd(number: int | Decimal) -> bool:
    # A reply may hold millions of numbers, and their spelling clears nearly all far more cheaply.
    text = str(number)
    return ("E" in text or len(text) > exact_json.MAX_DIGITS) and bool(exact_json.value_problems(number))


def _binary(response: Response, secrets: list[str]) -> dict[str, str]:
    # Base64 would carry an echoed secret past the caller's masking. A short one turns up in files by chance.
    if distinctive := [secret for secret in secrets if len(secret) >= DISTINCTIVE_LENGTH]:
        text = response.body.decode("utf-8", "replace")
        if Scrubber(distinctive)(text) != text:
            raise Unexpected("is binary data that holds the service's credential")
    return {
        "encoding": "base64",
        "content_type": response.headers.get("content-type", "application/octet-stream"),
        "data": base64.b64encode(response.body).decode(),
    }
