"""Turns a stream of rows into a reply, holding no more than the reply will."""

import base64
from collections import Counter
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any

from reach_base import exact_json, reply_limits
from reach_base.deadline import OutOfTime
from reach_base.problems import printable
from registry.adapters.base import Reply
from registry.adapters.sql.database import Job, lasting_failure, timed_out


def collect(columns: Sequence[str], rows: Iterable[Sequence[Any]], job: Job) -> Reply:
    """A read stops at the first row past the cap. A write is read to its end, so that all of it happens."""
    _refuse_repeats(columns)
    try:
        return _collected(columns, rows, job)
    except reply_limits.TooManyValues as cause:
        raise lasting_failure("reply_too_large", f"The result {cause}. Ask for fewer rows or columns.") from None
    except OutOfTime:
        raise timed_out() from None


def json_cell(text: str) -> Any:
    """For drivers, which read it while `collect` takes the row. Raises `InvalidInput`."""
    reply_limits.admit_json(text)
    return exact_json.loads(text)


def _collected(columns: Sequence[str], rows: Iterable[Sequence[Any]], job: Job) -> Reply:
    kept: list[dict[str, Any]] = []
    size, values = 1, 1
    count = 0
    for count, row in enumerate(rows, 1):
        job.require_time()
        if count <= job.max_rows:
            kept.append(dict(zip(columns, row, strict=True)))
            row_size, row_values = len(exact_json.dumps(kept[-1])) + 1, reply_limits.values_in(kept[-1])
            reply_limits.admit(row_values, row_size, earlier_values=values)
            size, values = size + row_size, values + row_values
            if size > job.reply_bytes:
                message = f"The result is larger than {job.reply_bytes:,} bytes. Ask for fewer rows or columns."
                raise lasting_failure("reply_too_large", message)
        elif job.read_only:
            return Reply(kept, f"Only the first {job.max_rows:,} rows are shown; the query has more.", is_content=True)
    if count > job.max_rows:
        note = f"The statement ran in full; only the first {job.max_rows:,} of its {count:,} rows are shown."
        return Reply(kept, note, is_content=True)
    return Reply(kept, is_content=True)


def _refuse_repeats(columns: Sequence[str]) -> None:
    # Inventing a name such as `phone_2` would take the value past a mask on `phone`.
    for name, uses in Counter(columns).items():
        if uses > 1:
            message = f"The result has {uses} columns named '{printable(name)}'. Give each its own name with AS."
            raise lasting_failure("bad_statement", message)


def is_blob(value: Any) -> bool:
    return (
        isinstance(value, dict)
        and value.keys() == {"encoding", "data"}
        and value["encoding"] == "base64"
        and isinstance(value["data"], str)
    )


def blob_bytes(value: dict[str, str]) -> bytes:
    """Raises `ValueError`."""
    return base64.b64decode(value["data"], validate=True)


def number(text: str) -> Decimal | str:
    """The number that a text spells, or `NaN`, `Infinity` or `-Infinity` as text."""
    value = Decimal(text)
    return value if value.is_finite() else str(value)
