"""Runs a call on the event loop: the only retry loop, and where a write is kept from being sent twice.

In memory, `call.sending_mark` says whether the write may have reached the service. The row is one step ahead:
`Transition.mark` marks it before each attempt, and whatever is committed next replaces that with the truth.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from django.db import Error as DatabaseError

from reach_base import logs
from reach_base.deadline import Deadline
from reach_base.event_loop import in_thread, inline_or_thread, own_threads
from reach_base.reply_limits import limits
from registry.adapters.base import Reply
from registry.adapters.errors import AdapterError, NotSent
from registry.models import Capability
from registry.snapshot import ServiceEntry, Snapshot, acurrent_snapshot
from routing.calls import timeline
from routing.calls.errors import INTERNAL_ERROR
from routing.calls.execution import attempt, fallbacks, outcomes
from routing.calls.execution.logins import CallLogins
from routing.calls.execution.state import ExecutionState
from routing.calls.models import Call
from routing.calls.recovery import leases
from routing.calls.recovery.late_outcomes import keep_outcome, record_late_outcome
from routing.calls.states import Status
from routing.calls.targets import Stopped, Target, permitted_targets
from routing.calls.transitions import Superseded, Transition
from routing.resilience import budgets, timeouts
from routing.resilience.budgets import take_tokens
from routing.resilience.health import monitor_of
from routing.resilience.routes import Paused, RetryPlan, ranked

logger = logging.getLogger(__name__)


class HeldBack(NotSent):
    """A breaker, a limit or the deadline let no request go."""


async def execute(call: Call, state: ExecutionState) -> None:
    """Run a call that is stored as running. Returns when it has ended or is queued again."""
    if state.from_queue and "budget_ms" in call.readable_request and not (call.is_write or call.polling):
        # Other calls of the trace may have spent more while this one was queued.
        left = await inline_or_thread(budgets.time_left, call.agent_id, call.trace_id, None)
        call.timeout_ms = call.timeout_ms if left is None else min(call.timeout_ms, left)
    deadline = Deadline.after(call.timeout_ms / 1000)
    with logs.about(call.trace_id, call.task_id), leases.holding(call.task_id, deadline), own_threads():
        try:
            await _Executor(call, state, deadline).run()
        except Superseded:
            pass
        except DatabaseError:
            logger.exception("Call %s could not be stored; the sweeper will settle it", call.task_id)


class _Executor:
    def __init__(self, call: Call, state: ExecutionState, deadline: Deadline) -> None:
        self._call = call
        self._state = state
        self._deadline = deadline
        self._logins = CallLogins(deadline)
        self._plan = RetryPlan(deadline)
        self._targets: dict[int, Target] = {}
        self._waited = False

    async def run(self) -> None:
        call = self._call
        try:
            while call.status in (Status.RUNNING, Status.RETRYING):
                await self._step()
        except Stopped as stop:
            await outcomes.stop(call, stop.status, stop.failure)
        except Paused as pause:
            timeline.add(call, "paused", outcome=str(pause))
            await Transition.move(call, Status.QUEUED).acommit()
        except (Superseded, DatabaseError):
            raise
        except Exception:
            logger.exception("Call %s failed unexpectedly", call.task_id)
            await outcomes.stop(call, Status.FAILED, INTERNAL_ERROR)

    async def _step(self) -> None:
        """Check the call again, and then either prepare or make its next attempt.

        Whenever it has waited or committed it returns, so that the last thing before sending is always a check.
        """
        call, checked = self._call, self._state.checked
        # A read's first attempt usually follows the gate too closely to need another look.
        is_fresh = checked and not (call.is_write or self._waited or checked.fresh_until.passed())
        snapshot = checked.snapshot if checked and is_fresh else await acurrent_snapshot()
        target = await inline_or_thread(self._check_and_choose, snapshot)
        if target.capability.state == Capability.State.SHADOW:
            await outcomes.shadow(call)
            return
        try:
            if await self._acquire_slot(target) or await self._ensure_login(target) or await self._mark_row():
                return
        except AdapterError as error:
            timeline.add(call, "held_back", service=target.service.name, outcome=error.code)
            await self._after_error(target, error)
            return
        with limits.share(target.service.id, self._deadline):
            await self._send_and_settle(target)

    def _check_and_choose(self, snapshot: Snapshot) -> Target:
        """Check the call against the registry, and choose its route. Raises `Stopped` or `Paused`."""
        call, checked = self._call, self._state.checked
        stands = checked and checked.snapshot is snapshot and not checked.key.expired
        targets = checked.targets if checked and stands else permitted_targets(snapshot, call)
        order = ranked(snapshot, [target.route for target in targets.values()])
        self._targets = {route.position: targets[route.position] for route in order}
        target = targets[call.route if call.route in targets else self._plan.next_route(list(self._targets))]
        call.route, call.service, call.credential = target.route.position, target.service.name, target.credential_name
        return target

    async def _acquire_slot(self, target: Target) -> bool:
        """Get a slot, and say whether that meant waiting.

        Raises an `AdapterError` if this route cannot be taken now.
        """
        permits = self._state.permits
        await self._pass_breaker_and_rate_limit(target.service)
        if self._last_moment(target).passed():
            raise HeldBack("too little time was left to send the request", code="timeout")
        if await permits.take_slot(target.service):
            await permits.leave_queue()
            return False
        # With another route to go to, the call does not stand in line for this one.
        patience = Deadline.after(0) if self._plan.has_untried(self._other_routes()) else self._patience(target)
        async with self._waiting("slot"):
            if not await permits.wait_for_slot(target.service, patience):
                raise HeldBack("all of its slots stayed busy", code="service_busy")
        return True

    async def _pass_breaker_and_rate_limit(self, service: ServiceEntry) -> None:
        state = self._state
        if not await state.permits.pass_breaker(service):
            wait = max(1.0, monitor_of(service).health.open_until - time.time())
            raise HeldBack("it keeps failing, and is being left to recover", code="circuit_open", retry_after=wait)
        if state.rate_limit_charged_to != service.name and (exceeded := await inline_or_thread(take_tokens, service)):
            raise HeldBack("its rate limit is reached", code="rate_limited", retry_after=exceeded.seconds)
        state.rate_limit_charged_to = service.name

    async def _ensure_login(self, target: Target) -> bool:
        """Get the credential's token, and say whether that meant waiting. Raises `NoLogin`."""
        if await inline_or_thread(self._logins.prepare, target):
            return False
        async with self._waiting("login"):
            await in_thread(self._logins.wait, self._patience(target))
        return True

    async def _mark_row(self) -> bool:
        """Commit the sending mark, or whatever else must precede the next attempt. Say whether there was anything."""
        call = self._call
        # For a read that has waited, the commit is how it learns of a cancellation.
        needed = call.sends_write or self._waited or call.status != Status.RUNNING
        if not needed or self._state.marked_for == call.next_attempt:
            return False
        await Transition.mark(call).acommit()
        self._state.marked_for = call.next_attempt
        return True

    @asynccontextmanager
    async def _waiting(self, kind: str) -> AsyncIterator[None]:
        call, started = self._call, time.monotonic()
        if self._state.marked_for:
            # Takes back the mark of an attempt that has not left, so a crash or a cancel meanwhile is clean.
            await Transition.move(call, Status.RUNNING).acommit()
        self._state.marked_for, self._waited = None, True
        try:
            yield
        finally:
            timeline.add(call, kind, time.monotonic() - started, service=call.service)

    async def _send_and_settle(self, target: Target) -> None:
        call, outcome = self._call, await self._send(target)
        try:
            error = (
                await outcomes.settle(call, target, outcome, self._deadline) if isinstance(outcome, Reply) else outcome
            )
            if error:
                await self._after_error(target, error)
        except Superseded:
            await in_thread(record_late_outcome, call, target, outcome)
            raise
        except outcomes.Unstored as unstored:
            keep_outcome(call, target, outcome, unstored.transition.commit, unstored.error)
            raise Superseded(call.task_id) from None  # A background job stores it when it can.

    async def _send(self, target: Target) -> attempt.Outcome:
        """Make one attempt. The sending mark stands afterwards, unless the service is known to have done nothing."""
        call, state, earlier_mark = self._call, self._state, self._call.sending_mark
        if not self._plan.has_tried(call.route):
            monitor_of(target.service).earn_retry()
        deadline = timeouts.attempt_deadline(
            self._deadline, target.capability, target.service, self._can_move_on(target)
        )
        state.marked_for, state.checked, state.rate_limit_charged_to = None, None, ""
        call.attempts += not call.polling
        if call.sends_write:
            call.sending_mark = earlier_mark or call.attempts
        outcome = await attempt.send(call, state, target, self._logins.login, deadline)
        await state.permits.release()
        if isinstance(outcome, AdapterError) and not outcome.may_have_acted:
            call.sending_mark = earlier_mark
        call.pinned |= call.is_write and not isinstance(outcome, NotSent)
        return outcome

    async def _after_error(self, target: Target, error: AdapterError) -> None:
        """Pause and let the loop try again, or give up."""
        call, state, self._waited = self._call, self._state, True
        await state.permits.release()
        if (pause := await self._pause_before_repeat(target, error)) is None:
            retries_left = self._plan.retries_left(target.capability)
            await outcomes.give_up(call, state, target, error, retries_left, self._deadline)
            return
        if call.status != Status.RETRYING:
            await outcomes.store(Transition.move(call, Status.RETRYING))
            state.marked_for = None
        if pause:
            await asyncio.sleep(pause)
            timeline.add(call, "backoff", pause)

    async def _pause_before_repeat(self, target: Target, error: AdapterError) -> float | None:
        """Give the seconds to wait before trying `call.route`, or None to give up.

        A write that may have reached its service is never repeated, unless it is idempotent.
        """
        call = self._call
        if call.sends_write and call.sending_mark and not call.idempotent:
            return None
        if await self._logins.renew_after(target, error):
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

    def _last_moment(self, target: Target) -> Deadline:
        """The latest time at which an attempt may start."""
        call = self._call
        # A write that may already have arrived has nothing to lose by a late attempt.
        if not call.sends_write or call.sending_mark:
            return self._deadline
        return timeouts.latest_start(self._deadline, call.timeout_ms / 1000, monitor_of(target.service).health.latency)

    def _patience(self, target: Target) -> Deadline:
        """The time until which the call may wait for a slot or a token."""
        return timeouts.own_share(self._last_moment(target), self._can_move_on(target))

    def _can_move_on(self, target: Target) -> bool:
        return self._plan.has_untried(self._other_routes()) or "capability" in fallbacks.fallback_of(self._call, target)

    def _spend_retry(self, route: int) -> bool:
        return monitor_of(self._targets[route].service).spend_retry()

    def _other_routes(self) -> list[int]:
        """The routes that the call could move to. A write that has left stays on its own."""
        call = self._call
        return [] if call.stays_on_route else [route for route in self._targets if route != call.route]
