"""Hands a source to the reader for its format."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from django.conf import settings

from reach_base.problems import InvalidInput, invalid, printable
from registry.importers.formats import Format, asking_hint, formats, readable_files
from registry.importers.operations import Description
from registry.importers.services import require_adapter
from registry.importers.sources import Source
from registry.manifests.kinds.base import Document


def read_description(source: Source, service: Document | None) -> tuple[Format, Description]:
    """`service` is the entry of the service that it is for, if that exists."""
    with about(source.name):
        found = _format_of(source)
    require_adapter(found.adapter, service)
    with about(source.name):
        return found, numbered(found.read(source, service["config"] if service else {}))


def numbered(description: Description) -> Description:
    """With a key of its own for each operation."""
    if not description.operations:
        raise invalid("describes no operations")
    seen: Counter[str] = Counter()
    for operation in description.operations:
        seen[key := operation.key] += 1
        if seen[key] > 1:
            operation.repeat = seen[key]
    return description


@contextmanager
def about(name: str) -> Iterator[None]:
    try:
        yield
    except InvalidInput as error:
        raise InvalidInput(*(problem.under(f"{printable(name, 300)}: ") for problem in error.problems)) from None


def _format_of(source: Source) -> Format:
    if len(source.data) > settings.REACH_MAX_FILE_BYTES:
        raise invalid(f"is larger than the limit of {settings.REACH_MAX_FILE_BYTES:,} bytes")
    if found := next((each for each in formats().values() if each.recognises(source)), None):
        return found
    finding = source.finding
    if finding.message.startswith(("looks like", "is not an API")):
        hint = f" {asking_hint()}" if source.fetched else ""
        finding = replace(finding, message=f"{finding.message}. These can be imported: {readable_files()}.{hint}")
    raise InvalidInput(finding)
