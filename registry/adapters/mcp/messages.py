"""JSON-RPC messages. The SDK's client is not used, as it reads decimals as floats and has its own connections."""

from typing import Any, Protocol

from registry.adapters import payloads
from registry.adapters.base import Attempt
from registry.adapters.errors import ServiceFault

STATELESS_REVISION = "2026-07-28"
HANDSHAKE_REVISION = "2025-11-25"
METHOD_NOT_FOUND = -32601

Message = dict[str, Any]


class Channel(Protocol):
    """Carries the messages of one session, from many threads at once."""

    # False once it can carry no more.
    usable: bool

    def exchange(self, message: Message, attempt: Attempt, headers: dict[str, str]) -> Message:
        """The answer to a request, and `{}` for anything else. Raises a subclass of `AdapterError`."""

    def close(self) -> None:
        """Lets running exchanges finish."""


def parsed(data: bytes) -> Message:
    """Empty for what is no message, such as a server's log line. Raises `ServiceFault` if it has too many values."""
    try:
        message = payloads.decoded(data, "json", "The message")
    except ServiceFault as error:
        if error.code == "reply_too_large":
            raise
        return {}
    return message if isinstance(message, dict) else {}


def is_answer(message: Message) -> bool:
    return "method" not in message and ("result" in message or isinstance(message.get("error"), dict))


def answer_to(message: Message) -> Message | None:
    """A server may ping. It gets no roots, no model and no person."""
    if "method" not in message or "id" not in message:
        return None
    refusal = {"error": {"code": METHOD_NOT_FOUND, "message": "Method not found"}}
    return {"jsonrpc": "2.0", "id": message["id"], **({"result": {}} if message["method"] == "ping" else refusal)}
