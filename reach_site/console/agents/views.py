from collections import Counter
from typing import Any, cast

from django.conf import settings
from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.core.paginator import Paginator
from django.http import Http404, HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from django.utils.translation import gettext as _

from audit.admin.display import badge, page_url
from reach_site.console.agents.abilities import Ability, Verdict, ability
from reach_site.console.agents.snippets import code_snippets, mcp_snippets
from registry.admin.base import access_check_link
from registry.models import Agent, Capability, Key
from registry.roles import is_admin, sees_everything
from registry.snapshot import current_snapshot
from routing.calls.authentication import in_context
from routing.calls.request import ID
from routing.policy.caller import Caller

PAGE_SIZE = 50
MAX_LENGTH = cast(int, ID["maxLength"])


def agent_page(request: HttpRequest, name: str) -> HttpResponse:
    if not sees_everything(request.user):
        raise PermissionDenied
    snapshot = current_snapshot()
    if not (agent := snapshot.agents.get(name)):
        raise Http404
    # A POST, to keep a user's id out of addresses and proxies' logs.
    typed = {field: request.POST.get(field, "").strip() for field in ("user_id", "purpose", "q")}
    too_long = any(len(value) > MAX_LENGTH for value in typed.values())
    stated = {field: typed[field] for field in ("user_id", "purpose") if typed[field] and not too_long}
    caller, context = in_context(snapshot, Caller(agent), stated)
    abilities = [ability(snapshot, caller, tool, context) for tool in snapshot.capabilities.values()]
    abilities.sort(key=lambda each: (list(Verdict).index(each.verdict), each.tool.name))
    counts = Counter(each.verdict for each in abilities)
    matching = [each for each in abilities if typed["q"].lower() in f"{each.tool.name} {each.tool.description}".lower()]
    page = Paginator(matching, PAGE_SIZE).get_page(request.POST.get("page"))
    read = next((each.tool for each in abilities if each.verdict == Verdict.ALLOWED and each.tool.is_read), None)
    url = (settings.REACH_PUBLIC_URL or request.build_absolute_uri("/")).rstrip("/")
    buttons = [(_("Settings"), page_url(Agent, "change", agent.id))]
    buttons += [(_("Create a key"), page_url(Key, "add", holder=f"agent:{name}"))] if is_admin(request.user) else []
    shown = {
        "title": name,
        "buttons": buttons,
        "typed": typed,
        "too_long": too_long,
        "max_length": MAX_LENGTH,
        "counts": [(_badge(verdict), counts[verdict]) for verdict in Verdict if counts[verdict]],
        "page": page,
        "rows": [_row(request, name, each) for each in page],
        "snippets": [*code_snippets(url, read, stated), *mcp_snippets(url)],
    }
    return TemplateResponse(request, "agents/page.html", admin.site.each_context(request) | shown)


def _row(request: HttpRequest, agent: str, found: Ability) -> dict[str, Any]:
    return {
        "ability": found,
        "url": page_url(Capability, "change", found.tool.id),
        "badge": _badge(found.verdict),
        "links": access_check_link(request, _("Check a call"), agent=agent, capability=found.tool.name),
    }


def _badge(verdict: Verdict) -> str:
    labels = {
        Verdict.ALLOWED: _("Can"),
        Verdict.HELD: _("With approval"),
        Verdict.SHADOWED: _("Shadowed"),
        Verdict.DENIED: _("Cannot"),
    }
    return badge(verdict.value, labels[verdict])
