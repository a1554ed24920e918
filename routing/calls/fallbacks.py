"""A stand-in for a read that failed: a fixed value, or another capability's result. Always marked `degraded`."""

import time
from dataclasses import replace
from typing import Any

from reach_base.deadline import Deadline
from registry.snapshot import current_snapshot
from routing.calls import timeline
from routing.calls.failures import Failure, Refusal
from routing.calls.models import Call
from routing.calls.request import CallRequest
from routing.calls.states import Status
from routing.calls.targets import Target
from routing.policy.caller import Caller, TokenScope
from routing.shaping.results import Result


def fallback_of(call: Call, target: Target) -> dict[str, Any]:
    """A fallback's own fallback is not followed, so there can be no chain or loop."""
    return {} if call.is_write or call.request.get("fallback_for") else target.capability.fallback or {}


def stand_in(call: Call, target: Target, failure: Failure, deadline: Deadline) -> Result | None:
    fallback, started = fallback_of(call, target), time.monotonic()
    if not fallback:
        return None
    name = fallback.get("capability")
    result = _call_other(call, name, deadline) if name else Result.whole(fallback["value"])
    timeline.add(call, "fallback", time.monotonic() - started, outcome="success" if result else "failed")
    marks = {"degraded": True, "degraded_because": failure.code, "fallback": name or "fixed value"}
    return replace(result, meta=result.meta | marks) if result else None


def _call_other(call: Call, name: str, deadline: Deadline) -> Result | None:
    """An ordinary call through the gate, as the same caller, so a fallback gives no rights."""
    from routing.calls import gate  # The gate runs executions, which end here.

    snapshot, context = current_snapshot(), call.request["context"]
    if deadline.passed() or (key := snapshot.keys_by_id.get(call.key_id)) is None:
        return None
    covered = call.request.get("token_covers")
    scope = None if covered is None else TokenScope(call.user, context.get("purpose", ""), frozenset(covered))
    caller = Caller(key.agent, key, scope, snapshot.user(call.user))
    timeout_ms = max(1, int(deadline.remaining() * 1000))
    request = CallRequest(
        name, call.request["params"], context, trace_id=call.trace_id, timeout_ms=timeout_ms, fallback_for=call.task_id
    )
    try:
        envelope = gate.submit(snapshot, caller, request).envelope
    except Refusal:
        return None
    if envelope["status"] != Status.SUCCESS:
        return None
    meta = envelope["meta"]
    own = {"service": meta["service"], "fallback_task_id": envelope["task_id"]}
    return Result(envelope["result"], meta["record_count"], tuple(meta.get("omitted", ())), meta=own)
