"""Remembers which capability each operation became, and the draft that it was given."""

from collections import Counter

from registry.importers.holdings import Holdings
from registry.importers.operations import Description
from registry.manifests.kinds.base import Document
from registry.models import ImportedOperation, Proposal


def matched_records(description: Description, records: list[ImportedOperation]) -> dict[str, ImportedOperation]:
    """By operation key. One whose path has changed is followed within its own description, if that is unambiguous."""
    keys = {operation.key for operation in description.operations}
    matched = {record.key: record for record in records if record.key in keys}
    strays = [record for record in records if record.key not in keys and record.source == description.title]
    newcomers = [operation for operation in description.operations if operation.key not in matched]
    old, new = Counter(record.alias for record in strays), Counter(operation.alias for operation in newcomers)
    moved = {record.alias: record for record in strays if old[record.alias] == new[record.alias] == 1}
    return matched | {operation.key: moved[operation.alias] for operation in newcomers if operation.alias in moved}


def base_of(record: ImportedOperation, holdings: Holdings) -> Document | None:
    """A proposed draft counts once it is published, and until then for those who build on it.

    If it is declined or withdrawn, its changes are offered again.
    """
    proposal = record.proposal
    stands = proposal and (
        proposal.status == Proposal.Status.PUBLISHED
        or holdings.waiting.get((proposal.section, proposal.name)) == proposal
    )
    return record.proposed if stands else record.base
