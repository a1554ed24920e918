"""Where registering begins: paste a command, choose a service, or go on with a draft."""

import re
from urllib.parse import urlsplit

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.utils.translation import gettext as _
from django.views.decorators.debug import sensitive_post_parameters

from reach_base.pages.forms import SecretField
from reach_base.problems import InvalidInput
from reach_base.text.curl import CurlRequest, parse_curl
from reach_site.console.guided.curl_drafts import Pasted, is_placeholder
from reach_site.console.guided.problems import show_problems
from reach_site.console.guided.service_pages import PASTED_CREDENTIAL, name_field, team_fields
from reach_site.console.guided.tool_page import PASTED_VALUES
from reach_site.console.guided.workspace import Workspace
from registry.adapters import adapter_names, adapter_summary
from registry.adapters.http import HttpAdapter
from registry.admin.drafts import stage_badge
from registry.manifests.kinds.base import Document
from registry.models import Service

# An import leaves hundreds of drafts, which have a list of their own.
LISTED_DRAFTS = 20


@sensitive_post_parameters()
def start_page(request: HttpRequest) -> HttpResponse:
    workspace = Workspace(request)
    form = forms.Form(workspace.data)
    form.fields = _fields(workspace)
    if workspace.was_posted and form.is_valid():
        try:
            return _paste(workspace, **form.cleaned_data)
        except InvalidInput as error:
            show_problems(form, (each if each.field else each.under("command") for each in error.problems))
    return workspace.page(
        "start",
        _("Register a tool"),
        form=form,
        has_no_team=not (workspace.is_admin or workspace.teams),
        adapters=[(name, adapter_summary(name)) for name in adapter_names()],
        services=[(name, ("services", name) in workspace.waiting) for name in workspace.services],
        tools=workspace.tools().order_by("name").values_list("name", flat=True),
        drafts=[(name, stage_badge(stage)) for name, stage in workspace.unfinished()[:LISTED_DRAFTS]],
    )


def _fields(workspace: Workspace) -> dict[str, forms.Field]:
    help_text = _("It is read, never run. Its key goes to the credential store, so the command is never shown again.")
    command = SecretField(label=_("curl command"), rows=5, help_text=help_text)
    service = name_field(_("Service name"), "crm", required=False)
    service.help_text = _("For an address that is new. Left blank, it is taken from the host's name.")
    tool = name_field(_("Tool name"), "query_order")
    return {"name": tool, "service_name": service, **team_fields(workspace), "command": command}


def _paste(workspace: Workspace, command: str, name: str, service_name: str, team: str = "") -> HttpResponse:
    """Save a curl command as drafts of a tool and, if they are new, of its service and credential."""
    request, page = parse_curl(command), workspace.request
    workspace.require_free("capabilities", name)
    documents: dict[str, Document] = {}
    service, base_path = _service_at(workspace, request)
    if not service or service_name not in ("", service):
        service, base_path = service_name or workspace.free_name("services", _host_name(request)), ""
        workspace.require_free("services", service, "service_name")
        config = {"base_url": request.origin}
        documents["services"] = {"name": service, "team": team, "adapter": HttpAdapter.name, "config": config}
    pasted = Pasted(request, base_path)
    credential = pasted.credential
    if credential and workspace.credentials(service):
        pasted.notes.append(_("%s already has a credential, so the command's secret was dropped.") % service)
        credential = None
    if credential and not is_placeholder(credential["secret"]):
        key = workspace.free_name("credentials", f"{service}-key")
        documents["credentials"] = {"name": key, "service": service, **credential}
    route = {"service": service, **pasted.endpoint}
    documents["capabilities"] = {
        "name": name,
        "state": "draft",
        "input_schema": pasted.schema,
        "endpoint_config": route,
    }
    workspace.save(**documents)
    page.session[PASTED_VALUES] = {name: pasted.examples}
    stored = _("Its secret is now the credential %s.") % key if "credentials" in documents else ""
    messages.success(page, f"{_('The command is saved as a draft.')} {stored}")
    for note in pasted.notes:
        messages.warning(page, note)
    if credential and "credentials" not in documents:
        page.session[PASTED_CREDENTIAL] = {service: {"type": credential["type"], "config": credential["config"]}}
        messages.warning(page, _("The command has only a placeholder for its secret. Enter the real one."))
        return redirect(reverse("register:credential", args=[service], query={"tool": name}))
    return redirect("register:tool", name)


def _service_at(workspace: Workspace, request: CurlRequest) -> tuple[str, str]:
    """Return the person's service whose address the request starts with, and that address's path."""
    live = Service.objects.filter(name__in=workspace.services).values("name", "adapter", "config")
    entries: dict[str, Document] = {entry["name"]: dict(entry) for entry in live}
    entries |= workspace.proposed("services")
    bases = {
        name: urlsplit(entry["config"]["base_url"].rstrip("/"))
        for name, entry in entries.items()
        if entry["adapter"] == HttpAdapter.name
    }
    found = [
        (name, base.path)
        for name, base in bases.items()
        if f"{base.scheme}://{base.netloc}".lower() == request.origin.lower()
        and f"{request.path}/".startswith(f"{base.path}/")
    ]
    return max(found, key=lambda each: len(each[1]), default=("", ""))


def _host_name(request: CurlRequest) -> str:
    labels = (urlsplit(request.origin).hostname or "").split(".")
    telling = (each for each in labels if re.fullmatch("[a-z][a-z0-9-]*", each) and each not in ("www", "api"))
    return next(telling, "service")
