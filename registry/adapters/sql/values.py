"""Collects a statement's rows into a reply within its limits, and converts values that JSON lacks."""

import base64
import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from decimal import Decimal
from operator import length_hint
from typing import Any

from reach_base import exact_json, reply_limits
from reach_base.deadline import OutOfTime
from reach_base.problems import printable
from registry.adapters.base import Reply
from registry.adapters.errors import RolledBack
from registry.adapters.sql.database import Query, permanent_failure, timed_out

# How many cells and characters may be read before the limits are checked again.
_BATCH_SIZE = 10_000
_NESTED = {dict, list}


def collect(columns: Sequence[str], rows: Iterable[Sequence[Any]], query: Query) -> Reply:
    """Collect rows. A read stops past the row limit; a write is read to its end, so that all of it happens."""
    # Inventing a name such as `phone_2` would take the value past a mask on `phone`. An ad hoc query has no mask.
    columns = _numbered(columns) if query.is_ad_hoc else columns
    for name, uses in Counter(columns).items():
        if uses > 1:
            message = f"The result has {uses} columns named '{printable(name)}'. Give each its own name with AS."
            raise permanent_failure("bad_statement", message)
    try:
        return _collected(columns, rows, query)
    except reply_limits.TooManyValues as cause:
        raise permanent_failure("reply_too_large", f"The result {cause}. Ask for fewer rows or columns.") from None
    except OutOfTime:
        raise timed_out() from None


def _numbered(columns: Sequence[str]) -> list[str]:
    """Give repeated names a number, as in `id`, `id_2`."""
    names: dict[str, None] = {}
    numbers = {name: itertools.count(2) for name in columns}
    for name in columns:
        others = (f"{name}_{number}" for number in numbers[name])
        names[next(each for each in others if each not in numbers) if name in names else name] = None
    return list(names)


def too_large(max_bytes: int) -> RolledBack:
    message = f"The result is larger than {max_bytes:,} bytes. Ask for fewer rows or columns."
    return permanent_failure("reply_too_large", message)


def json_cell(text: str) -> Any:
    """Parse a JSON column's text, counting its values first. Raises `InvalidInput`."""
    reply_limits.admit_json(text)
    return exact_json.loads(text)


def _collected(columns: Sequence[str], rows: Iterable[Sequence[Any]], query: Query) -> Reply:
    kept, count = _KeptRows(columns, query.reply_bytes), 0
    for count, row in enumerate(rows, 1):
        query.require_time()
        if count <= query.max_rows:
            kept.add(row)
        elif query.read_only:
            break
    kept.check_limits()
    note = None
    if count > query.max_rows and query.read_only:
        note = f"Only the first {query.max_rows:,} rows are shown; the query has more."
    elif count > query.max_rows:
        note = f"The statement ran in full; only the first {query.max_rows:,} of its {count:,} rows are shown."
    return Reply(kept.rows, note, is_content=True)


class _KeptRows:
    """The rows of a reply, held to the limits on its bytes and its values.

    Measuring a row costs more than reading it, so small rows are measured together.
    """

    def __init__(self, columns: Sequence[str], max_bytes: int) -> None:
        self.rows: list[dict[str, Any]] = []
        self._columns, self._max_bytes = columns, max_bytes
        self._bytes = self._values = 1
        self._checked = self._unchecked_size = 0

    def add(self, row: Sequence[Any]) -> None:
        self.rows.append(dict(zip(self._columns, row, strict=True)))
        self._unchecked_size += len(row) + sum(map(length_hint, row))
        # The length of a list or an object says nothing about how much is inside it.
        if self._unchecked_size > _BATCH_SIZE or not _NESTED.isdisjoint(map(type, row)):
            self.check_limits()

    def check_limits(self) -> None:
        if not (batch := self.rows[self._checked :]):
            return
        size = len(exact_json.dumps(batch)) - 1
        # Only the last row can hold nested values.
        values = (len(batch) - 1) * (len(self._columns) + 1) + reply_limits.values_in(batch[-1])
        reply_limits.admit(values, size, earlier_values=self._values)
        self._bytes, self._values = self._bytes + size, self._values + values
        self._checked, self._unchecked_size = len(self.rows), 0
        if self._bytes > self._max_bytes:
            raise too_large(self._max_bytes)


def is_blob(value: Any) -> bool:
    has_fields = isinstance(value, dict) and value.keys() == {"encoding", "data"}
    return has_fields and value["encoding"] == "base64" and isinstance(value["data"], str)


def blob_bytes(value: dict[str, str]) -> bytes:
    """Decode a base64 parameter. Raises `ValueError`."""
    return base64.b64decode(value["data"], validate=True)


def for_driver(value: Any) -> Any:
    """Convert a base64 parameter to bytes, and a list or an object to JSON text."""
    if is_blob(value):
        return blob_bytes(value)
    return exact_json.dumps_text(value) if isinstance(value, dict | list) else value


def number(text: str) -> Decimal | str:
    """The number that a text spells, or `NaN`, `Infinity` or `-Infinity` as text."""
    value = Decimal(text)
    return value if value.is_finite() else str(value)
