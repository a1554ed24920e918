"""Columns' values as JSON. Text that holds JSON stays text, so that no number is ever parsed and written again."""

from base64 import b64decode, b64encode
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from django.db import connection
from django.db.models import Field


class Codec(NamedTuple):
    dump: Callable[[Any], Any]
    load: Callable[[Any], Any]


def _dump_time(value: datetime) -> str:
    # SQLite keeps UTC without saying so.
    return (value if value.tzinfo else value.replace(tzinfo=UTC)).isoformat()


_AS_IS = (
    *("CharField", "TextField", "JSONField", "BooleanField", "FloatField", "AutoField", "BigAutoField"),
    *("SmallIntegerField", "IntegerField", "BigIntegerField"),
    *("PositiveSmallIntegerField", "PositiveIntegerField", "PositiveBigIntegerField"),
)
_CODECS: dict[str, Codec | None] = {
    **dict.fromkeys(_AS_IS),
    "BinaryField": Codec(lambda value: b64encode(value).decode(), b64decode),
    "DateTimeField": Codec(
        _dump_time, lambda text: connection.ops.adapt_datetimefield_value(datetime.fromisoformat(text))
    ),
    "UUIDField": Codec(lambda value: str(value).replace("-", ""), str),
}


def dumped(fields: Sequence[Field], rows: Iterable[Sequence[Any]]) -> Iterator[list[Any]]:
    return _converted(fields, rows, "dump")


def loaded(fields: Sequence[Field], rows: Iterable[Sequence[Any]]) -> Iterator[list[Any]]:
    return _converted(fields, rows, "load")


def _converted(fields: Sequence[Field], rows: Iterable[Sequence[Any]], way: str) -> Iterator[list[Any]]:
    codecs = [(place, field.null, _codec(field)) for place, field in enumerate(fields)]
    steps = [(place, nullable, getattr(codec, way)) for place, nullable, codec in codecs if codec]
    for row in map(list, rows):
        for place, nullable, convert in steps:
            # Django reads a garbled time in SQLite as None, which must fail now and not in the restore.
            if row[place] is not None or not nullable:
                row[place] = convert(row[place])
        yield row


def _codec(field: Any) -> Codec | None:
    return _codec(field.target_field) if field.is_relation else _CODECS[field.get_internal_type()]
