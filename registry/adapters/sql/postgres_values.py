"""Values to and from PostgreSQL. They travel as text, which loses no digit and knows no range limit."""

import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import psycopg
from psycopg.abc import Buffer
from psycopg.adapt import AdaptersMap, Loader
from psycopg.postgres import types as builtin_types
from psycopg.types.string import TextLoader

from reach_base import exact_json
from reach_base.problems import InvalidInput
from registry.adapters.payloads import blob
from registry.adapters.sql import database, values
from registry.adapters.sql.statement import Bind

# The output formats that the loaders read, and the string syntax that the statement's parser assumes.
SETTINGS = {
    "DateStyle": "ISO",
    "IntervalStyle": "iso_8601",
    "extra_float_digits": "3",
    "bytea_output": "hex",
    "standard_conforming_strings": "on",
}

_JSON_TYPES = {builtin_types[name].oid for name in ("json", "jsonb")}
_WHOLE_HOUR_OFFSET = re.compile(r":[\d.]+[+-]\d\d$")


class Arguments:
    """Numbers the values of one statement."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self.values: list[Any] = []
        self._places: dict[tuple[str, int | None, bool], str] = {}

    def place(self, bind: Bind, value: Any, index: int | None) -> str:
        # Repeats share a number, or GROUP BY would not recognise an expression. A null test gets its own,
        # as text, since it gives PostgreSQL nothing to infer a type from.
        key = (bind.name, index, bind.null_test)
        if key not in self._places:
            self.names.append(bind.name)
            self.values.append(value)
            cast = _type_of(value) or ("text" if bind.null_test else None)
            self._places[key] = f"(${len(self.values)}::{cast})" if cast else f" ${len(self.values)}"
        return self._places[key]


def _type_of(value: Any) -> str | None:
    """Return the type that a value would have as a literal. Text, lists and objects get theirs from context."""
    if isinstance(value, bool):
        return "bool"
    if isinstance(value, int) and abs(value) < 2**63:
        return "int4" if abs(value) < 2**31 else "int8"
    if isinstance(value, int | Decimal):
        return "numeric"
    return "bytea" if values.is_blob(value) else None


def as_text(value: Any, element_type: int | None = None) -> str | None:
    """Write a parameter as text. A list becomes an array if `element_type` is given, and otherwise JSON."""
    if value is None or isinstance(value, str):
        return value
    if values.is_blob(value):
        return "\\x" + values.blob_bytes(value).hex()
    if isinstance(value, list) and element_type:
        return "{" + ",".join(_element(item, element_type) for item in value) + "}"
    return exact_json.number_text(value) if isinstance(value, Decimal) else exact_json.dumps_text(value)


def _element(item: Any, element_type: int) -> str:
    if item is None:
        return "NULL"
    if element_type in _JSON_TYPES:
        text = exact_json.dumps_text(item)
    else:
        text = str(as_text(item, element_type))
        if isinstance(item, list):
            return text
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _moment(text: str) -> str:
    """ISO 8601 for a date, time or timestamp. `infinity` stays as it is."""
    if text.endswith(" BC"):
        year, _, rest = text.removesuffix(" BC").partition("-")
        text = f"{'' if int(year) == 1 else '-'}{int(year) - 1:04}-{rest}"
    return text.replace(" ", "T") + (":00" if _WHOLE_HOUR_OFFSET.search(text) else "")


def _json(text: str) -> Any:
    try:
        return values.json_cell(text)
    except InvalidInput as error:
        raise database.permanent_failure("unexpected_reply", f"A JSON value in the result {error}.") from None


def _loader(convert: Callable[[str], Any]) -> type[Loader]:
    class Converting(Loader):
        def load(self, data: Buffer) -> Any:
            return convert(str(data, "utf-8"))

    return Converting


def _loaders() -> AdaptersMap:
    converters: dict[str, Callable[[str], Any]] = {
        **dict.fromkeys(("numeric", "float4", "float8"), values.number),
        **dict.fromkeys(("date", "time", "timetz", "timestamp", "timestamptz"), _moment),
        **dict.fromkeys(("json", "jsonb"), _json),
        "bytea": lambda text: blob(bytes.fromhex(text[2:])),
    }
    adapters = AdaptersMap(psycopg.adapters)
    for info in builtin_types:
        if info.name in converters:
            adapters.register_loader(info.oid, _loader(converters[info.name]))
        elif info.name not in ("bool", "int2", "int4", "int8", "oid"):
            adapters.register_loader(info.oid, TextLoader)
    return adapters


LOADERS = _loaders()
