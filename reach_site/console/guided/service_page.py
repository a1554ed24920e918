"""Step one: where the service is."""

from django import forms
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.utils.translation import gettext as _

from reach_base.pages.forms import SelectField, TextField
from reach_base.problems import InvalidInput
from reach_site.console.guided.problems import show_problems
from reach_site.console.guided.schema_fields import SchemaFields
from reach_site.console.guided.unsaved import require_unchanged, revision_field
from reach_site.console.guided.workspace import Workspace
from registry.adapters import adapter_class, adapter_names
from registry.admin.fields import named_choices
from registry.manifests.kinds import KINDS
from registry.manifests.kinds.base import NAME, Document
from registry.manifests.kinds.resilience import SERVICE_FIELDS
from registry.manifests.labels import entry_schema


def name_field(label: str, example: str, required: bool = True) -> forms.Field:
    rule = _("Letters, digits, _ and -, such as %s.") % example
    return forms.RegexField(
        NAME["pattern"],
        strip=True,
        widget=TextField.widget,
        label=label,
        required=required,
        help_text=f"{rule} {_('It cannot be changed later.')}",
        error_messages={"invalid": rule},
    )


def team_fields(workspace: Workspace) -> dict[str, forms.Field]:
    """None where there is nothing to choose."""
    if len(workspace.teams) <= (not workspace.is_admin):
        return {}
    choices = [*([("", _("None"))] if workspace.is_admin else []), *named_choices(workspace.teams)]
    return {"team": SelectField(label=_("Team"), choices=choices, required=False, help_text=_("Owns a new service."))}


def service_page(request: HttpRequest, adapter: str = "", name: str = "") -> HttpResponse:
    workspace = Workspace(request)
    if not name and adapter not in adapter_names():
        raise Http404
    entry: Document = workspace.entry("services", name) if name else {"adapter": adapter, "config": {}}
    chosen = adapter_class(entry["adapter"])
    if chosen.unavailable:
        return workspace.unavailable_page(chosen)
    form = forms.Form(workspace.data)
    if not name:
        form.fields |= {"name": name_field(_("Service name"), "crm"), **team_fields(workspace)}
    own = list(form.fields)
    config = SchemaFields(form, "config", chosen.service_schema, entry["config"], leads=True)
    rest = SchemaFields(form, "", entry_schema(KINDS["services"], "description", *SERVICE_FIELDS), entry)
    form.fields |= revision_field(entry)
    if workspace.was_posted and form.is_valid():
        document = rest.values() | {field: form.cleaned_data[field] for field in own} | {"config": config.values()}
        try:
            if name:
                require_unchanged(form)
            else:
                workspace.require_free("services", form.cleaned_data["name"])
            if "finish" in request.POST:
                return workspace.finish(
                    "services", document, reverse("register:service", args=[document["name"]], query=request.GET)
                )
            workspace.save(services=document)
        except InvalidInput as error:
            show_problems(form, error.problems)
        else:
            return redirect(reverse("register:credential", args=[document["name"]], query=request.GET))
    title = _("Service %s") % name if name else _("New %s service") % chosen.name
    return workspace.page(
        "service",
        title,
        name,
        step="service",
        form=form,
        own=[form[field] for field in own],
        config=config,
        rest=rest,
        notices=workspace.notices("services", name),
        about=chosen.description,
    )
