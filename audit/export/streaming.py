"""Writes every match of a search, oldest first, a batch at a time."""

from collections.abc import Iterator

from django.db import transaction
from django.http import StreamingHttpResponse
from django.utils import timezone
from django.utils.translation import gettext as _

from audit import entries, sealing
from audit.export.formats import FORMATS, Format
from audit.models import Entry
from audit.search.filters import Filters
from audit.search.finding import ids_to_search, read_page
from audit.search.requests import RequestSearch
from audit.search.scope import Scope
from reach_base.problems import InvalidInput, Problem

BATCH = 500


def export(actor: str, filters: Filters, scope: Scope, format_name: str) -> Iterator[bytes]:
    """Recorded by the time this returns. Each chunk stands alone: none needs the thread or connection of another."""
    if format_name not in FORMATS:
        raise InvalidInput(Problem("format", _("must be one of: %s") % ", ".join(FORMATS)))
    if filters.by_request:
        batches = RequestSearch(filters, scope, newest_first=False).batches(BATCH)
    else:
        batches = _entry_batches(filters, scope, ids_to_search(filters, scope))
    asked = {name: values[0] if len(values) == 1 else values for name, values in filters.given.items()}
    # A single user goes in the entry's own field, where a search finds it. An erasure looks in both places.
    user = asked.pop("user") if isinstance(asked.get("user"), str) else ""
    detail = {"format": format_name} | ({} if scope.services is None else {"services": sorted(scope.services)})
    with transaction.atomic():
        entries.record(Entry.Kind.EXPORT, actor=actor, user=user, detail=detail, summary={"filters": asked})
    sealing.seal()
    return _chunks(batches, FORMATS[format_name], filters.by_request)


def download(actor: str, filters: Filters, scope: Scope, format_name: str) -> StreamingHttpResponse:
    chunks = export(actor, filters, scope, format_name)
    headers = {
        "Content-Disposition": f'attachment; filename="history-{timezone.localtime():%Y%m%d-%H%M%S}.{format_name}"',
        "Cache-Control": "no-store",
        "X-Content-Type-Options": "nosniff",
    }
    return StreamingHttpResponse(chunks, content_type=FORMATS[format_name].content_type, headers=headers)


def _entry_batches(filters: Filters, scope: Scope, ids: range) -> Iterator[list[Entry]]:
    while ids:
        page = read_page(filters, scope, ids, BATCH)
        yield page.entries
        ids = page.rest


def _chunks(batches: Iterator[list[Entry]], form: Format, by_request: bool) -> Iterator[bytes]:
    """A batch without a match gives an empty chunk, so that the server can notice a client that has left."""
    yield form.start(by_request)
    try:
        for batch in batches:
            yield form.write(batch, by_request)
    except Exception:
        yield form.failure
        raise
