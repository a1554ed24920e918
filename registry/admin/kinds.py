"""The pages of a manifest kind, with their help. A form edits the row's entry, and `apply_changes` writes it."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.contrib.admin.utils import flatten_fieldsets
from django.db.models import Model, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.loader import render_to_string
from django.utils.functional import lazy
from django.utils.html import format_html
from django.utils.safestring import SafeString
from django.utils.text import Truncator, capfirst
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from reach_base import exact_json
from reach_base.pages.display import badge, link, page_url, row_link
from reach_base.pages.lists import computed
from reach_base.pages.views import require
from reach_base.problems import InvalidInput, Problem, raise_if_any
from registry.access.ownership import owned_teams
from registry.adapters import adapter_class
from registry.adapters.base import Adapter
from registry.admin.base import (
    SEEN,
    EditableAdmin,
    Preview,
    Unconfirmed,
    author_of,
    confirmation_page,
    notes_of,
    person_of,
    preview_write,
    report_outcome,
    write_if_confirmed,
)
from registry.admin.differences import field_table
from registry.admin.drafts import Draft, review_notices
from registry.admin.fields import Choices, field_for, has_parts, implied_choices, is_list_of_texts
from registry.admin.links import is_stopped, stopped_badge
from registry.changes import Item, Outcome, apply_changes
from registry.lifecycle import authoring
from registry.manifests.kinds import kind_of
from registry.manifests.kinds.base import Document, Kind
from registry.manifests.labels import titled_fields
from registry.models import Proposal, Service
from registry.proposals.entries import open_proposals
from registry.roles import is_admin

SHARED_HELP: dict[str, Any] = {
    "name": _("Letters, digits, _ and -. It cannot be changed later."),
    "rate_limit": _("Such as {capacity: 20, refill_per_sec: 5}: bursts of 20, then 5 a second. Blank is no limit."),
    "limits": _("How many calls may run, wait and be queued, such as {running: 100, waiting: 100, queued: 500}."),
    "health_check": _("Such as {path: /healthz, interval_sec: 30}, or {} for a database."),
    "adaptive_timeout": _("For reads: cuts a slow attempt short and retries. Such as {min_ms: 200, max_ms: 5000}."),
    "retry_later_sec": _("For background calls that have run out of retries: the delays, such as [30, 300, 1800]."),
    "fallback": _("For reads, when every route has failed: {capability: NAME} of another read, or {value: ...}."),
}
_ROUTE_OPTIONS = {
    "priority": _("Lower is tried first. Left out, it is the route's place in the list."),
    "success_when": _('A condition on the reply, such as "result.code == 0". If false, the service has refused.'),
    "fault_when": _("A condition on the reply. If true, the service has failed, as with a 5xx."),
    "job": _(
        "For a service that answers with a job to ask after: {params: {id: job.id}, poll: {path: '/jobs/{id}'}, "
        "done_when: ...}, and optionally failed_when, interval_sec and timeout_sec. Without params and poll, "
        "the reply's Location is asked."
    ),
}
ROUTE_HELP = {"properties": {name: {"description": text} for name, text in _ROUTE_OPTIONS.items()}}


class KindAdmin(EditableAdmin):
    """The pages of one manifest kind. Each property of its schema that `fieldsets` names gets a suitable field."""

    actions = ("delete_selected",)
    search_fields: tuple[str, ...] = ("name", "description")
    labels: dict[str, Any] = {}
    help_texts: dict[str, Any] = {}
    # For a field whose choices are not in its schema: a function that returns them.
    choices: dict[str, Callable[[], Choices]] = {}
    # Whether a note about a change is reason enough to show it before saving, even if nobody's access changes.
    previews_notes = False
    # For a kind that has an emergency stop: its scope.
    stop_scope = ""

    summary = computed(_("description"), lambda row: Truncator(row.description).chars(70))

    @cached_property
    def kind(self) -> Kind[Any]:
        return kind_of(self.model)

    def choices_for(self, name: str) -> Choices | None:
        if name in self.choices:
            return self.choices[name]()
        return implied_choices(self._rules[name], self._columns.get(name))

    def document_from(self, form: forms.Form, row: Any) -> Document:
        """Return the stored entry with the form's changes, so that whatever the form does not show is kept."""
        document = self.kind.document(row) if row else {}
        for name in form.changed_data if row else form.fields:
            if name in self._rules:
                document[name] = form.cleaned_data[name]
        return {name: value for name, value in document.items() if value not in (None, "")}

    def guided_url(self, row: Any) -> str:
        """Return the guided form in which owners edit the row's nested fields, or add an entry if it is None."""
        return ""

    def add_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        if not is_admin(request.user) and self.has_add_permission(request):
            return redirect(self.guided_url(None))
        return super().add_view(request, *args, **kwargs)

    def goes_with(self, row: Any) -> Iterable[Any]:
        """Return what deleting the row also removes, other than manifest entries."""
        return ()

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        return self.kind.visible_to(person_of(request))

    def has_add_permission(self, request: HttpRequest) -> bool:
        return is_admin(request.user) or (self.kind.open_to_owners and owned_teams(person_of(request)).exists())

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return bool(self._editable_names(request, adding=False)) and self.has_delete_permission(request, obj)

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        owned = self.kind.owned_by(person_of(request))
        return is_admin(request.user) or (owned.filter(pk=obj.pk) if obj else owned).exists()

    def state_of(self, row: Any) -> Any:
        return self.kind.state(row)

    def history_subject(self, row: Any) -> str:
        return f"{self.kind.label} {self.kind.name_of(self._values(row))}"

    def notices(self, request: HttpRequest, row: Any) -> Iterator[Any]:
        editable = self.has_change_permission(request, row)
        if self.kind.open_to_owners:
            yield from review_notices(request, self.kind, row, editable)
        if row.from_manifest and editable:
            yield _("This came from a manifest. Applying that manifest again will undo changes made here.")

    def label_of(self, name: str) -> Any:
        if self.kind.open_to_owners and name in self._rules and has_parts(self._rules[name]):
            return self._titled[name]["title"]
        return self.labels.get(name) or super().label_of(name)

    def value_of(self, request: HttpRequest, row: Any, name: str) -> Any:
        if name not in self._rules:
            return super().value_of(request, row, name)
        if self._rules[name].get("writeOnly"):
            return None
        if self.kind.open_to_owners and has_parts(self._rules[name]):
            return self._parts_of(request, row, name)
        value = super().value_of(request, row, name) if name in self._columns else self._values(row).get(name)
        if isinstance(value, Model):
            may_open = request.user.has_perm(f"{value._meta.app_label}.view_{value._meta.model_name}")
            return row_link(value) if may_open else str(value)
        return ", ".join(value or ()) if is_list_of_texts(self._rules[name]) else value

    def form_fields(self, request: HttpRequest, row: Any) -> dict[str, forms.Field]:
        draft = Draft(request, self.kind, row)
        fields = self.seen_field(row) | draft.hidden_fields()
        for name in self._editable_names(request, adding=row is None):
            choices = self.choices_for(name) if (own := draft.choices_for(name)) is None else own
            # The page's own help, or else the help that the guided form gives.
            help_text = self.help_texts.get(name) or SHARED_HELP.get(name) or self._titled[name].get("description", "")
            words = {"label": self.label_of(name), "help_text": help_text}
            required = name in self.kind.schema["required"]
            fields[name] = field_for(self._rules[name], draft.values.get(name), choices, required=required, **words)
        return fields

    def render(self, request: HttpRequest, template: str, row: Any = None, **context: Any) -> HttpResponse:
        if template == "row" and not is_admin(request.user):
            context |= {"submit_label": _("Send for review"), "may_save_draft": True}
        return super().render(request, template, row, **context)

    def submit(self, request: HttpRequest, form: forms.Form, row: Any) -> HttpResponse:
        draft = Draft(request, self.kind, row)
        document = draft.completed(form, self.document_from(form, row))
        raise_if_any(self.kind.problems(document))
        complete = self.kind.with_defaults(document)
        name = self.kind.name_of(complete)

        @contextmanager
        def unchanged_since_opened() -> Iterator[None]:
            with self.editing(request, form, row):
                if row is None and name in self.kind.existing([complete]):
                    field = "name" if "name" in self.kind.identity else ""
                    message = _("This %(kind)s already exists.") % {"kind": self.opts.verbose_name}
                    raise InvalidInput(Problem(field, message))
                draft.check_current(form, name)
                yield

        # An admin's entry is written as it is, even if it says that the tool is a draft.
        as_it_is = "as_draft" in request.POST or is_admin(request.user)
        step = authoring.save_draft if as_it_is else authoring.send_for_review
        write = partial(step, author_of(request), [Item(self.kind, document)], unchanged_since_opened)
        try:
            outcome = write_if_confirmed(request, write, self.previews_notes)
        except Unconfirmed as asked:
            return confirmation_page(self, request, row, form, asked)
        if outcome.changes:
            messages.success(request, _("Saved %(kind)s %(name)s.") % {"kind": self.opts.verbose_name, "name": name})
        elif not (outcome.proposals or outcome.drafts):
            messages.info(request, _("Nothing was changed."))
        for change in outcome.changes:
            if change.after is None:
                messages.warning(request, _("Also removed %(label)s %(name)s.") % vars(change))
            elif (change.label, change.name) != (self.kind.label, name):
                messages.warning(request, _("Also added %(label)s %(name)s.") % vars(change))
        return self._finish(request, outcome)

    def delete_view(self, request: HttpRequest, object_id: str, extra_context: Any = None) -> HttpResponse:
        require(self.has_delete_permission(request))
        row = self.visible_row(request, object_id)
        require(self.has_delete_permission(request, row))
        return self._delete(request, [row.pk], confirmed=request.method == "POST", row=row)

    @admin.action(description=_("Delete selected"), permissions=["delete"])
    def delete_selected(self, request: HttpRequest, rows: QuerySet[Any]) -> HttpResponse:
        return self._delete(request, list(rows.values_list("pk", flat=True)), confirmed="confirmed" in request.POST)

    @admin.display(description=_("status"), ordering="enabled")
    def switch(self, row: Any) -> str:
        if row.enabled and self.stop_scope and is_stopped(self.stop_scope, row.name):
            return stopped_badge()
        return badge("enabled", _("Enabled")) if row.enabled else badge("disabled", _("Disabled"))

    def _delete(self, request: HttpRequest, ids: list[int], confirmed: bool, row: Any = None) -> HttpResponse:
        """Show all that a deletion removes and what it does to access, or carry it out once confirmed."""
        rows = self.kind.rows().filter(pk__in=ids)

        def delete(dry_run: bool = False) -> Outcome:
            # A fresh queryset, which `apply_changes` reads once it holds the lock.
            return apply_changes(author_of(request), delete=rows.all(), dry_run=dry_run)

        try:
            if is_admin(request.user):
                outcome, preview = preview_write(delete)
            else:
                outcome = delete(dry_run=True)
                preview = Preview(notes=notes_of(outcome))
            is_outdated = preview.lines and SEEN in request.POST and not preview.was_seen(request)
            if confirmed and not is_outdated:
                return self._deleted(request, delete())
        except InvalidInput as error:
            reasons = [capfirst(str(problem)) for problem in error.problems]
            return self.render(request, "confirm", row, title=_("Cannot delete"), items=reasons, refused=True)
        names = [f"{change.label} {change.name}" for change in outcome.changes if change.after is None]
        question = _("All of this will be deleted for good. The history keeps its entries.")
        if outcome.proposals:
            names = [f"{each.label} {each.name}" for each in outcome.proposals]
            question = _("This is sent for review. Once it is published, all of this is deleted for good.")
        notices = [_("This also adds %(label)s %(name)s.") % vars(each) for each in outcome.changes if each.after]
        if is_outdated:
            notices.insert(0, gettext("Nothing was deleted, because what this does to access has changed meanwhile."))
        items = [*names, *(item for doomed in rows for item in self.goes_with(doomed))]
        context = {"items": items, "notices": notices, "preview": preview, "selected": ids}
        return self.render(request, "confirm", row, title=_("Delete"), question=question, **context)

    def _deleted(self, request: HttpRequest, outcome: Outcome) -> HttpResponse:
        if not outcome.proposals:
            names = [f"{change.label} {change.name}" for change in outcome.changes if change.after is None]
            text = Truncator(", ".join(names) or gettext("nothing")).chars(300)
            messages.success(request, _("Deleted %(names)s.") % {"names": text})
        for change in outcome.changes:
            if change.after:
                messages.warning(request, _("Also added %(label)s %(name)s.") % vars(change))
        return self._finish(request, outcome)

    def _finish(self, request: HttpRequest, outcome: Outcome) -> HttpResponse:
        report_outcome(request, outcome)
        return redirect(page_url(Proposal if outcome.proposals or outcome.drafts else self.model, "changelist"))

    def _editable_names(self, request: HttpRequest, adding: bool) -> list[str]:
        names = [name for name in flatten_fieldsets(self.fieldsets) if name in self._rules]
        if not is_admin(request.user):
            reserved = self.kind.admin_fields | (set() if adding else {"team"})
            reserved |= {name for name in names if has_parts(self._rules[name])}
            names = [name for name in names if self.kind.open_to_owners and name not in reserved]
        return names if adding else [name for name in names if name not in (*self.kind.identity, *self.readonly_fields)]

    def _parts_of(self, request: HttpRequest, row: Any, name: str) -> str:
        """Show a nested field as labelled values. An owner sees what they have proposed, as in their form."""
        if not self.has_change_permission(request, row):
            return field_table(self.kind, self._values(row), name)
        table = field_table(self.kind, Draft(request, self.kind, row).values, name)
        text = _("Change it in the guided form") if table else _("Set it in the guided form")
        return format_html("{}{}", table, link(self.guided_url(row), text))

    def _values(self, row: Any) -> Document:
        return self.kind.with_defaults(self.kind.document(row))

    @cached_property
    def _rules(self) -> Document:
        return self.kind.schema["properties"]

    @cached_property
    def _titled(self) -> Document:
        return titled_fields(self.kind)

    @cached_property
    def _columns(self) -> dict[str, Any]:
        return {field.name: field for field in self.opts.fields}


def adapters_in_use() -> list[type[Adapter]]:
    """Return the adapters of published or proposed services. Loading the others would import every driver."""
    proposed = open_proposals().filter(section="services").values_list("document", flat=True)
    names = {*Service.objects.values_list("adapter", flat=True), *(entry["adapter"] for entry in proposed if entry)}
    return [adapter for adapter in map(adapter_class, sorted(names)) if not adapter.unavailable]


def _render_adapter_help(
    introduction: Any, schemas_of: Callable[[type[Adapter]], dict[str, Document]], shared: Any = None
) -> str:
    titled = [pair for adapter in adapters_in_use() for pair in schemas_of(adapter).items()]
    # Adapters that use HTTP share its credentials' schemas.
    schemas = {id(schema): schema for _title, schema in titled}.values()
    groups = [
        (", ".join(title for title, each in titled if each is schema), list(settings_of(schema))) for schema in schemas
    ]
    groups += [(title, list(settings_of(schema))) for title, schema in (shared or {}).items()]
    return render_to_string("console/adapter_help.html", {"introduction": introduction, "groups": groups})


# Lazy, so that a process which shows no form loads no driver for it.
adapter_help = lazy(_render_adapter_help, SafeString)


def settings_of(schema: Document, prefix: str = "") -> Iterator[Document]:
    """Yield a row of help for each setting in a schema, at any depth."""
    for name, rule in schema.get("properties", {}).items():
        yield {
            "name": prefix + name,
            "required": name in schema.get("required", ()),
            "description": rule.get("description", ""),
            "choices": rule.get("enum", ()),
            "default": exact_json.dumps_text(rule["default"]).strip('"') if "default" in rule else "",
        }
        yield from settings_of(rule, f"{prefix}{name}.")
        if isinstance(inner := rule.get("items"), dict):
            yield from settings_of(inner, f"{prefix}{name}[].")
        if isinstance(inner := rule.get("additionalProperties"), dict):
            yield from settings_of(inner, f"{prefix}{name}.<name>.")
