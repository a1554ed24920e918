"""A stand-in for a read that failed: a fixed value, or another capability's result. Always marked `degraded`."""

import time
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from reach_base.deadline import Deadline
from reach_base.event_loop import inline_or_thread
from reach_base.schemas import MAX_STEPS
from registry.snapshot import CapabilityEntry, acurrent_snapshot
from routing.calls import timeline
from routing.calls.envelope import Envelope
from routing.calls.errors import Failure, Refusal
from routing.calls.execution.state import ExecutionState
from routing.calls.models import Call
from routing.calls.request import CallRequest
from routing.calls.selections import never_fetched
from routing.calls.states import Status
from routing.calls.targets import Target, caller_of
from routing.results.fields import InvalidResult
from routing.results.shaping import Result, shape_stand_in


def fallback_of(call: Call, target: Target) -> dict[str, Any]:
    """Give the fallback that applies to a call. A fallback's own is not followed, so there is no chain or loop."""
    return {} if call.is_write or call.request.get("fallback_for") else target.capability.fallback or {}


async def stand_in(
    call: Call, state: ExecutionState, target: Target, failure: Failure, deadline: Deadline
) -> Result | None:
    """Get the fallback's result for a read that failed, or None if it has none or that fails too."""
    fallback, started = fallback_of(call, target), time.monotonic()
    if not fallback:
        return None
    name, result = fallback.get("capability"), None
    with suppress(InvalidResult, Refusal):
        if not name:
            result = await inline_or_thread(partial(shape_stand_in, fallback["value"], target.capability, fixed=True))
        elif envelope := await _call_other(call, state, target.capability, name, deadline):
            result = await inline_or_thread(_taken_over, envelope, target.capability)
    timeline.add(call, "fallback", time.monotonic() - started, outcome="success" if result else "failed")
    marks = {"degraded": True, "degraded_because": failure.code, "fallback": name or "fixed value"}
    return replace(result, meta=result.meta | marks) if result else None


async def _call_other(
    call: Call, state: ExecutionState, capability: CapabilityEntry, name: str, deadline: Deadline
) -> Envelope | None:
    """Call the other capability through the gate as the same caller, so that a fallback gives no rights."""
    snapshot, context = await acurrent_snapshot(), call.request["context"]
    if deadline.passed() or (caller := caller_of(snapshot, call)) is None:
        return None
    timeout_ms = max(1, int(deadline.remaining() * 1000))
    # The other reply need not have the shape in which this capability's paths would find what they hide.
    hides_reply = bool(capability.shaping.masks or capability.shaping.kept or "output_schema" in call.request)
    primary: dict[str, Any] = {"input_schema": call.request.get("input_schema"), "hides_reply": hides_reply}
    primary |= {"hidden": hidden} if (hidden := call.request.get("hidden")) else {}
    params, other = call.request["params"], snapshot.capabilities.get(name)
    # The other may not take a parameter that was filled in from this one's defaults.
    if other and "given_params" in call.request:
        problems = await inline_or_thread(other.params_schema.problems, params, MAX_STEPS)
        params = call.request["given_params"] if problems else params
    request = CallRequest(
        name,
        params,
        context,
        trace_id=call.trace_id,
        timeout_ms=timeout_ms,
        fallback_for=call.task_id,
        primary=primary,
    )
    envelope = await state.call_other(snapshot, caller, request)
    return envelope if envelope["status"] == Status.SUCCESS else None


def _taken_over(envelope: Envelope, capability: CapabilityEntry) -> Result:
    """Shape the other call's result as this one's. It is taken uncut, so that this call has pages of its own."""
    value, meta = envelope["result"], envelope["meta"]
    if "page_bytes" in meta:
        value = Call.objects.get(pk=envelope["task_id"]).full_result
    notes = never_fetched(meta, value)
    result = shape_stand_in(value, capability, fixed=False, masked=meta.get("masked", ()))
    own = {"service": meta["service"], "fallback_task_id": envelope["task_id"]}
    if more := meta.get("more"):
        # Its `next` is in the other capability's parameters, and its total has not passed this one's masks.
        own["more"] = {"total": None if capability.shaping.masks else more["total"], "next": None}
    return replace(result, omitted=(*notes, *result.omitted), meta=result.meta | own)
