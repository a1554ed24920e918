"""A run's steps as calls: making them through the gate, and reading what has become of them."""

from collections.abc import Iterable
from typing import Any

from django.conf import settings

from reach_base.store import statements
from registry.snapshot import Snapshot
from registry.snapshot.flows import PLAN, WORKFLOW
from routing.calls import gate, history
from routing.calls.duplicates import DuplicateWrite, receipt_patience
from routing.calls.envelope import Envelope, call_envelope
from routing.calls.errors import Refusal, forbidden
from routing.calls.models import Call, calls_by_id
from routing.calls.request import CallRequest, StepOf
from routing.calls.selections import never_fetched
from routing.calls.sensitive import Hidden, hide_in_outcome, pairs, storable
from routing.calls.states import Status
from routing.calls.targets import KEY_REVOKED, caller_of
from routing.calls.transitions import Superseded
from routing.policy.caller import Caller
from routing.workflows.models import internal_key_id
from routing.workflows.planner import IN_SHADOW, Start
from routing.workflows.progress import Progress, Record, Role, key_of

_NO_NEWS = "finished_at IS NULL AND status <> %s AND service <> %s"
_NOT_APPLIED = {"message": "A person has confirmed that it was not carried out.", "code": "not_applied"}


class Steps:
    """The calls of one run, for the length of one turn."""

    def __init__(self, run: Call, progress: Progress) -> None:
        self._run, self._progress = run, progress
        self._calls: dict[str, Call] = {}

    def catch_up(self) -> None:
        """Bring the open records up to date."""
        records = {record.task_id: record for record in self._progress.open_records()}
        running = [task_id for task_id, record in records.items() if record.status == Status.RUNNING]
        self._load(records.keys() - _still_running(running))
        for call in sorted(self._calls.values(), key=lambda call: call.finished_at or call.created_at):
            self._observe(records[call.pk], call)

    def result_of(self, record: Record) -> Any:
        """A step's result, masked as for the caller but not cut for size."""
        if record.task_id not in self._calls:
            self._load(each.task_id for each in self._progress.latest_records(record.step) if each.task_id)
        return self._calls[record.task_id].full_result

    def make(self, snapshot: Snapshot, start: Start, now_ms: int) -> None:
        """Submit a step's call to the gate, and record it, its refusal, or that a limit has put it off.

        Call it in the transaction that stores the progress, so that the call exists exactly if its record does.
        """
        record, progress = start.record, self._progress
        waiting = key_of(record.step, None, Role.UNDO) if record.role == Role.UNDO else record.step
        since, until = progress.deferred.get(waiting, (now_ms, now_ms))
        if until > now_ms:
            return
        try:
            envelope = self._submit(snapshot, start)
        except Refusal as refusal:
            too_late = since + settings.REACH_QUEUE_SECONDS * 1000
            if now_ms < too_late and (wait_ms := _wait_ms(refusal, record, now_ms - since)):
                progress.deferred[waiting] = [since, min(now_ms + wait_ms, too_late)]
                return
            assert refusal.envelope
            envelope = refusal.envelope
        progress.deferred.pop(waiting, None)
        if envelope["task_id"]:
            record.task_id = envelope["task_id"]
            _note_waiting(record, envelope["status"], [])
        else:
            record.status, record.error = envelope["status"], envelope["error"]
        progress.add(record)

    def _submit(self, snapshot: Snapshot, start: Start) -> Envelope:
        run, record = self._run, start.record
        stored, undoes = run.request, record.role == Role.UNDO
        # What has been done is undone even if the workflow has been switched off, or its time has run out.
        within = [] if undoes else [name for name in (*stored.get("within", ()), run.capability) if name != PLAN]
        pinned = {"flows": stored["pinned"]["flows"]} if undoes else stored["pinned"]
        guarded = run.capability == PLAN and run.duplicate_guard == ""
        unheard = run.capability == PLAN and run.unheard and not undoes
        # Cutting a write short would only make its outcome unknown.
        called = snapshot.capabilities.get(record.capability)
        timeout_ms = start.timeout_ms if called and (called.is_read or called.flow) else None
        request = CallRequest(
            record.capability,
            start.params,
            {name: value for name, value in stored["context"].items() if name != "budget_ms"},
            trace_id=run.trace_id,
            timeout_ms=timeout_ms,
            background=undoes or run.held or stored.get("background", False),
            names_trace=stored["in_trace_budget"] and not undoes,
            step=StepOf(run.task_id, record.key, within, pinned, self._progress.hidden, guarded, unheard),
        )
        if (caller := _caller(snapshot, run, record)) is None:
            refusal = forbidden(KEY_REVOKED)
            history.refused(refusal, None, request)
            raise refusal
        return gate.submit(snapshot, caller, request).envelope

    def _load(self, task_ids: Iterable[str]) -> None:
        if wanted := set(task_ids) - self._calls.keys():
            self._calls |= calls_by_id(wanted)
            if wanted - self._calls.keys():
                if not calls_by_id([self._run.pk]):
                    raise Superseded(self._run.pk)  # It was removed together with its steps.
                raise LookupError(f"A step of run {self._run.pk} is missing from the database.")

    def _observe(self, record: Record, call: Call) -> None:
        """Copy into the record what has become of its call."""
        record.nested, record.held = call.is_run, call.held
        if call.is_run:
            record.held |= any(line.get("held") for line in call.outcome.get("meta", {}).get("steps", ()))
        if not call.finished:
            _note_waiting(record, call.shown_status, call.outcome.get("meta", {}).get("waiting_for", []))
            self._progress.add(record)
            return
        envelope = call_envelope(call)
        record.status, record.side_effect, record.waits = call.status, call.side_effect, []
        record.error = IN_SHADOW.as_json() if call.status == Status.SHADOWED else envelope["error"]
        if call.resolution:
            record.error = None if record.is_done else envelope["error"] | _NOT_APPLIED
        elif record.is_open:
            record.waits = [{"step": record.key, "task_id": call.pk, "needs": "resolution"}]
        record.ms, record.degraded = _work_ms(call), record.degraded or _degraded(call, envelope["meta"])
        record.more = "more" in envelope["meta"]
        if call.is_run:
            inner = Progress.of(call.progress)
            record.ms, record.handed_up, record.lasting = inner.spent_ms, inner.handed_up, inner.lasting
        if hidden := _hidden_in(call):
            self._progress.hidden = storable(hidden | pairs(self._progress.hidden))
        self._progress.add(record)


def _still_running(task_ids: list[str]) -> set[str]:
    """Those of the calls that have no news for their run, and so need not be read and decrypted."""
    if len(task_ids) < 2:  # A single call is nearly always the one that has just ended.
        return set()
    marks = ", ".join(["%s"] * len(task_ids))
    sql = f"SELECT task_id FROM calls_call WHERE task_id IN ({marks}) AND {_NO_NEWS}"
    return {task_id for (task_id,) in statements.select(sql, [*task_ids, Status.AWAITING_APPROVAL.value, WORKFLOW])}


def _caller(snapshot: Snapshot, run: Call, record: Record) -> Caller | None:
    """Who makes a step's call, or None if the key for it no longer holds.

    An admin wrote a workflow's compensations, so they are made with the agent's internal key and outlive the key
    that began the run. A plan's own were chosen by that key's holder, who may have stolen it.
    """
    handed_up_by_workflow = bool(record.part)
    if record.role == Role.UNDO and (run.capability != PLAN or handed_up_by_workflow):
        return caller_of(snapshot, run, internal_key_id(run.agent_id))
    return caller_of(snapshot, run)


def _wait_ms(refusal: Refusal, record: Record, waited_ms: int) -> int:
    """How long to wait before offering a refused step again, or zero if the refusal is final.

    Each refusal is an entry in the history, so a compensation that waits long asks ever less often.
    """
    if isinstance(refusal, DuplicateWrite):
        if record.role == Role.UNDO:
            return max(waited_ms, 500)
        return max(0, round(receipt_patience(refusal.earlier) * 1000) - waited_ms)
    return refusal.failure.extra["retry_after_ms"] if refusal.status in (429, 503) else 0


def _note_waiting(record: Record, status: str, inside: list[dict[str, str]]) -> None:
    """Record that a call is unfinished. Queued and retrying count as running, so a retry does not change the run."""
    held = status == Status.AWAITING_APPROVAL
    record.status = status if held else Status.RUNNING.value
    own = [{"step": record.key, "task_id": record.task_id, "needs": "approval"}] if held else []
    record.waits = [wait | {"step": f"{record.key}/{wait['step']}"} for wait in inside] or own


def _work_ms(call: Call) -> int:
    """The time that a call worked: not that in a queue, with a person, or in a process that had died."""
    return sum(span["ms"] for span in call.timeline if span["kind"] not in ("queue", "approval"))


def _degraded(call: Call, meta: dict[str, Any]) -> str:
    """Why a call's result is less than what was asked for, or nothing."""
    if meta["degraded"]:
        return meta["degraded_because"]
    # Such as rows past a query's limit. Unlike what was cut for size, the run does not have these either.
    return "incomplete_result" if "omitted" in meta and never_fetched(meta, call.full_result) else ""


def _hidden_in(call: Call) -> Hidden:
    """The sensitive values in a call's parameters and result."""
    hidden = history.hide_params(call.request)[1] | pairs(call.progress.get("hidden", ()))
    if schema := call.request.get("output_schema"):
        hidden |= hide_in_outcome({"result": call.full_result, "error": call.outcome.get("error")}, schema)[1]
    return hidden
