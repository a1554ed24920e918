"""The one gate. Every entrance submits its calls here, and `predictions.predict` says what it would do with one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from django.conf import settings

from audit import group_commit
from audit.alerts import raise_alert
from audit.models import Alert
from reach_base import logs
from reach_base.deadline import Deadline
from registry.compiled import CapabilityEntry, RouteEntry
from registry.compiled.flows import PLAN
from registry.snapshot import Snapshot
from routing.calls import admission, capacity, duplicates, history, holds, receipts, runs, tasks
from routing.calls.authentication import in_context, require_key
from routing.calls.checks import clear, guard_for
from routing.calls.claims import claim_at_gate
from routing.calls.duplicates import DuplicateWrite, Guard
from routing.calls.envelope import Envelope, call_envelope, envelope_without_call
from routing.calls.failures import Failure, Refusal, forbidden
from routing.calls.models import Call
from routing.calls.parameters import converted
from routing.calls.predictions import predict_converted
from routing.calls.request import CallRequest
from routing.calls.states import Status
from routing.guard.seats import Seat
from routing.policy.access import outside_token
from routing.policy.caller import Caller
from routing.policy.decision import Decision

# How long past its timeout a waiting caller is held for a worker, before being told to poll.
WORKER_GRACE_SECONDS = 5
LAST_LOOK_SECONDS = 0.01


@dataclass(frozen=True)
class Answer:
    envelope: Envelope
    # How long the entrance should wait for a worker to finish the call, before it answers.
    wait_seconds: float = 0


def submit(snapshot: Snapshot, caller: Caller, request: CallRequest) -> Answer:
    """Check, record and start a call. Raises a `Refusal` that is already in the history."""
    try:
        request = converted(snapshot, caller, request)
        if caller.trial is None:
            caller, context = in_context(snapshot, caller, request.context)
            request = replace(request, context=context)
        if request.repeat_of:
            earlier = duplicates.repeatable(caller, request.repeat_of, request.user)
            params, took_effect = earlier.request["params"], earlier.side_effect == "applied"
            request = replace(request, capability=earlier.capability, params=params, means_twice=took_effect)
        with logs.about(request.trace_id):
            return _submit(snapshot, caller, request)
    except Refusal as refusal:
        history.refused(refusal, caller, request)
        # A step's error goes into its run's history entry.
        if isinstance(refusal, DuplicateWrite) and not request.step:
            refusal.add_outcome(caller)
        if refusal.failure.code == "risk_too_high" and not request.dry_run:
            _alert_about_risk(caller, request, refusal)
        raise


def _submit(snapshot: Snapshot, caller: Caller, request: CallRequest) -> Answer:
    if request.agent_id not in ("", caller.agent.name):
        raise forbidden(Decision(["agent_id is not the agent of this key"], code="wrong_agent"))
    if request.allow_duplicate:
        require_key(caller, "allow_duplicate")
    # Before the other checks: a repeat must learn what became of the first call, whatever has changed since.
    if not outside_token(caller, request.capability) and (earlier := admission.earlier_call(caller, request)):
        return Answer(call_envelope(earlier))
    if request.capability == PLAN and request.client_left:
        # Its steps meet the guard inside a transaction, where receipts cannot be stored.
        receipts.store()
    if request.dry_run:
        return _dry_run(snapshot, caller, request)
    clearance = clear(snapshot, caller, request)
    guard = guard_for(snapshot, caller, request, clearance)
    call, capability, routes, held = guard.call, clearance.capability, clearance.routes, clearance.held
    if held and request.fallback_for:
        raise forbidden(Decision(["a fallback cannot wait for approval"], code="approval_required"))
    waited_for = not (request.background or held or request.step)
    if capability.flow:
        capacity.admit_run(caller, capability, nested=bool(request.step))
    elif request.fallback_for or request.listener or (settings.REACH_INLINE and waited_for):
        return _run_now(snapshot, caller, request, capability, routes, guard)
    else:
        _route(call, capacity.admit(snapshot, caller, capability, routes, None))
    approval = holds.hold(call, capability, clearance.decision) if held else None
    if (stored := admission.commit(guard, caller, request, approval)) is not call or held or request.step:
        # A step is in its run's transaction, after which the run enqueues it.
        return Answer(call_envelope(stored))
    if capability.flow and waited_for:
        runs.advance(call.task_id)
    else:
        tasks.enqueue(call.task_id)
    return Answer(call_envelope(call), call.timeout_ms / 1000 + WORKER_GRACE_SECONDS if waited_for else 0)


def _run_now(
    snapshot: Snapshot,
    caller: Caller,
    request: CallRequest,
    capability: CapabilityEntry,
    routes: Sequence[RouteEntry],
    guard: Guard,
) -> Answer:
    call = guard.call
    seat, deadline = Seat(), Deadline.after(call.timeout_ms / 1000)
    try:
        with capacity.thread_of_process():
            _route(call, capacity.admit(snapshot, caller, capability, routes, seat))
            claim_at_gate(call, snapshot, caller, capability, seat)
            if (stored := admission.commit(guard, caller, request)) is not call:
                return Answer(call_envelope(stored))
            tasks.execute_call.run(call.task_id, (call, seat, snapshot))
    finally:
        seat.leave()
    # It is unfinished here if it waits for a job, was paused, or was taken over, as by cancelling it.
    return Answer(call_envelope(call), 0 if call.finished else max(deadline.remaining(), LAST_LOOK_SECONDS))


def _route(call: Call, route: RouteEntry) -> None:
    call.route, call.service = route.position, route.service


def _alert_about_risk(caller: Caller, request: CallRequest, refusal: Refusal) -> None:
    message = f"{caller.agent.name} was refused {request.capability}: {refusal.failure.extra['reasons'][0]}."
    group_commit.commit(lambda: raise_alert("risky_call", Alert.Severity.CRITICAL, message, subject=caller.agent.name))


def _dry_run(snapshot: Snapshot, caller: Caller, request: CallRequest) -> Answer:
    found = predict_converted(snapshot, caller, request)
    if found.refusal:
        raise found.refusal
    assert found.clearance
    decision = replace(found.clearance.decision, holds=found.holds or found.clearance.decision.holds)
    history.record_dry_run(caller, request, decision)
    service = (found.targets[0].route if found.targets else decision.routes[0]).service
    meta = {"service": service, "dry_run": True, "reasons": decision.reasons, "risk_score": decision.risk}
    if found.holds:
        meta["approval"] = {"reasons": list(found.holds)}
    if found.steps:
        meta["steps"] = [step.as_json() for step in found.all_steps()]
    status, error = (Status.FAILED, found.failure.as_json()) if found.failure else (Status.SHADOWED, None)
    return Answer(envelope_without_call(request, status.value, error, **meta))


def store_unavailable() -> Refusal:
    """Its side effect is unknown: the request may repeat an earlier call, or its own commit may have gone through."""
    failure = Failure(
        "store_unavailable",
        "Agent-Reach cannot use its database. It starts nothing unrecorded, and cannot say what became of a call.",
        "Send the same request again shortly, with the same request_id. Do not make a new call.",
        "gate",
        "system",
        retryable=True,
        side_effect="unknown",
        extra={"retry_after_ms": 2000},
    )
    return Refusal(503, failure)
