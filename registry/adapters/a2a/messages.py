"""The message that a call becomes. Parameters are parts of their own, and never spliced into the instruction."""

from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any

from reach_base.problems import Problem, field_path
from registry.adapters.base import Config

CONVERSATION = {"task_id": "taskId", "context_id": "contextId"}


def message_of(endpoint: Config, params: Mapping[str, Any], identifier: str) -> dict[str, Any]:
    """As version 1.0 spells it."""
    texts = [text for text in (endpoint.get("instruction"), params.get("message")) if text]
    parts = [{"text": text} for text in texts] + ([{"data": data}] if (data := _data(endpoint, params)) else [])
    ids = {CONVERSATION[name]: params[name] for name in _ids(endpoint) if params.get(name)}
    hint = {"metadata": {"skill": endpoint["skill"]}} if "skill" in endpoint else {}
    return {"messageId": identifier, "role": "ROLE_USER", "parts": parts, **ids, **hint}


def in_old_spelling(message: dict[str, Any]) -> dict[str, Any]:
    """For version 0.3."""
    parts = [part | {"kind": next(iter(part))} for part in message["parts"]]
    return message | {"kind": "message", "role": "user", "parts": parts}


def param_problems(endpoint: Config, params: Mapping[str, Any]) -> Iterator[Problem]:
    for name in ("message", *_ids(endpoint)):
        if not isinstance(params.get(name), str | None):
            yield Problem(name, "must be text")
    yield from _inexact_numbers(_data(endpoint, params), ())
    if not message_of(endpoint, params, "")["parts"]:
        yield Problem("message", "must not be empty, as there would be nothing to send")


def _ids(endpoint: Config) -> list[str]:
    return list(CONVERSATION) if endpoint.get("conversation") else []


def _data(endpoint: Config, params: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in params.items() if name not in ("message", *_ids(endpoint))}


def _inexact_numbers(value: Any, path: tuple[str | int, ...]) -> Iterator[Problem]:
    """A2A defines data as a protobuf value, in which every number is a double."""
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _inexact_numbers(item, (*path, key))
    elif isinstance(value, int | Decimal) and Decimal(repr(float(Decimal(value)))) != value:
        yield Problem(field_path(path), "has more digits than A2A keeps of a number; it must be sent as text")
