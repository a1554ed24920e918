"""The two pages of an import: choose a description, then tick the operations to import."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import Any
from uuid import UUID

from django.contrib import messages
from django.core.exceptions import BadRequest
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.utils.html import format_html
from django.utils.text import capfirst
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy, ngettext

from reach_base.pages.display import badge, link, page_url
from reach_base.pages.forms import add_problems
from reach_base.pages.views import render_page, require
from reach_base.problems import InvalidInput, Problem, invalid
from reach_site.console.api_import import uploads
from reach_site.console.api_import.source_form import SourceForm, too_large
from reach_site.console.guided.service_pages import PASTED_CREDENTIAL
from registry.access.ownership import owned_teams
from registry.admin.base import author_of, person_of, report_outcome
from registry.admin.differences import Difference, Labeller
from registry.admin.previews import Unconfirmed, write_if_confirmed
from registry.changes import Outcome
from registry.importers import Candidate, Preview, Standing, import_operations, preview
from registry.importers.candidates import WorkingEntries
from registry.importers.formats import discoverable_adapters
from registry.importers.previews import existing_service
from registry.manifests.kinds import KINDS
from registry.manifests.labels import CREDENTIAL_TYPES
from registry.models import Action, Capability, Credential, Proposal
from registry.roles import is_admin

MAX_PROBLEMS_SHOWN = 20
# Each with the word that gives its badge a colour.
_STANDINGS = {
    Standing.CHANGED: (gettext_lazy("Changed"), "changed"),
    Standing.NEW: (gettext_lazy("New"), "created"),
    Standing.UNCHANGED: (gettext_lazy("Unchanged"), ""),
    Standing.GONE: (gettext_lazy("Gone"), "warning"),
    Standing.SKIPPED: (gettext_lazy("Skipped"), "warning"),
}


def may_import(request: HttpRequest) -> bool:
    return is_admin(request.user) or owned_teams(person_of(request)).exists()


def source_page(request: HttpRequest) -> HttpResponse:
    require(may_import(request))
    if request.method != "POST":
        form = SourceForm(person_of(request), initial={"service": request.GET.get("service")})
        return _page(request, "source", form=form, problems=[too_large()] if "too_large" in request.GET else [])
    form = SourceForm(person_of(request), request.POST, request.FILES)
    if form.is_valid():
        try:
            return redirect("import-preview", _make_preview(request, form))
        except InvalidInput as error:
            new = not form.cleaned_data["service"]
            problems = error.problems[:MAX_PROBLEMS_SHOWN]
            add_problems(
                form, (replace(one, field="name") if new and one.field == "service" else one for one in problems)
            )
    form.keep_upload()
    return _page(request, "source", form=form, problems=form.non_field_errors())


def preview_page(request: HttpRequest, token: UUID) -> HttpResponse:
    require(may_import(request))
    if not (held := _load_own_preview(request, token)):
        messages.error(request, _("That preview has expired or was already used. Choose the file again."))
        return redirect("import")
    found, team = held
    ticked, problems, access = None, [], None
    if "discard" in request.POST:
        uploads.discard(person_of(request), token)
        return redirect("import")
    if request.method == "POST":
        keys = _chosen(request, found)
        ticked, send = keys.keys(), "send" in request.POST and not is_admin(request.user)
        try:
            if not (keys or (found.config and found.present_config)):
                raise invalid(_("Tick at least one operation."))
            write = partial(import_operations, author_of(request), found, list(keys.values()), team=team, activate=send)
            # A new service's tools are all drafts, which nobody can call.
            outcome = write_if_confirmed(request, write) if found.present_config else write()
            uploads.discard(person_of(request), token)
            return _report_import(request, found, outcome)
        except InvalidInput as error:
            problems = [capfirst(str(problem)) for problem in error.problems[:MAX_PROBLEMS_SHOWN]]
            access = error.preview if isinstance(error, Unconfirmed) else None
    context = {"preview": found, "problems": problems, "access": access, "reviewed": not is_admin(request.user)}
    return _page(request, "preview", **context, **_preview_rows(found, ticked))


def _make_preview(request: HttpRequest, form: SourceForm) -> UUID:
    values = form.cleaned_data
    service = values["service"] or values["name"]
    source = form.upload or values["url"] or None
    found = preview(author_of(request), source, service, base_url=values["base_url"], adapter=values.get("adapter", ""))
    if not (found.base_url or found.present_config):
        raise InvalidInput(Problem("base_url", _("The description gives no whole address, so enter it here.")))
    if found.present_config and not values["service"]:
        raise InvalidInput(Problem("name", _("This name is taken.")))
    return uploads.store_preview(person_of(request), found, values["team"])


def _load_own_preview(request: HttpRequest, token: UUID) -> tuple[Preview, str] | None:
    """Return a stored preview, unless its service has since passed to a team that the person is not in."""
    held = uploads.load_preview(person_of(request), token)
    try:
        if held:
            existing_service(WorkingEntries(author_of(request)), held[0].service)
    except InvalidInput:
        return None
    return held


def _chosen(request: HttpRequest, found: Preview) -> dict[int, str]:
    """Return the ticked operations' keys by position. They come in one field, as Django refuses over a thousand."""
    offered = {str(number): one.key for number, one in enumerate(found.importable)}
    numbers = request.POST.get("chosen", "").split()
    if not offered.keys() >= set(numbers):
        raise BadRequest
    return {int(number): offered[number] for number in numbers}


def _report_import(request: HttpRequest, found: Preview, outcome: Outcome) -> HttpResponse:
    """Say what was imported, and go to the list that holds it."""
    if count := sum(change.label == "capability" for change in outcome.changes):
        text = ngettext("Imported %d capability.", "Imported %d capabilities.", count) % count
        messages.success(request, f"{text} {_('New ones are drafts: refine them, tick them and choose Activate.')}")
    elif not (outcome.proposals or outcome.drafts or outcome.changes):
        messages.info(request, _("Nothing was changed."))
    report_outcome(request, outcome)
    if found.credential and not Credential.objects.filter(service__name=found.service).exists():
        request.session[PASTED_CREDENTIAL] = {found.service: {"config": {}} | found.credential}
        text = _("The description asks for a login of the type “{type}”. {link}.")
        form = link(reverse("register:credential", args=[found.service]), _("Add the credential of %s") % found.service)
        messages.warning(
            request, format_html(text, type=CREDENTIAL_TYPES.get(type_ := found.credential["type"], type_), link=form)
        )
    if outcome.proposals or outcome.drafts:
        return redirect(page_url(Proposal, "changelist", stage="open", service=found.service))
    return redirect(page_url(Capability, "changelist", service=found.service))


def _page(request: HttpRequest, template: str, **context: Any) -> HttpResponse:
    return render_page(
        request, f"importing/{template}.html", _("Import an API"), askable=discoverable_adapters(), **context
    )


def _preview_rows(preview: Preview, ticked: Collection[int] | None) -> dict[str, Any]:
    """Return the preview's table. An operation is known by its position, and at first the changed ones are ticked."""
    standings = {standing: badge(tone, label) for standing, (label, tone) in _STANDINGS.items()}
    actions = {action.value: badge(action.value, action.label) for action in Action}
    labeller = Labeller(KINDS["capabilities"])
    rows: list[dict[str, Any]] = [
        {
            "number": str(number),
            "operation": one,
            "ticked": one.standing is Standing.CHANGED if ticked is None else number in ticked,
            "standing": standings[one.standing],
            "action": actions[one.entry["action"]],
            "differences": labeller.differences(one.current or {}, one.entry)
            if one.standing is Standing.CHANGED
            else [],
            "kept": _kept_edits(labeller, one),
        }
        for number, one in enumerate(preview.importable)
    ]
    order = list(_STANDINGS)
    counts = Counter(one.standing for one in preview.candidates)
    return {
        "rows": sorted(rows, key=lambda row: order.index(row["operation"].standing)),
        "counts": [(label, counts[standing]) for standing, (label, _tone) in _STANDINGS.items() if counts[standing]],
        "skipped": [one for one in preview.candidates if one.standing is Standing.SKIPPED],
        "gone": [one for one in preview.candidates if one.standing is Standing.GONE],
    }


def _kept_edits(labeller: Labeller, one: Candidate) -> list[tuple[Difference, bool]]:
    """Return the local edits that the import keeps, each with whether the source has changed that field too."""
    if one.current is None:
        return []
    conflicts = tuple(f"{conflict.field}{end}" for conflict in one.conflicts for end in ".[")
    edits = labeller.differences({name: one.entry[name] for name in one.draft}, one.draft)
    return [(edit, f"{edit.field}.".startswith(conflicts)) for edit in edits]
