"""Finds the ways in which a proposed capability could get past a safeguard, for its reviewer to see."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from django.utils.translation import gettext as _

from registry.access.approvers import named_approvers
from registry.lifecycle.safeguards import (
    SafeguardIndex,
    is_held,
    is_stopped,
    only_reads,
    reasons_for_review,
    server_of,
    targets_of,
)
from registry.manifests.kinds import KINDS
from registry.manifests.kinds.base import Document
from registry.models import Action, Capability, Sensitivity, Service
from registry.proposals.entries import differing_fields
from registry.snapshot import CapabilityEntry

# Changing one of these changes what the same call does.
_REQUEST_FIELDS = {"action", "endpoint_config", "input_schema", "send_defaults"}
# Changing one of these, once it is set, may let through what was held back.
_SAFEGUARD_FIELDS = {"requires_approval", "approval_expires_sec", "purposes", "rate_limit", "mask", "summary_fields"}


@dataclass(frozen=True)
class Concern:
    text: str
    # If not, a publisher may publish it too, unless they had a hand in it.
    needs_admin: bool = False
    # It may name another team's capability, a rule or a grant.
    for_admins: str = ""


class ConcernFinder:
    """Checks any number of proposals against the present rules, denials and approval settings."""

    def __init__(self, index: SafeguardIndex, services: Mapping[str, Service]) -> None:
        self._index, self._services, self._rules = index, services, index.rules

    def concerns(self, row: Capability | None, new: CapabilityEntry | None, document: Document) -> Iterator[Concern]:
        """Yield concerns about changing `row` into `new`. `row` is None for a new tool, and `new` for a deletion."""
        if new is None:
            yield Concern(_("Its grants, denials and approval settings would not apply to a new one of its name."))
            return
        live = _live_entry(row)
        changed = set(differing_fields(live, document))
        if changed & _REQUEST_FIELDS:
            yield from self._hidden_writes(new)
        if changed & {*_REQUEST_FIELDS, "state"}:
            yield from self._shared_endpoints(new)
        if new.idempotent and not new.is_read and changed & {*_REQUEST_FIELDS, "idempotent"}:
            yield Concern(_("It is marked idempotent, so a write that may have been carried out is sent again."), True)
        if _rank(new.sensitivity) < _rank(live["sensitivity"]):
            text = _("Its sensitivity is lowered from %(old)s to %(new)s.")
            yield Concern(text % {"old": live["sensitivity"], "new": new.sensitivity}, True)
        if row:
            yield from self._weakenings(row, new, {name for name in changed if live.get(name)}, changed)

    def needs_second_person(self, row: Capability | None, new: CapabilityEntry, document: Document) -> bool:
        """Whether it puts a new or changed request to use, of a sort that its author may not publish alone."""
        changed = set(differing_fields(_live_entry(row), document))
        leaves_draft = row is not None and row.state == Capability.State.DRAFT and "state" in changed
        is_new = leaves_draft or bool(changed & _REQUEST_FIELDS)
        return is_new and any(
            reasons_for_review(new, self._services, set(filter(self._index.is_protected, self._servers(new))))
        )

    def _hidden_writes(self, new: CapabilityEntry) -> Iterator[Concern]:
        routes = [(self._services[route.service], route) for route in new.routes]
        if new.action != Action.WRITE and not all(only_reads(service, route.endpoint) for service, route in routes):
            text = _(
                "It is registered as “%(action)s”, but its request can change things. "
                "Grants and rules for writes would not apply to it."
            )
            retried = " " + _("A read is also retried.") if new.is_read else ""
            yield Concern(text % {"action": new.action} + retried, True)
        polls = [(service, route.options["job"]["poll"]) for service, route in routes if "job" in route.options]
        if not all(only_reads(service, poll) for service, poll in polls):
            yield Concern(_("Its job is polled, again and again, with a request that can change things."), True)

    def _weakenings(
        self, row: Capability, new: CapabilityEntry, replaced: set[str], changed: set[str]
    ) -> Iterator[Concern]:
        """Find safeguards that the change loosens. `replaced` names the changed fields that had a value before."""
        old = CapabilityEntry.of(row)
        for name in sorted(replaced & _SAFEGUARD_FIELDS):
            if not (name == "requires_approval" and new.requires_approval):
                yield Concern(_("It changes %(field)s, which is a safeguard.") % {"field": name})
        if new.repeat_window < old.repeat_window and not new.is_read:
            yield Concern(_("Its repeat window is shortened, so a model's blind retry is sent again sooner."))
        if old.mask and changed & {"rename", "endpoint_config"}:
            yield Concern(_("Its masks name fields of the reply, which may now be called something else."))
        if "permission_required" in changed:
            yield Concern(_("Its grant label changes, and with it the grants and denials that cover it."))
        if old.state == Capability.State.DISABLED and "state" in changed:
            yield Concern(_("It is disabled now, and would no longer be."))
        rules = [rule for rule in self._rules if rule.covers(old.name)]
        if changed & {"tags", "sensitivity"} and any("capability" in rule.when for rule in rules):
            yield Concern(_("A rule may read its tags or sensitivity, which change."))
        if changed & _REQUEST_FIELDS:
            if new.requires_approval is False:
                yield Concern(_("Its approval was waived for the old request, and would be for the new one."))
            elif rules or is_held(old) or self._restrictions(old):
                yield Concern(_("Its request changes, and its rules, denials or approval were set for the old one."))

    def _shared_endpoints(self, new: CapabilityEntry) -> Iterator[Concern]:
        """Find other tools at the same endpoint whose safeguards would not cover this one."""
        own = targets_of(new, self._services)
        others = {
            other.name: other
            for server in self._servers(new)
            for target in own
            for other in self._index.tools_at(server, target)
            if other.name != new.name
        }
        for other in others.values():
            if missed := list(self._missing_safeguards(other, new)):
                text = _("It goes to the same endpoint as another capability, whose safeguards would not cover it.")
                detail = _("%(name)s has: %(missed)s.") % {"name": other.name, "missed": "; ".join(missed)}
                yield Concern(text, True, detail)

    def _missing_safeguards(self, other: CapabilityEntry, new: CapabilityEntry) -> Iterator[str]:
        for rule in self._rules:
            # A condition on the capability or its parameters was written with the other's in mind.
            renamed = "params" in rule.when and _parameters(other) != _parameters(new)
            if rule.covers(other.name) and (not rule.covers(new.name) or "capability" in rule.when or renamed):
                yield _("rule %(name)s") % {"name": rule.name}
        if is_held(other) and (not is_held(new) or other.quorum > new.quorum or _names_approvers(other)):
            yield _("approval")
        if is_stopped(other):
            yield _("the state %(state)s") % {"state": other.state}
        if other.mask and (other.mask, other.rename) != (new.mask, new.rename):
            yield _("masks")
        for grant in sorted(self._restrictions(other) - self._restrictions(new)):
            yield _("grant “%(grant)s”") % {"grant": grant}

    def _restrictions(self, entry: CapabilityEntry) -> set[str]:
        """List the denials that cover a tool, and the grants that close it to all but some end users."""
        covering = self._index.restrictions.covering
        return {grant.text for route in entry.routes for grant in covering(route.service, entry)}

    def _servers(self, entry: CapabilityEntry) -> list[str]:
        return [server_of(self._services[route.service]) for route in entry.routes]


def _names_approvers(tool: CapabilityEntry) -> bool:
    return bool(named_approvers(Capability.objects.get(pk=tool.id)))


def _live_entry(row: Capability | None) -> Document:
    kind = KINDS["capabilities"]
    return kind.with_defaults(kind.document(row) if row else {})


def _parameters(entry: CapabilityEntry) -> list[object]:
    return [set(entry.input_schema.get("properties", ())), [route.endpoint.get("params") for route in entry.routes]]


def _rank(sensitivity: str) -> int:
    return Sensitivity.values.index(sensitivity)
