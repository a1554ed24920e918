"""What the protocols of remote procedure calls share."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from email.message import Message
from typing import Any

from reach_base.http.messages import Response
from reach_base.problems import InvalidInput, Problem, field_path
from registry.adapters.errors import AdapterError, AuthenticationRefused, NotSent, ServiceFault, Throttled

Path = tuple[str | int, ...]

_NOT_XML_TEXT = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")
_CRASH_CODES = re.compile(
    r"(?i)^5\d\d$|^(server|receiver|system)$|(server|system).?(error|fault|exception)|internal|unexpected|unhandled"
    r"|unknown.?(error|exception)|runtime|timed?.?out|deadline|(service|server).?unavailable|bad.?gateway"
)


def names_a_crash(code: Any) -> bool:
    """Whether a service's own fault code tells of a failure, which may have come after it acted."""
    return bool(_CRASH_CODES.search(str(code)))


def in_doubt(**said: Any) -> ServiceFault:
    """For a write's error that is not known to be a refusal. A service may report one halfway through."""
    message = "The service reported an error, perhaps after it had acted: its code is not among the refusal_codes."
    return ServiceFault(message, transient=False, **said)


def refused(path: Path, cause: str) -> InvalidInput:
    return InvalidInput(Problem(field_path(path), cause))


@contextmanager
def sending_params() -> Iterator[None]:
    try:
        yield
    except InvalidInput as error:
        raise NotSent(f"The parameters cannot be sent: {error}.", code="invalid_params", transient=False) from None


@contextmanager
def before_sending(what: str) -> Iterator[None]:
    """For a request that only prepares the call. However it fails, the call itself has not left."""
    try:
        yield
    except (NotSent, AuthenticationRefused, Throttled):
        raise
    except AdapterError as error:
        code = "timeout" if error.code == "timeout" else None if error.transient else "no_description"
        raise NotSent(
            f"{what} {error.message}", code=code, transient=error.transient, status=error.status, body=error.body
        ) from None


def xml_text_problems(value: Any, path: Path = ()) -> Iterator[Problem]:
    if isinstance(value, str) and _NOT_XML_TEXT.search(value):
        yield Problem(field_path(path), "holds a control character, which XML cannot carry")
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from xml_text_problems(key, (*path, key))
            yield from xml_text_problems(item, (*path, key))


def declared_charset(response: Response) -> str | None:
    header = Message()
    header["Content-Type"] = response.headers.get("content-type", "")
    return header.get_content_charset()
