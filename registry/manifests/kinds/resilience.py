"""The manifest fields for rate limits, timeouts, route options and fallbacks, and their checks."""

from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from reach_base.expressions import MAX_LENGTH, Condition, ExpressionError
from reach_base.problems import Problem
from reach_base.schemas import object_schema
from registry.manifests.kinds.base import NAME, Document
from registry.models import Action
from registry.snapshot.capabilities import MAX_REPEAT_WINDOW_SECONDS

MAX_TIMEOUT_MS = 600_000
DAY = 24 * 3600


def _whole(minimum: int, maximum: int) -> Document:
    return {"type": "integer", "minimum": minimum, "maximum": maximum}


_CONDITION = {"type": "string", "minLength": 1, "maxLength": MAX_LENGTH}
_RATE = {"type": "number", "minimum": Decimal("0.000001"), "maximum": 10**9}
_TIMEOUT = _whole(1, MAX_TIMEOUT_MS)

RATE_LIMIT = object_schema({"capacity": _whole(1, 10**9), "refill_per_sec": _RATE}, "capacity", "refill_per_sec")
SERVICE_FIELDS = {
    "rate_limit": RATE_LIMIT,
    "limits": object_schema({"running": _whole(1, 100_000), "waiting": _whole(0, 100_000), "queued": _whole(1, 10**7)}),
    "health_check": object_schema({"path": {"type": "string"}, "interval_sec": _whole(1, DAY)}),
}
CAPABILITY_FIELDS = {
    "rate_limit": RATE_LIMIT,
    "adaptive_timeout": object_schema({"min_ms": _TIMEOUT, "max_ms": _TIMEOUT}, "min_ms", "max_ms"),
    "retry_later_sec": {"type": "array", "items": _whole(1, DAY), "minItems": 1, "maxItems": 20},
    "fallback": object_schema({"capability": NAME, "value": {}}) | {"minProperties": 1, "maxProperties": 1},
    "repeat_window_sec": _whole(0, MAX_REPEAT_WINDOW_SECONDS),
    "cost": {"type": "number", "minimum": 0},
}
# These sit in a route beside the adapter's own fields, and mean the same for every adapter.
ROUTE_OPTIONS = {
    "priority": _whole(0, 1000),
    "success_when": _CONDITION,
    "fault_when": _CONDITION,
    "job": object_schema(
        {
            "poll": {"type": "object"},
            "params": {"type": "object", "additionalProperties": {"type": "string", "minLength": 1}},
            "done_when": _CONDITION,
            "failed_when": _CONDITION,
            "interval_sec": _whole(1, 3600),
            "timeout_sec": _whole(1, 7 * DAY),
        },
        "done_when",
    ),
}


def option_problems(options: dict[str, Any]) -> Iterator[Problem]:
    job = {f"job.{name}": value for name, value in options.get("job", {}).items()}
    for field, source in (options | job).items():
        try:
            if field.endswith("_when"):
                yield from (Problem(field, text) for text in Condition(source).mistakes({"result": None}))
        except ExpressionError as error:
            yield Problem(field, str(error))


def poll_schema(job: Document) -> Document:
    """Build the input schema that a job's `poll` endpoint is checked against."""
    return object_schema({name: {} for name in job["params"]}, *job["params"])


def capability_problems(document: Document) -> Iterator[Problem]:
    """Check these fields of a capability whose action has been filled in."""
    for field in ("adaptive_timeout", "fallback"):
        if field in document and document["action"] != Action.READ:
            yield Problem(field, "is for reads only")
    if (bounds := document.get("adaptive_timeout")) and bounds["min_ms"] > bounds["max_ms"]:
        yield Problem("adaptive_timeout.min_ms", "must not be more than max_ms")
