"""What is sent, where to, and how sending fails."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum, auto
from typing import Any

from reach_base.deadline import Deadline
from reach_base.http.connection import ProxyLogin


@dataclass(frozen=True)
class Message:
    """What a person is told. The title and facts may hold anyone's text, but the link must be the gateway's own."""

    title: str
    # Lines of a label, which may be empty, and a value.
    facts: tuple[tuple[str, str], ...] = ()
    link: str = ""
    link_label: str = ""
    # For webhooks only.
    data: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Envelope:
    """A message, with what identifies one delivery of it."""

    # The same on every attempt, so that a receiver can drop repeats.
    id: str
    event: str
    created_at: datetime
    message: Message
    # For email only.
    recipient: str = ""


@dataclass(frozen=True)
class Target:
    """A channel's settings. Each sender reads those that concern it."""

    url: str = field(default="", repr=False)
    secret: str = field(default="", repr=False)
    proxy: str = ""
    ca_cert: str = ""
    host: str = ""
    port: int = 0
    security: str = ""
    username: str = ""
    password: str = field(default="", repr=False)
    sender: str = ""
    proxy_login: ProxyLogin | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Sender:
    # Makes one attempt, and raises `SendFailed`.
    send: Callable[[Target, Envelope, Deadline], None]
    # The pause between messages that keeps a channel within its vendor's rate limit.
    gap_seconds: float = 0
    # The text that it would send, if it cuts a long one.
    shown: Callable[[Message], str] | None = None


class Outcome(Enum):
    """What became of a message whose sending failed. Only after `UNKNOWN` may it have been delivered."""

    NOT_SENT = auto()
    LOGIN_REFUSED = auto()
    REFUSED = auto()
    THROTTLED = auto()
    UNKNOWN = auto()


class SendFailed(Exception):
    """An attempt to send failed. The text holds no secret, and may be stored and shown."""

    def __init__(
        self,
        message: str,
        *,
        permanent: bool = False,
        retry_after: float | None = None,
        outcome: Outcome = Outcome.UNKNOWN,
    ) -> None:
        super().__init__(message)
        self.outcome = outcome
        # Repeating cannot help until someone changes the set-up.
        self.permanent = permanent
        # For how many seconds the receiver wants no message at all.
        self.retry_after = retry_after
