"""Makes a request that has passed the checks into a stored call, at most once.

A workflow's run is stored with a copy of its definition, and of the workflows nested in it, and keeps to those.
One that needs approval is also held to the capabilities that its steps had then: `pinned["digests"]`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.utils import timezone

from approvals import queue
from approvals.models import ApprovalRequest
from reach_base import exact_json
from reach_base.event_loop import in_thread
from reach_base.files.references import by_content
from reach_base.ids import new_id
from reach_base.store import group_commit, statements
from reach_base.store.keyring import keyring
from registry.models import Capability
from registry.snapshot import CapabilityEntry, RouteEntry, Snapshot, definition_digest, reached_by, writes_of
from registry.snapshot.flows import INPUT, PLAN
from routing.calls.duplicates import DuplicateWrite, Guard, repeat_id
from routing.calls.errors import Failure, Refusal, changed
from routing.calls.models import Call
from routing.calls.request import CallRequest, StepOf
from routing.calls.retention import tombstones
from routing.calls.sensitive import bound_for_marks, kept_from_history, marked_schemas, pairs, storable
from routing.calls.states import Status
from routing.calls.transitions import due_time
from routing.calls.visibility import SCOPED, scope_digest
from routing.files.writing import hold_files
from routing.policy.caller import Caller, Decision

# One statement, so that a call that is being pruned is seen in one table or the other.
_TASK_OF_REQUEST = (
    "SELECT task_id FROM calls_call WHERE agent_id = %s AND request_id = %s AND NOT (request_id = '') "
    "UNION ALL SELECT task_id FROM calls_tombstone WHERE request_digest = %s LIMIT 1"
)


@dataclass(slots=True)
class Admission:
    """A request that has passed every check, with the unsaved call that it becomes."""

    snapshot: Snapshot
    caller: Caller
    request: CallRequest
    capability: CapabilityEntry
    # Those of the granted routes that no emergency stop has closed.
    routes: Sequence[RouteEntry]
    call: Call
    guard: Guard
    # Set if a person must approve it first.
    approval: ApprovalRequest | None


def new_call(
    snapshot: Snapshot,
    caller: Caller,
    request: CallRequest,
    capability: CapabilityEntry,
    decision: Decision,
    budget_ms: int | None = None,
) -> Call:
    """Make the queued call that a request becomes, without saving it."""
    now, step = timezone.now(), request.step
    task_id = step.task_id if step else repeat_id(request.repeat_of) if request.repeat_of else new_id()
    writes = writes_of(snapshot, capability)
    fingerprint, given_fingerprint = _fingerprints(caller, request)
    call = statements.new(
        Call,
        task_id=task_id,
        request_id=request.request_id,
        trace_id=request.trace_id,
        agent_id=caller.agent.id,
        agent=caller.agent.name,
        key_id=caller.key.id if caller.key else 0,
        user=request.user,
        capability=capability.name,
        capability_version=capability.version,
        definition=scope_digest(caller) if capability.name in SCOPED else definition_digest(snapshot, capability),
        is_write=bool(writes),
        idempotent=capability.idempotent,
        fingerprint=fingerprint,
        given_fingerprint=given_fingerprint,
        unheard=bool(writes and (step.unheard if step else request.client_left)),
        callback_url=request.callback_url,
        run_id=step.run_id if step else "",
        status=Status.QUEUED.value,
        timeout_ms=int(
            min(filter(None, (capability.timeout_ms, request.timeout_ms, capability.is_read and budget_ms)))
        ),
        route=decision.routes[0].position,
        service=decision.routes[0].service,
        created_at=now,
        due_at=due_time(Status.QUEUED),
        expires_at=now + timedelta(seconds=settings.REACH_QUEUE_SECONDS),
    )
    call.request = {
        "params": request.params,
        "context": request.context,
        "reasons": decision.reasons,
        "risk": decision.risk,
        "routes": [route.position for route in decision.routes],
    }
    if request.files:
        call.request["files"] = request.files
    if request.background:
        call.request["background"] = True
    if request.select:
        call.request["select"] = request.select
    if capability.max_output_size:
        call.request["max_output_size"] = capability.max_output_size
    if request.relayed:
        call.request["relayed"] = True
    if budget_ms:
        call.request["budget_ms"] = budget_ms
    if request.fallback_for:
        call.request["fallback_for"] = request.fallback_for
    if caller.token and caller.token.capabilities is not None:
        call.request["token_covers"] = sorted(caller.token.capabilities)
    if capability.fallback and given_fingerprint:
        call.request["given_params"] = request.given_params
    if request.primary:
        call.request["primary"] = request.primary
    if capability.links_of:
        call.request["primary"] = kept_from_history(capability.links_of)
    if caller.console_test:
        call.request["trial"] = caller.console_test[1]
    if request.started_by:
        call.request["reasons"] = [*decision.reasons, f"started in the console by {request.started_by}"]
    if step:
        reasons = [*decision.reasons, f"step {step.key} of task {step.run_id}"]
        call.request |= {"reasons": reasons, "within": step.within, "hidden": step.hidden}
    call.request |= marked_schemas(capability)
    call.encrypted_request = call.encrypt("request", call.request)
    return call


def task_of_request(caller: Caller, request: CallRequest) -> tuple[str, tuple[Any, ...]]:
    """The query, and its values, for the id of the task that has had this request id."""
    identity = caller.agent.id, request.request_id
    return _TASK_OF_REQUEST, (*identity, tombstones.request_digest(*identity))


def earlier_call(caller: Caller, request: CallRequest) -> Call | None:
    """Find the call that this request repeats, if any. Raises a `Refusal` if its id was used for something else."""
    if not (task_id := request.request_id and statements.first_value(*task_of_request(caller, request))):
        return None
    if (call := Call.objects.filter(pk=task_id).first()) is None:
        tombstones.refuse_if_retired(caller.agent.id, request.request_id)
        return None
    if {call.fingerprint, call.given_fingerprint}.isdisjoint(filter(None, _fingerprints(caller, request))):
        message = "This request_id was already used with another capability, user or parameters."
        raise Refusal(409, Failure("request_id_conflict", message, "Use a new request_id.", "gate"))
    return call


class Insertion:
    """Stores an admitted call, unless an earlier one has its request id, or the duplicate guard holds it back."""

    def __init__(self, admission: Admission, marked: bool = False) -> None:
        """With `marked`, the row is stored with the sending mark of its first attempt."""
        self._admission = admission
        call = admission.call
        self._row = statements.changed_copy(call, call.marks_for_next_attempt if marked else {})
        self._inserted = True
        self._blocker: Call | None = None

    def commit(self) -> Call:
        """Store the call and give it, or give the earlier one that this request repeats. Raises a `Refusal`."""
        group_commit.commit(*self._steps())
        return self._admission.call if self._inserted else self._earlier_or_again()

    async def acommit(self) -> Call:
        await group_commit.acommit(*self._steps())
        return self._admission.call if self._inserted else await in_thread(self._earlier_or_again)

    def _steps(self) -> list[group_commit.Step]:
        insert = statements.inserting(
            self._row, *self._admission.guard.no_identical_write(), otherwise=self._apply_guard
        )
        steps: list[group_commit.Step] = [insert, self._hold_files] if "files" in self._row.request else [insert]
        return [*steps, self._open_approval] if self._admission.approval else steps

    def _apply_guard(self) -> None:
        """The insert met a similar call. Let the duplicate guard decide, in the same transaction."""
        self._blocker, value = self._admission.guard.make_way()
        self._inserted = not self._blocker and statements.insert(
            statements.changed_copy(self._row, {"duplicate_guard": value})
        )

    def _hold_files(self) -> None:
        if self._inserted:
            hold_files(self._row.request["files"], self._row.pk)

    def _open_approval(self) -> None:
        if self._inserted and self._admission.approval:
            queue.open_request(self._admission.approval)

    def _earlier_or_again(self) -> Call:
        """Find out what kept the row out: an earlier call to give, a write to refuse for, or nothing any more."""
        admission, request = self._admission, self._admission.request
        if earlier := earlier_call(admission.caller, request):
            return earlier
        # The id of a step or of a deliberate repeat is derived, so that it can be made only once.
        if (request.step or request.repeat_of) and (made := Call.objects.filter(pk=admission.call.pk).first()):
            if request.step:
                return made
            raise DuplicateWrite(made, is_repeat=True)
        if self._blocker and not admission.guard.lifts(self._blocker):
            raise DuplicateWrite(self._blocker)
        self._inserted = True
        return self.commit()


def _fingerprints(caller: Caller, request: CallRequest) -> tuple[str, str | None]:
    """Give keyed digests of the call with its parameters as sent, and as given if that differs."""
    params = by_content(request.params, request.files) if request.files else request.params
    sent = _fingerprint(caller, request, params)
    given = sent if request.unconverted_params is None else _fingerprint(caller, request, request.unconverted_params)
    return sent, None if given == sent else given


def _fingerprint(caller: Caller, request: CallRequest, params: dict[str, Any]) -> str:
    identity = [caller.agent.id, request.user, request.capability, params]
    return keyring.digest("call fingerprint", exact_json.canonical(identity))


def new_run(
    snapshot: Snapshot,
    caller: Caller,
    request: CallRequest,
    workflow: CapabilityEntry,
    decision: Decision,
    budget_ms: int | None,
) -> Call:
    """`new_call` for a workflow. The trace's budget is spent by the steps, and not again by the run."""
    assert workflow.flow
    run = new_call(snapshot, caller, request, workflow, decision)
    run.timeout_ms = min(run.timeout_ms, budget_ms or run.timeout_ms)
    reached = reached_by(snapshot, workflow)
    pinned = {
        "flows": {each.name: each.flow.definition for each in reached if each.flow},
        "digests": {each.name: definition_digest(snapshot, each) for each in reached if decision.holds},
    }
    outer = request.step.pinned if request.step else {}
    given = request.params.get(INPUT, {}) if workflow.name == PLAN else request.params
    hidden = pairs(run.request.get("hidden", ())) | bound_for_marks(snapshot.capabilities, workflow, given)
    run.request |= {
        "flow": workflow.flow.definition,
        "pinned": {part: own | outer.get(part, {}) for part, own in pinned.items()},
        "hidden": storable(hidden),
        "shadow": workflow.state == Capability.State.SHADOW,
        "max_output_size": workflow.max_output_size,
        "in_trace_budget": budget_ms is not None,
    }
    run.encrypted_request = run.encrypt("request", run.request)
    return run


def as_accepted(snapshot: Snapshot, capability: CapabilityEntry, step: StepOf) -> CapabilityEntry:
    """Give what a step calls, as its run was accepted. Raises a `Refusal` if that is no longer what was approved."""
    definition = step.pinned.get("flows", {}).get(capability.name)
    if capability.flow and definition:
        return replace(capability, **definition)
    approved = step.pinned.get("digests", {}).get(capability.name)
    if approved and approved != definition_digest(snapshot, capability):
        raise Refusal(409, changed(capability.name))
    return capability
