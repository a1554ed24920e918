"""An entry as JSON, and as a row that a spreadsheet opens safely."""

import codecs
import csv
import io
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from audit.models import Entry
from reach_base import exact_json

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


@dataclass(frozen=True)
class Format:
    content_type: str
    # Each is told whether the rows are requests.
    start: Callable[[bool], bytes]
    write: Callable[[Iterable[Entry], bool], bytes]
    # Ends a file that could not be finished.
    failure: bytes


def as_json(entry: Entry, by_request: bool = False) -> dict[str, Any]:
    """A request also has its `events`, and is verified only if they all are."""
    values = {name: getattr(entry, name) for name in FIELDS}
    values |= {name: _time(values[name]) for name in ("at", "requested_at")}
    if by_request:
        values["verified"] = all(each.verified for each in (entry, *entry.events))
        values["events"] = [_event(event) for event in entry.events]
    return values


def cell(value: Any) -> str:
    """An apostrophe makes a spreadsheet take what follows as text."""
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
