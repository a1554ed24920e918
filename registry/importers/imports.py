"""An import's two steps: a preview of what each operation would become, and the write of those that were chosen."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from urllib.parse import urljoin, urlsplit

from django.db import transaction

from reach_base.addresses import url_problem
from reach_base.exact_json import digest, same
from reach_base.problems import InvalidInput, Problem, printable, raise_if_any
from reach_base.schemas import Schema
from reach_base.store import statements
from registry.changes import Item, Outcome, apply_changes, check_items
from registry.importers.candidates import CAPABILITIES, Candidate, Planner, WorkingEntries
from registry.importers.discovery import discover, fetch
from registry.importers.formats import FORMATS, address_in, discoverable_adapters, read_description, require_adapter
from registry.importers.operations import Description, Operation
from registry.importers.readers.sql import Choice, with_tables
from registry.importers.sources import Source
from registry.manifests.kinds import KINDS
from registry.manifests.kinds.base import NAME, Document
from registry.models import ImportedOperation
from registry.proposals.entries import activated, batches, open_proposals
from registry.proposals.submissions import Intent
from registry.roles import Author
from registry.version import changing_registry, current_version, lock_registry, read_unlocked

SERVICES = KINDS["services"]
_URL_OF_A_FILE = re.compile(r"(?i)\?|\.(json|wsdl|xml|pb)$")
_STALE = "was changed after the preview; preview the import again"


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
    credential: Document | None
    candidates: list[Candidate]
    adapter: str
    # The fields of the service's config that importing would set or change, apart from its address.
    config: Document
    # A digest of the service's config as it was. Empty for a new service.
    present_config: str

    @property
    def importable(self) -> list[Candidate]:
        return [candidate for candidate in self.candidates if candidate.entry]

    def with_reads_accepted(self) -> "Preview":
        return replace(self, candidates=[candidate.as_read() for candidate in self.candidates])


Tracker = Callable[[list[Operation]], Iterable[Operation]]


def preview(
    author: Author,
    source: Source | str | None,
    service: str,
    *,
    base_url: str = "",
    adapter: str = "",
    tables: Choice | None = None,
    track: Tracker = iter,
) -> Preview:
    """Read a description and work out what importing it would do. Raises `InvalidInput` if it cannot be read.

    `source` is a file's content or a URL. The service is asked if there is none, if the URL is the service's own,
    or if an `adapter` is named. `tables` are what a database's tools open.
    `track` may wrap the operations to show progress.
    """
    working = WorkingEntries(author)
    existing = existing_service(working, service)
    present = base_url_of(existing)
    if isinstance(source, str):
        asked = existing["adapter"] if existing and source.rstrip("/") == present.rstrip("/") else adapter
        if asked in discoverable_adapters() and not (FORMATS[asked].files and _URL_OF_A_FILE.search(source)):
            base_url, source = source, None
    if source is None:
        form, description = discover(author, service, existing, adapter, base_url)
        suggested = ""
    else:
        source = fetch(author, source, service) if isinstance(source, str) else source
        form, description = read_description(source, existing)
        suggested = suggested_base_url(description, source, form.adapter)
    description = with_tables(description, service, tables or {})
    address = completed_base_url(base_url, description) if base_url else present or suggested
    planner = Planner(working, service, form, description, address.rstrip("/"))
    candidates = [*map(planner.candidate, track(description.operations)), *planner.gone()]
    config = existing["config"] if existing else {}
    return Preview(
        service=service,
        format=description.format,
        title=description.title,
        base_url=address,
        present_base_url=present,
        suggested_base_url=suggested,
        credential=_located(description.credential, address),
        candidates=candidates,
        adapter=form.adapter,
        config={name: value for name, value in description.config.items() if not same(value, config.get(name))},
        present_config=config_digest(existing),
    )


def _located(credential: Document | None, address: str) -> Document | None:
    """Complete a token URL, which a description may give relative to its server."""
    if credential and "token_url" in (config := credential["config"]):
        with suppress(ValueError):
            return credential | {"config": config | {"token_url": urljoin(f"{address}/", config["token_url"])}}
    return credential


def existing_service(working: WorkingEntries, name: str) -> Document | None:
    raise_if_any(problem.under("service") for problem in Schema(NAME).problems(name))
    service = working.entries(SERVICES, [name]).get(name)
    if working.is_foreign(SERVICES, name, service):
        raise InvalidInput(Problem("service", f"the name '{name}' belongs to another team"))
    return service


def base_url_of(service: Document | None) -> str:
    return address_in(service["adapter"], service["config"]) if service else ""


def config_digest(service: Document | None) -> str:
    return digest(service["config"]).hex() if service else ""


def suggested_base_url(description: Description, source: Source, adapter: str) -> str:
    """Return the description's own address, or "" unless that is complete and may be used."""
    try:
        url = urljoin(source.name if source.fetched else "https:", description.base_url or "/")
    except ValueError:
        return ""
    if url_problem(url) or set(url) & set("{?#"):
        return ""
    # Only HTTP adds paths to it. The others post to the address as it stands, so it cannot be guessed.
    return url.rstrip("/") if FORMATS[adapter].has_paths else url if description.base_url else ""


def completed_base_url(given: str, description: Description) -> str:
    """Check the given address. If it has no path and the description names only one, such as /api/v2, join the two."""
    if description.tables:
        return given  # A database's URL, which its adapter has checked.
    if problem := url_problem(given):
        raise InvalidInput(Problem("base_url", problem))
    only_a_path = description.base_url.startswith("/") and not description.base_url.startswith("//")
    return given.rstrip("/") + description.base_url if only_a_path and not urlsplit(given).path.strip("/") else given


def import_operations(
    author: Author,
    preview: Preview,
    keys: Collection[str],
    *,
    activate: bool = False,
    team: str = "",
    dry_run: bool = False,
) -> Outcome:
    """Write the candidates with these keys, and the service if it is new (owned by `team`) or its config changes.

    New capabilities are drafts. `activate` makes an admin's live, and sends an owner's for review.
    Raises `InvalidInput`, having changed nothing.
    """
    by_key = {candidate.key: candidate for candidate in preview.importable}
    unknown = (key for key in keys if key not in by_key)
    raise_if_any(Problem(printable(key), "is not an operation that can be imported") for key in unknown)
    chosen = [by_key[key] for key in dict.fromkeys(keys)]
    entries = {candidate.name: activated(candidate.entry) if activate else candidate.entry for candidate in chosen}
    items = [
        Item(CAPABILITIES, entries[one.name], f"{one.key}: ")
        for one in chosen
        if (activate and not author.is_admin) or not same(entries[one.name], one.current)
    ]
    check_items(items)
    version = current_version()
    present = read_unlocked(lambda: _check_unchanged(author, preview, chosen))
    if service := _service_entry(present, preview, team):
        items.insert(0, Item(SERVICES, service, "service"))

    @contextmanager
    def lock() -> Iterator[None]:
        # The records are stored even if no entry changes, so they need a transaction around that of the write.
        with transaction.atomic():
            lock_registry()
            with changing_registry():
                if current_version() != version + 1 and not same(_check_unchanged(author, preview, chosen), present):
                    raise InvalidInput(Problem("service", _STALE))
                yield
            if not dry_run:
                _record(preview, chosen, WorkingEntries(author))

    return apply_changes(author, items, intent=Intent.SEND if activate else Intent.SAVE, dry_run=dry_run, lock=lock)


def _check_unchanged(author: Author, preview: Preview, chosen: list[Candidate]) -> Document | None:
    """Refuse a preview that is out of date, as importing it would undo someone's edit. Returns the service's entry."""
    working = WorkingEntries(author)
    service = existing_service(working, preview.service)
    if (config_digest(service), base_url_of(service)) != (preview.present_config, preview.present_base_url):
        raise InvalidInput(Problem("service", _STALE))
    require_adapter(preview.adapter, service)
    present = working.entries(CAPABILITIES, (candidate.name for candidate in chosen))
    raise_if_any(Problem(each.name, _STALE) for each in chosen if not same(present.get(each.name), each.current))
    return service


def _record(preview: Preview, chosen: list[Candidate], working: WorkingEntries) -> None:
    """Remember which capability each operation became, and its draft, for the next import to merge against."""
    waiting = ImportedOperation.objects.filter(service=preview.service, proposal__in=open_proposals())
    earlier, records = dict(waiting.values_list("capability", "base")), []
    for each in chosen:
        values: Document = {"capability": each.name, "key": each.key, "alias": each.alias, "base": each.draft}
        if proposal := working.waiting.get((CAPABILITIES.section, each.name)):
            # The base stays that of the live capability, also over several imports into one proposal.
            values |= {"base": earlier.get(each.name, each.base), "proposed": each.draft, "proposal_id": proposal.pk}
        records.append(statements.new(ImportedOperation, service=preview.service, source=preview.title, **values))
    for names in batches([each.name for each in chosen]):
        ImportedOperation.objects.filter(capability__in=names).delete()
    statements.execute_all(map(statements.inserting, records))


def _service_entry(present: Document | None, preview: Preview, team: str) -> Document | None:
    """Return the entry that gives the service the preview's address and config, or None if it has them already."""
    address = {FORMATS[preview.adapter].address_field: preview.base_url}
    if present:
        moved = preview.base_url.rstrip("/") != base_url_of(present).rstrip("/")
        config = present["config"] | preview.config | (address if moved else {})
        return None if same(config, present["config"]) else present | {"config": config}
    if not preview.base_url:
        cause = "is required, as the description gives no whole address that can be taken (--base-url)"
        raise InvalidInput(Problem("base_url", cause))
    entry = {"name": preview.service, "description": preview.title[:300], "team": team, "adapter": preview.adapter}
    return entry | {"config": address | preview.config}
