"""The list of tools with its bulk actions, a tool's settings, and its versions."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice, pairwise
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.loader import render_to_string
from django.urls import URLPattern, path, reverse
from django.utils.translation import gettext, ngettext
from django.utils.translation import gettext_lazy as _
from unfold.widgets import UnfoldAdminSelectWidget

from reach_base.pages.display import badge, moment, page_url, tool_url
from reach_base.pages.forms import problems_as_message
from reach_base.pages.lists import badge_column, computed
from reach_base.pages.views import require
from reach_base.problems import InvalidInput, invalid
from registry.admin import bulk
from registry.admin.base import author_of, person_of, preview_write, report_outcome, write_if_confirmed
from registry.admin.differences import Labeller, diff_table
from registry.admin.drafts import Draft, standing_badges
from registry.admin.fields import approver_choices
from registry.admin.kinds import ROUTE_HELP, KindAdmin, adapter_help
from registry.admin.links import access_check_link, stop_links, stop_notices
from registry.admin.services import service_filter
from registry.changes import Outcome, roll_back, visible_versions
from registry.lifecycle.bulk import Fields, Tally, edit_tools
from registry.lifecycle.stages import Standing, standings
from registry.manifests.kinds import KINDS, kind_of, resilience, shaping
from registry.manifests.kinds.base import Document
from registry.models import Action, Capability, CapabilityVersion, Pause, Person, Proposal, Workflow
from registry.proposals.scope import visible_proposals
from registry.roles import is_admin
from registry.snapshot import CapabilityEntry
from registry.version import changing_registry

# The rest are on the page of versions.
VERSIONS_SHOWN = 5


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
    choices = {
        "approvers": approver_choices,
        "action": lambda: [("", _("Automatic: read for HTTP GET and HEAD, else write")), *Action.choices],
    }
    help_texts = {
        "tags": _("One a line."),
        "input_schema": _("The parameters, as a JSON Schema in YAML or JSON."),
        "endpoint_config": adapter_help(
            _(
                'YAML or JSON, such as {service: crm, method: GET, path: "/orders/{order_id}"}: a service, and the '
                "settings of its adapter. For several routes give a list, best first."
            ),
            lambda adapter: {adapter.name: adapter.endpoint_schema},
            {_("any route"): ROUTE_HELP},
        ),
        "action": _("Decides which grants apply. A read may be retried; a write is sent at most once."),
        "triggers": _(
            "Requests to route straight here, such as [{keywords: [order, status]}, "
            "{pattern: 'order (?P<order_id>A[0-9]+)'}]. A named group fills in that parameter."
        ),
        "rename": _("New names for the service's fields, such as {cust.tel: phone}. The settings below use those."),
        "output_schema": _("A JSON Schema that each reply must fit, once renamed."),
        "mask": _("What models must not see, such as [customer.phone, {preset: emails}, {pattern: 'ACC-[0-9]+'}]."),
        "summary_fields": _("The only fields to show, one a line, such as items.sku. Blank shows all."),
        "sensitivity": _("Raises the risk score. Financial and restricted also need approval by default."),
        "purposes": _("What it is meant for, one a line. A call with another purpose, or none, scores a higher risk."),
        "approvers": _("With none ticked, those of its services decide, or else any approver. Admins always may."),
        "quorum": _("How many different people must approve. One rejection is enough."),
    }

    stage = computed(_("state"), lambda capability: standing_badges(capability.standing), ordering="state")
    services = computed(_("services"), lambda capability: ", ".join(_services_of(capability)))

    def get_actions(self, request: HttpRequest) -> dict[str, Any]:
        deletion = super().get_actions(request)
        if not deletion:  # Whoever may delete a tool may edit it.
            return {}
        if is_admin(request.user):
            actions = {name: bulk.action(name, edit, _edit, may_waive=True) for name, edit in bulk.EDITS.items()}
            return actions | deletion
        edits = {"send": bulk.SEND, **bulk.EDITS}
        return {name: bulk.action(name, edit, _edit, edit.for_owners) for name, edit in edits.items()} | deletion

    def row_url(self, row: Capability) -> str:
        return tool_url(row.name)

    def prepare_list(self, request: HttpRequest, changelist: Any) -> None:
        person = person_of(request)
        found = standings(person, (row.name for row in changelist.result_list))
        for row in changelist.result_list:
            row.standing = found.get(row.name) or Standing(row.name, row, None)
        new = visible_proposals(person).filter(status__in=Proposal.OPEN, section="capabilities", row_id=None)
        changelist.has_new_proposals = new.exists()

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
        """Redirect a workflow to its own page, so that links to a tool need not know which it is."""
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
        if name == "requires_approval":
            return bulk.APPROVAL[row.requires_approval]
        return super().value_of(request, row, name)

    def form_fields(self, request: HttpRequest, row: Capability | None) -> dict[str, forms.Field]:
        fields = super().form_fields(request, row)
        shown = Draft(request, self.kind, row).values
        # Otherwise changing GET to POST would leave a write that is retried and that read grants allow.
        if row and "action" in fields and self._reads_by_default(row, shown):
            fields["action"].initial = ""
        if "requires_approval" in fields:
            present = shown.get("requires_approval")
            may_waive = present is False or is_admin(request.user)
            offered = [value for value in bulk.APPROVAL if value is not False or may_waive]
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

    @admin.display(description=_("approval"))
    def approval(self, capability: Capability) -> str:
        if capability.requires_approval is False:
            return badge("waived", _("Waived"))
        if capability.requires_approval or CapabilityEntry.of(capability).held_by_default:
            return ngettext("%d person", "%d people", capability.quorum) % capability.quorum
        return ""

    def _reads_by_default(self, row: Capability, shown: Document) -> bool:
        """Whether the tool is a read only because its endpoint implies that."""
        request = {name: shown[name] for name in ("action", "endpoint_config")}
        document = self.kind.with_defaults(self.kind.document(row)) | request
        return document.pop("action") == Action.READ and self.kind.matches(row, document)


def recent_versions(person: Person, row: Capability) -> str:
    """Render the newest versions, each with what it changed."""
    kind = KINDS["workflows" if row.steps else "capabilities"]
    newest = list(islice(visible_versions(person, row), VERSIONS_SHOWN + 1))
    documents, labeller = [kind.with_defaults(version.document) for version in newest], Labeller(kind)
    changes = [labeller.differences(older, newer) for newer, older in pairwise(documents)]
    rows = [
        (version, moment(version.created_at), changed)
        for version, changed in zip(newest[:VERSIONS_SHOWN], [*changes, []], strict=False)
    ]
    return render_to_string("console/versions.html", {"rows": rows})


def versions_page(pages: KindAdmin, request: HttpRequest, object_id: str) -> HttpResponse:
    row = pages.visible_row(request, object_id)
    versions = {str(version.number): version for version in visible_versions(person_of(request), row)}
    numbers = list(versions)
    try:
        old = versions[request.GET.get("from", numbers[:2][-1])]
        new = versions[request.GET.get("to", numbers[0])]
    except KeyError:
        raise Http404 from None
    may_change = pages.has_change_permission(request, row)
    if request.method == "POST":
        require(may_change)
        with problems_as_message(request):
            return _roll_back(request, row, new)
    context: dict[str, Any] = {
        "title": _("Versions of %(name)s") % {"name": row},
        "versions": versions.values(),
        "old": old,
        "new": new,
        "difference": diff_table(pages.kind, old.document, new.document),
        # Only where the table shows just what rolling back would do.
        "may_roll_back": may_change and old.number == row.version and new != old,
        "may_change": may_change,
    }
    if context["may_roll_back"] and is_admin(request.user):
        with suppress(InvalidInput):  # It is reported when the button is pressed.
            context["preview"] = preview_write(partial(roll_back, author_of(request), row, new.number))[1]
    return pages.render(request, "compare", row, **context)


def _roll_back(request: HttpRequest, row: Capability, version: CapabilityVersion) -> HttpResponse:
    def write() -> Outcome:
        with changing_registry():
            present = Capability.objects.filter(pk=row.pk).values_list("version", flat=True).first()
            if request.GET.get("from") != str(present):
                raise invalid(gettext("It has changed since you opened this page. Compare again."))
            return roll_back(author_of(request), row, version.number)

    outcome = write_if_confirmed(request, write)
    if outcome.changes:
        text = _("Restored the wording of version %d.") if outcome.proposals else _("Rolled back to version %d.")
        messages.success(request, text % version.number)
    elif not outcome.proposals:
        messages.info(request, _("Nothing was changed."))
    report_outcome(request, outcome)
    return redirect(page_url(row, "change", row.pk))
