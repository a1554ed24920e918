"""The two pages of an import: choose a description, then tick the operations to import."""

from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any
from uuid import UUID

from django import forms
from django.conf import settings
from django.contrib import messages
from django.core.exceptions import BadRequest
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.defaultfilters import filesizeformat
from django.urls import reverse
from django.utils.html import format_html
from django.utils.text import capfirst
from django.utils.translation import gettext, ngettext
from django.utils.translation import gettext_lazy as _
from unfold.widgets import UnfoldAdminFileFieldWidget

from reach_base.pages.display import badge, link, page_url
from reach_base.pages.forms import SelectField, TextField, add_problems
from reach_base.pages.views import render_page, require
from reach_base.problems import InvalidInput, Problem, invalid
from reach_base.schemas import Schema
from reach_site.console.api_import import uploads
from reach_site.console.guided.service_pages import PASTED_CREDENTIAL
from reach_site.console.guided.tables_page import ADAPTER as DATABASE
from registry.access.ownership import owned_teams
from registry.admin.base import Unconfirmed, author_of, person_of, report_outcome, write_if_confirmed
from registry.admin.differences import Difference, Labeller
from registry.admin.fields import named_choices
from registry.changes import Outcome
from registry.importers import Candidate, Preview, Source, Standing, import_operations, preview
from registry.importers.candidates import WorkingEntries
from registry.importers.formats import FORMATS, discoverable_adapters, readable_files
from registry.importers.imports import existing_service
from registry.manifests.kinds import KINDS
from registry.manifests.kinds.base import NAME, all_names
from registry.manifests.labels import CREDENTIAL_TYPES
from registry.models import Action, Capability, Credential, Person, Proposal, Service, Team
from registry.proposals.scope import Scope
from registry.roles import is_admin

MAX_PROBLEMS_SHOWN = 20
# Each with the word that gives its badge a colour.
_STANDINGS = {
    Standing.CHANGED: (_("Changed"), "changed"),
    Standing.NEW: (_("New"), "created"),
    Standing.UNCHANGED: (_("Unchanged"), ""),
    Standing.GONE: (_("Gone"), "warning"),
    Standing.SKIPPED: (_("Skipped"), "warning"),
}


def too_large() -> str:
    limit = filesizeformat(settings.REACH_MAX_FILE_BYTES)
    return gettext("The file is larger than the limit of %(limit)s.") % {"limit": limit}


def _can_ask(values: dict[str, Any]) -> bool:
    """Whether the service can describe itself, so that no file or URL is needed."""
    if service := values.get("service"):
        return not Service.objects.filter(name=service).exclude(adapter__in=discoverable_adapters()).exists()
    return bool(values.get("adapter"))


class SourceForm(forms.Form):
    file = forms.FileField(label=_("File"), required=False, widget=UnfoldAdminFileFieldWidget)
    # A browser forgets the chosen file when a form comes back with an error.
    kept = forms.UUIDField(required=False, widget=forms.HiddenInput)
    url = TextField(label=_("Or its URL"), required=False, max_length=2000, help_text=_("Fetched without a login."))
    service = SelectField(label=_("Service"), required=False)
    name = TextField(label=_("Name"), required=False, help_text=_("Such as crm or order-system."))
    base_url = TextField(
        label=_("Base URL"), required=False, max_length=2000, help_text=_("Blank takes it from the description.")
    )
    adapter = SelectField(
        label=_("Ask it as"), required=False, help_text=_("With no file, a new service is asked at its base URL.")
    )
    team = SelectField(label=_("Team"), required=False)

    def __init__(self, person: Person, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self._person = person
        self.upload: Source | None = None
        fields: Any = self.fields
        fields["file"].widget.attrs |= {"data-limit": settings.REACH_MAX_FILE_BYTES, "data-too-large": too_large()}
        fields["file"].help_text = f"{readable_files()}."
        if is_admin(person):
            fields["adapter"].choices = [("", _("Do not ask")), *named_choices({*discoverable_adapters()} - {DATABASE})]
            self._services = set(all_names(Service))
            fields["team"].choices = [("", _("None")), *named_choices(all_names(Team))]
        else:
            del fields["adapter"]
            scope = Scope(person)
            self._services = set(scope.services)
            fields["team"].choices = named_choices(scope.teams)
            fields["url"].help_text = _("Fetched without a login, and only from one of your published services.")
            fields["name"].help_text = _("Such as crm or order-system. It waits for an admin to accept its address.")
        others = Service.objects.exclude(adapter__in=FORMATS).values_list("name", flat=True)
        fields["service"].choices = [("", _("A new service")), *named_choices(self._services.difference(others))]

    def clean(self) -> None:
        values = self.cleaned_data
        self._find_source(values)
        if values.get("service"):
            values.update(base_url="", team="", adapter="")
        elif "service" in values and "name" in values:
            self._check_name(values["name"])

    def keep_upload(self) -> None:
        """Store the uploaded file for the next attempt, if the error is in another field."""
        kept = self.upload and not self.has_error("file") and not self.non_field_errors()
        self.upload = self.upload if kept else None
        token = uploads.store_file(self._person, self.upload) if self.upload else ""
        self.data = self.data.copy()  # type: ignore[attr-defined]
        self.data["kept"] = str(token)

    def _find_source(self, values: dict[str, Any]) -> None:
        file, url = values.get("file"), values.get("url")
        if token := values.get("kept"):
            self.upload = None if url else uploads.load_file(self._person, token)
            uploads.discard(self._person, token)
        if file and file.size > settings.REACH_MAX_FILE_BYTES:
            self.add_error("file", too_large())
        elif file:
            self.upload = Source(file.read(), file.name)
            if url:
                self.add_error("url", _("Give a file or a URL, not both."))
        elif not (self.upload or url or self.has_error("file") or self.has_error("url") or _can_ask(values)):
            self.add_error("file", _("Choose a file, or give a URL."))

    def _check_name(self, name: str) -> None:
        if not name:
            self.add_error("name", _("Name the new service, or choose one above."))
        elif name in self._services:
            self.add_error("name", _("This service already exists. Choose it above, or give another name."))
        else:
            add_problems(self, (problem.under("name") for problem in Schema(NAME).problems(name)))


def may_import(request: HttpRequest) -> bool:
    return is_admin(request.user) or owned_teams(person_of(request)).exists()


def source_page(request: HttpRequest) -> HttpResponse:
    require(may_import(request))
    if request.method != "POST":
        form = SourceForm(person_of(request), initial={"service": request.GET.get("service")})
        return _page(request, "source", form=form, problems=[too_large()] if "too_large" in request.GET else [])
    form = SourceForm(person_of(request), request.POST, request.FILES)
    if form.is_valid():
        if Service.objects.filter(name=form.cleaned_data["service"], adapter=DATABASE).exists():
            return redirect("register:tables", form.cleaned_data["service"])
        try:
            return redirect("import-preview", _make_preview(request, form))
        except InvalidInput as error:
            new = not form.cleaned_data["service"]
            for one in error.problems[:MAX_PROBLEMS_SHOWN]:
                add_problems(form, [replace(one, field="name") if new and one.field == "service" else one])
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
                raise invalid(gettext("Tick at least one operation."))
            taken = found.with_reads_accepted() if "accept_reads" in request.POST else found
            write = partial(import_operations, author_of(request), taken, list(keys.values()), team=team, activate=send)
            # A new service's tools are all drafts, which nobody can call.
            outcome = write_if_confirmed(request, write) if found.present_config else write()
            uploads.discard(person_of(request), token)
            return _report_import(request, found, outcome)
        except InvalidInput as error:
            problems = [capfirst(str(problem)) for problem in error.problems[:MAX_PROBLEMS_SHOWN]]
            access = error.preview if isinstance(error, Unconfirmed) else None
    context = {"preview": found, "problems": problems, "access": access, "reviewed": not is_admin(request.user)}
    context |= {"reads": [one.name for one in found.importable if one.offered_as_read]}
    return _page(request, "preview", **context, **_preview_rows(found, ticked))


def _make_preview(request: HttpRequest, form: SourceForm) -> UUID:
    values = form.cleaned_data
    service = values["service"] or values["name"]
    source = form.upload or values["url"] or None
    found = preview(author_of(request), source, service, base_url=values["base_url"], adapter=values.get("adapter", ""))
    if not (found.base_url or found.present_config):
        raise InvalidInput(Problem("base_url", gettext("The description gives no whole address, so enter it here.")))
    if found.present_config and not values["service"]:
        raise InvalidInput(Problem("name", gettext("This name is taken.")))
    return uploads.store_preview(person_of(request), found, values["team"])


def _load_own_preview(request: HttpRequest, token: UUID) -> tuple[Preview, str] | None:
    """Return a stored preview, unless its service has since passed to a team that the person is not in."""
    if held := uploads.load_preview(person_of(request), token):
        with suppress(InvalidInput):
            existing_service(WorkingEntries(author_of(request)), held[0].service)
            return held
    return None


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
        needed = gettext("The description asks for a login of the type “{type}”. {link}.")
        form = link(reverse("register:credential", args=[found.service]), _("Add the credential of %s") % found.service)
        type_ = found.credential["type"]
        messages.warning(request, format_html(needed, type=CREDENTIAL_TYPES.get(type_, type_), link=form))
    if outcome.proposals or outcome.drafts:
        return redirect(page_url(Proposal, "changelist", stage="open", service=found.service))
    return redirect(page_url(Capability, "changelist", service=found.service))


def _page(request: HttpRequest, template: str, **context: Any) -> HttpResponse:
    context["askable"] = discoverable_adapters()
    return render_page(request, f"importing/{template}.html", _("Import an API"), **context)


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
            "offered_action": actions[Action.READ.value] if one.offered_as_read else "",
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
