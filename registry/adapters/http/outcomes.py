"""Turns a response into a JSON value, and an HTTP status or a failure of the transport into an adapter error."""

import base64
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from decimal import Decimal
from email.message import Message
from functools import lru_cache
from http import HTTPStatus
from typing import Any

from reach_base import event_loop, exact_json, reply_limits
from reach_base.deadline import paced
from reach_base.http import messages
from reach_base.http.messages import Response, TransportError
from reach_base.problems import InvalidInput
from reach_base.redaction.secrets import DISTINCTIVE_LENGTH, Scrubber
from reach_base.text import charsets
from registry.adapters import errors
from registry.adapters.base import Reply

# Far beyond real data, and shallow enough for the recursive code that masks, trims and stores a result.
MAX_REPLY_DEPTH = 200

_KINDS = {
    "json": re.compile(r"|(application|text)/(.+\+|x-)?json"),
    "html": re.compile(r"text/html|application/xhtml\+xml"),
    "text": re.compile(
        r"text/.+|.+\+(xml|yaml)|application/(x-)?(xml|yaml|csv|ndjson|jsonl|javascript|www-form-urlencoded)"
    ),
}


def reply_of(response: Response, expected: str, secrets: list[str]) -> Reply:
    if not 200 <= response.status < 300:
        raise status_error(response)
    if response.file:
        return Reply(dict(response.file), is_content=True)
    try:
        value = result_of(response, expected, secrets)
        return Reply(value, may_hold_files=b"base64" in response.body or is_binary(response.headers, expected))
    except Unexpected as cause:
        raise unexpected_reply(response, f"The reply {cause}.") from None


def is_refusal(status: int) -> bool:
    """Whether the status is taken to mean that the service did nothing."""
    return 400 <= status < 500 and status != HTTPStatus.REQUEST_TIMEOUT


def vouches_for_fault(status: int) -> bool:
    """Whether the status shows an unknown fault code to be a refusal. Some servers send all faults as 400."""
    return is_refusal(status) and status != HTTPStatus.BAD_REQUEST


def status_error(response: Response) -> errors.AdapterError:
    status = response.status
    if status < 400:
        return unexpected_reply(response, f"The service answered HTTP {status}, which holds no result.")
    kind: type[errors.AdapterError]
    if status == HTTPStatus.UNAUTHORIZED:
        kind, what = errors.AuthenticationRefused, "did not accept the credential"
    elif response.is_throttling:
        kind, what = errors.Throttled, "is getting too many requests"
    elif is_refusal(status):
        kind, what = errors.BusinessRefusal, "refused the request"
    else:
        kind, what = errors.ServiceFault, "failed"
    return kind(f"The service {what} (HTTP {status}).", retry_after=response.retry_after, **_upstream(response))


def transport_error(error: TransportError) -> errors.AdapterError:
    if isinstance(error, messages.RequestNotSent | messages.ReplyMissing):
        kind = errors.NotSent if isinstance(error, messages.RequestNotSent) else errors.NoAnswer
        code = "timeout" if error.timed_out else None
        return kind(str(error), code=code, transient=not error.permanent, status=error.status)
    code = "reply_too_large" if isinstance(error, messages.ReplyTooLarge) else "unexpected_reply"
    return errors.ServiceFault(str(error), code=code, transient=False, status=error.status)


@contextmanager
def translating_errors() -> Iterator[None]:
    """Raise the transport's errors as the adapters' own."""
    try:
        yield
    except TransportError as error:
        raise transport_error(error) from None


def unexpected_reply(response: Response, message: str) -> errors.ServiceFault:
    return errors.unusable(message, **_upstream(response))


def _upstream(response: Response) -> dict[str, Any]:
    content_type = response.headers.get("content-type")
    return {"status": response.status, "content_type": content_type, "body": evidence_of(response)}


class Unexpected(Exception):
    """The body is not what the endpoint expects. The message follows the words "The reply"."""


def result_of(response: Response, expected: str, secrets: list[str]) -> Any:
    """Parse a successful response as `expected`: json, text, binary or auto. Raises `Unexpected`."""
    if not response.body:
        return None
    event_loop.will_take(len(response.body) // messages.SCANNED_BYTES_A_STEP)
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


def is_binary(headers: Mapping[str, str], expected: str) -> bool:
    """Whether a successful response with these headers is read as bytes."""
    kind, _ = _described(headers.get("content-type", ""))
    return kind == "binary" if expected == "auto" else expected == "binary" and kind != "html"


def evidence_of(response: Response) -> Any:
    """Return a failed response's body as JSON or text, so that secrets in it can be masked."""
    if not response.body:
        return None
    event_loop.will_take(len(response.body) // messages.SCANNED_BYTES_A_STEP)
    kind, charset = _described(response.headers.get("content-type", ""))
    try:
        text = _text(response.body, charset)
    except Unexpected:
        return response.body.decode("utf-8", "backslashreplace")
    try:
        return _json(text) if kind == "json" else text
    except Unexpected:
        return text


def value_at(value: Any, path: str, missing: Any = None) -> Any:
    """Follow a dotted path into a JSON value."""
    for name in path.split(".") if path else ():
        value = value.get(name, missing) if isinstance(value, dict) else missing
    return value


@lru_cache(maxsize=64)
def _described(content_type: str) -> tuple[str, str | None]:
    """The kind of content and its charset. A reply that names no type is expected to be JSON."""
    header = Message()
    header["Content-Type"] = content_type
    media_type = content_type.partition(";")[0].strip().lower()
    kind = next((kind for kind, pattern in _KINDS.items() if pattern.fullmatch(media_type)), "binary")
    return kind, header.get_content_charset()


def _text(body: bytes, charset: str | None) -> str:
    try:
        return charsets.decode(body, charset or charsets.xml_label(body))
    except LookupError:
        raise Unexpected("names a charset that is not known") from None
    except ValueError:
        raise Unexpected("is not valid text in its charset, which is UTF-8 unless it names one") from None


def _json(text: str) -> Any:
    with errors.counting_values():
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
