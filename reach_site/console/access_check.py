"""Answers "can this agent do this?" by asking the gate. Nothing is sent, and nothing is stored."""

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
from reach_base import exact_json
from reach_base.pages.base import Line
from reach_base.pages.display import badge, lines, side_by_side
from reach_base.pages.forms import SelectField, TextField, YamlField
from reach_site.console.agents.verdicts import rule_text, step_text, verdict_badge
from registry.admin.fields import named_choices
from registry.roles import sees_everything
from registry.snapshot import CapabilityEntry, Snapshot, current_snapshot
from routing.calls.gate.predictions import Prediction, Verdict, predict
from routing.calls.request import ID, CallRequest
from routing.calls.targets import Target
from routing.policy.caller import Caller
from routing.policy.rules import assess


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
        yield Line(label=_("Credential"), value=lines(map(_credential, found.targets)))
    if found.open_rules:
        yield Line(label=_("Rules to be checked"), value=lines(map(rule_text, found.open_rules)))
    for step in found.all_steps():
        yield Line(label=_("Step %s") % step.key, value=step_text(step))


def _proviso(found: Prediction) -> str:
    if found.failure:
        return format_html("<code>{}</code>", found.code)
    if not found.is_certain:
        return _("unless a rule below applies") if found.open_rules else _("unless a step below is denied or held")
    return _("recorded, but not sent") if found.verdict == Verdict.SHADOWED else ""


def _panels(found: Prediction, user_id: str) -> Iterator[str]:
    """A run and each of its steps have their own approvers."""
    for each in (found, *(step.prediction for step in found.all_steps())):
        if each.clearance and each.clearance.held:
            approvers = _approvers(each.clearance.capability, user_id)
            yield approvers if each is found else side_by_side(f"{each.capability}:", approvers)


def _approvers(tool: CapabilityEntry, user_id: str) -> str:
    panel = panel_of(ApprovalRequest(capability=tool.name, user=user_id, quorum=tool.quorum))
    names = ", ".join(person.username for person in panel.approvers) or _("nobody")
    text = _("%(quorum)d of: %(names)s") % {"quorum": panel.quorum, "names": names}
    return text if panel.can_reach_quorum else side_by_side(text, badge("invalid", _("Quorum cannot be met")))


def _credential(target: Target) -> str:
    return _("%(name)s at %(service)s") % {"name": target.credential_name or _("none"), "service": target.service.name}
