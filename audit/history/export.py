"""Exports every match of a search, oldest first and a batch at a time, as JSON lines or as CSV that is safe to open."""

import codecs
import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from django.db import transaction
from django.http import StreamingHttpResponse
from django.utils import timezone
from django.utils.translation import gettext as _

from audit.history import entries, sealing
from audit.history.search.filters import Filters
from audit.history.search.results import RequestSearch, ids_to_search, read_page
from audit.history.search.scope import Scope
from audit.models import Entry
from reach_base import exact_json
from reach_base.problems import InvalidInput, Problem

FIELDS = (
    *("id", "position", "at", "kind", "status", "code", "agent", "user", "actor", "subject"),
    *("capability", "capability_version", "service", "credential", "approvers", "duration_ms", "attempts"),
    *("task_id", "request_id", "trace_id", "conversation_id", "inference_id", "summary", "detail"),
    *("uid", "mac", "link", "requested_at", "verified"),
)
# In a spreadsheet these parts of the summary get columns of their own, and `summary` keeps the rest.
_SUMMARY_COLUMNS = ("params", "result", "error")
_COLUMNS = (*FIELDS[: FIELDS.index("summary")], *_SUMMARY_COLUMNS, *FIELDS[FIELDS.index("summary") :])
_INCOMPLETE = "INCOMPLETE EXPORT: it failed here, and entries are missing."

# Excel holds 32,767 UTF-16 units in a cell, and reads whatever follows as further cells.
_MAX_CELL_UNITS = 32_000
_CUT = "…[cut: JSON Lines has all of it]"
_FORMULA = r"""[\s\x00-\x1f\u200b-\u200f\u2060\ufeff"]*+[=+\-@＝＋－＠﹦﹢﹣﹫]"""
# Digits that Excel would round, or strip of their zeros.
_FRAGILE_NUMBER = r"(?:[\d.]{12,}|0\d+|[\d.]+[eE][+-]?\d+)\Z"
_NEEDS_APOSTROPHE = re.compile(rf"['\t\r]|{_FORMULA}|{_FRAGILE_NUMBER}")
# Where the list separator is a semicolon, Excel ignores our quotes and starts a cell after each of these.
_FORMULA_INSIDE = re.compile(rf"[;\t\r\n](?={_FORMULA})")

BATCH = 500


@dataclass(frozen=True)
class Format:
    content_type: str
    # Each is told whether the rows are requests.
    start: Callable[[bool], bytes]
    write: Callable[[Iterable[Entry], bool], bytes]
    # Ends a file that could not be finished.
    failure: bytes


def as_json(entry: Entry, by_request: bool = False) -> dict[str, Any]:
    """An entry as the API and exports give it. A request also has its `events`, and is verified only if all are."""
    values = {name: getattr(entry, name) for name in FIELDS}
    values |= {name: _time(values[name]) for name in ("at", "requested_at")}
    if by_request:
        values["verified"] = all(each.verified for each in (entry, *entry.events))
        values["events"] = [_event(event) for event in entry.events]
    return values


def cell(value: Any) -> str:
    """A value as the text of a CSV cell. An apostrophe goes before whatever a spreadsheet would run or round."""
    if value is None or isinstance(value, int):
        return "" if value is None else exact_json.dumps_text(value)
    if isinstance(value, dict | list):
        # JSON has an escape that leaves the value as it was.
        text = _FORMULA_INSIDE.sub(r"\\u003b", exact_json.dumps_text(value)) if value else ""
    else:
        text = _FORMULA_INSIDE.sub(r"\g<0>'", f"'{value}" if _NEEDS_APOSTROPHE.match(str(value)) else str(value))
    if len(units := text.encode("utf-16-le", "replace")) > 2 * _MAX_CELL_UNITS:
        text = units[: 2 * _MAX_CELL_UNITS].decode("utf-16-le", "ignore") + _CUT
    return text


def _time(at: datetime | None) -> str | None:
    return f"{at.astimezone(UTC):%Y-%m-%dT%H:%M:%S.%fZ}" if at else None


def _event(entry: Entry) -> dict[str, Any]:
    said = {"id": entry.pk, "at": _time(entry.at), "kind": entry.kind, "status": entry.status, "actor": entry.actor}
    return said | {"note": entry.summary.get("note", ""), "verified": entry.verified}


def _json_lines(entries: Iterable[Entry], by_request: bool) -> bytes:
    return b"".join(exact_json.dumps(as_json(entry, by_request)) + b"\n" for entry in entries)


def _columns(by_request: bool) -> tuple[str, ...]:
    return (*_COLUMNS, "events") if by_request else _COLUMNS


def _row(entry: Entry, by_request: bool) -> list[str]:
    values = as_json(entry, by_request)
    rest = values["summary"] = dict(entry.summary)
    for name in _SUMMARY_COLUMNS:
        part = rest.pop(name, None)
        # A result may be one long number, which only as text keeps its digits.
        values[name] = exact_json.dumps_text(part) if isinstance(part, int) else part
    return [cell(values.get(name)) for name in _columns(by_request)]


def _csv(rows: Iterable[Iterable[str]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().encode(errors="backslashreplace")


FORMATS = {
    # The last line of a failed file is not JSON, so that a program which reads it fails too.
    "jsonl": Format("application/jsonl; charset=utf-8", lambda _: b"", _json_lines, f"{_INCOMPLETE}\n".encode()),
    # Without the byte order mark, Excel reads the file in the system's legacy encoding.
    "csv": Format(
        "text/csv; charset=utf-8",
        lambda by_request: codecs.BOM_UTF8 + _csv([_columns(by_request)]),
        lambda entries, by_request: _csv(_row(entry, by_request) for entry in entries),
        _csv([[_INCOMPLETE]]),
    ),
}


def export(actor: str, filters: Filters, scope: Scope, format_name: str) -> Iterator[bytes]:
    """Record an export, and return its chunks. None of them needs the thread or connection of another."""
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
    """Write the batches. One without a match gives an empty chunk, so the server can notice a client that has left."""
    yield form.start(by_request)
    try:
        for batch in batches:
            yield form.write(batch, by_request)
    except Exception:
        yield form.failure
        raise
