from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from django import forms
from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import URLPattern, path, reverse
from django.utils.translation import gettext_lazy as _
from django.utils.translation import ngettext
from unfold.widgets import UnfoldAdminSelectWidget

from reach_base.pages.display import badge, page_url, tool_url
from reach_base.pages.lists import badge_column
from registry.admin import bulk
from registry.admin.base import access_check_link, author_of, person_of, stop_links, stop_notices
from registry.admin.drafts import Draft, standing_badges
from registry.admin.fields import Choices, approver_choices
from registry.admin.help_texts import ROUTE_HELP, adapter_help
from registry.admin.kinds import KindAdmin
from registry.admin.services import service_filter
from registry.admin.versions import recent_versions, versions_page
from registry.lifecycle.bulk import Fields, Tally, edit_tools
from registry.lifecycle.stages import Standing, standings
from registry.manifests.kinds import kind_of, resilience, shaping
from registry.manifests.kinds.base import Document
from registry.models import Action, Capability, Pause, Proposal, Workflow
from registry.proposals.scope import visible_proposals
from registry.roles import is_admin
from registry.snapshot import CapabilityEntry


def _edit(request: HttpRequest, chosen: Sequence[tuple[int, str]], edit: bulk.Edit, fields: Fields) -> Tally:
    return edit_tools(author_of(request), [name for _pk, name in chosen], fields, edit.sends)


def _services_of(capability: Capability) -> list[str]:
    return list(dict.fromkeys(route.service.name for route in capability.routes.all()))


@admin.register(Capability)
class CapabilityAdmin(KindAdmin):
    introduction = _("The tools that agents can call, each carried out by one or more services.")
    list_display = (
        *("name", "summary", "services"),
        *(badge_column("action", _("action")), "stage", "approval", "version"),
    )
    list_filter = (service_filter("routes__service__name"), "state", "action", "sensitivity")
    list_before_template = "reviews/above_tools.html"
    show_full_result_count = False
    search_fields = ("name", "description", "tags")
    fieldsets = (
        (None, {"fields": ("name", "description", "examples", "triggers", "tags", "state", "visibility")}),
        (_("What it does"), {"fields": ("input_schema", "send_defaults", "endpoint_config", "action")}),
        (_("Behaviour"), {"fields": ("permission_required", "idempotent", "timeout_ms", "retries")}),
        (_("Result"), {"fields": tuple(shaping.CAPABILITY_FIELDS)}),
        (_("Risk"), {"fields": ("sensitivity", "purposes")}),
        (_("Approval"), {"fields": ("requires_approval", "approvers", "quorum", "approval_expires_sec")}),
        (_("Limits and failures"), {"fields": tuple(resilience.CAPABILITY_FIELDS)}),
        (_("Versions"), {"fields": ("versions",)}),
    )
    labels = {"approvers": _("Approvers"), "versions": _("What changed")}
    help_texts = {
        "description": _("Models choose a tool by this. Say when to use it, and what it changes."),
        "tags": _("One a line."),
        "visibility": _("Who finds it in the catalogue. Grants alone decide which agents may call it."),
        "input_schema": _("The parameters, as a JSON Schema in YAML or JSON."),
        "send_defaults": _("Sends a parameter's default when it is left out. Off if the service applies its own."),
        "endpoint_config": adapter_help(
            _(
                'YAML or JSON, such as {service: crm, method: GET, path: "/orders/{order_id}"}: a service, and the '
                "settings of its adapter. For several routes give a list, best first."
            ),
            lambda adapter: {adapter.name: adapter.endpoint_schema},
            {_("any route"): ROUTE_HELP},
        ),
        "action": _("Decides which grants apply. A read may be retried; a write is sent at most once."),
        "permission_required": _("Lets one grant, to label:NAME, cover every capability with this label."),
        "idempotent": _("Only if sending the same write twice does no harm."),
        "examples": _("Requests that it answers, as a user would put them, one a line."),
        "triggers": _(
            "Requests to route straight here, such as [{keywords: [order, status]}, "
            "{pattern: 'order (?P<order_id>A[0-9]+)'}]. A named group fills in that parameter."
        ),
        "rename": _("New names for the service's fields, such as {cust.tel: phone}. The settings below use those."),
        "output_schema": _("A JSON Schema that each reply must fit, once renamed."),
        "mask": _("What models must not see, such as [customer.phone, {preset: emails}, {pattern: 'ACC-[0-9]+'}]."),
        "summary_fields": _("The only fields to show, one a line, such as items.sku. Blank shows all."),
        "summary_template": _("One line about the result, such as: Order {id} has {#items} items."),
        "max_output_size": _("Bytes of a result that a model is shown. Blank uses the gateway's limit."),
        "sensitivity": _("Raises the risk score. Financial and restricted also need approval by default."),
        "purposes": _("What it is meant for, one a line. A call with another purpose, or none, scores a higher risk."),
        "approvers": _("With none ticked, those of its services decide, or else any approver. Admins always may."),
        "quorum": _("How many different people must approve. One rejection is enough."),
        "approval_expires_sec": _("Blank uses the gateway's setting, which is an hour unless changed."),
    }

    def get_actions(self, request: HttpRequest) -> dict[str, Any]:
        deletion = super().get_actions(request)
        if not deletion:  # Whoever may delete a tool may edit it.
            return {}
        if is_admin(request.user):
            return {
                name: bulk.action(name, edit, _edit, may_waive=True) for name, edit in bulk.EDITS.items()
            } | deletion
        edits = {"send": bulk.SEND, **bulk.EDITS}
        return {name: bulk.action(name, edit, _edit, edit.for_owners) for name, edit in edits.items()} | deletion

    def get_changelist_instance(self, request: HttpRequest) -> Any:
        listing, person = super().get_changelist_instance(request), person_of(request)
        found = standings(person, (row.name for row in listing.result_list))
        for row in listing.result_list:
            row.standing = found.get(row.name) or Standing(row.name, row, None)
        listing.url_for_result = lambda row: tool_url(row.name)
        listing.has_new_proposals = (
            visible_proposals(person).filter(status__in=Proposal.OPEN, section="capabilities", row_id=None).exists()
        )
        return listing

    def notices(self, request: HttpRequest, row: Capability) -> Iterator[Any]:
        yield from stop_notices(request, services=_services_of(row), writes=row.action != Action.READ)
        for standing in standings(person_of(request), [row.name]).values():
            yield from filter(None, [standing.why_not_callable])
        yield from super().notices(request, row)

    def guided_url(self, row: Capability | None) -> str:
        return reverse("register:tool", args=[row.name]) if row else reverse("register:start")

    def links(self, request: HttpRequest, row: Capability) -> list[tuple[Any, str]]:
        versions = (_("Versions"), page_url(row, "versions", row.pk))
        guided = self.guided_url(row) if self.has_change_permission(request, row) else ""
        checks = access_check_link(request, _("Can an agent do this?"), capability=row.name)
        return [
            (_("Overview"), tool_url(row.name)),
            (_("Guided form and test"), guided),
            *checks,
            versions,
            *stop_links(request, Pause.Scope.SERVICE, _services_of(row)),
        ]

    def change_view(self, request: HttpRequest, object_id: str, *args: Any, **kwargs: Any) -> HttpResponse:
        """Links to a tool need not know whether it is a workflow."""
        workflows = kind_of(Workflow).visible_to(person_of(request))
        if object_id.isdecimal() and len(object_id) < 19 and workflows.filter(pk=object_id).exists():
            return redirect(page_url(Workflow, "change", object_id))
        return super().change_view(request, object_id, *args, **kwargs)

    def get_urls(self) -> list[URLPattern]:
        view = self.admin_site.admin_view(partial(versions_page, self))
        return [path("<object_id>/versions/", view, name="registry_capability_versions"), *super().get_urls()]

    def value_of(self, request: HttpRequest, row: Capability, name: str) -> Any:
        if name == "versions":
            return recent_versions(person_of(request), row)
        return (
            bulk.APPROVAL[row.requires_approval]
            if name == "requires_approval"
            else super().value_of(request, row, name)
        )

    def choices_for(self, name: str) -> Choices | None:
        if name == "approvers":
            return approver_choices()
        if name != "action":
            return super().choices_for(name)
        return [("", _("Automatic: read for HTTP GET and HEAD, else write")), *Action.choices]

    def form_fields(self, request: HttpRequest, row: Capability | None) -> dict[str, forms.Field]:
        fields = super().form_fields(request, row)
        shown = Draft(request, self.kind, row).values
        # Otherwise changing GET to POST would leave a write that is retried and that read grants allow.
        if row and "action" in fields and self._reads_by_default(row, shown):
            fields["action"].initial = ""
        if "requires_approval" in fields:
            present = shown.get("requires_approval")
            offered = [
                value for value in bulk.APPROVAL if value is not False or present is False or is_admin(request.user)
            ]
            choices = [("" if value is None else str(value), bulk.APPROVAL[value]) for value in offered]
            fields["requires_approval"] = forms.NullBooleanField(
                label=self.label_of("requires_approval"),
                required=False,
                initial=present,
                widget=UnfoldAdminSelectWidget(choices=choices),
            )
        return fields

    def document_from(self, form: forms.Form, row: Capability | None) -> Document:
        document = super().document_from(form, row)
        if form.cleaned_data.get("action") == "":
            document.pop("action", None)
        return document

    def goes_with(self, row: Capability) -> Iterator[Any]:
        text = ngettext("%(count)d version of %(name)s", "%(count)d versions of %(name)s", row.version)
        yield text % {"count": row.version, "name": row}

    @admin.display(description=_("state"), ordering="state")
    def stage(self, capability: Any) -> str:
        return standing_badges(capability.standing)

    @admin.display(description=_("services"))
    def services(self, capability: Capability) -> str:
        return ", ".join(_services_of(capability))

    @admin.display(description=_("approval"))
    def approval(self, capability: Capability) -> str:
        if capability.requires_approval is False:
            return badge("waived", _("Waived"))
        if capability.requires_approval or CapabilityEntry.of(capability).held_by_default:
            return ngettext("%d person", "%d people", capability.quorum) % capability.quorum
        return ""

    def _reads_by_default(self, row: Capability, shown: Document) -> bool:
        request = {name: shown[name] for name in ("action", "endpoint_config")}
        document = self.kind.with_defaults(self.kind.document(row)) | request
        return document.pop("action") == Action.READ and self.kind.matches(row, document)
