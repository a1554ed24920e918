"""Editing a workflow beside its graph, and starting it."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from django import forms
from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.template.loader import render_to_string
from django.urls import URLPattern, path
from django.utils.html import format_html
from django.utils.translation import gettext_lazy as _
from django.views.decorators.http import require_POST

from reach_base.pages.base import Line
from reach_base.pages.display import page_url, tool_url
from reach_base.pages.forms import YamlField
from reach_base.pages.lists import badge_column
from reach_base.problems import InvalidInput, Problem, raise_if_any
from registry.admin.base import access_check_link, stop_notices
from registry.admin.capabilities import CapabilityAdmin
from registry.admin.fields import Choices, approver_choices
from registry.admin.kinds import KindAdmin
from registry.admin.versions import versions_page
from registry.manifests.kinds import workflows
from registry.models import Workflow
from registry.roles import is_admin
from registry.snapshot import current_snapshot, reached_by, writes_of
from registry.snapshot.flows import Flow
from routing.workflows.admin.graph import drawn
from routing.workflows.admin.starting import can_run, start_page
from routing.workflows.models import Run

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
        (
            _("Approval of the whole run"),
            {"fields": ("requires_approval", "approvers", "quorum", "approval_expires_sec")},
        ),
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
        guarded = self.admin_site.admin_view
        return [
            path("preview/", guarded(require_POST(self._preview)), name="registry_workflow_preview"),
            path("<object_id>/run/", guarded(partial(start_page, self)), name="registry_workflow_run"),
            path("<object_id>/versions/", guarded(partial(versions_page, self)), name="registry_workflow_versions"),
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
        graph = self._graph_of(request) if form and form.is_bound else drawn(Flow(vars(row))) if row else ""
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
        if not is_admin(request.user):
            raise PermissionDenied
        return JsonResponse({"html": self._graph_of(request)})

    def _graph_of(self, request: HttpRequest) -> str:
        """Of the form as it stands, with whatever would keep it from being saved."""
        graph, problems = "", []
        try:
            document = {"name": "new"} | {
                name: value for name in _DRAWN_FROM if (value := _typed(request, name)) is not None
            }
            if "steps" in document:
                raise_if_any(self.kind.problems(document))
                flow, known = Flow(document), current_snapshot().capabilities
                graph = drawn(flow)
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
