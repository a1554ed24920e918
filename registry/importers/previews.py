"""The first step of an import: what each operation would become. It changes nothing."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from enum import StrEnum

from reach_base.exact_json import same
from registry.author import Author
from registry.differences import changed_fields
from registry.importers.asking import ask
from registry.importers.drafts import CAPABILITIES, draft_of, entry_problem
from registry.importers.fetching import fetch
from registry.importers.formats import Format, askable_adapters
from registry.importers.holdings import Holdings
from registry.importers.merging import Conflict, merge
from registry.importers.names import alternatives, wanted_names
from registry.importers.operations import Description, Operation
from registry.importers.reading import read_description
from registry.importers.records import base_of, matched_records
from registry.importers.services import (
    base_url_of,
    completed_base_url,
    config_digest,
    existing_service,
    suggested_base_url,
)
from registry.importers.sources import Source
from registry.kinds.base import Document
from registry.models import Capability, ImportedOperation, Route
from registry.proposals.entries import pending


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

    @property
    def differences(self) -> list[tuple[str, str, str]]:
        """The path, old text and new text of each field that importing would change."""
        return list(changed_fields(self.current, self.entry)) if self.standing is Standing.CHANGED else []


@dataclass(frozen=True)
class Preview:
    service: str
    format: str
    title: str
    # What the service will have: the one given, else its present one, else the suggestion.
    base_url: str
    present_base_url: str
    suggested_base_url: str
    # The `type` and `config` of the credential that the description asks for.
    login: Document | None
    candidates: list[Candidate]
    adapter: str
    # The fields of the service's config that importing would set or change, apart from its address.
    config: Document
    # A digest of the service's config as it was. Empty for a new service.
    present_config: str

    @property
    def importable(self) -> list[Candidate]:
        return [candidate for candidate in self.candidates if candidate.entry]


Tracker = Callable[[list[Operation]], Iterable[Operation]]


def preview(
    author: Author,
    source: Source | str | None,
    service: str,
    *,
    base_url: str = "",
    adapter: str = "",
    track: Tracker = iter,
) -> Preview:
    """`source` is a file's content or a URL. Without one the service is asked, as it is when the URL is its own
    or an `adapter` is named. `track` may wrap the operations to show progress.

    Raises `InvalidInput` if the description cannot be read at all.
    """
    holdings = Holdings(author)
    existing = existing_service(holdings, service)
    present = base_url_of(existing)
    if isinstance(source, str) and _is_a_service(source, existing, adapter):
        base_url = source
        source = None
    if source is None:
        form, description = ask(author, service, existing, adapter, base_url)
        suggested = ""
    else:
        source = fetch(author, source, service) if isinstance(source, str) else source
        form, description = read_description(source, existing)
        suggested = suggested_base_url(description, source, form.adapter)
    address = completed_base_url(base_url, description) if base_url else present or suggested
    planner = _Planner(holdings, service, form, description, address.rstrip("/"))
    candidates = [*map(planner.candidate, track(description.operations)), *planner.gone()]
    config = existing["config"] if existing else {}
    return Preview(
        service=service,
        format=description.format,
        title=description.title,
        base_url=address,
        present_base_url=present,
        suggested_base_url=suggested,
        login=description.login,
        candidates=candidates,
        adapter=form.adapter,
        config={name: value for name, value in description.config.items() if not same(value, config.get(name))},
        present_config=config_digest(existing),
    )


def _is_a_service(url: str, existing: Document | None, adapter: str) -> bool:
    if re.search(r"(?i)\?|\.(json|wsdl|xml|pb)$", url):
        return False
    if existing and url.rstrip("/") == base_url_of(existing).rstrip("/"):
        adapter = existing["adapter"]
    return adapter in askable_adapters()


class _Planner:
    def __init__(self, holdings: Holdings, service: str, form: Format, description: Description, address: str) -> None:
        self._format = form
        self._holdings, self._service, self._title = holdings, service, description.title
        # Choosing another of the description's servers as the base URL imports that server's operations.
        servers = {operation.server for operation in description.operations}
        self._server = address if address and address in servers else description.base_url
        self._wanted = wanted_names(description.operations)
        in_service = set(Route.objects.filter(service__name=service).values_list("capability__name", flat=True))
        live = set(Capability.objects.values_list("name", flat=True))
        asked = dict(pending().filter(section=CAPABILITIES.section).values_list("name", "services"))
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
        entry = {"name": name, "state": Capability.State.DRAFT.value, **draft}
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
