"""Shows an owner's proposed changes in their form, and where each proposal stands."""

from collections.abc import Iterator
from typing import Any

from django import forms
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.html import format_html
from django.utils.translation import gettext as _

from reach_base.pages.display import badge, link, page_url, side_by_side
from reach_base.problems import invalid
from registry.admin.base import person_of
from registry.admin.differences import Labeller
from registry.admin.fields import Choices, named_choices
from registry.lifecycle.stages import STAGE_OF_STATUS, Stage, Standing, waits_for
from registry.manifests.kinds import KINDS
from registry.manifests.kinds.base import Document, Kind
from registry.manifests.labels import field_titles
from registry.models import Proposal
from registry.proposals import entries
from registry.proposals.scope import Scope, own_proposals, visible_proposals
from registry.roles import is_admin


class Draft:
    """The values that a row's form starts from: the live entry, and for an owner also their open proposal."""

    def __init__(self, request: HttpRequest, kind: Kind[Any], row: Any) -> None:
        self._person, self._kind = person_of(request), kind
        self._is_owners = kind.open_to_owners and not is_admin(self._person)
        self._live = entries.entry_of(kind, row)
        self._proposal = self._pending(str(row)) if self._is_owners else None
        working = entries.merged_entry(self._proposal, self._live) if self._proposal else None
        self.values = working or self._live or kind.with_defaults({})

    def hidden_fields(self) -> dict[str, forms.Field]:
        if not self._is_owners:
            return {}
        return {"draft": forms.CharField(widget=forms.HiddenInput, required=False, initial=self._stamp(self._proposal))}

    def choices_for(self, name: str) -> Choices | None:
        return named_choices(Scope(self._person).services) if self._is_owners and name == "service" else None

    def completed(self, form: forms.Form, document: Document) -> Document:
        """Return the form's entry, plus the proposed changes to fields that the form left alone."""
        if self._proposal is None:
            return document
        pending = entries.differing_fields(self._live or self._kind.with_defaults({}), self.values)
        return entries.overlaid(document, self.values, set(pending) - set(form.changed_data))

    def check_current(self, form: forms.Form, name: str) -> None:
        """Refuse to replace a proposal that the form did not show. Call it under the registry's lock."""
        if self._is_owners and form.cleaned_data["draft"] != self._stamp(self._pending(name)):
            raise invalid(_("A proposal of this name has been made, changed or decided meanwhile. See Proposals."))

    def _pending(self, name: str) -> Proposal | None:
        return _open_one(own_proposals(self._person), self._kind, name)

    def _stamp(self, proposal: Proposal | None) -> str:
        return f"{proposal.pk}.{proposal.revision}" if proposal else ""


def review_notices(request: HttpRequest, kind: Kind[Any], row: Any, editable: bool) -> Iterator[str]:
    person = person_of(request)
    owners_form = editable and not is_admin(person)
    if proposal := _open_one(visible_proposals(person), kind, str(row)):
        yield from proposal_notices(proposal, entries.entry_of(kind, row))
        if proposal.document:
            fields = entries.differing_fields(proposal.base or {}, proposal.document)
            fields += ["secret"] if proposal.sealed_secrets else []
            text = _("Proposed: %(fields)s.") % {"fields": field_titles(fields)}
            yield text + (" " + _("The form shows what is proposed.") if owners_form else "")
    elif owners_form:
        yield _("A change of wording alone takes effect when you send it. Anything else is reviewed first.")


def proposal_notices(proposal: Proposal, live: Document | None) -> Iterator[str]:
    """Yield what an open proposal waits for and, if an edit has blocked it, what that edit set."""
    text = " ".join(waits_for(proposal))
    yield format_html("{} {}", text, link(page_url(proposal, "change", proposal.pk), _("See the proposal")))
    if live and proposal.base and (edited := entries.conflicts(proposal, live)):
        then = entries.overlaid(live, proposal.base, edited)
        for each in Labeller(KINDS[proposal.section]).differences(then, live):
            text = _("The live value of {field} is now: {value}")
            yield format_html(text, field=each.label, value=each.new or _("not set"))


def stage_badge(stage: Stage) -> str:
    return badge(stage.value, stage.label)


def status_badge(proposal: Proposal) -> str:
    if stage := STAGE_OF_STATUS.get(proposal.status):
        shown = stage_badge(stage)
        return side_by_side(shown, badge("invalid", _("Blocked"))) if proposal.blocked_fields else shown
    return badge("live" if proposal.status == Proposal.Status.PUBLISHED else "", proposal.get_status_display())


def standing_badges(standing: Standing) -> str:
    """Return the badge of a tool's stage, and beside it that of its open change."""
    if standing.proposal is None:
        return stage_badge(standing.stage)
    if standing.change is None:
        return status_badge(standing.proposal)
    return side_by_side(stage_badge(standing.stage), _("change:"), status_badge(standing.proposal))


def _open_one(proposals: QuerySet[Proposal], kind: Kind[Any], name: str) -> Proposal | None:
    return proposals.filter(section=kind.section, name=name, status__in=Proposal.OPEN).first()
