"""The pages for editing a workflow beside its graph, and for starting it as one of the agents."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import redirect
from django.template.loader import render_to_string
from django.urls import URLPattern, path
from django.utils.html import format_html
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _
from django.views.decorators.http import require_POST

from reach_base import exact_json
from reach_base.ids import new_id
from reach_base.pages.base import Line
from reach_base.pages.display import page_url, tool_url, yaml_text
from reach_base.pages.forms import SelectField, TextField, YamlField
from reach_base.pages.lists import badge_column
from reach_base.pages.views import make_form, require
from reach_base.problems import InvalidInput, Problem, invalid, raise_if_any
from registry.admin.capabilities import CapabilityAdmin, versions_page
from registry.admin.fields import Choices, approver_choices, named_choices
from registry.admin.kinds import KindAdmin
from registry.admin.links import access_check_link, stop_notices
from registry.manifests.kinds import workflows
from registry.models import Workflow
from registry.roles import is_admin
from registry.snapshot import Snapshot, current_snapshot, reached_by, writes_of
from registry.snapshot.flows import Flow
from routing.calls import gate
from routing.calls.errors import Refusal
from routing.calls.request import ID, CallRequest
from routing.policy.access import decide
from routing.policy.caller import Caller
from routing.workflows.admin.graph import draw
from routing.workflows.models import Run, internal_key

_APPROVAL_FIELDS = ("requires_approval", "approvers", "quorum", "approval_expires_sec")
_DRAWN_FROM = ("input_schema", "steps", "result")


@admin.register(Workflow)
class WorkflowAdmin(KindAdmin):
    introduction = _("Fixed chains of tools that an agent calls as one. Each step needs a grant of its own.")
    list_display = ("name", "summary", "step_count", badge_column("state", _("state")), "version")
    list_filter = ("state",)
    fieldsets = (
        (None, {"fields": ("name", "description", "state")}),
        (_("What it does"), {"fields": ("input_schema", "steps", "result", "timeout_ms")}),
        (_("Finding it"), {"fields": ("examples", "tags", "visibility")}),
        (_("Limits"), {"fields": ("permission_required", "rate_limit", "repeat_window_sec", "max_output_size")}),
        (_("Risk"), {"fields": ("sensitivity", "purposes")}),
        (_("Approval of the whole run"), {"fields": _APPROVAL_FIELDS}),
    )
    labels = {"approvers": _("Approvers"), "timeout_ms": _("Time budget (ms)")}
    help_texts = CapabilityAdmin.help_texts | {
        "steps": _(
            'A YAML list, such as [{id: order, capability: query_order, params: {order_id: "${input.order_id}"}}]. '
            "A step follows those that it refers to. It may also have needs, when, for_each, max_items, optional, "
            "on_error and compensate."
        ),
        "result": _('What the agent gets, such as {status: "${order.status}"}. Blank gives the last steps\' results.'),
        "approvers": _("With none ticked, any approver decides. Admins always may."),
        "timeout_ms": _("For the work of all steps. Time with a person or in a queue does not count."),
        "requires_approval": _("Steps that need approval wait for it either way."),
    }

    def get_urls(self) -> list[URLPattern]:
        staff_only = self.admin_site.admin_view
        return [
            path("preview/", staff_only(require_POST(self._preview)), name="registry_workflow_preview"),
            path("<object_id>/run/", staff_only(partial(start_page, self)), name="registry_workflow_run"),
            path("<object_id>/versions/", staff_only(partial(versions_page, self)), name="registry_workflow_versions"),
            *super().get_urls(),
        ]

    def links(self, request: HttpRequest, row: Workflow) -> list[tuple[Any, str]]:
        return [
            (_("Overview"), tool_url(row.name)),
            (_("Run now"), page_url(row, "run", row.pk) if is_admin(request.user) and can_run(row) else ""),
            (_("Runs"), page_url(Run, "changelist", capability=row.name)),
            *access_check_link(request, _("Can an agent do this?"), capability=row.name),
            (_("Versions"), page_url(row, "versions", row.pk)),
        ]

    def notices(self, request: HttpRequest, row: Workflow) -> Iterator[Any]:
        snapshot = current_snapshot()
        if workflow := snapshot.capabilities.get(row.name):
            services = {route.service for tool in reached_by(snapshot, workflow) for route in tool.routes}
            yield from stop_notices(request, services=services, writes=bool(writes_of(snapshot, workflow)))
        yield from super().notices(request, row)

    def choices_for(self, name: str) -> Choices | None:
        return approver_choices() if name == "approvers" else super().choices_for(name)

    def document_from(self, form: forms.Form, row: Any) -> dict[str, Any]:
        """An unticked switch is the default, and not a waiver."""
        document = super().document_from(form, row)
        if document.get("requires_approval") is False and not (row and row.requires_approval is False):
            del document["requires_approval"]
        return document

    def sections(self, request: HttpRequest, row: Any, form: forms.Form | None) -> Iterator[tuple[Any, list[Line]]]:
        graph = self._graph_of(request) if form and form.is_bound else draw(Flow(vars(row))) if row else ""
        place = format_html('<div id="graph" data-url="{}">{}</div>', page_url(Workflow, "preview"), graph)
        for title, lines in super().sections(request, row, form):
            if title == self.fieldsets[1][0]:
                lines.insert(min(2, len(lines)), Line(label=_("Graph"), value=place))
            yield title, lines

    def render(self, request: HttpRequest, template: str, row: Any = None, **context: Any) -> HttpResponse:
        return super().render(request, "workflow" if template == "row" else template, row, **context)

    @admin.display(description=_("steps"))
    def step_count(self, workflow: Workflow) -> int:
        return len(workflow.steps or ())

    def _preview(self, request: HttpRequest) -> HttpResponse:
        require(is_admin(request.user))
        return JsonResponse({"html": self._graph_of(request)})

    def _graph_of(self, request: HttpRequest) -> str:
        """Draw the form as it stands, with whatever would keep it from being saved."""
        graph, problems = "", []
        try:
            typed = {name: value for name in _DRAWN_FROM if (value := _typed(request, name)) is not None}
            document = {"name": "new"} | typed
            if "steps" in document:
                raise_if_any(self.kind.problems(document))
                flow, known = Flow(document), current_snapshot().capabilities
                graph = draw(flow)
                raise_if_any(workflows.unknown_capabilities(flow, known.get, known.keys))
                raise_if_any(workflows.call_problems(request.POST.get("name", ""), flow, known.get))
        except InvalidInput as error:
            problems = list(error.problems)
        return render_to_string("workflows/preview.html", {"graph": graph, "problems": problems})


def _typed(request: HttpRequest, name: str) -> Any:
    try:
        return YamlField(required=False).clean(request.POST.get(name, ""))
    except forms.ValidationError as error:
        raise InvalidInput(Problem(name, error.messages[0])) from None


def can_run(row: Workflow) -> bool:
    return row.state in (Workflow.State.ACTIVE, Workflow.State.SHADOW)


def start_page(pages: KindAdmin, request: HttpRequest, object_id: str) -> HttpResponse:
    """Run now: an admin calls the workflow through the gate, as one of the agents."""
    require(is_admin(request.user))
    row, snapshot = pages.visible_row(request, object_id), current_snapshot()
    if not can_run(row):
        messages.error(request, _("A workflow that is a draft or disabled cannot be run. Make it active first."))
        return redirect(page_url(row, "change", row.pk))
    form = make_form(request, _fields(snapshot, row))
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
    to_fill = yaml_text(blank) if blank else ""
    optional: dict[str, Any] = {"required": False, "max_length": ID["maxLength"]}
    return {
        # Sending the form twice starts one run.
        "request_id": forms.RegexField("^[0-9a-f]{32}$", widget=forms.HiddenInput, initial=new_id()),
        "agent": SelectField(label=_("Agent"), choices=named_choices(snapshot.agents), initial=next(granted, None)),
        "user_id": TextField(
            label=_("End user"), help_text=_("For whom it runs, if anyone. They cannot approve its steps."), **optional
        ),
        "purpose": TextField(label=_("Purpose"), **optional),
        "params": YamlField(label=_("Parameters"), required=False, initial=to_fill, help_text=_("YAML or JSON.")),
    }


def _start(
    snapshot: Snapshot, row: Workflow, person: str, request_id: str, agent: str, params: Any, **context: str
) -> str:
    if not isinstance(params := {} if params is None else params, dict):
        raise invalid(gettext("Give the parameters' names with their values, such as order_id: A1."))
    raise_if_any(exact_json.value_problems(params))
    key = internal_key(snapshot.agents[agent])
    stated = {name: value for name, value in context.items() if value}
    call = CallRequest(row.name, params, stated, f"console:{request_id}", background=True, started_by=person)
    return gate.submit(snapshot, Caller(key.agent, key), call).envelope["task_id"]
