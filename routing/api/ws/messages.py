"""What a client may send."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from django.conf import settings

from reach_base import exact_json
from reach_base.problems import InvalidInput
from reach_base.schemas import Schema, object_schema
from registry.manifests.kinds.base import NAME
from routing.calls.request import CALL_SCHEMA, ID, malformed, without_nulls

Id = str | int | None
Fields = dict[str, Any]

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
    """Its type and id are read leniently, so that even a malformed request is refused under its own id."""

    data: str | bytes
    type: str = ""
    id: Id = None

    @classmethod
    def of(cls, data: str | bytes) -> "Incoming":
        with suppress(InvalidInput):
            if isinstance(head := exact_json.loads(data), dict):
                type_, id_ = head.get("type"), head.get("id")
                usable = isinstance(id_, str | int) and not _ID.problems(id_)
                return cls(data, type_ if isinstance(type_, str) else "", id_ if usable else None)
        return cls(data)

    def fields(self) -> Fields:
        """All but the type and id. Raises `Refusal`."""
        try:
            body = without_nulls(exact_json.loads_strict(self.data, settings.REACH_MAX_REQUEST_DEPTH))
        except InvalidInput as error:
            raise malformed(*error.problems) from None
        if problems := _TYPED.problems(body) or _BY_TYPE[body["type"]].problems(body):
            raise malformed(*problems)
        return {name: value for name, value in body.items() if name not in _HEAD}
