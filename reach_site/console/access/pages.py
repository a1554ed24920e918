"""Check access and an agent's tools page. Both ask the gate, and neither sends or stores anything."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, cast

from django import forms
from django.conf import settings
from django.core.paginator import Paginator
from django.http import Http404, HttpRequest, HttpResponse
from django.utils.html import format_html
from django.utils.translation import gettext as _

from approvals.models import ApprovalRequest
from approvals.panel import panel_of
from reach_base import exact_json
from reach_base.pages.base import Line
from reach_base.pages.display import badge, lines, page_url, side_by_side, tool_url
from reach_base.pages.forms import SelectField, TextField, YamlField
from reach_base.pages.views import make_form, render_page, render_sections, require
from reach_site.console.access.callers import explanation, rule_text, step_text, verdict_badge
from reach_site.console.access.snippets import code_snippets, mcp_snippets
from registry.admin.fields import named_choices
from registry.admin.links import access_check_link, stop_links, stop_notices
from registry.models import Agent, Capability, Key, Pause
from registry.roles import is_admin, sees_everything
from registry.snapshot import CapabilityEntry, Snapshot, current_snapshot
from routing.calls.gate.predictions import Prediction, Verdict, predict
from routing.calls.request import ID, CallRequest
from routing.policy.caller import Caller
from routing.policy.rules import assess

PAGE_SIZE = 50
MAX_LENGTH = cast(int, ID["maxLength"])
_ORDER = {verdict: place for place, verdict in enumerate(Verdict)}


class ParamsField(YamlField):
    def clean(self, value: Any) -> dict[str, Any] | None:
        params = super().clean(value)
        if not isinstance(params, dict | None):
            raise forms.ValidationError(_("Give names with their values, such as order_id: A1."))
        if problems := exact_json.value_problems(params):
            raise forms.ValidationError(str(problems[0]))
        return params


def access_check(request: HttpRequest) -> HttpResponse:
    """Show the gate's answer to a call that the person describes."""
    require(sees_everything(request.user))
    snapshot = current_snapshot()
    # A POST, to keep parameters out of addresses and proxies' logs.
    form = make_form(request, _fields(snapshot), request.GET.dict())
    sections = [(_("Answer"), list(_answer(snapshot, **form.cleaned_data)))] if form.is_valid() else []
    sections.append((_("Question"), [Line(field) for field in form]))
    return render_sections(request, _("Can this agent do this?"), sections, form=form, submit_label=_("Check"))


def _fields(snapshot: Snapshot) -> dict[str, forms.Field]:
    choose = ("", _("Choose…"))
    optional: dict[str, Any] = {"required": False, "max_length": ID["maxLength"]}
    return {
        "agent": SelectField(label=_("Agent"), choices=[choose, *named_choices(snapshot.agents)]),
        "capability": SelectField(label=_("Capability"), choices=[choose, *named_choices(snapshot.capabilities)]),
        "user_id": TextField(label=_("End user"), help_text=_("The user id that the call would name."), **optional),
        "purpose": TextField(label=_("Purpose"), **optional),
        "params": ParamsField(
            label=_("Parameters"),
            required=False,
            help_text=_("YAML or JSON; {} for none. Left blank, rules that read them are only listed."),
        ),
    }


def _answer(
    snapshot: Snapshot, agent: str, capability: str, params: dict[str, Any] | None, **given: str
) -> Iterator[Line]:
    request = CallRequest(capability, params or {}, {name: value for name, value in given.items() if value})
    found = predict(snapshot, Caller(snapshot.agents[agent]), request, params_known=params is not None)
    tool = snapshot.capabilities[capability]
    yield Line(label=_("Verdict"), value=side_by_side(verdict_badge(found.verdict), _proviso(found)))
    yield Line(label=_("Reasons"), value=lines(found.reasons))
    if found.holds and not found.failure:
        yield Line(label=_("Held because"), value=lines(found.holds))
        yield Line(label=_("Approvers"), value=lines(dict.fromkeys(_panels(found, given["user_id"]))))
    yield Line(label=_("Risk"), value=assess(tool, snapshot.user(given["user_id"]), given["purpose"]).explanation)
    if found.targets:
        used = ({"name": each.credential_name or _("none"), "service": each.service.name} for each in found.targets)
        yield Line(label=_("Credential"), value=lines(_("%(name)s at %(service)s") % each for each in used))
    if found.open_rules:
        yield Line(label=_("Rules to be checked"), value=lines(map(rule_text, found.open_rules)))
    for step in found.all_steps():
        yield Line(label=_("Step %s") % step.key, value=step_text(step))


def _proviso(found: Prediction) -> str:
    """Return what qualifies a verdict: its error code, or what could still change it."""
    if found.failure:
        return format_html("<code>{}</code>", found.code)
    if not found.is_certain:
        return _("unless a rule below applies") if found.open_rules else _("unless a step below is denied or held")
    return _("recorded, but not sent") if found.verdict == Verdict.SHADOWED else ""


def _panels(found: Prediction, user_id: str) -> Iterator[str]:
    """Yield who would approve. A run and each of its steps have their own approvers."""
    for each in (found, *(step.prediction for step in found.all_steps())):
        if each.clearance and each.clearance.held:
            approvers = _approvers(each.clearance.capability, user_id)
            yield approvers if each is found else side_by_side(f"{each.capability}:", approvers)


def _approvers(tool: CapabilityEntry, user_id: str) -> str:
    panel = panel_of(ApprovalRequest(capability=tool.name, user=user_id, quorum=tool.quorum))
    names = ", ".join(person.username for person in panel.approvers) or _("nobody")
    text = _("%(quorum)d of: %(names)s") % {"quorum": panel.quorum, "names": names}
    return text if panel.can_reach_quorum else side_by_side(text, badge("invalid", _("Quorum cannot be met")))


def agent_page(request: HttpRequest, name: str) -> HttpResponse:
    """List every published tool with the gate's answer for this agent, and show how to connect the agent."""
    require(sees_everything(request.user))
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
        "buttons": buttons,
        "typed": typed,
        "too_long": too_long,
        "max_length": MAX_LENGTH,
        "counts": [(verdict_badge(verdict), counts[verdict]) for verdict in Verdict if counts[verdict]],
        "page": page,
        "rows": [_row(request, name, tools[each.capability], each) for each in page],
        "snippets": [*code_snippets(url, read, stated), *mcp_snippets(url)],
    }
    return render_page(request, "agents/page.html", name, **shown)


def _row(request: HttpRequest, agent: str, tool: CapabilityEntry, found: Prediction) -> dict[str, Any]:
    return {
        "tool": tool,
        "verdict": found.verdict,
        "url": tool_url(tool.name),
        "badge": verdict_badge(found.verdict),
        "reasons": list(explanation(found)),
        "links": access_check_link(request, _("Check a call"), agent=agent, capability=tool.name),
    }
