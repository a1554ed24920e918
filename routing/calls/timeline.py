"""Where a call's time went, kept on its row for the trace page, and what an unfinished call is waiting for now.

A span is a dict of `kind`, `at` (ms since the call was accepted), `ms`, and what its kind adds:

    approval, queue   waiting for a person; for a worker, a slot, a later retry or the next look at a job
    slot, login       waiting for one of the service's slots; for a token           service
    attempt, poll     a request                           service, outcome, and connect_ms and transfer_ms if any
    backoff           the pause before a retry
    held_back         no request was made                 service, outcome (circuit_open, rate_limited, ...)
    steps             a workflow's run, whose steps are calls of their own
    paused, fallback                                      outcome
"""

import time
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.utils import timezone
from django.utils.translation import gettext as _

from registry.snapshot import Snapshot
from routing.calls.models import Call
from routing.calls.states import Status
from routing.resilience import slots
from routing.resilience.routes import Paused, unpaused_routes

# A job that is polled for a day must not grow its row without end. The last span says that some are missing.
MAX_SPANS = 200


def add(call: Call, kind: str, seconds: float = 0.0, **detail: Any) -> None:
    """Add a span that ends now."""
    if len(call.timeline) > MAX_SPANS:
        return
    start = time.time() - call.created_at.timestamp() - seconds
    span = {"kind": kind if len(call.timeline) < MAX_SPANS else "omitted", "at": max(0, _ms(start)), "ms": _ms(seconds)}
    call.timeline = [*call.timeline, span | detail]


def add_wait(call: Call, kind: str) -> None:
    """Add a span from the end of the last one until now."""
    last = max((span["at"] + span["ms"] for span in call.timeline), default=0)
    add(call, kind, max(0.0, time.time() - call.created_at.timestamp() - last / 1000))


def phase_lengths(spent: dict[str, float]) -> dict[str, int]:
    return {f"{name}_ms": _ms(seconds) for name, seconds in spent.items()}


def _ms(seconds: float) -> int:
    return round(seconds * 1000)


@dataclass(frozen=True)
class Wait:
    """What an unfinished call is waiting for, in words for the console."""

    what: str
    # When the wait is over at the latest, if that is known.
    until: datetime | None = None


def wait_of(call: Call, snapshot: Snapshot) -> Wait:
    """Work out what a call is waiting for, as far as its row and the registry tell."""
    if call.status == Status.AWAITING_APPROVAL:
        return Wait(_("A person's approval"), call.expires_at)
    if call.is_run and call.waits_for:
        people = {Call.Wait.VOTE.value: _("Approval of a step"), Call.Wait.CHECK.value: _("Resolution of a step")}
        return Wait(people.get(call.waits_for, _("Its steps")))
    return _in_queue(call, snapshot) if call.status == Status.QUEUED else Wait(_in_process(call))


def _in_queue(call: Call, snapshot: Snapshot) -> Wait:
    if pause := pause_holding(call, snapshot):
        return Wait(_("The end of the pause of %(what)s") % {"what": pause})
    if call.not_before and call.not_before > timezone.now():
        return Wait(_("The service's job")) if call.polling else Wait(_("A later retry"), call.not_before)
    service = snapshot.services.get(call.service)
    if service and slots.running_calls(service) >= service.limits["running"]:
        return Wait(_("A free slot"))
    return Wait(_("A worker"))


def _in_process(call: Call) -> str:
    if call.due_at and call.due_at < timezone.now():
        return _("Recovery: its process has gone silent")
    if call.status == Status.RETRYING:
        return _("Its next attempt")
    # A read commits no mark, so its row cannot tell the two apart.
    return _("A slot or a login") if call.sends_write and not call.sending_mark else _("The service")


def pause_holding(call: Call, snapshot: Snapshot) -> str:
    """Name the emergency stop that keeps the call from being sent, or give ""."""
    capability = snapshot.capabilities.get(call.capability)
    try:
        if routes := capability and [route for route in capability.routes if route.service == call.service]:
            unpaused_routes(snapshot, call.agent, call.sends_write, routes)
    except Paused as pause:
        return str(pause)
    return ""
