"""An entry as JSON, and as a row that a spreadsheet opens safely."""

import codecs
import csv
import io
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC
from typing import Any

from audit.models import Entry
from reach_base import exact_json

FIELDS = (
    *("id", "position", "at", "kind", "status", "code", "agent", "user", "actor", "subject"),
    *("capability", "capability_version", "service", "credential", "approvers", "duration_ms", "attempts"),
    *(
        "task_id",
        "request_id",
        "trace_id",
        "conversation_id",
        "inference_id",
        "summary",
        "detail",
        "uid",
        "mac",
        "link",
    ),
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
    start: bytes
    write: Callable[[Iterable[Entry]], bytes]
    # Ends a file that could not be finished.
    failure: bytes


def as_json(entry: Entry) -> dict[str, Any]:
    at = entry.at and f"{entry.at.astimezone(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
    return {name: getattr(entry, name) for name in FIELDS} | {"at": at}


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


def _json_lines(entries: Iterable[Entry]) -> bytes:
    return b"".join(exact_json.dumps(as_json(entry)) + b"\n" for entry in entries)


def _row(entry: Entry) -> list[str]:
    values = as_json(entry)
    if isinstance(entry.summary, dict):
        rest = values["summary"] = dict(entry.summary)
        for name in _SUMMARY_COLUMNS:
            part = rest.pop(name, None)
            # A result may be one long number, which only as text keeps its digits.
            values[name] = exact_json.dumps_text(part) if isinstance(part, int) else part
    return [cell(values.get(name)) for name in _COLUMNS]


def _csv(rows: Iterable[Iterable[str]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().encode(errors="backslashreplace")


FORMATS = {
    # The last line of a failed file is not JSON, so that a program which reads it fails too.
    "jsonl": Format("application/jsonl; charset=utf-8", b"", _json_lines, f"{_INCOMPLETE}\n".encode()),
    # Without the byte order mark, Excel reads the file in the system's legacy encoding.
    "csv": Format(
        "text/csv; charset=utf-8",
        codecs.BOM_UTF8 + _csv([_COLUMNS]),
        lambda entries: _csv(map(_row, entries)),
        _csv([[_INCOMPLETE]]),
    ),
}
