"""Remembers which capability each operation became, and the draft that it was given."""

from collections import Counter
from collections.abc import Iterable

from reach_base import exact_json
from registry.importers.drafts import CAPABILITIES
from registry.importers.operations import Description
from registry.kinds.base import Document
from registry.models import CapabilityVersion, ImportedOperation


def matched_records(description: Description, records: list[ImportedOperation]) -> dict[str, ImportedOperation]:
    """By operation key. One whose path has changed is followed within its own description, if that is unambiguous."""
    keys = {operation.key for operation in description.operations}
    matched = {record.key: record for record in records if record.key in keys}
    strays = [record for record in records if record.key not in keys and record.source == description.title]
    newcomers = [operation for operation in description.operations if operation.key not in matched]
    old, new = Counter(record.alias for record in strays), Counter(operation.alias for operation in newcomers)
    moved = {record.alias: record for record in strays if old[record.alias] == new[record.alias] == 1}
    return matched | {operation.key: moved[operation.alias] for operation in newcomers if operation.alias in moved}


def base_of(record: ImportedOperation) -> Document | None:
    """A proposal counts once it has been published. If it never is, its changes are offered again."""
    if record.proposed is None:
        return record.base
    versions = CapabilityVersion.objects.filter(capability__name=record.capability, created_at__gte=record.imported_at)
    published = any(request_digest(version.document) == record.proposed_digest for version in versions)
    return record.proposed if published or record.base is None else record.base


def request_digest(entry: Document) -> str:
    """Of the fields that wait for publishing."""
    complete = CAPABILITIES.with_defaults(entry)
    return exact_json.digest([complete["input_schema"], complete["endpoint_config"]]).hex()


def current_entries(names: Iterable[str]) -> dict[str, Document]:
    wanted = set(names)
    rows = CAPABILITIES.existing([{"name": name} for name in wanted])
    return {
        name: CAPABILITIES.with_defaults(CAPABILITIES.document(row)) for name, row in rows.items() if name in wanted
    }
