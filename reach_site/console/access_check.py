"""Answers "can this agent do this?" with the gate's own checks. Nothing is sent, and nothing is stored."""

from collections.abc import Iterator
from typing import Any

from django import forms
from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from django.utils.html import format_html
from django.utils.translation import gettext as _

from approvals.models import ApprovalRequest
from approvals.panel import panel_of
from audit.admin.display import badge, lines, side_by_side
from audit.admin.forms import SelectField, TextField, YamlField
from audit.admin.pages import Line
from reach_base import exact_json
from reach_site.console.agents.abilities import before_rules
from registry.admin.fields import named_choices
from registry.compiled import CapabilityEntry, RuleEntry
from registry.models import Capability, Rule
from registry.roles import sees_everything
from registry.snapshot import Snapshot, current_snapshot
from routing.calls.authentication import in_context
from routing.calls.checks import check
from routing.calls.failures import Refusal
from routing.calls.parameters import converted
from routing.calls.request import ID, CallRequest
from routing.policy.caller import Caller
from routing.policy.credentials import mapped_credential
from routing.policy.decision import Decision
from routing.policy.risk import assess


class ParamsField(YamlField):
    def clean(self, value: Any) -> dict[str, Any] | None:
        params = super().clean(value)
        if not isinstance(params, dict | None):
            raise forms.ValidationError(_("Give names with their values, such as order_id: A1."))
        if problems := exact_json.value_problems(params):
            raise forms.ValidationError(str(problems[0]))
        return params


def access_check(request: HttpRequest) -> HttpResponse:
    if not sees_everything(request.user):
        raise PermissionDenied
    snapshot = current_snapshot()
    # A POST, to keep parameters out of addresses and proxies' logs.
    form = forms.Form(request.POST if request.method == "POST" else None, initial=request.GET.dict())
    form.fields = _fields(snapshot)
    sections = [(_("Answer"), list(_answer(snapshot, **form.cleaned_data)))] if form.is_valid() else []
    context = {
        "title": _("Can this agent do this?"),
        "form": form,
        "sections": [*sections, (_("Question"), [Line(field) for field in form])],
        "submit_label": _("Check"),
    }
    return TemplateResponse(request, "console/row.html", admin.site.each_context(request) | context)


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
            help_text=_("YAML or JSON; {} for none. Left blank, rules are listed but not run. Nothing is sent."),
        ),
    }


def _answer(
    snapshot: Snapshot, agent: str, capability: str, params: dict[str, Any] | None, **given: str
) -> Iterator[Line]:
    stated = {name: value for name, value in given.items() if value}
    caller, context = in_context(snapshot, Caller(snapshot.agents[agent]), stated)
    tool = snapshot.capabilities[capability]
    decision = _decision(snapshot, caller, tool, params, context)
    unchecked = snapshot.rules.covering(tool) if params is None and decision.routes else []
    proviso = _("unless a rule below applies") if unchecked else ""
    yield Line(label=_("Verdict"), value=side_by_side(_verdict(tool, decision), proviso))
    yield Line(label=_("Reasons"), value=lines(decision.reasons))
    if decision.holds and tool.state != Capability.State.SHADOW:
        yield Line(label=_("Held because"), value=lines(decision.holds))
        yield Line(label=_("Approvers"), value=_approvers(tool, given["user_id"]))
    yield Line(label=_("Risk"), value=assess(tool, caller.user, given["purpose"]).explanation)
    if decision.routes and not tool.flow:
        routes = (_credential(snapshot, caller, tool, route.service) for route in decision.routes)
        yield Line(label=_("Credential"), value=lines(routes))
    if unchecked:
        yield Line(label=_("Rules to be checked"), value=lines(map(_described, unchecked)))


def _decision(
    snapshot: Snapshot, caller: Caller, tool: CapabilityEntry, params: dict[str, Any] | None, context: dict[str, Any]
) -> Decision:
    if params is None:
        return before_rules(snapshot, caller, tool, context)
    try:
        return check(snapshot, caller, converted(snapshot, caller, CallRequest(tool.name, params, context)))[1]
    except Refusal as refusal:
        failure = refusal.failure
        return Decision(failure.extra.get("reasons", [failure.message]), code=failure.code)


def _verdict(tool: CapabilityEntry, decision: Decision) -> str:
    if not decision.routes:
        return side_by_side(badge("denied", _("Denied")), format_html("<code>{}</code>", decision.code))
    if tool.state == Capability.State.SHADOW:
        return side_by_side(badge("shadow", _("Shadowed")), _("recorded, but not sent"))
    return badge("awaiting_approval", _("Needs approval")) if decision.holds else badge("allow", _("Allowed"))


def _approvers(tool: CapabilityEntry, user_id: str) -> str:
    panel = panel_of(ApprovalRequest(capability=tool.name, user=user_id, quorum=tool.quorum))
    names = ", ".join(person.username for person in panel.approvers) or _("nobody")
    text = _("%(quorum)d of: %(names)s") % {"quorum": panel.quorum, "names": names}
    return text if panel.can_reach_quorum else side_by_side(text, badge("invalid", _("Quorum cannot be met")))


def _credential(snapshot: Snapshot, caller: Caller, tool: CapabilityEntry, service: str) -> str:
    credential = mapped_credential(snapshot.services[service], tool, caller)
    text = _("%(name)s at %(service)s") % {"name": credential.name if credential else _("none"), "service": service}
    if credential and credential.problem:
        return side_by_side(text, badge("invalid", _("Cannot be used")), credential.problem)
    return text


def _described(rule: RuleEntry) -> str:
    effect = Rule.Effect.DENY if rule.denies else Rule.Effect.APPROVE
    return format_html("{} {} <code>{}</code>", rule.name, badge(effect.value, effect.label), rule.when)
