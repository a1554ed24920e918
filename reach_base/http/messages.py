"""Requests, responses and origins, and the ways in which an exchange can fail."""

import re
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC
from email.utils import parsedate_to_datetime
from functools import cached_property
from http import HTTPStatus
from typing import Protocol
from urllib.parse import urlsplit

from reach_base.event_loop import will_take
from reach_base.files.content import Stream, Writer
from reach_base.files.references import Description

# As much of a body as is decoded, searched or hashed in one of the steps that `will_take` counts.
SCANNED_BYTES_A_STEP = 500

_DEFAULT_PORTS = {"http": 80, "https": 443}
# Enough seconds for thirty years; a longer number is noise.
_MAX_RETRY_AFTER_DIGITS = 9
# What GitHub asks for when it names no time.
_UNSTATED_WAIT_SECONDS = 60.0
_RATE_LIMIT_WORDS = re.compile(rb"(?i)rate.?limit.?exceeded|exceeded [\w ]{0,20}rate.?limit")


@dataclass(frozen=True)
class Origin:
    scheme: str
    host: str
    port: int

    @classmethod
    def of(cls, url: str) -> "Origin":
        """The origin of a URL that has passed `url_problem`."""
        parts = urlsplit(url)
        host = (parts.hostname or "").encode("idna").decode()
        return cls(parts.scheme, host, parts.port or _DEFAULT_PORTS[parts.scheme])

    @property
    def host_and_port(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @cached_property
    def authority(self) -> str:
        return self.host_and_port.removesuffix(f":{_DEFAULT_PORTS[self.scheme]}")

    def __str__(self) -> str:
        return f"{self.scheme}://{self.authority}"


class Download(Protocol):
    """Has a reply's body stored as a file, and not kept in memory."""

    def wants(self, status: int, headers: Mapping[str, str]) -> bool: ...

    def open(self, target: str, headers: Mapping[str, str], size: int | None) -> Writer:
        """Start the file for the reply to a request for `target`. It is called on a thread."""


@dataclass(frozen=True)
class Request:
    method: str
    # The path and query, already percent-encoded.
    target: str = field(repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    body: bytes | Stream | None = field(default=None, repr=False)
    # For a reply that is a stream with no end: shown each piece of the body, it says when enough has come.
    enough: Callable[[bytes], Awaitable[bool]] | None = field(default=None, repr=False)
    download: Download | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Response:
    status: int
    # By lower-case name. Of a repeated header other than Link, the last one counts.
    headers: Mapping[str, str] = field(repr=False)
    body: bytes = field(repr=False)
    # Every Set-Cookie line.
    cookies: tuple[str, ...] = field(default=(), repr=False)
    # Set in place of a body that the request's `download` has stored.
    file: Description | None = None
    # The address that answered, or the origin's host where a proxy or a jump host looked that up.
    address: str = field(default="", compare=False)

    @property
    def is_throttling(self) -> bool:
        """Whether the service asks us to slow down. GitHub and Google answer 403 where others answer 429."""
        if self.status == HTTPStatus.FORBIDDEN:
            return self.retry_after is not None
        return self.status == HTTPStatus.TOO_MANY_REQUESTS

    @property
    def is_passing_failure(self) -> bool:
        return self.status >= 500 or self.status == HTTPStatus.REQUEST_TIMEOUT or self.is_throttling

    @property
    def retry_after(self) -> float | None:
        """The seconds to wait: those that Retry-After gives, or else until a used-up rate limit is reset."""
        value = self.headers.get("retry-after", "")
        if not value:
            return self._until_reset()
        if value.isdecimal():
            return float(value) if len(value) <= _MAX_RETRY_AFTER_DIGITS else None
        try:
            date = parsedate_to_datetime(value)
        except (ValueError, OverflowError):
            return None
        return max(0.0, date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time())

    def holds(self, pattern: re.Pattern[bytes]) -> bool:
        will_take(len(self.body) // SCANNED_BYTES_A_STEP)
        return bool(pattern.search(self.body))

    def _until_reset(self) -> float | None:
        used_up = self.headers.get("x-ratelimit-remaining") == "0"
        reset = self.headers.get("x-ratelimit-reset", "")
        if used_up and reset.isdecimal() and len(reset) <= _MAX_RETRY_AFTER_DIGITS + 1:
            # Some services give the seconds from now, and some the time in seconds since 1970.
            return max(0.0, int(reset) - (time.time() if len(reset) > _MAX_RETRY_AFTER_DIGITS else 0.0))
        if self.status == HTTPStatus.FORBIDDEN and (used_up or self.holds(_RATE_LIMIT_WORDS)):
            return _UNSTATED_WAIT_SECONDS
        return None


class TransportError(Exception):
    """An exchange failed. No message quotes the request or the reply, as either may hold a secret."""

    def __init__(
        self, message: str, *, timed_out: bool = False, permanent: bool = False, status: int | None = None
    ) -> None:
        super().__init__(message)
        self.timed_out = timed_out
        # Repeating cannot help until someone changes the set-up.
        self.permanent = permanent
        # Known when the failure came after the reply's first line.
        self.status = status


class RequestNotSent(TransportError):
    """No byte of the request left."""


class ReplyMissing(TransportError):
    """The request left, or may have, and no complete reply came back."""


class ReplyUnreadable(TransportError):
    """A reply came, and its body cannot be taken in."""


class ReplyTooLarge(ReplyUnreadable):
    """The body is over the limit once decompressed."""
