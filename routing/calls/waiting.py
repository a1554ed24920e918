"""What an unfinished call is waiting for, as far as its row and the registry tell."""

from dataclasses import dataclass
from datetime import datetime

from django.utils import timezone
from django.utils.translation import gettext as _

from registry.snapshot import Snapshot
from routing.calls.models import Call
from routing.calls.states import Status
from routing.resilience import slots
from routing.resilience.routes import Paused, open_routes


@dataclass(frozen=True)
class Wait:
    what: str
    # When the wait is over at the latest, if that is known.
    until: datetime | None = None


def wait_of(call: Call, snapshot: Snapshot) -> Wait:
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
    """What is paused, if that keeps the call from being sent."""
    capability = snapshot.capabilities.get(call.capability)
    try:
        if routes := capability and [route for route in capability.routes if route.service == call.service]:
            open_routes(snapshot, call.agent, call.sends_write, routes)
    except Paused as pause:
        return str(pause)
    return ""
