"""A member asks that an agent be granted a tool from the catalogue, and an admin decides."""

from datetime import timedelta

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone
from django.utils.translation import gettext as _

from audit.history.entries import record_change
from reach_base.exact_json import value_problems
from reach_base.problems import InvalidInput, Problem, invalid, raise_if_any
from registry.access.ownership import catalogued_capabilities
from registry.changes import Outcome, apply_changes
from registry.lifecycle.publishing import checked_reason, grants_for
from registry.models import AccessRequest, Capability, Person
from registry.proposals.transitions import KEPT_FOR, notify_admins
from registry.roles import Author
from registry.snapshot import CapabilityEntry
from registry.version import changing_registry

Status = AccessRequest.Status
MAX_AGENT_LENGTH = 64
MAX_PURPOSE_LENGTH = 1000
# For each person: enough for one project's tools, and too few to bury the admins' queue or their chat.
MAX_PENDING = 20
MAX_A_DAY = 50


def pending_requests() -> QuerySet[AccessRequest]:
    return AccessRequest.objects.filter(status=Status.PENDING)


def ask_for_access(person: Person, tool: str, agent: str, purpose: str) -> AccessRequest:
    """Store a request, or return the same pending one. `agent` is not looked up, as that would reveal names."""
    agent, purpose = " ".join(agent.split()), purpose.strip()
    raise_if_any(value_problems({"agent": agent, "purpose": purpose}))
    raise_if_any(
        Problem(field, _("Give this, in at most %(count)d characters.") % {"count": limit})
        for field, text, limit in (("agent", agent, MAX_AGENT_LENGTH), ("purpose", purpose, MAX_PURPOSE_LENGTH))
        if not 0 < len(text) <= limit
    )
    with transaction.atomic():
        # One person's requests take turns, so that the limits hold.
        Person.objects.select_for_update().get(pk=person.pk)
        if (capability := catalogued_capabilities(person).filter(name=tool).first()) is None:
            raise invalid(_("This tool is not in the catalogue."))
        own = pending_requests().filter(person=person)
        if earlier := own.filter(capability=capability, agent=agent).first():
            return earlier
        if own.count() >= MAX_PENDING:
            raise invalid(_("You have %d requests in review. Withdraw one, or wait for an answer.") % MAX_PENDING)
        if person.access_requests.filter(requested_at__gt=timezone.now() - timedelta(days=1)).count() >= MAX_A_DAY:
            raise invalid(_("You have made %d requests within a day. Try again tomorrow.") % MAX_A_DAY)
        request = AccessRequest.objects.create(person=person, capability=capability, agent=agent, purpose=purpose)
        record_change(person.username, _subject(request), None, {"agent": agent, "purpose": purpose})
        # The notification leaves out the member's own words.
        facts = (("Asked by", person.username), ("What", f"access to {capability}"))
        services = set(capability.routes.values_list("service__name", flat=True))
        notify_admins(facts, {"proposals": [], "access_requests": [request.pk]}, services)
    return request


def grant_request(author: Author, request_id: int, agent: str, seen_version: int) -> Outcome:
    """Grant the tool to `agent`. Refused if the tool is no longer at `seen_version`, which the admin was shown."""
    author.require_admin()
    if not agent:
        raise InvalidInput(Problem("agent", _("Choose the agent.")))
    with changing_registry():
        request = _pending(pending_requests(), request_id)
        tool = Capability.objects.get(pk=request.capability_id)
        if tool.version != seen_version:
            raise invalid(_("%(tool)s has changed since you opened the page. Review it again.") % {"tool": tool})
        outcome = apply_changes(author, grants_for(agent, CapabilityEntry.of(tool)))
        _close(author, request, Status.GRANTED, agent=agent)
    return outcome


def decline_request(author: Author, request_id: int, reason: str) -> None:
    author.require_admin()
    with transaction.atomic():
        _close(author, _pending(pending_requests(), request_id), Status.DECLINED, checked_reason(reason))


def withdraw_request(person: Person, request_id: int) -> None:
    with transaction.atomic():
        request = _pending(pending_requests().filter(person=person), request_id)
        _close(Author.of(person), request, Status.WITHDRAWN)


def prune_access_requests() -> None:
    AccessRequest.objects.filter(decided_at__lt=timezone.now() - KEPT_FOR).delete()


def _pending(allowed: QuerySet[AccessRequest], request_id: int) -> AccessRequest:
    if request := allowed.select_for_update().filter(pk=request_id).first():
        return request
    raise invalid(_("That request is no longer in review."))


def _close(author: Author, request: AccessRequest, status: Status, reason: str = "", agent: str = "") -> None:
    before = {"status": request.status, "agent": request.agent}
    request.status, request.reason, request.agent = status, reason, agent or request.agent
    request.decided_by, request.decided_at = author.name, timezone.now()
    request.save()
    after = {"status": status.value, "agent": request.agent, "reason": reason, "asked_by": request.person.username}
    record_change(author.name, _subject(request), before, after)


def _subject(request: AccessRequest) -> str:
    return f"access request for {request.capability}"
