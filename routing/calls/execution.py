"""Runs a claimed call to its end. This is where a write is kept from being sent twice."""

import logging
import time
from collections.abc import Callable
from functools import partial

from django.db import Error as DatabaseError
from django.utils import timezone

from audit.rows import release_connection
from reach_base.deadline import Deadline
from registry.adapters.base import Reply
from registry.adapters.errors import AdapterError
from registry.compiled import CapabilityEntry
from registry.models import Capability
from registry.snapshot import Snapshot, current_snapshot
from routing.calls import attempt, leases, transitions
from routing.calls.failures import ASK_AN_ADMIN, Failure, service_failure
from routing.calls.late_outcomes import record_late_outcome
from routing.calls.logins import CallLogins
from routing.calls.models import Call
from routing.calls.states import Status
from routing.calls.targets import Stopped, Target, permitted_targets
from routing.calls.transitions import Superseded
from routing.guard.retries import RetryPlan
from routing.policy.caller import Caller
from routing.policy.credentials import mapped_credential
from routing.shaping.results import shape

logger = logging.getLogger(__name__)

# A service's answer exists only in memory until it is stored, so a database that blinks is waited for.
STORE_PAUSES = (0.2, 1.0, 3.0)


def start_inline(call: Call, snapshot: Snapshot, caller: Caller, capability: CapabilityEntry) -> None:
    """Prepare an unsaved call so that its insert is also its claim, and a write's sending mark."""
    call.status, call.started_at = Status.RUNNING.value, timezone.now()
    call.due_at = transitions.due_time(Status.RUNNING)
    if call.is_write and capability.state == Capability.State.ACTIVE:
        credential = mapped_credential(snapshot.services[call.service], capability, caller)
        # One that must first wait for a token is marked after that, so that a crash meanwhile leaves it unsent.
        if credential is None or (credential.source and credential.source.is_ready()):
            call.credential, call.attempts, call.sending_mark = credential.name if credential else "", 1, 1


def execute(call: Call, gate_snapshot: Snapshot | None = None) -> None:
    """`gate_snapshot` is given when the call comes straight from the gate, and so has never been sent."""
    deadline = Deadline.after(call.timeout_ms / 1000)
    with leases.holding(call.task_id, deadline):
        try:
            _Execution(call, deadline, gate_snapshot).run()
        except Superseded:
            pass
        except DatabaseError:
            logger.exception("Call %s could not be stored; the sweeper will settle it", call.task_id)


class _Execution:
    """`call.sending_mark` is what this execution knows; `_marked` is the attempt that the row last announced."""

    def __init__(self, call: Call, deadline: Deadline, gate_snapshot: Snapshot | None) -> None:
        self._call = call
        self._deadline = deadline
        self._plan: RetryPlan | None = None
        self._marked: tuple[int, int, str] | None = None
        self._gate_snapshot = gate_snapshot
        self._logins = CallLogins(deadline)
        self._waited = False
        if gate_snapshot and call.sending_mark:
            self._marked = (1, call.route, call.credential)
            call.attempts = call.sending_mark = 0

    def run(self) -> None:
        call = self._call
        try:
            while not call.finished:
                self._step()
        except Stopped as stop:
            self._store(partial(transitions.fail, call, stop.status, stop.failure))
        except (Superseded, DatabaseError):
            raise
        except Exception:
            logger.exception("Call %s failed unexpectedly", call.task_id)
            failure = Failure("internal_error", "Agent-Reach failed unexpectedly.", ASK_AN_ADMIN, "execution", "system")
            self._store(partial(transitions.fail, call, Status.FAILED, failure))

    def _step(self) -> None:
        call = self._call
        # A write looks again after its commit. A read's first attempt follows the gate too closely to need that.
        fresh_read = not (call.is_write or call.attempts or self._waited)
        snapshot = (fresh_read and self._gate_snapshot) or current_snapshot()
        targets = permitted_targets(snapshot, call, judged=snapshot is self._gate_snapshot)
        capability = next(iter(targets.values())).capability
        if capability.state == Capability.State.SHADOW:
            self._end_shadowed()
            return
        plan = self._plan = self._plan or RetryPlan(capability.retries, self._deadline)
        target = targets[plan.next_route(list(targets))]
        call.route, call.service, call.credential = (
            target.route.position,
            target.service.name,
            target.credential_name,
        )
        if not self._logins.prepare(target):
            self._wait_for_login(plan, target, list(targets))
            return  # Check again, so that a revocation during that wait still stops the attempt.
        if self._announce_attempt():
            return  # Check again, so that a revocation during that commit still stops the attempt.
        outcome = self._send(target)
        if isinstance(outcome, Reply):
            self._commit_outcome(
                target,
                outcome,
                partial(transitions.succeed, call, shape(outcome, target.service, capability)),
            )
        else:
            self._repeat_or_fail(plan, target, outcome, list(targets), partial(self._commit_outcome, target, outcome))

    def _wait_for_login(self, plan: RetryPlan, target: Target, routes: list[int]) -> None:
        call = self._call
        if self._marked and self._marked[0] > call.attempts:
            # Take back the mark of an attempt that has not left. Until the wait is over it can be cancelled again.
            transitions.move(call, Status.RUNNING)
        self._marked, self._waited = None, True
        if error := self._logins.wait():
            call.attempts += 1
            self._repeat_or_fail(plan, target, error, routes, self._store)

    def _repeat_or_fail(
        self,
        plan: RetryPlan,
        target: Target,
        error: AdapterError,
        routes: list[int],
        commit: Callable[[Callable[[], None]], None],
    ) -> None:
        call = self._call
        if (pause := self._pause_before_repeat(plan, target, error, routes)) is None:
            failure = service_failure(error, target.service, plan.retries_left)
            commit(partial(transitions.fail, call, Status.FAILED, failure))
            return
        if call.status != Status.RETRYING:
            commit(partial(transitions.move, call, Status.RETRYING))
        release_connection()
        time.sleep(pause)

    def _announce_attempt(self) -> bool:
        """Commit what must be on record before the next attempt, and say whether there was anything."""
        call = self._call
        upcoming = (call.attempts + 1, call.route, call.credential)
        # For a read that has waited, the commit is how it learns of a cancellation.
        if call.status == Status.RUNNING and (self._marked == upcoming or not (call.is_write or self._waited)):
            return False
        attempts, mark = call.attempts, call.sending_mark
        announced_mark = (mark or attempts + 1) if call.is_write else 0
        transitions.move(call, Status.RUNNING, attempts=attempts + 1, sending_mark=announced_mark)
        self._marked, call.attempts, call.sending_mark = upcoming, attempts, mark
        return True

    def _send(self, target: Target) -> Reply | AdapterError:
        call = self._call
        earlier_mark = call.sending_mark
        call.attempts += 1
        if call.is_write:
            call.sending_mark = earlier_mark or call.attempts
        outcome = attempt.send(
            call, target, self._logins.login, self._deadline, partial(record_late_outcome, call, target)
        )
        if isinstance(outcome, AdapterError) and not outcome.may_have_acted:
            call.sending_mark = earlier_mark
        return outcome

    def _pause_before_repeat(
        self, plan: RetryPlan, target: Target, error: AdapterError, routes: list[int]
    ) -> float | None:
        call = self._call
        if call.sending_mark and not call.idempotent:
            return None
        if self._logins.renew_after(target, error):
            return 0.0
        return plan.wait_after(call.route, error, [call.route] if call.sending_mark else routes)

    def _end_shadowed(self) -> None:
        if self._call.sending_mark:
            message = f"{self._call.capability} was put in shadow between two attempts."
            raise Stopped(Status.FAILED, Failure("capability_changed", message, "", "policy"))
        self._store(partial(transitions.finish, self._call, Status.SHADOWED, {}))

    def _commit_outcome(self, target: Target, outcome: Reply | AdapterError, commit: Callable[[], None]) -> None:
        try:
            self._store(commit)
        except Superseded:
            record_late_outcome(self._call, target, outcome)
            raise

    def _store(self, commit: Callable[[], None]) -> None:
        for pause in STORE_PAUSES:
            try:
                return commit()
            except DatabaseError:
                release_connection()
                time.sleep(pause)
        return commit()
