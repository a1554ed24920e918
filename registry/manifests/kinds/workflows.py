from collections.abc import Iterator
from functools import cache, partial

from django.db.models import QuerySet

from reach_base.problems import Problem
from reach_base.schemas import closed, object_schema
from registry.access.approvers import approver_prefetches, named_approvers
from registry.manifests.kinds import flows
from registry.manifests.kinds.base import Document, Kind, Misfit, Writing, all_names
from registry.manifests.kinds.capabilities import CapabilityKind, input_problems, new_version, require_free_name
from registry.manifests.kinds.people import set_approvers
from registry.models import Action, Capability, Workflow
from registry.snapshot import CapabilityEntry
from registry.snapshot.flows import Flow

_AS_FOR_CAPABILITIES = CapabilityKind.schema["properties"]
_DESCRIBING = ("name", "description", "tags", "examples", "state", "visibility", "input_schema")
_GOVERNING = (
    *("permission_required", "max_output_size", "sensitivity", "purposes"),
    *("requires_approval", "approvers", "quorum", "approval_expires_sec", "rate_limit", "repeat_window_sec"),
)


class WorkflowKind(Kind[Workflow]):
    section = "workflows"
    label = "workflow"
    model = Workflow
    schema = object_schema(
        {
            **{name: _AS_FOR_CAPABILITIES[name] for name in _DESCRIBING},
            **flows.FIELDS,
            "timeout_ms": _AS_FOR_CAPABILITIES["timeout_ms"] | {"default": flows.DEFAULT_TIMEOUT_MS},
            **{name: _AS_FOR_CAPABILITIES[name] for name in _GOVERNING},
        },
        *("name", "steps"),
    )
    columns = tuple(name for name in schema["properties"] if name != "approvers")

    def rows(self) -> QuerySet[Workflow]:
        return Workflow.objects.filter(steps__isnull=False).prefetch_related(*approver_prefetches(Capability))

    def check(self, document: Document) -> list[Problem]:
        if problems := list(input_problems(document)):
            return problems
        return flows.own_problems(document, flows.declared_fields(closed(document["input_schema"])))

    def related_values(self, row: Workflow) -> Document:
        return {"approvers": named_approvers(row)}

    def save(self, row: Workflow, document: Document, writing: Writing) -> None:
        require_free_name(row, document["name"])
        row.action = Action.EXECUTE
        super().save(row, document, writing)
        # Guardian's permissions are those of the table's own model.
        set_approvers(Capability.objects.get(pk=row.pk), document["approvers"], writing)

    def after_change(self, row: Workflow, writing: Writing) -> None:
        new_version(row, self.document(row), writing.author.name)

    def misfits(self) -> Iterator[Misfit]:
        """A workflow is never dropped for you, so what it calls cannot be removed from under it."""

        @cache
        def find(name: str) -> CapabilityEntry | None:
            row = Capability.objects.filter(name=name).first()
            return CapabilityEntry.of(row) if row else None

        for row in self.rows().prefetch_related(None):
            flow, known = Flow(vars(row)), partial(all_names, Capability)
            for problem in flows.unknown_capabilities(flow, find, known) or flows.fit_problems(row.name, flow, find):
                yield Misfit(row, problem, removable=False)
