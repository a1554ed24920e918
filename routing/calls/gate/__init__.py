"""The one gate. Every entrance submits its calls here, and `predictions.predict` says what it would do with one.

A request is checked, which changes nothing. Then it is inserted, and either run at once or left to a worker.
"""

import asyncio
import math
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from django.conf import settings
from django.db import OperationalError, transaction
from django.utils import timezone

from audit.alerts import raise_alert
from audit.models import Alert
from reach_base import event_loop, logs
from reach_base.deadline import Deadline
from reach_base.event_loop import in_thread, inline_or_thread
from reach_base.store import statements
from registry.models import Capability
from registry.snapshot import RouteEntry, Snapshot
from registry.snapshot.flows import PLAN
from routing.calls import broker, duplicates, history, receipts, runs
from routing.calls.duplicates import DuplicateWrite
from routing.calls.envelope import Envelope, call_envelope, envelope_without_call
from routing.calls.errors import Refusal, forbidden
from routing.calls.execution.executor import execute
from routing.calls.execution.state import CheckedTargets, ExecutionState
from routing.calls.gate import capacity, slow_calls
from routing.calls.gate.admission import Admission, Insertion, earlier_call, task_of_request
from routing.calls.gate.authentication import in_context, require_key
from routing.calls.gate.checks import check, converted, with_files
from routing.calls.gate.predictions import predict_converted
from routing.calls.models import Call
from routing.calls.recovery.late_outcomes import waiting_for_room
from routing.calls.request import CallRequest
from routing.calls.selections import selected_envelope
from routing.calls.states import UNFINISHED, Status
from routing.calls.targets import Stopped, with_credentials
from routing.calls.transitions import due_time
from routing.policy.access import outside_token
from routing.policy.caller import Caller, Decision

# How long past its timeout a waiting caller is held for a worker, before being told to poll.
WORKER_GRACE_SECONDS = 5
LAST_LOOK_SECONDS = 0.01
# A read that has taken longer than this to be recorded, as behind a revocation, is checked again.
FRESH_SECONDS = 0.25


@dataclass(frozen=True)
class Answer:
    envelope: Envelope
    # How long the entrance should wait for a worker to finish the call, before it answers.
    wait_seconds: float = 0

    @property
    def worth_waiting_for(self) -> bool:
        return bool(self.wait_seconds) and self.envelope["status"] in UNFINISHED


async def asubmit(snapshot: Snapshot, caller: Caller, request: CallRequest, patience: float = math.inf) -> Answer:
    """Check, record and start a call. Raises a `Refusal` that is already in the history.

    A caller is kept waiting for `patience` seconds at most, and then told how the call stands.
    """
    with logs.about(request.trace_id):
        earlier_id = request.request_id and await statements.afirst_value(*task_of_request(caller, request))
        checked = await inline_or_thread(_examine, snapshot, caller, request, earlier_id)
        if isinstance(checked, Answer):
            return checked
        # A task of its own, so that a request which is cancelled does not take its call with it.
        task = event_loop.spawn(_start(checked))
        if checked.call.timeout_ms / 1000 + WORKER_GRACE_SECONDS <= patience:
            return await asyncio.shield(task)
        deadline = Deadline.after(patience)
        if call := await slow_calls.unless_done(task, checked.call.task_id, patience):
            return Answer(await inline_or_thread(call_envelope, call))
        answer = task.result()
        return replace(answer, wait_seconds=min(answer.wait_seconds, max(deadline.remaining(), LAST_LOOK_SECONDS)))


def submit(snapshot: Snapshot, caller: Caller, request: CallRequest) -> Answer:
    """`asubmit` for a thread. A step or a background call becomes a part of the thread's open transaction."""
    with logs.about(request.trace_id):
        earlier_id = request.request_id and statements.first_value(*task_of_request(caller, request))
        checked = _examine(snapshot, caller, request, earlier_id)
        if isinstance(checked, Answer):
            return checked
        if _runs_now(checked):
            return event_loop.run(_start(checked))
        try:
            _admit_to_queue(checked)
            return _hand_on(checked, Insertion(checked).commit())
        except Refusal as refusal:
            _record(refusal, checked.caller, checked.request)
            raise


async def call_for_fallback(snapshot: Snapshot, caller: Caller, request: CallRequest) -> Envelope:
    return (await asubmit(snapshot, caller, request)).envelope


def _examine(snapshot: Snapshot, caller: Caller, request: CallRequest, earlier_id: str | None) -> Admission | Answer:
    """Check the request. A dry run is answered at once, as is one whose request id the task `earlier_id` has had."""
    try:
        request = converted(snapshot, caller, request)
        if caller.console_test is None:
            caller, context = in_context(snapshot, caller, request.context)
            request = request if context is request.context else replace(request, context=context)
        if request.repeat_of:
            repeated = duplicates.repeatable(caller, request.repeat_of, request.user)
            params, took_effect = repeated.request["params"], repeated.side_effect == "applied"
            request = replace(request, capability=repeated.capability, params=params, means_twice=took_effect)
        request = with_files(snapshot, caller, request)
        if request.agent_id not in ("", caller.agent.name):
            raise forbidden(Decision(["agent_id is not the agent of this key"], code="wrong_agent"))
        if request.allow_duplicate:
            require_key(caller, "allow_duplicate")
        # Before the other checks: a repeat must learn what became of the first call, whatever has changed since.
        if earlier_id and not outside_token(caller, request.capability) and (earlier := earlier_call(caller, request)):
            return Answer(selected_envelope(earlier, request.select))
        if request.capability == PLAN and request.client_left:
            # Its steps meet the guard inside a transaction, where receipts cannot be stored.
            receipts.store()
        return _dry_run(snapshot, caller, request) if request.dry_run else check(snapshot, caller, request)
    except Refusal as refusal:
        _record(refusal, caller, request)
        raise


def _is_awaited(admission: Admission) -> bool:
    return not (admission.request.background or admission.approval or admission.request.step)


def _runs_now(admission: Admission) -> bool:
    request = admission.request
    in_process = request.fallback_for or request.listener or (settings.REACH_INLINE and _is_awaited(admission))
    return bool(in_process) and not admission.capability.flow


async def _start(admission: Admission) -> Answer:
    """Store the call, and run it now or leave it to a worker, an approver or the workflow engine."""
    try:
        if _runs_now(admission):
            return await _run_now(admission)
        await inline_or_thread(_admit_to_queue, admission)
        return await inline_or_thread(_hand_on, admission, await Insertion(admission).acommit())
    except Refusal as refusal:
        await in_thread(_record, refusal, admission.caller, admission.request)
        raise


def _admit_to_queue(admission: Admission) -> None:
    caller, capability = admission.caller, admission.capability
    if capability.flow:
        capacity.admit_run(caller, capability, nested=bool(admission.request.step))
    else:
        _route(admission.call, capacity.admit_to_queue(admission.snapshot, caller, capability, admission.routes))


def _hand_on(admission: Admission, stored: Call) -> Answer:
    """Tell a worker or the workflow engine of a call that has been queued."""
    call, request, capability = admission.call, admission.request, admission.capability
    if stored is not call or admission.approval or request.step:
        # A step is in its run's transaction, after which the run enqueues it.
        return Answer(selected_envelope(stored, request.select))
    if capability.flow and _is_awaited(admission):
        runs.advance(call.task_id)
    elif event_loop.on_loop():
        broker.enqueue(call.task_id)
    else:
        # A thread may have a transaction open, and a worker could not see the row before that ends.
        transaction.on_commit(partial(broker.enqueue, call.task_id))
    return Answer(call_envelope(call), call.timeout_ms / 1000 + WORKER_GRACE_SECONDS if _is_awaited(admission) else 0)


async def _run_now(admission: Admission) -> Answer:
    """Store the call as running in this process, and execute it."""
    call, caller, request = admission.call, admission.caller, admission.request
    if waiting_for_room():
        raise OperationalError("the disk is full")
    state = ExecutionState(call_for_fallback, listener=request.listener)
    deadline = Deadline.after(call.timeout_ms / 1000)
    try:
        with capacity.process_slot():
            wanted = admission.snapshot, caller, admission.capability, admission.routes, state.permits
            _route(call, await capacity.admit_now(*wanted))
            await inline_or_thread(_claim, admission, state)
            if (stored := await Insertion(admission, marked=bool(state.marked_for)).acommit()) is not call:
                return Answer(await in_thread(selected_envelope, stored, request.select))
            await execute(call, state)
    finally:
        await state.permits.release()
    # It is unfinished here if it waits for a job, was paused, or was taken over, as by cancelling it.
    return Answer(call_envelope(call), 0 if call.finished else max(deadline.remaining(), LAST_LOOK_SECONDS))


def _claim(admission: Admission, state: ExecutionState) -> None:
    """Prepare the unsaved call so that its insert is also its claim, and if it can leave at once its sending mark."""
    call, snapshot, caller, capability = admission.call, admission.snapshot, admission.caller, admission.capability
    call.status, call.started_at, call.due_at = Status.RUNNING.value, timezone.now(), due_time(Status.RUNNING)
    state.rate_limit_charged_to = call.service
    # A console test has no key. What it may do depends on more than the snapshot, so it is always checked again.
    with suppress(Stopped):
        targets = with_credentials(snapshot, caller, capability, admission.routes)
        if caller.key and not caller.console_test:
            state.checked = CheckedTargets(snapshot, caller.key, targets, Deadline.after(FRESH_SECONDS))
        target = targets.get(call.route)
        if (
            target
            and call.is_write
            and capability.state == Capability.State.ACTIVE
            and state.permits.has_slot(target.service)
        ):
            source = target.credential and target.credential.source
            if not source or source.is_ready():
                call.credential = target.credential_name
                state.marked_for = call.next_attempt


def _route(call: Call, route: RouteEntry) -> None:
    call.route, call.service = route.position, route.service


def _record(refusal: Refusal, caller: Caller, request: CallRequest) -> None:
    history.refused(refusal, caller, request)
    # A step's error goes into its run's history entry.
    if isinstance(refusal, DuplicateWrite) and not request.step:
        refusal.add_outcome(caller)
    if refusal.failure.code == "risk_too_high" and not request.dry_run:
        message = f"{caller.agent.name} was refused {request.capability}: {refusal.failure.extra['reasons'][0]}."
        raise_alert("risky_call", Alert.Severity.CRITICAL, message, subject=caller.agent.name)


def _dry_run(snapshot: Snapshot, caller: Caller, request: CallRequest) -> Answer:
    event_loop.will_block()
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
