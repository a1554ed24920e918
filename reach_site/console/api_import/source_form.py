"""The first page's form: where the description is, and which service it is for."""

from typing import Any

from django import forms
from django.conf import settings
from django.template.defaultfilters import filesizeformat
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _
from unfold.widgets import UnfoldAdminFileFieldWidget

from reach_base.pages.forms import SelectField, TextField, add_problems
from reach_base.schemas import Schema
from reach_site.console.api_import import uploads
from registry.admin.fields import named_choices
from registry.importers import Source
from registry.importers.formats import FORMATS, discoverable_adapters, readable_files
from registry.manifests.kinds.base import NAME, all_names
from registry.models import Person, Service, Team
from registry.proposals.scope import Scope
from registry.roles import is_admin


def too_large() -> str:
    limit = filesizeformat(settings.REACH_MAX_FILE_BYTES)
    return gettext("The file is larger than the limit of %(limit)s.") % {"limit": limit}


def _can_ask(values: dict[str, Any]) -> bool:
    """Whether the service can describe itself, so that no file or URL is needed."""
    if service := values.get("service"):
        return not Service.objects.filter(name=service).exclude(adapter__in=discoverable_adapters()).exists()
    return bool(values.get("adapter"))


class SourceForm(forms.Form):
    file = forms.FileField(
        label=_("File"),
        required=False,
        widget=UnfoldAdminFileFieldWidget,
    )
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
            fields["adapter"].choices = [("", _("Do not ask")), *named_choices(discoverable_adapters())]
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
