"""Every kind of alert: what it is about, who can deal with it and how, and what ends it."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from django.utils.translation import gettext_lazy as _


class About(Enum):
    """What `Alert.subject` names. For a call that is its tool, and for a schedule its id."""

    CALL = auto()
    TOOL = auto()
    SERVICE = auto()
    CREDENTIAL = auto()
    AGENT = auto()
    CHANNEL = auto()
    SCHEDULE = auto()
    HISTORY = auto()
    STORE = auto()


class Handler(Enum):
    """Who can deal with it. Admins always can."""

    ADMINS = auto()
    OWNERS = auto()
    APPROVERS = auto()


_OWNED = (About.TOOL, About.SERVICE, About.CREDENTIAL)
_USUAL_HANDLERS = {About.CALL: Handler.APPROVERS} | dict.fromkeys(_OWNED, Handler.OWNERS)


@dataclass(frozen=True)
class AlertKind:
    about: About
    remedy: Any
    # When it clears. An event has no such time: it reports something that is over, and a person acknowledges it.
    clears: Any = None
    # Whether it is raised again when its cause outlasts an acknowledgement's quiet time.
    reminds: bool = True
    # Only where it differs from who usually handles alerts about such a thing.
    handled_by: Handler | None = None

    @property
    def handler(self) -> Handler:
        return self.handled_by or _USUAL_HANDLERS.get(self.about, Handler.ADMINS)


_RESOLVED = _("When the call is resolved.")
_CALM = _("When that has not been so for 10 minutes.")
_NEW_SECRET = _("Get a new secret from the service, and enter it on the credential's page.")
_NEW_DATE = _("When the credential gets a later date or certificate, or is deleted.")
_NEW_TOKEN = _("When the credential gets a token, a new secret or new settings, or is deleted.")
_READ_CALLS = _("Read the agent's calls. It may lack a grant, be in a loop, or have had its key stolen.")
_GOOD_RUN = _("With the next run that goes well, or when the schedule is disabled or deleted.")

KINDS = {
    "unknown_outcome": AlertKind(
        About.CALL,
        _("Find out in the service whether the write happened. An approver or admin then resolves the call."),
        _RESOLVED,
        reminds=False,
    ),
    "effects_left": AlertKind(
        About.CALL,
        _("Undo the change in the service, or accept it. An approver or admin then resolves the call."),
        _RESOLVED,
        reminds=False,
    ),
    "compensation_failed": AlertKind(
        About.CALL,
        _("Undo the step by hand, or accept it. An approver or admin then resolves the run."),
        _("When the run is resolved."),
        reminds=False,
    ),
    "late_outcome": AlertKind(
        About.CALL,
        _("Resolve the call by this answer. If it was resolved otherwise, check the service for a second write."),
    ),
    "retries_exhausted": AlertKind(
        About.CALL, _("Mend the service, and have the agent call again."), handled_by=Handler.OWNERS
    ),
    "risky_call": AlertKind(About.AGENT, _("Read the agent's calls, and stop it if it was misled.")),
    "denial_burst": AlertKind(About.AGENT, _READ_CALLS, _CALM),
    "unusual_volume": AlertKind(About.AGENT, _READ_CALLS, _CALM),
    "error_rate": AlertKind(
        About.TOOL,
        _("Read the tool's latest errors, and mend the tool or its service."),
        _("When few calls have failed for 10 minutes, or the tool is disabled or deleted."),
    ),
    "low_traffic": AlertKind(
        About.TOOL,
        _("See who may call the tool and which requests missed it, then acknowledge this. Or disable the tool."),
        _("With the tool's next call, or when it is disabled or deleted."),
    ),
    "mask_unmatched": AlertKind(
        About.TOOL,
        _("Read a result. Correct the mask if the field has another name, and acknowledge this if it is only rare."),
        _("When the mask matches or is changed, or the tool is disabled or deleted."),
        reminds=False,
    ),
    "tool_changed": AlertKind(
        About.TOOL,
        _("Import the tool again, which shows the change and lets you accept it."),
        _("When the tool is imported again, edited or deleted, or within 5 minutes of its working again."),
    ),
    "quorum_unreachable": AlertKind(
        About.TOOL,
        _("Give more people the approver role, and name them on the tool or its service if that names any."),
        _("When every waiting call of the tool has enough approvers, or none waits."),
        handled_by=Handler.ADMINS,
    ),
    "breaker_open": AlertKind(
        About.SERVICE,
        _("Mend the service. The gateway goes on trying it."),
        _("When the breaker closes, or the service is disabled or deleted."),
        reminds=False,
    ),
    "credential_expiring": AlertKind(About.CREDENTIAL, _NEW_SECRET, _NEW_DATE, reminds=False),
    "credential_expired": AlertKind(About.CREDENTIAL, _NEW_SECRET, _NEW_DATE, reminds=False),
    "credential_revoked": AlertKind(About.CREDENTIAL, _NEW_SECRET, _NEW_TOKEN, reminds=False),
    "credential_refused": AlertKind(
        About.CREDENTIAL, _("Check the credential's secret and its token server."), _NEW_TOKEN
    ),
    "delivery_failed": AlertKind(
        About.CHANNEL,
        _("Read the last error, and mend the channel or its receiver. A channel's page can send a test."),
        _("When a message gets through, or the channel or address is disabled or removed."),
    ),
    "schedule_failing": AlertKind(About.SCHEDULE, _("Mend what its last run failed with."), _GOOD_RUN),
    "schedule_missed": AlertKind(About.SCHEDULE, _("Use Run now if it is still needed."), _GOOD_RUN),
    "schedule_condition": AlertKind(
        About.SCHEDULE,
        _("Correct the schedule's condition."),
        _("When the condition is changed or can be evaluated, or the schedule is disabled or deleted."),
    ),
    "failed_verification": AlertKind(
        About.HISTORY,
        _("Keep a copy of the database as evidence, and follow the runbook."),
        _("When a later check of the whole history finds no fault. Check now, under Integrity, makes one."),
    ),
    "restored": AlertKind(
        About.STORE,
        _("Check what was done since the backup, then resume writes."),
        _("When writes are resumed."),
        reminds=False,
    ),
}

EVENTS = [name for name, kind in KINDS.items() if kind.clears is None]
TOLD_ONCE = [name for name, kind in KINDS.items() if not kind.reminds]
