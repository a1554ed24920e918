"""Says which stage a tool is at and what it waits for, in the words that every page uses."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from django.db import models
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from registry.access import ownership
from registry.manifests.labels import field_titles
from registry.models import Capability, Person, Proposal, Route
from registry.proposals.entries import batches
from registry.proposals.scope import visible_proposals


class Stage(models.TextChoices):
    DRAFT = "draft", gettext_lazy("Draft")
    IN_REVIEW = "in_review", gettext_lazy("In review")
    CHANGES_REQUESTED = "changes_requested", gettext_lazy("Changes requested")
    LIVE = "live", gettext_lazy("Live")
    SHADOW = "shadow", gettext_lazy("Shadow")
    DISABLED = "disabled", gettext_lazy("Disabled")


STAGE_OF_STATE: dict[str, Stage] = {
    Capability.State.DRAFT: Stage.DRAFT,
    Capability.State.ACTIVE: Stage.LIVE,
    Capability.State.SHADOW: Stage.SHADOW,
    Capability.State.DISABLED: Stage.DISABLED,
}
STAGE_OF_STATUS: dict[str, Stage] = {
    Proposal.Status.DRAFT: Stage.DRAFT,
    Proposal.Status.PENDING: Stage.IN_REVIEW,
    Proposal.Status.CHANGES_REQUESTED: Stage.CHANGES_REQUESTED,
}


@dataclass(frozen=True)
class Standing:
    """The state of one tool, which has a row, an open proposal, or both."""

    name: str
    row: Capability | None
    proposal: Proposal | None
    # Its services, if every one of them is switched off.
    stopped_services: Sequence[str] = ()

    @property
    def stage(self) -> Stage:
        """The tool's stage. One that has gone live keeps its stage while a change to it is reviewed."""
        if self.proposal and not self._has_gone_live:
            return STAGE_OF_STATUS[self.proposal.status]
        assert self.row
        return Stage.DISABLED if self.stopped_services and self._has_gone_live else STAGE_OF_STATE[self.row.state]

    @property
    def change(self) -> Stage | None:
        """The stage of the open change to a tool that has gone live."""
        return STAGE_OF_STATUS[self.proposal.status] if self.proposal and self._has_gone_live else None

    @property
    def waits_for(self) -> list[str]:
        """Sentences that say what the tool waits for. Empty if it is live and no proposal is open."""
        return [*filter(None, [self.why_not_callable]), *(waits_for(self.proposal) if self.proposal else ())]

    @property
    def why_not_callable(self) -> str:
        """Why the stored tool cannot be called, or "". Its proposal plays no part."""
        if self.row is None:
            return ""
        if self.row.state == Capability.State.DRAFT:
            return "" if self.proposal else _("This tool is a draft: no agent can call it until it is published.")
        if self.row.state == Capability.State.DISABLED:
            return _("This tool is disabled: its calls are refused until it is activated.")
        if self.stopped_services:
            text = _("This tool is disabled: its calls are refused until service %(names)s is switched on.")
            return text % {"names": ", ".join(self.stopped_services)}
        if self.row.state == Capability.State.SHADOW:
            return _("This tool is in shadow: its calls are checked and recorded, but not sent until it is activated.")
        return ""

    @property
    def _has_gone_live(self) -> bool:
        return self.row is not None and self.row.state != Capability.State.DRAFT


def standings(person: Person, names: Iterable[str]) -> dict[str, Standing]:
    """Return the standing of each named tool that the person may see, in a few queries for each hundred."""
    found = {}
    for batch in batches(list(names)):
        rows = {row.name: row for row in ownership.visible_capabilities(person).filter(name__in=batch)}
        asked = visible_proposals(person).filter(section="capabilities", name__in=batch, status__in=Proposal.OPEN)
        proposals = {proposal.name: proposal for proposal in asked}
        services: dict[str, dict[str, bool]] = {}
        routes = Route.objects.filter(capability__in=rows.values())
        for tool, service, enabled in routes.values_list("capability__name", "service__name", "service__enabled"):
            services.setdefault(tool, {})[service] = enabled
        for name in batch:
            if name in rows or name in proposals:
                own = services.get(name, {})
                stopped = [] if any(own.values()) else list(own)
                found[name] = Standing(name, rows.get(name), proposals.get(name), stopped)
    return found


def waits_for(proposal: Proposal) -> list[str]:
    """Say what an open proposal for a tool, a service or a credential waits for."""
    if proposal.status == Proposal.Status.CHANGES_REQUESTED:
        text = _("%(who)s requested changes: “%(reason)s” Make them, and send it for review again.")
        return [text % {"who": proposal.decided_by, "reason": proposal.reason}, *why_blocked(proposal.blocked_fields)]
    if proposal.blocked_fields:
        return why_blocked(proposal.blocked_fields)
    if proposal.status == Proposal.Status.DRAFT:
        if proposal.row_id:
            return [_("A draft change is saved. Only your team sees it, until you send it for review.")]
        return [_("This is a draft. Only your team sees it, until you send it for review.")]
    if proposal.document is None:
        return [_("Its deletion is in review.")]
    if proposal.row_id:
        return [_("A change is in review. Nothing in it takes effect until it is published.")]
    return [_("This is in review. It takes effect once it is published.")]


def why_blocked(fields: Sequence[str]) -> list[str]:
    """Put `Proposal.blocked_fields` into sentences."""
    found = []
    if edited := [name for name in fields if name != "secret"]:
        text = _("Someone has changed %(fields)s since this was proposed. Its owner must look at it and save it again.")
        found.append(text % {"fields": field_titles(edited)})
    if "secret" in fields:
        found.append(_("Its secret was given for another address, or cannot be read. Its owner must enter it again."))
    return found
