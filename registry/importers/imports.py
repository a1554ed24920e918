"""The second step of an import: writes the chosen operations through `apply_changes`."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from django.db import transaction

from reach_base.exact_json import same
from reach_base.problems import InvalidInput, Problem, printable, raise_if_any
from reach_base.store import statements
from registry.changes import Item, Outcome, apply_changes, check_items
from registry.importers.candidates import Candidate, WorkingEntries
from registry.importers.drafts import CAPABILITIES
from registry.importers.formats import FORMATS, require_adapter
from registry.importers.previews import (
    SERVICES,
    Preview,
    base_url_of,
    config_digest,
    existing_service,
)
from registry.manifests.kinds.base import Document
from registry.models import ImportedOperation
from registry.proposals.entries import activated, batches, open_proposals
from registry.proposals.submissions import Intent
from registry.roles import Author
from registry.version import changing_registry, current_version, lock_registry, read_unlocked

_STALE = "was changed after the preview; preview the import again"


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
    raise_if_any(
        Problem(printable(key), "is not an operation that can be imported") for key in keys if key not in by_key
    )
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
    wanted: Document = {"name": preview.service, "description": preview.title[:300], "team": team}
    wanted |= {"adapter": preview.adapter, "config": preview.config}
    if service := service_entry(present, wanted, preview.base_url):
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


def service_entry(present: Document | None, wanted: Document, base_url: str) -> Document | None:
    """Return the entry that gives the service this address and config, or None if it has them already."""
    address = {FORMATS[wanted["adapter"]].address_field: base_url}
    if present:
        moved = base_url.rstrip("/") != base_url_of(present).rstrip("/")
        config = present["config"] | wanted["config"] | (address if moved else {})
        return None if same(config, present["config"]) else present | {"config": config}
    if not base_url:
        raise InvalidInput(
            Problem("base_url", "is required, as the description gives no whole address that can be taken (--base-url)")
        )
    return wanted | {"config": address | wanted["config"]}
