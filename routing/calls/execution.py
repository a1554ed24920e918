"""Runs a claimed call. This is where a write is kept from being sent twice.

In memory, `call.sending_mark` says whether the write may have reached the service. The row is one step ahead:
`transitions.announce` marks it before each attempt, and whatever is committed next replaces that with the truth.
"""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

from django.db import Error as DatabaseError

from audit.rows import release_connection
from reach_base import logs
from reach_base.deadline import Deadline
from reach_base.reply_limits import limits
from registry.adapters.base import Reply
from registry.adapters.errors import AdapterError, NotSent
from registry.models import Capability
from registry.snapshot import Snapshot, current_snapshot
from registry.unmatched_masks import note_masks
from routing.calls import attempt, endings, jobs, leases, timeline, transitions
from routing.calls.failures import INTERNAL_ERROR
from routing.calls.late_outcomes import keep_outcome, record_late_outcome
from routing.calls.listeners import Opened
from routing.calls.logins import CallLogins
from routing.calls.models import Call
from routing.calls.states import Status
from routing.calls.targets import Stopped, Target, permitted_targets
from routing.calls.transitions import Superseded
from routing.guard import budgets, timeouts
from routing.guard.monitors import monitor_of
from routing.guard.pauses import Paused
from routing.guard.rate_limits import take_tokens
from routing.guard.retries import RetryPlan
from routing.guard.routes import ranked
from routing.guard.seats import Seat
from routing.shaping.errors import InvalidResult
from routing.shaping.results import Result, shape

logger = logging.getLogger(__name__)


class HeldBack(NotSent):
    """The guard let no request go."""


def execute(call: Call, seat: Seat, gate_snapshot: Snapshot | None = None) -> None:
    """Returns when the call has ended or is queued again. `gate_snapshot` is given if it comes from the gate."""
    if not gate_snapshot and "budget_ms" in call.readable_request and not (call.is_write or call.polling):
        # Other calls of the trace may have spent more while this one was queued.
        left = budgets.time_left(call.agent_id, call.trace_id, None)
        call.timeout_ms = call.timeout_ms if left is None else min(call.timeout_ms, left)
    deadline = Deadline.after(call.timeout_ms / 1000)
    with logs.about(call.trace_id, call.task_id), leases.holding(call.task_id, deadline):
        try:
            _Execution(call, seat, deadline, gate_snapshot).run()
        except Superseded:
            pass
        except DatabaseError:
            logger.exception("Call %s could not be stored; the sweeper will settle it", call.task_id)


class _Execution:
    def __init__(self, call: Call, seat: Seat, deadline: Deadline, gate_snapshot: Snapshot | None) -> None:
        self._call = call
        self._seat = seat
        self._deadline = deadline
        self._gate_snapshot = gate_snapshot
        self._logins = CallLogins(deadline)
        self._plan = RetryPlan(deadline)
        self._targets: dict[int, Target] = {}
        self._waited = False

    def run(self) -> None:
        call = self._call
        try:
            while call.status in (Status.RUNNING, Status.RETRYING):
                self._step()
        except Stopped as stop:
            endings.stop(call, stop.status, stop.failure)
        except Paused as pause:
            timeline.add(call, "paused", outcome=str(pause))
            transitions.move(call, Status.QUEUED)
        except (Superseded, DatabaseError):
            raise
        except Exception:
            logger.exception("Call %s failed unexpectedly", call.task_id)
            endings.stop(call, Status.FAILED, INTERNAL_ERROR)

    def _step(self) -> None:
        """Whenever it has waited or committed it returns, so that the last thing before sending is always a check."""
        call, target = self._call, self._check_and_choose()
        if target.capability.state == Capability.State.SHADOW:
            endings.shadow(call)
            return
        try:
            if self._waited_for_turn(target) or self._announced():
                return
        except AdapterError as error:
            timeline.add(call, "held_back", service=target.service.name, outcome=error.code)
            self._after_error(target, error)
            return
        with limits.share(target.service.id, self._deadline):
            self._send_and_settle(target)

    def _send_and_settle(self, target: Target) -> None:
        call, outcome = self._call, self._send(target)
        try:
            self._settle(target, outcome)
        except Superseded:
            record_late_outcome(call, target, outcome)
            raise
        except endings.Unstored as unstored:
            keep_outcome(call, target, outcome, unstored.commit)
            raise Superseded(call.task_id) from None  # The keeper has it now.

    def _check_and_choose(self) -> Target:
        call = self._call
        # A read's first attempt follows the gate too closely to need another look.
        fresh_read = not (call.is_write or call.attempts or self._waited)
        snapshot = (fresh_read and self._gate_snapshot) or current_snapshot()
        targets = permitted_targets(snapshot, call, judged=snapshot is self._gate_snapshot)
        order = ranked(snapshot, [target.route for target in targets.values()])
        self._targets = {route.position: targets[route.position] for route in order}
        target = targets[call.route if call.route in targets else self._plan.next_route(list(self._targets))]
        call.route, call.service, call.credential = target.route.position, target.service.name, target.credential_name
        return target

    def _waited_for_turn(self, target: Target) -> bool:
        """Raises an `AdapterError` if this route cannot be taken now."""
        call, service, seat = self._call, target.service, self._seat
        if not seat.passes_breaker(service):
            wait = max(1.0, monitor_of(service).health.open_until - time.time())
            raise HeldBack("it keeps failing, and is being left to recover", code="circuit_open", retry_after=wait)
        if call.paid_for != service.name and (exceeded := take_tokens(service)):
            raise HeldBack("its rate limit is reached", code="rate_limited", retry_after=exceeded.seconds)
        call.paid_for = service.name
        if (last_moment := self._last_moment(target)).passed():
            raise HeldBack("too little time was left to send the request", code="timeout")
        patience = timeouts.own_share(last_moment, self._can_move_on(target))
        if not seat.take_slot(service):
            # With another route to go to, the call does not stand in line for this one.
            patience = Deadline.after(0) if self._plan.has_untried(self._other_routes()) else patience
            with self._waiting("slot"):
                if not seat.wait_for_slot(service, patience):
                    raise HeldBack("all of its slots stayed busy", code="service_busy")
            return True
        seat.leave_line()
        if not self._logins.prepare(target):
            with self._waiting("login"):
                if error := self._logins.wait(patience):
                    raise error
            return True
        return False

    def _last_moment(self, target: Target) -> Deadline:
        # A write that may already have arrived has nothing to lose by a late attempt.
        if not self._call.sends_write or self._call.sending_mark:
            return self._deadline
        return timeouts.latest_start(
            self._deadline, self._call.timeout_ms / 1000, monitor_of(target.service).health.latency
        )

    def _can_move_on(self, target: Target) -> bool:
        return self._plan.has_untried(self._other_routes()) or endings.falls_back_on_call(self._call, target)

    @contextmanager
    def _waiting(self, kind: str) -> Iterator[None]:
        call, started = self._call, time.monotonic()
        if call.announced:
            # Takes back the mark of an attempt that has not left, so a crash or a cancel meanwhile is clean.
            transitions.move(call, Status.RUNNING)
        self._waited = True
        release_connection()
        try:
            yield
        finally:
            timeline.add(call, kind, time.monotonic() - started, service=call.service)

    def _announced(self) -> bool:
        """Commit what must be on record before the next attempt, and say whether there was anything."""
        call = self._call
        # For a read that has waited, the commit is how it learns of a cancellation.
        needed = call.sends_write or self._waited or call.status != Status.RUNNING
        if not needed or call.announced == call.next_attempt:
            return False
        transitions.announce(call)
        return True

    def _send(self, target: Target) -> attempt.Outcome:
        call, earlier_mark = self._call, self._call.sending_mark
        if not self._plan.has_tried(call.route):
            monitor_of(target.service).earn_retry()
        deadline = timeouts.attempt_deadline(
            self._deadline, target.capability, target.service, self._can_move_on(target)
        )
        call.announced, call.paid_for = None, ""
        call.attempts += not call.polling
        if call.sends_write:
            call.sending_mark = earlier_mark or call.attempts
        outcome = attempt.send(call, target, self._logins.login, deadline, self._seat)
        self._seat.leave()
        if isinstance(outcome, AdapterError) and not outcome.may_have_acted:
            call.sending_mark = earlier_mark
        call.pinned |= call.is_write and not isinstance(outcome, NotSent)
        return outcome

    def _settle(self, target: Target, outcome: attempt.Outcome) -> None:
        if isinstance(outcome, Opened):
            endings.succeed(self._call, Result())
            return
        if isinstance(outcome, Reply) and "job" in target.route.options:
            if (ended := jobs.follow(self._call, target.route, outcome)) is None:
                return
            outcome = ended
        if isinstance(outcome, Reply):
            try:
                result = shape(outcome, target.service, target.capability, self._deadline)
                endings.succeed(self._call, result)
                note_masks(target.capability, target.service.name, result.masks_found)
                return
            except InvalidResult as error:
                outcome = error
        self._after_error(target, outcome)

    def _after_error(self, target: Target, error: AdapterError) -> None:
        call, self._waited = self._call, True
        self._seat.leave()
        if (pause := self._pause_before_repeat(target, error)) is None:
            endings.give_up(call, target, error, self._plan.retries_left(target.capability), self._deadline)
            return
        if call.status != Status.RETRYING:
            endings.store(lambda: transitions.move(call, Status.RETRYING))
        if pause:
            release_connection()
            time.sleep(pause)
            timeline.add(call, "backoff", pause)

    def _pause_before_repeat(self, target: Target, error: AdapterError) -> float | None:
        """None to give up. Otherwise `call.route` is where to go next."""
        call = self._call
        if call.sends_write and call.sending_mark and not call.idempotent:
            return None
        if self._logins.renew_after(target, error):
            return 0.0
        if call.polling:
            return None
        routes = [call.route, *self._other_routes()]
        worth_waiting = error.transient and (error.code == "rate_limited" or not isinstance(error, HeldBack))
        pause = self._plan.wait_after(call.route, error, worth_waiting, routes, target.capability, self._spend_retry)
        if pause and pause >= self._last_moment(target).remaining():
            return None
        if pause is not None:
            call.route = self._plan.next_route(routes)
        return pause

    def _spend_retry(self, route: int) -> bool:
        return monitor_of(self._targets[route].service).spend_retry()

    def _other_routes(self) -> list[int]:
        """A write that has left stays on its route."""
        call = self._call
        return [] if call.stays_on_route else [route for route in self._targets if route != call.route]
