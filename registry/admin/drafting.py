"""An owner's form shows their pending changes, and saving it builds on them."""

from collections.abc import Iterator
from typing import Any

from django import forms
from django.http import HttpRequest
from django.utils.html import format_html
from django.utils.translation import gettext as _

from audit.admin.display import link, page_url
from reach_base.problems import invalid
from registry.admin.base import person_of
from registry.admin.fields import Choices, named_choices
from registry.kinds.base import Document, Kind
from registry.models import Proposal
from registry.proposals import entries
from registry.proposals.scope import Scope, own_proposals, visible_proposals
from registry.roles import is_admin


class Draft:
    """For an admin it is just the live entry. Something new that is pending is edited at `add/?pending=NAME`."""

    def __init__(self, request: HttpRequest, kind: Kind[Any], row: Any) -> None:
        self._person, self._kind, self._row = person_of(request), kind, row
        self._is_owners = kind.open_to_owners and not is_admin(self._person)
        self._live = entries.entry_of(kind, row)
        self._proposal = self._pending(str(row or request.GET.get("pending", ""))) if self._is_owners else None
        working = entries.merged(self._proposal, self._live) if self._proposal else None
        self.values = working or self._live or kind.with_defaults({})

    def hidden_fields(self) -> dict[str, forms.Field]:
        if not self._is_owners:
            return {}
        return {"draft": forms.CharField(widget=forms.HiddenInput, required=False, initial=self._stamp(self._proposal))}

    def choices_for(self, name: str) -> Choices | None:
        if not (self._is_owners and name in ("team", "service")):
            return None
        scope = Scope(self._person)
        return named_choices(scope.teams if name == "team" else scope.services)

    def completed(self, form: forms.Form, document: Document) -> Document:
        """The form's entry, with the pending changes to fields that the form left alone."""
        if self._proposal is None:
            return document
        touched = form.changed_data if self._row else form.fields
        pending = entries.differing(self._live or self._kind.with_defaults({}), self.values)
        return entries.overlaid(document, self.values, set(pending) - set(touched))

    def check_current(self, form: forms.Form, name: str) -> None:
        """Under the registry's lock: saving must not replace a proposal that the form did not show."""
        if self._is_owners and form.cleaned_data["draft"] != self._stamp(self._pending(name)):
            text = _("A proposal of this name has been made, changed or decided meanwhile. See Proposals.")
            raise invalid(text)

    def _pending(self, name: str) -> Proposal | None:
        return (own_proposals(self._person) & entries.pending()).filter(section=self._kind.section, name=name).first()

    def _stamp(self, proposal: Proposal | None) -> str:
        return f"{proposal.pk}.{proposal.revision}" if proposal else ""


def review_notices(request: HttpRequest, kind: Kind[Any], row: Any, editable: bool) -> Iterator[str]:
    person = person_of(request)
    owners_form = editable and not is_admin(person)
    proposal = (visible_proposals(person) & entries.pending()).filter(section=kind.section, name=str(row)).first()
    if proposal:
        if proposal.document is None:
            text = _("Its deletion is waiting for review.")
        else:
            fields = entries.differing(proposal.base or {}, proposal.document)
            fields += ["secret"] if proposal.sealed_secrets else []
            text = _("Waiting for review: %(fields)s.") % {"fields": ", ".join(fields)}
            text += " " + _("The form shows what is proposed.") if owners_form else ""
        yield format_html("{} {}", text, link(page_url(proposal, "change", proposal.pk), _("See the proposal")))
    elif owners_form:
        yield _("Wording changes at once. Any other change is sent for review.")
