"""What is sent, what comes back, and where to."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from urllib.parse import urlsplit

_DEFAULT_PORTS = {"http": 80, "https": 443}
# Enough seconds for thirty years; a longer number is noise.
_MAX_RETRY_AFTER_DIGITS = 9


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

    @property
    def authority(self) -> str:
        return self.host_and_port.removesuffix(f":{_DEFAULT_PORTS[self.scheme]}")

    def __str__(self) -> str:
        return f"{self.scheme}://{self.authority}"


@dataclass(frozen=True)
class Request:
    method: str
    # The path and query, already percent-encoded.
    target: str = field(repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    body: bytes | None = field(default=None, repr=False)
    # For a reply that is a stream with no end: shown each piece of the body, it says when enough has come.
    enough: Callable[[bytes], bool] | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Response:
    status: int
    # By lower-case name. Of a repeated header other than Link, the last one counts.
    headers: Mapping[str, str] = field(repr=False)
    body: bytes = field(repr=False)
    # Every Set-Cookie line.
    cookies: tuple[str, ...] = field(default=(), repr=False)

    @property
    def is_passing_failure(self) -> bool:
        return self.status >= 500 or self.status in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)

    @property
    def retry_after(self) -> float | None:
        """The seconds to wait, whether the header gave them or a date."""
        value = self.headers.get("retry-after", "")
        if value.isdecimal():
            return float(value) if len(value) <= _MAX_RETRY_AFTER_DIGITS else None
        try:
            date = parsedate_to_datetime(value)
        except (ValueError, OverflowError):
            return None
        return max(0.0, date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time())
