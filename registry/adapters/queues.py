"""What AMQP and Kafka share: turning parameters into a message, and a message into a result."""

from collections.abc import Iterable
from typing import Any

from reach_base import exact_json, reply_limits
from reach_base.problems import Problem
from registry.adapters import errors, payloads, placeholders
from registry.adapters.base import Config, Params
from registry.adapters.fields import choice, positive, table, text

DEFAULT_MAX_MESSAGES = 10
MAX_MESSAGES = 1000

SENDING_FIELDS = {
    "body": text("Body", "The parameter that is the whole message. Left out, it is all of them as a JSON object."),
    "format": choice("Format", "How a message's body is written and read.", *payloads.FORMATS, default="json"),
    "headers": table("Headers", "Sent with each message, with parameters in braces.", {"type": "string"}),
}
READING_FIELDS = {
    "max_messages": positive(
        "Message limit", "The most messages that one call returns.", maximum=MAX_MESSAGES, default=DEFAULT_MAX_MESSAGES
    )
}


def sending_problems(endpoint: Config, input_schema: Config, key_field: str) -> Iterable[Problem]:
    used = _used(endpoint, key_field)
    if "body" in endpoint:
        return placeholders.declaration_problems(used, input_schema)
    if endpoint.get("format", "json") != "json":
        return [Problem("body", "is required unless the format is json")]
    return placeholders.undeclared(used, input_schema)


def file_params(endpoint: Config) -> list[str]:
    return [endpoint["body"]] if "body" in endpoint and endpoint.get("format") == "binary" else []


def body_of(endpoint: Config, params: Params, key_field: str) -> bytes:
    """Build a message's body from the parameters. Raises `InvalidInput`."""
    if (name := endpoint.get("body")) is None:
        return exact_json.dumps(dict(params))
    placeholders.refuse_unused(params, (each for names in _used(endpoint, key_field).values() for each in names))
    if name not in params:
        raise placeholders.invalid_field(name, "is required")
    return payloads.encoded(name, params[name], endpoint.get("format", "json"))


def headers_of(endpoint: Config, params: Params) -> dict[str, str]:
    """Fill the parameters into a message's headers. Raises `InvalidInput`."""
    return {name: placeholders.fill(template, params) for name, template in endpoint.get("headers", {}).items()}


def values_in_body(data: bytes | None, endpoint: Config) -> int:
    """Count the values in a body, so that a batch can end before it passes the limit for a reply."""
    return reply_limits.values_in_json(data) if data and endpoint.get("format", "json") == "json" else 1


def shown_body(data: bytes, endpoint: Config) -> dict[str, Any]:
    """Decode a body for the caller. One that is malformed is marked so, and does not fail its whole batch."""
    try:
        return {"body": payloads.decoded(data, endpoint.get("format", "json"), "The body")}
    except errors.ServiceFault as error:
        return {"body": payloads.text_or_blob(data), "unreadable": error.message}


def _used(endpoint: Config, key_field: str) -> dict[str, list[str]]:
    return {
        key_field: placeholders.names_in(endpoint.get(key_field, "")),
        "headers": placeholders.names_in(*endpoint.get("headers", {}).values()),
        "body": [endpoint["body"]] if "body" in endpoint else [],
    }
