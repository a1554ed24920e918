"""The bulk actions of the lists of tools and of proposals. Each shows what it will do, and to how many, first."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from django import forms
from django.contrib import messages
from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.utils.text import capfirst
from django.utils.translation import gettext, ngettext
from django.utils.translation import gettext_lazy as _

from reach_base import exact_json
from reach_base.pages.base import ConsoleAdmin
from reach_base.pages.forms import SelectField
from reach_base.pages.views import render_page
from registry.admin import base
from registry.admin.base import MAX_LISTED, Preview, report_outcome, some_of
from registry.changes import Outcome
from registry.lifecycle.bulk import Fields, Tally
from registry.models import Action, Capability, Sensitivity
from registry.roles import is_admin
from registry.snapshot import current_snapshot

APPROVAL: dict[bool | None, Any] = {
    None: _("Default: for deletions, and for financial or restricted data"),
    True: _("Always"),
    False: _("Waived: only when a rule or the risk score asks"),
}


@dataclass(frozen=True)
class Edit:
    """One bulk action: what the person is told, and the fields that it sets."""

    label: Any
    consequence: Any
    fields: Fields = field(default_factory=dict)
    # Whether it puts an owner's drafts in review.
    sends: bool = False
    # A field whose value is asked for, with its label and its choices.
    asks: tuple[str, Any, dict[Any, Any]] | None = None

    @property
    def for_owners(self) -> str:
        if self.sends:
            return gettext("They are sent for review, with whatever else their drafts change.") if self.fields else ""
        return gettext("The edit joins a tool's draft or proposal. For any other tool, it is sent for review.")


EDITS = {
    "activate": Edit(
        _("Activate"),
        _("Once they are live, any agent whose grants cover them can call them."),
        {"state": Capability.State.ACTIVE.value},
        sends=True,
    ),
    "disable": Edit(
        _("Disable"),
        _("Once they are disabled, their calls are refused, and agents no longer find them."),
        {"state": Capability.State.DISABLED.value},
    ),
    "accept_as_reads": Edit(
        _("Accept as reads"),
        _(
            "Do this only if they change nothing. A read is sent again when it fails, grants for reads cover it, "
            "and grants and rules for writes do not."
        ),
        {"action": Action.READ.value},
    ),
    "set_sensitivity": Edit(
        _("Set sensitivity"),
        _("It raises the risk score. Financial and restricted also need approval by default."),
        asks=("sensitivity", _("Sensitivity"), dict(Sensitivity.choices)),
    ),
    "set_approval": Edit(
        _("Set approval"),
        _("It decides whether a person must approve each call."),
        asks=("requires_approval", _("Needs approval"), APPROVAL),
    ),
}
SEND = Edit(
    _("Send for review"),
    _("Reviewers will see them, with any draft service or credential that they need. Once published, they are live."),
    sends=True,
)

# Carries out an edit on the selected rows. It is given the fields to set, and returns None if it has reported.
Perform = Callable[[HttpRequest, Sequence[tuple[int, str]], Edit, Fields], Tally | None]


def action(name: str, edit: Edit, perform: Perform, notice: Any = "", may_waive: bool = False) -> Any:
    """Return an entry for `ModelAdmin.get_actions`, which asks for confirmation and then calls `perform`."""

    def run(pages: ConsoleAdmin, request: HttpRequest, rows: QuerySet[Any]) -> HttpResponse | None:
        chosen = list(rows.prefetch_related(None).order_by("name", "pk").values_list("pk", "name"))
        seen = exact_json.digest([pk for pk, _name in chosen]).hex()
        form = forms.Form(request.POST if "confirmed" in request.POST else None)
        offered = {}
        if edit.asks:
            offered = {str(value): value for value in edit.asks[2] if value is not False or may_waive}
            choices = [("", _("Choose one")), *((text, edit.asks[2][value]) for text, value in offered.items())]
            form.fields["value"] = SelectField(label=edit.asks[1], choices=choices)
        is_stale = form.is_bound and request.POST.get("seen") != seen
        fields = {edit.asks[0]: offered[form.cleaned_data["value"]]} if edit.asks and form.is_valid() else edit.fields
        preview = _preview(chosen, fields) if fields and is_admin(request.user) else Preview()
        if form.is_valid() and not is_stale and (not preview.lines or preview.was_seen(request)):
            if tally := perform(request, chosen, edit, fields):
                _report(request, tally)
            return None
        context = {
            "opts": pages.opts,
            "edit": edit,
            "notice": notice,
            "form": form,
            "is_stale": is_stale,
            "preview": preview,
            "count": len(chosen),
            "names": some_of(name for _pk, name in chosen),
            "back": request.get_full_path(),
            "hidden": [
                *(("action", name), ("seen", seen), ("select_across", request.POST.get("select_across", "0"))),
                *((ACTION_CHECKBOX_NAME, pk) for pk in request.POST.getlist(ACTION_CHECKBOX_NAME)),
            ],
        }
        return render_page(request, "reviews/bulk.html", edit.label, **context)

    return run, name, edit.label


def _preview(chosen: Sequence[tuple[int, str]], fields: Fields) -> Preview:
    """Preview the edit on a copy of the snapshot, as trying thousands of writes would hold the lock too long."""
    before = current_snapshot()
    edited = {name: replace(tool, **fields) for _pk, name in chosen if (tool := before.capabilities.get(name))}
    return base.preview_access(before, replace(before, capabilities=before.capabilities | edited))


def _report(request: HttpRequest, tally: Tally) -> None:
    outcome = tally.outcome
    edited = [each.name for each in outcome.changes if each.label == "capability"]
    proposed, drafted = [each.name for each in outcome.proposals], [each.name for each in outcome.drafts]
    counted = (
        (edited, ngettext("Changed %(count)d tool: %(names)s.", "Changed %(count)d tools: %(names)s.", len(edited))),
        (proposed, gettext("%(count)d in review, to take effect once published: %(names)s.")),
        (drafted, gettext("%(count)d saved, and not yet sent for review: %(names)s.")),
    )
    for names, text in counted:
        if names:
            messages.success(request, text % {"count": len(names), "names": some_of(names)})
    if not any(names for names, _text in counted):
        messages.info(request, gettext("Nothing was changed."))
    removed = [f"also removed {each.label} {each.name}" for each in outcome.changes if each.after is None]
    report_outcome(request, Outcome(notes=[*removed, *outcome.notes]))
    if count := len(tally.refusals):
        text = ngettext("%d was refused, and is as it was.", "%d were refused, and are as they were.", count)
        messages.error(request, " ".join([text % count, *map(capfirst, tally.refusals[:MAX_LISTED])]))
