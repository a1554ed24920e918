"""Run now: an admin calls a workflow through the gate as one of the agents."""

from typing import Any

from django import forms
from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.translation import gettext as _

from reach_base import exact_json
from reach_base.ids import new_id
from reach_base.pages.base import Line
from reach_base.pages.display import page_url, yaml_text
from reach_base.pages.forms import SelectField, TextField, YamlField
from reach_base.problems import InvalidInput, invalid, raise_if_any
from registry.admin.fields import named_choices
from registry.admin.kinds import KindAdmin
from registry.models import Workflow
from registry.roles import is_admin
from registry.snapshot import Snapshot, current_snapshot
from routing.calls import gate
from routing.calls.errors import Refusal
from routing.calls.request import ID, CallRequest
from routing.policy.access import decide
from routing.policy.caller import Caller
from routing.workflows import internal_keys
from routing.workflows.models import Run


def can_run(row: Workflow) -> bool:
    return row.state in (Workflow.State.ACTIVE, Workflow.State.SHADOW)


def start_page(pages: KindAdmin, request: HttpRequest, object_id: str) -> HttpResponse:
    if not is_admin(request.user):
        raise PermissionDenied
    row, snapshot = pages.visible_row(request, object_id), current_snapshot()
    if not can_run(row):
        messages.error(request, _("A workflow that is a draft or disabled cannot be run. Make it active first."))
        return redirect(page_url(row, "change", row.pk))
    form = forms.Form(request.POST if request.method == "POST" else None)
    form.fields = _fields(snapshot, row)
    if form.is_valid():
        try:
            task_id = _start(snapshot, row, request.user.get_username(), **form.cleaned_data)
            return redirect(page_url(Run, "change", task_id))
        except (InvalidInput, Refusal) as error:
            form.add_error(None, str(error))
    return pages.render(
        request,
        "row",
        row,
        title=_("Run %(name)s") % {"name": row},
        form=form,
        notices=[_("This is a real run. The agent's grants, and all rules and approvals, apply to each step.")],
        sections=[(None, [Line(field) for field in form.visible_fields()])],
        submit_label=_("Run now"),
    )


def _fields(snapshot: Snapshot, row: Workflow) -> dict[str, forms.Field]:
    workflow = snapshot.capabilities[row.name]
    granted = (name for name, agent in snapshot.agents.items() if decide(snapshot, Caller(agent), workflow).routes)
    blank = dict.fromkeys(workflow.input_schema.get("required", ()))
    optional: dict[str, Any] = {"required": False, "max_length": ID["maxLength"]}
    return {
        # Sending the form twice starts one run.
        "request_id": forms.RegexField("^[0-9a-f]{32}$", widget=forms.HiddenInput, initial=new_id()),
        "agent": SelectField(label=_("Agent"), choices=named_choices(snapshot.agents), initial=next(granted, None)),
        "user_id": TextField(
            label=_("End user"), help_text=_("For whom it runs, if anyone. They cannot approve its steps."), **optional
        ),
        "purpose": TextField(label=_("Purpose"), **optional),
        "params": YamlField(
            label=_("Parameters"),
            required=False,
            initial=yaml_text(blank) if blank else "",
            help_text=_("YAML or JSON."),
        ),
    }


def _start(
    snapshot: Snapshot, row: Workflow, person: str, request_id: str, agent: str, params: Any, **context: str
) -> str:
    if not isinstance(params := {} if params is None else params, dict):
        raise invalid(_("Give the parameters' names with their values, such as order_id: A1."))
    raise_if_any(exact_json.value_problems(params))
    key = internal_keys.of_agent(snapshot.agents[agent])
    stated = {name: value for name, value in context.items() if value}
    call = CallRequest(row.name, params, stated, f"console:{request_id}", background=True, started_by=person)
    return gate.submit(snapshot, Caller(key.agent, key), call).envelope["task_id"]
