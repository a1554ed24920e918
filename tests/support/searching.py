"""Entries written straight into the history, and searches of it."""

from unittest.mock import patch

from django.db import transaction
from django.utils import timezone

from audit.history import entries
from audit.history.search.filters import read_filters
from audit.history.search.results import search
from audit.history.search.scope import EVERYTHING
from audit.models import Entry


def write(request_id="", params=None, *, kind=Entry.Kind.CALL, at=None, **fields):
    with patch.object(entries, "timezone") as clock, transaction.atomic():
        clock.now.return_value = at or timezone.now()
        entries.record(kind, request_id=request_id, summary={"params": params or {}}, **fields)


def pages(scope=EVERYTHING, limit=50, **asked):
    filters = read_filters(asked.items())
    found = [search(filters, scope, limit=limit)]
    while cursor := found[-1].next_cursor:
        found.append(search(filters, scope, cursor, limit))
    return [[entry.request_id for entry in page.entries] for page in found]


def found(scope=EVERYTHING, limit=50, **asked):
    """The request ids of every match, newest first."""
    return [request_id for page in pages(scope, limit, **asked) for request_id in page]
