"""What each operation of a description would become, given what the registry holds already."""

from dataclasses import dataclass, field, replace
from enum import StrEnum

from reach_base.exact_json import same
from registry.importers.drafts import CAPABILITIES, draft_of, entry_problem
from registry.importers.formats import Format
from registry.importers.holdings import Holdings
from registry.importers.merging import Conflict, merge
from registry.importers.names import alternatives, wanted_names
from registry.importers.operations import Description, Operation
from registry.importers.records import base_of, matched_records
from registry.manifests.kinds.base import Document
from registry.models import Capability, ImportedOperation, Route
from registry.proposals.entries import open_proposals


class Standing(StrEnum):
    NEW = "new"
    UNCHANGED = "unchanged"
    CHANGED = "changed"
    GONE = "gone"
    SKIPPED = "skipped"


@dataclass(frozen=True)
class Candidate:
    # Such as `GET /orders/{id}`. Operations are chosen by it.
    key: str
    standing: Standing
    name: str = ""
    alias: str = ""
    # Why it was skipped.
    reason: str = ""
    notes: list[str] = field(default_factory=list)
    # The manifest entry that importing would write, and the one that is there now.
    entry: Document = field(default_factory=dict)
    current: Document | None = None
    conflicts: list[Conflict] = field(default_factory=list)
    # The source's own draft, now and as of the last import.
    draft: Document = field(default_factory=dict)
    base: Document | None = None


class Planner:
    def __init__(self, holdings: Holdings, service: str, form: Format, description: Description, address: str) -> None:
        self._format = form
        self._holdings, self._service, self._title = holdings, service, description.title
        # Choosing another of the description's servers as the base URL imports that server's operations.
        servers = {operation.server for operation in description.operations}
        self._server = address if address and address in servers else description.base_url
        self._wanted = wanted_names(description.operations)
        in_service = set(Route.objects.filter(service__name=service).values_list("capability__name", flat=True))
        live = set(Capability.objects.values_list("name", flat=True))
        asked = dict(open_proposals().filter(section=CAPABILITIES.section).values_list("name", "services"))
        in_service |= {name for name, services in asked.items() if service in services}
        self._current = holdings.entries(CAPABILITIES, in_service)
        # A name that has since passed to another service's capability is no longer ours.
        elsewhere = (live | asked.keys()) - in_service
        records = ImportedOperation.objects.filter(service=service).select_related("proposal")
        self._records = [record for record in records if record.capability not in elsewhere]
        self._matched = matched_records(description, self._records)
        self._recorded = {record.capability for record in self._records}
        self._taken = {*live, *asked, *(record.capability for record in self._matched.values())}

    def candidate(self, operation: Operation) -> Candidate:
        record = self._matched.get(operation.key)
        skipped = Candidate(operation.key, Standing.SKIPPED, record.capability if record else "")
        if operation.skipped:
            return replace(skipped, reason=f"it {operation.skipped}")
        if not self._is_served(operation.server):
            return replace(skipped, reason="it is on another server; import it into a service with that base URL")
        placed = replace(operation, path=operation.server.removeprefix(self._server) + operation.path)
        draft = draft_of(placed, self._service, self._format.adapter)
        name = record.capability if record else self._name(operation, draft)
        current = self._current.get(name)
        if self._holdings.is_foreign(CAPABILITIES, name, current):
            return replace(skipped, reason="its capability also uses another team's service")
        found = Candidate(operation.key, Standing.NEW, name, operation.alias, notes=operation.notes, draft=draft)
        base = base_of(record, self._holdings) if record and current else None
        # A description's defaults are what the service assumes. Sent, they could overwrite a field or exclude another.
        entry = {"name": name, "state": Capability.State.DRAFT.value, "send_defaults": False, **draft}
        if not same(base, draft) and (problem := entry_problem(entry, self._format.adapter)):
            return replace(skipped, reason=str(problem))
        if current is None:
            return replace(found, entry=entry)
        entry, conflicts = merge(base, current, draft, self._format)
        standing = Standing.UNCHANGED if same(entry, current) and not conflicts else Standing.CHANGED
        return replace(found, standing=standing, entry=entry, current=current, conflicts=conflicts, base=base)

    def gone(self) -> list[Candidate]:
        still_there = {record.pk for record in self._matched.values()}
        return [
            Candidate(record.key, Standing.GONE, record.capability)
            for record in self._records
            if record.pk not in still_there and record.source == self._title and record.capability in self._current
        ]

    def _is_served(self, server: str) -> bool:
        if self._format.has_paths:
            return f"{server}/".startswith(f"{self._server}/")
        return server in ("", self._server.rstrip("/"))

    def _name(self, operation: Operation, draft: Document) -> str:
        choices = alternatives(self._wanted[operation.key], self._service)
        name = next(name for name in choices if name not in self._taken or self._is_twin(name, draft))
        self._taken.add(name)
        self._recorded.add(name)
        return name

    def _is_twin(self, name: str, draft: Document) -> bool:
        """The same operation, registered another way, as by applying an export to a new store."""
        route = self._current.get(name, {}).get("endpoint_config")
        if name in self._recorded or not isinstance(route, dict):
            return False
        route = {"method": "GET"} | route
        return all(route.get(part) == draft["endpoint_config"].get(part) for part in self._format.identity_fields)
