"""The guided form's first pages: paste a command or choose a service, say where it is, and give its credential."""

import re
from typing import Any
from urllib.parse import urlsplit

from django import forms
from django.contrib import messages
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy
from django.views.decorators.debug import sensitive_post_parameters

from reach_base.pages.forms import SecretField, SelectField, TextField, problems_on
from reach_base.problems import InvalidInput
from reach_base.text.curl import CurlRequest, parse_curl
from reach_site.console.guided.curl_drafts import Pasted, is_placeholder
from reach_site.console.guided.problems import show_problems
from reach_site.console.guided.workspace import Workspace, require_unchanged, revision_field
from registry.adapters import adapter_class, adapter_names, adapter_summary
from registry.adapters.base import AdapterSettings
from registry.adapters.http import HttpAdapter
from registry.adapters.jump_hosts import CREDENTIAL_TYPE as JUMP
from registry.adapters.proxies import CREDENTIAL_TYPE as PROXY
from registry.adapters.proxies import credential_schemas, settings_for
from registry.admin.drafts import stage_badge
from registry.admin.fields import SchemaFields, named_choices
from registry.admin.nested import has_lines
from registry.manifests.kinds import KINDS
from registry.manifests.kinds.base import NAME, Document
from registry.manifests.kinds.credentials import sources_of
from registry.manifests.kinds.resilience import SERVICE_FIELDS
from registry.manifests.labels import CREDENTIAL_TYPES, entry_schema, plain_name
from registry.models import Service

# An import leaves hundreds of drafts, which have a list of their own.
LISTED_DRAFTS = 20
# In the session: the values, other than secrets, of the command that was pasted last.
PASTED_VALUES = "register values"

# In the session: what a pasted command or an imported description said of a credential that had no secret.
PASTED_CREDENTIAL = "register login"
# The logins on the way to a service, each named as its setting is, and the ends of their credentials' names.
_PASSAGES = {JUMP: "jump", PROXY: "proxy"}
_SECRET_LABELS = {
    "secret": gettext_lazy("Secret"),
    "refresh_token": gettext_lazy("Refresh token"),
    "private_key": gettext_lazy("Private key"),
}


@sensitive_post_parameters()
def start_page(request: HttpRequest) -> HttpResponse:
    workspace = Workspace(request)
    form = forms.Form(workspace.data)
    form.fields = _paste_fields(workspace)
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


def _paste_fields(workspace: Workspace) -> dict[str, forms.Field]:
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
    tool = {"name": name, "state": "draft", "input_schema": pasted.schema, "endpoint_config": route}
    workspace.save(**documents, capabilities=tool)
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
    """Return the field for a new service's team, unless there is nothing to choose."""
    if len(workspace.teams) <= (not workspace.is_admin):
        return {}
    choices = [*([("", _("None"))] if workspace.is_admin else []), *named_choices(workspace.teams)]
    return {"team": SelectField(label=_("Team"), choices=choices, required=False, help_text=_("Owns a new service."))}


def service_page(request: HttpRequest, adapter: str = "", name: str = "") -> HttpResponse:
    """Add a service of `adapter`, or edit the service `name`."""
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
        with problems_on(form, show_problems):
            if name:
                require_unchanged(form)
            else:
                workspace.require_free("services", form.cleaned_data["name"])
            if "finish" in request.POST:
                address = reverse("register:service", args=[document["name"]], query=request.GET)
                return workspace.finish("services", document, address)
            workspace.save(services=document)
            return redirect(reverse("register:credential", args=[document["name"]], query=request.GET))
    title = _("Service %s") % name if name else _("New %s service") % chosen.name
    fields = {"form": form, "own": [form[field] for field in own], "config": config, "rest": rest}
    notices = workspace.notices("services", name)
    return workspace.page("service", title, name, step="service", notices=notices, about=chosen.description, **fields)


def choose_service_page(request: HttpRequest) -> HttpResponse:
    """Ask which service a new credential is for, as its form depends on that."""
    workspace = Workspace(request)
    return workspace.page("choose_service", _("Add a credential"), services=workspace.services)


@sensitive_post_parameters()
def credential_page(request: HttpRequest, service: str) -> HttpResponse:
    """Add or edit a service's credential. Its secret goes from the request to the store, and nowhere else."""
    workspace = Workspace(request)
    adapter = adapter_class(workspace.entry("services", service)["adapter"])
    if adapter.unavailable:
        return workspace.unavailable_page(adapter)
    pasted = request.session.get(PASTED_CREDENTIAL, {}).get(service, {})
    tool = request.GET.get("tool", "")
    comes_from_tool = re.fullmatch(NAME["pattern"], tool)
    onward = reverse("register:tool", args=[tool]) if comes_from_tool else reverse("register:new-tool", args=[service])
    if not adapter.credential_schemas:
        return redirect(onward)
    entries = {name: workspace.entry("credentials", name) for name in workspace.credentials(service)}
    settings = workspace.entry("services", service)["config"]
    has_jump = "jump_host" in settings
    types = [each for each in credential_schemas(adapter) if each not in _PASSAGES or each in settings]
    # The jump host has a credential of its own, which is asked for first.
    lacks_jump = has_jump and all(entry["type"] != JUMP for entry in entries.values())
    chosen = request.GET.get("name", "")
    if chosen and chosen not in entries:
        raise Http404
    passage = _PASSAGES.get(entries[chosen]["type"] if chosen else request.GET.get("type", JUMP if lacks_jump else ""))
    names = [name for name, entry in entries.items() if _PASSAGES.get(entry["type"]) == passage]
    stored = entries[chosen or names[0]] if names and "new" not in request.GET else {}
    known = stored or pasted
    type_ = next((each for each in _PASSAGES if _PASSAGES[each] == passage), None)
    type_ = type_ or request.GET.get("type") or known.get("type") or types[0]
    if type_ not in types:
        raise Http404
    form = forms.Form(workspace.data)
    current = known["config"] if known.get("type") == type_ else {}
    knows = settings_for(adapter, type_)
    schema = knows.login_schema(settings, type_)
    config = SchemaFields(form, "config", schema, current, unfolded=int("username" in schema.get("properties", ())))
    # An admin changes its use on the credential's own page, which first shows who would lose access.
    about = ("description", *(() if stored and workspace.is_admin else ("access",)), "expires_at")
    rest = SchemaFields(form, "", entry_schema(KINDS["credentials"], *about), stored)
    secrets = _secret_fields(knows, type_, is_stored=stored.get("type") == type_)
    # A secret typed for one address must not be bound to another that the service has moved to since.
    form.fields |= secrets | revision_field({"entry": stored, "addresses": adapter.addresses(settings)})
    if workspace.was_posted and form.is_valid():
        name = stored.get("name") or workspace.free_name("credentials", f"{service}-{passage or 'key'}")
        given = {name: form.cleaned_data[name] for name in secrets if form.cleaned_data[name]}
        replaced = {source: "" for name in given for source in sources_of(name)[1:]}
        identity = {"name": name, "service": service, "type": type_, "config": config.values()}
        document = rest.values() | identity | replaced | given
        with problems_on(form, show_problems):
            require_unchanged(form)
            if "finish" in request.POST:
                query = {"name": name} | ({"tool": tool} if comes_from_tool else {})
                address = reverse("register:credential", args=[service], query=query)
                return workspace.finish("credentials", document, address)
            workspace.save(credentials=document)
            if passage and not stored:
                return redirect(request.path + (f"?tool={tool}" if comes_from_tool else ""))
            request.session.pop(PASTED_CREDENTIAL, None)
            return redirect(onward)
    shown = [form[name] for name in secrets if name in knows.secret_names(type_, current) or form[name].errors]
    return workspace.page(
        "credential",
        _("Credential for %s") % service,
        service,
        step="credential",
        form=form,
        config=config,
        secrets=shown,
        more_secrets=[form[name] for name in secrets if form[name] not in shown],
        rest=rest,
        types=[(each, CREDENTIAL_TYPES.get(each) or plain_name(each)) for each in types],
        type=type_,
        names=list(entries),
        name=stored.get("name"),
        notices=workspace.notices("credentials", stored.get("name", "")),
        onward=onward,
    )


def _secret_fields(adapter: type[AdapterSettings], type_: str, is_stored: bool) -> dict[str, forms.Field]:
    """Return a field for every secret that any setting of this type of credential can need."""
    schema = adapter.credential_schemas[type_]
    rules: Document = schema.get("properties", {})
    settings = [{}, *({name: value} for name, rule in rules.items() for value in rule.get("enum", [""]))]
    needed = {name for config in settings for name in adapter.secret_names(type_, config)}
    # A credential that is only a certificate has its key as the secret, and a one-line box would drop its line breaks.
    keys = {"private_key", *("secret" for name in schema.get("required", ()) if has_lines(rules[name]))}
    help_text = _("Leave it blank to keep the stored one.") if is_stored else _("Stored encrypted, and never shown.")
    fields: dict[str, forms.Field] = {}
    for name, label in _SECRET_LABELS.items():
        if name in needed:
            rule = adapter.secret_schema(type_, name)
            words = f"{rule.get('description', '')} {help_text}".lstrip()
            options: dict[str, Any] = {"label": rule.get("title", label), "required": False, "help_text": words}
            if rule:
                keys = keys | {name} if has_lines(rule) else keys - {name}
            fields[name] = SecretField(rows=3 if name in keys else 1, **options)
    return fields
