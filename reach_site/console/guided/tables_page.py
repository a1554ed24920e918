"""The page on which a person ticks the tables and columns that a database's describe and query tools open."""

from collections.abc import Iterator
from typing import Any

from django import forms
from django.contrib import messages
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.text import capfirst
from django.utils.translation import gettext as _

from reach_base import exact_json
from reach_base.pages.forms import TicksField
from reach_base.problems import InvalidInput, Problem, invalid
from reach_base.schemas import Schema
from reach_site.console.guided.problems import show_problems
from reach_site.console.guided.service_pages import name_field
from reach_site.console.guided.workspace import Workspace, require_unchanged, revision_field
from registry.adapters import adapter_class
from registry.admin.base import author_of, report_outcome
from registry.admin.fields import named_choices
from registry.importers.candidates import draft_of
from registry.importers.discovery import discover
from registry.importers.operations import Description
from registry.importers.readers.sql import EVERY, with_tables
from registry.lifecycle import authoring
from registry.manifests.kinds.base import Document
from registry.models import Capability, Route

ADAPTER = "sql"


def tables_page(request: HttpRequest, service: str) -> HttpResponse:
    """Make the two tools, or with `?name=` change the tables of one that exists and of those that match it."""
    workspace = Workspace(request)
    entry = workspace.entry("services", service)
    if entry["adapter"] != ADAPTER:
        raise Http404
    tools = _tools_like(workspace, service, request.GET["name"]) if request.GET.get("name") else {}
    title = _("Tables of %s") % service
    try:
        description = discover(author_of(request), service, entry, "", "")[1]
    except InvalidInput as error:
        return workspace.page("tables", title, service, failures=[capfirst(str(each)) for each in error.problems])
    form = _form(workspace, service, tools)
    if workspace.was_posted and form.is_valid():
        try:
            return _save(workspace, form, _entries(workspace, form, description, service, tools))
        except InvalidInput as error:
            show_problems(form, error.problems)
    return workspace.page(
        "tables",
        title,
        service,
        form=form,
        database=description.format,
        tables=list(_rows(description, _ticked(form["tables"].value()))),
        # An admin's change to a live tool takes effect at once.
        may_be_draft=not workspace.is_admin or all(each["state"] == Capability.State.DRAFT for each in tools.values()),
        others=[] if tools else list(_explorers(workspace, service)),
    )


def _explorers(workspace: Workspace, service: str) -> dict[str, Document]:
    """Return the service's describe and query tools, as this person is working on them."""
    routes = Route.objects.filter(service__name=service, capability__in=workspace.tools())
    live = (name for name, endpoint in routes.values_list("capability__name", "endpoint") if "explore" in endpoint)
    proposed = (name for name, entry in workspace.proposed("capabilities").items() if _tables_of(entry, service))
    entries = {name: workspace.entry("capabilities", name) for name in (*live, *proposed)}
    return {name: entries[name] for name in sorted(entries) if _tables_of(entries[name], service)}


def _tables_of(entry: Document, service: str) -> Document:
    routes = entry["endpoint_config"]
    first = routes if isinstance(routes, dict) else routes[0]
    return first.get("tables", {}) if first["service"] == service else {}


def _tools_like(workspace: Workspace, service: str, name: str) -> dict[str, Document]:
    tools = _explorers(workspace, service)
    if name not in tools:
        raise Http404
    tables = _tables_of(tools[name], service)
    return {other: entry for other, entry in tools.items() if _tables_of(entry, service) == tables}


def _form(workspace: Workspace, service: str, tools: dict[str, Document]) -> forms.Form:
    form = forms.Form(workspace.data)
    opened = next((_tables_of(entry, service) for entry in tools.values()), {})
    # The page's script puts all the ticks in one field, as Django refuses a form of over a thousand.
    form.fields["tables"] = forms.CharField(
        widget=forms.HiddenInput, required=False, initial=exact_json.dumps_text(opened)
    )
    form.fields |= revision_field(tools)
    if tools:
        form.fields["tools"] = TicksField(label=_("Change"), choices=list(named_choices(tools)), initial=list(tools))
        return form
    for tool, label in (("describe", _("Describe tool")), ("query", _("Query tool"))):
        form.fields[tool] = name_field(label, f"{tool}_stock")
        form.fields[tool].initial = workspace.free_name("capabilities", f"{tool}_{service}")
    return form


def _ticked(text: str | None) -> Document:
    """Read the ticks. What cannot be read counts as none."""
    try:
        tables = exact_json.loads_strict(text or "{}")
    except InvalidInput:
        return {}
    return {} if Schema(adapter_class(ADAPTER).endpoint_schema).problems({"tables": tables}) else tables


def _entries(
    workspace: Workspace, form: forms.Form, description: Description, service: str, tools: dict[str, Document]
) -> list[Document]:
    values = form.cleaned_data
    if not (tables := _ticked(values["tables"])):
        raise invalid(_("Tick at least one column."))
    operations = with_tables(description, service, tables).operations
    if tools:
        require_unchanged(form)
        return [_reopened(tools[name], operations[0].endpoint["tables"]) for name in values["tools"]]
    if values["describe"] == values["query"]:
        raise InvalidInput(Problem("query", _("Give each tool a name of its own.")))
    for tool in ("describe", "query"):
        workspace.require_free("capabilities", values[tool], tool)
    state = Capability.State.DRAFT.value
    return [{"name": values[each.path], "state": state, **draft_of(each, service, ADAPTER)} for each in operations]


def _reopened(entry: Document, tables: Document) -> Document:
    """Give the tables to every route that explores, or a fallback would go on showing what was closed."""
    routes = entry["endpoint_config"]
    if isinstance(routes, dict):
        return entry | {"endpoint_config": routes | {"tables": tables}}
    return entry | {"endpoint_config": [route | {"tables": tables} if "tables" in route else route for route in routes]}


def _save(workspace: Workspace, form: forms.Form, entries: list[Document]) -> HttpResponse:
    request = workspace.request
    step = authoring.send_for_review if request.POST.get("do") == "publish" else authoring.save_draft
    outcome = workspace.save_tools(step, entries)
    if not (outcome.proposals or outcome.drafts):
        text = _("Saved %s. An agent needs a grant to call them.") if "query" in form.fields else _("Saved %s.")
        messages.success(request, text % ", ".join(entry["name"] for entry in entries))
    report_outcome(request, outcome)
    return redirect("register:tool", entries[-1]["name"])


def _rows(description: Description, ticked: Document) -> Iterator[dict[str, Any]]:
    for table in description.tables:
        opened = ticked.get(table["name"], [])
        columns = [(name, about, opened == EVERY or name in opened) for name, about in table["columns"].items()]
        yield table | {"columns": columns, "has_every": opened == EVERY, "is_open": bool(opened)}
