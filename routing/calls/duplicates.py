"""The duplicate guard: the one rule for a write that is identical to an earlier one.

Two writes are identical if they have the same agent, user, capability and parameters, either as given or as sent.
The later one is refused while the earlier one

- is open: unfinished, `unknown`, or failed with effects that stand, until a person resolves it;
- took effect in the last 24 hours, and its caller has not heard so (see `routing.calls.receipts`);
- took effect within the capability's repeat window, if the later one comes by MCP or WebSocket with no `request_id`;
- took effect in the last minutes, if the later one's caller has already left: that request was delayed on its way,
  and the earlier write is its repeat.

A deliberate repeat of a call that took effect is held back only by the first of these.

A write has a `duplicate_guard` for as long as it might hold one back. The value is blank for the latest, and its own
task id for any other. The unique index on that column lets only one of two racing writes in, and since a write keeps
the blank value until the next one takes it over, this holds even if the winner has ended before the loser's insert.
"""

import hashlib
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.db.models import F, Q, QuerySet
from django.utils import timezone

from reach_base.encryption import DecryptionFailed
from reach_base.store import statements
from reach_base.times import timestamp
from registry.snapshot import CapabilityEntry
from registry.snapshot.capabilities import MAX_REPEAT_WINDOW_SECONDS
from routing.calls import receipts
from routing.calls.envelope import call_envelope
from routing.calls.errors import Failure, Refusal
from routing.calls.models import Call, steps_of
from routing.calls.request import CallRequest
from routing.calls.states import Status
from routing.calls.visibility import calls_of, find_call
from routing.policy.caller import Caller

UNHEARD_FOR = timedelta(hours=24)
# Longer than a request stays stuck in a listener's backlog or behind a stalled database.
ABANDONED_WINDOW = timedelta(minutes=10)
# After this long, a write that took effect holds nothing back.
LONGEST_GUARD = max(UNHEARD_FOR, timedelta(seconds=MAX_REPEAT_WINDOW_SECONDS))
# Another server stores its receipts several times within this.
RECEIPT_PATIENCE_SECONDS = 4 * receipts.STORE_SECONDS

IS_OPEN = Q(duplicate_guard__isnull=False, took_effect_at=None)
_ANY_GUARD = (
    "SELECT 1 FROM calls_call WHERE fingerprint IN (%s, %s) AND duplicate_guard IS NOT NULL UNION ALL "
    "SELECT 1 FROM calls_call WHERE given_fingerprint = %s AND duplicate_guard IS NOT NULL LIMIT 1"
)


@dataclass(frozen=True)
class Guard:
    """The rule as it applies to one new call."""

    call: Call
    # False for a read, for a write with `allow_duplicate`, and for a registered workflow's step.
    applies: bool
    deliberate: bool = False
    repeat_window: timedelta = timedelta(0)
    client_left: Callable[[], bool] | None = None

    @classmethod
    def of(cls, call: Call, request: CallRequest, capability: CapabilityEntry) -> "Guard":
        applies = call.is_write and (request.step.guarded if request.step else not request.allow_duplicate)
        window = capability.repeat_window if request.times_out_unseen and not request.request_id else 0
        call.duplicate_guard = "" if applies else call.task_id if call.is_write else None
        return cls(call, applies, request.means_twice, timedelta(seconds=window), request.client_left)

    @property
    def window(self) -> timedelta:
        """For how long an earlier write holds this one back though its caller has heard the outcome."""
        abandoned = self.client_left and self.client_left()
        return max(self.repeat_window, ABANDONED_WINDOW) if abandoned else self.repeat_window

    def blocker(self) -> Call | None:
        """The latest identical write that holds this one back."""
        return self._latest_blocker() if self._has_company() else None

    def no_identical_write(self) -> tuple[str, ...]:
        """An SQL condition, and its values, under which the call may be inserted without `make_way`."""
        return (f"NOT EXISTS ({_ANY_GUARD})", self.call.fingerprint, self._given, self._given) if self.applies else ()

    def make_way(self) -> tuple[Call | None, str | None]:
        """Decide just before the insert. Gives the write that blocks this one, or the `duplicate_guard` to insert."""
        if not self.applies:
            return None, self.call.duplicate_guard
        if not self._has_company():
            return None, ""
        if blocker := self._latest_blocker():
            return blocker, None
        done = self._others().exclude(self._blocking()).filter(took_effect_at__isnull=False)
        if latest := done.order_by("-took_effect_at").values_list("took_effect_at", flat=True).first():
            # The latest stays guarded in case this call fails. Those before it add nothing, unless they are unheard.
            done.filter(unheard=False, took_effect_at__lt=latest).update(duplicate_guard=None)
            done.filter(duplicate_guard="").update(duplicate_guard=F("task_id"))
        # A plan may make the same write twice.
        sibling = self.call.run_id and self._identical().filter(run_id=self.call.run_id, duplicate_guard="").exists()
        return None, self.call.task_id if sibling else ""

    def lifts(self, blocker: Call) -> bool:
        """Wait for a receipt that may be on its way, and say whether that was all that held the write back."""
        if self.call.run_id or not (blocker.unheard and blocker.took_effect_at):
            return False
        if blocker.took_effect_at > timezone.now() - self.window:
            return False
        receipts.store()
        give_up = time.monotonic() + receipt_patience(blocker)
        while (unheard := Call.objects.filter(pk=blocker.pk, unheard=True).exists()) and time.monotonic() < give_up:
            statements.release_connection()
            time.sleep(receipts.STORE_SECONDS / 5)
        return not unheard

    def _has_company(self) -> bool:
        """Say whether any identical write is guarded. Nearly always none is, which spares the cost of the ORM."""
        return self.applies and bool(
            statements.first_value(_ANY_GUARD, [self.call.fingerprint, self._given, self._given])
        )

    @property
    def _given(self) -> str:
        return self.call.given_fingerprint or self.call.fingerprint

    def _identical(self) -> QuerySet[Call]:
        # Each side repeats its partial index's condition, without which SQLite would read the whole table.
        guarded = Q(duplicate_guard__isnull=False)
        sent, given = (guarded & Q(fingerprint=each) for each in (self.call.fingerprint, self._given))
        return Call.objects.filter(sent | given | (guarded & Q(given_fingerprint=self._given)))

    def _others(self) -> QuerySet[Call]:
        return self._identical().exclude(run_id=self.call.run_id) if self.call.run_id else self._identical()

    def _latest_blocker(self) -> Call | None:
        return self._others().filter(self._blocking()).order_by("-created_at").first()

    def _blocking(self) -> Q:
        if self.deliberate:
            return IS_OPEN
        now, window = timezone.now(), self.window
        unheard = Q(unheard=True, took_effect_at__gt=now - UNHEARD_FOR)
        return IS_OPEN | unheard | Q(took_effect_at__gt=now - window) if window else IS_OPEN | unheard


def receipt_patience(earlier: Call) -> float:
    """For how many seconds a receipt that this process has not noted may still be on its way."""
    expected = earlier.unheard and earlier.took_effect_at and (settings.REACH_CLUSTER or earlier.callback_url)
    return RECEIPT_PATIENCE_SECONDS if expected else 0


def at_end(call: Call, status: Status, error: dict[str, Any] | None) -> dict[str, Any]:
    """The guard's columns for a call that ends so. A run answers for the effects of its steps.

    A plan's steps are unheard, and guard themselves too: a model that composes it again may well word it otherwise.
    """
    own_effects = call.is_write and not call.run_id
    if status == Status.UNKNOWN or (own_effects and error and error["side_effect"] == "applied"):
        return {"resolvable": True}
    if (own_effects or call.unheard) and status == Status.SUCCESS:
        return {"took_effect_at": timezone.now()}
    return {"duplicate_guard": None}


def after_failed_run(run: Call, standing: list[str]) -> None:
    """Update the guards of a failed run's steps.

    Those that were undone guard nothing. Those left standing are not made again until the run is resolved.
    """
    steps_of(run.pk).filter(took_effect_at__isnull=False, status=Status.SUCCESS).update(duplicate_guard=None)
    Call.objects.filter(pk__in=standing).update(duplicate_guard=F("task_id"), took_effect_at=None)


def after_resolution(call: Call) -> None:
    """Update a call's guard in the transaction that resolves it. A write that happened is guarded like a success."""
    happened = call.resolution == Call.Resolution.APPLIED and not call.run_id
    Call.objects.filter(pk=call.pk).update(
        **({"took_effect_at": call.resolved_at} if happened else {"duplicate_guard": None})
    )
    if call.is_run:
        steps_of(call.pk).filter(resolvable=False, finished_at__isnull=False).update(duplicate_guard=None)


def repeatable(caller: Caller, task_id: str, user: str) -> Call:
    """The earlier write that a caller asks to make again. Raises a `Refusal`."""
    earlier = find_call(calls_of(caller).filter(user=user), task_id)
    if not earlier.is_write:
        message, hint = "That call changed nothing, so there is nothing to repeat.", "Call the tool itself again."
    elif earlier.status == Status.UNKNOWN:
        message = "That call's outcome was unknown, and such a call is never repeated."
        hint = "Get its outcome by its task_id. If a person has found that it did not happen, call the tool itself."
    elif not earlier.finished or earlier.needs_resolution:
        raise DuplicateWrite(earlier)
    else:
        return earlier
    raise Refusal(409, Failure("not_repeatable", message, hint, "gate", extra={"task_id": earlier.pk}))


def repeat_id(task_id: str) -> str:
    """The id of a call's deliberate repeat. It is always the same, so the primary key allows only one."""
    return task_id[:12] + hashlib.sha256(f"repeat of {task_id}".encode()).hexdigest()[:20]


class DuplicateWrite(Refusal):
    def __init__(self, earlier: Call, *, is_repeat: bool = False) -> None:
        what, hint = _state_of(earlier)
        which = "That call has been repeated once already. The repeat" if is_repeat else "An identical write"
        message = f"{which}, task {earlier.pk}, {what}. This request was not sent."
        extra = {"task_id": earlier.pk, "repeatable": earlier.status == Status.SUCCESS and bool(earlier.took_effect_at)}
        super().__init__(409, Failure("duplicate_write", message, hint, "gate", extra=extra))
        self.earlier = earlier

    def add_outcome(self, caller: Caller) -> None:
        """Put the earlier call's envelope in the reply. Call it after recording the refusal, to keep it out of that."""
        if self.envelope and calls_of(caller).filter(pk=self.earlier.pk).exists():
            try:
                self.envelope["error"] = self.envelope["error"] | {"earlier": dict(call_envelope(self.earlier))}
            except DecryptionFailed:
                return  # A damaged call still holds its repeats back.


def _state_of(earlier: Call) -> tuple[str, str]:
    """What became of it, and what a caller should do."""
    link = f"/v1/tasks/{earlier.pk}"
    if not earlier.finished:
        return "has not finished", f"Do not send it again. Get its outcome from {link}."
    if earlier.took_effect_at:
        hint = "Use its outcome, in error.earlier. To make the write once more on purpose, "
        hint += f"first fetch {link}. Then send it with a new request_id."
        return f"was carried out at {timestamp(earlier.took_effect_at)}", hint
    if earlier.duplicate_guard is None:
        return f"ended as {earlier.status}", "Its outcome is in error.earlier."
    hint = "Do not send it again. Tell the user that a person has to check it first."
    if earlier.status == Status.UNKNOWN and not earlier.resolution:
        return "may have been carried out", hint
    if earlier.run_id:
        return f"was carried out by run {earlier.run_id}, which then failed", hint
    return "failed, but not before it had changed something", hint
