"""The messages that a client may send, and how they are read."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from django.conf import settings

from reach_base import exact_json
from reach_base.event_loop import inline_or_thread
from reach_base.problems import InvalidInput, Problem
from reach_base.schemas import Schema, object_schema
from registry.manifests.kinds.base import NAME
from routing.calls.request import CALL_SCHEMA, ID, malformed, without_nulls

Id = str | int | None
Event = dict[str, Any]
Receive = Callable[[], Awaitable[Event]]

_HEAD = {"type": {}, "id": ID | {"type": ["string", "integer"]}}
_SUBSCRIBED = {name: CALL_SCHEMA["properties"][name] for name in ("capability", "params", "trace_id", "timeout_ms")}
_INTERVAL = {"type": "number", "minimum": 1, "maximum": 86_400}
_RUN_NUMBER = {"type": "integer", "minimum": 0, "maximum": 2**63 - 1}
_SCHEMAS = {
    "auth": object_schema(_HEAD | {"key": {"type": "string"}}, "key"),
    # The gate's own parser checks the rest of a call, and the context of a subscription.
    "call": object_schema(_HEAD, "id") | {"additionalProperties": True},
    "watch": object_schema(_HEAD | {"task_id": ID}, "id", "task_id"),
    "cancel": object_schema(_HEAD | {"task_id": ID}, "id", "task_id"),
    "subscribe": object_schema(_HEAD | _SUBSCRIBED | {"context": {}, "interval_sec": _INTERVAL}, "id", "capability"),
    "follow": object_schema(_HEAD | {"schedule": NAME, "after": _RUN_NUMBER}, "id", "schedule"),
    "unsubscribe": object_schema(_HEAD, "id"),
}
_TYPED = Schema({"type": "object", "required": ["type"], "properties": {"type": {"enum": list(_SCHEMAS)}}})
_BY_TYPE = {name: Schema(schema) for name, schema in _SCHEMAS.items()}
_ID = Schema(_HEAD["id"])


@dataclass(frozen=True)
class Incoming:
    """A client's message. Even a malformed one has its type and id if they can be read, to be refused under that id."""

    type: str = ""
    id: Id = None
    body: Any = None
    problems: Sequence[Problem] = ()

    @classmethod
    def parse(cls, data: str | bytes) -> "Incoming":
        problems: Sequence[Problem] = ()
        body = None
        try:
            body = without_nulls(exact_json.loads_strict(data, settings.REACH_MAX_REQUEST_DEPTH))
        except InvalidInput as error:
            problems = error.problems
            with suppress(InvalidInput):
                body = exact_json.loads(data)
        head = body if isinstance(body, dict) else {}
        type_, id_ = head["type"] if isinstance(head.get("type"), str) else "", head.get("id")
        problems = problems or _BY_TYPE.get(type_, _TYPED).problems(body)
        usable = isinstance(id_, str | int) and not (problems and _ID.problems(id_))
        return cls(type_, id_ if usable else None, body, problems)

    def fields(self) -> dict[str, Any]:
        """Return all but the type and id. Raises `Refusal` if the message is malformed."""
        if self.problems:
            raise malformed(*self.problems)
        return {name: value for name, value in self.body.items() if name not in _HEAD}


async def next_message(receive: Receive) -> Incoming | None:
    """Wait for the client's next message. None once the client has gone."""
    event = await receive()
    if event["type"] != "websocket.receive":
        return None
    return await inline_or_thread(Incoming.parse, event["bytes"] if event.get("text") is None else event["text"])
