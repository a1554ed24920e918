from collections import Counter
from typing import Any, cast

from django.conf import settings
from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.core.paginator import Paginator
from django.http import Http404, HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from django.utils.translation import gettext as _

from reach_base.pages.display import page_url, tool_url
from reach_site.console.agents.snippets import code_snippets, mcp_snippets
from reach_site.console.agents.verdicts import explanation, verdict_badge
from registry.admin.base import access_check_link
from registry.admin.stops import stop_links, stop_notices
from registry.models import Agent, Capability, Key, Pause
from registry.roles import is_admin, sees_everything
from registry.snapshot import CapabilityEntry, current_snapshot
from routing.calls.gate.predictions import Prediction, Verdict, predict
from routing.calls.request import ID, CallRequest
from routing.policy.caller import Caller

PAGE_SIZE = 50
MAX_LENGTH = cast(int, ID["maxLength"])
_ORDER = {verdict: place for place, verdict in enumerate(Verdict)}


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
    caller = Caller(agent)
    tools = {tool.name: tool for tool in snapshot.capabilities.values() if tool.state != Capability.State.DRAFT}
    found = [
        predict(snapshot, caller, CallRequest(tool, {}, stated, trace_id=""), params_known=False) for tool in tools
    ]
    found.sort(key=lambda each: _ORDER[each.verdict])
    counts, words = Counter(each.verdict for each in found), typed["q"].lower()
    matching = [each for each in found if words in f"{each.capability} {tools[each.capability].description}".lower()]
    page = Paginator(matching, PAGE_SIZE).get_page(request.POST.get("page"))
    allowed = (tools[each.capability] for each in found if each.verdict == Verdict.ALLOWED)
    read = next((tool for tool in allowed if tool.is_read), None)
    url = (settings.REACH_PUBLIC_URL or request.build_absolute_uri("/")).rstrip("/")
    buttons = [(_("Settings"), page_url(Agent, "change", agent.id))]
    buttons += [(_("Create a key"), page_url(Key, "add", holder=f"agent:{name}"))] if is_admin(request.user) else []
    buttons += stop_links(request, Pause.Scope.AGENT, [name])
    shown = {
        "notices": list(stop_notices(request, agent=name)),
        "title": name,
        "buttons": buttons,
        "typed": typed,
        "too_long": too_long,
        "max_length": MAX_LENGTH,
        "counts": [(verdict_badge(verdict), counts[verdict]) for verdict in Verdict if counts[verdict]],
        "page": page,
        "rows": [_row(request, name, tools[each.capability], each) for each in page],
        "snippets": [*code_snippets(url, read, stated), *mcp_snippets(url)],
    }
    return TemplateResponse(request, "agents/page.html", admin.site.each_context(request) | shown)


def _row(request: HttpRequest, agent: str, tool: CapabilityEntry, found: Prediction) -> dict[str, Any]:
    return {
        "tool": tool,
        "verdict": found.verdict,
        "url": tool_url(tool.name),
        "badge": verdict_badge(found.verdict),
        "reasons": list(explanation(found)),
        "links": access_check_link(request, _("Check a call"), agent=agent, capability=tool.name),
    }
