"""Infers a JSON Schema from one example of a value."""

import re
from collections.abc import Iterator
from typing import Any

from reach_base.schemas.parts import TYPE_OF
from reach_base.text.field_paths import Path

MAX_DEPTH = 8
# An object with more keys is taken for a lookup table.
MAX_FIELDS = 200
# Ids, dates and addresses are data, which a schema must not repeat to every agent.
_FIELD_NAME = re.compile(r"(?!.*\d{3})(?!.+@)[@$]?[^\W\d][\w .:-]{0,63}")


def infer_schema(example: Any, *, nullable: bool = True) -> dict[str, Any]:
    """Infer names and types only: no field is required or forbidden, and what was null or empty may be anything."""
    return _schema([example], nullable, 0)


def field_paths(schema: dict[str, Any], above: Path = ()) -> Iterator[Path]:
    """Yield the path of each field of an inferred schema, parents first."""
    if "items" in schema:
        yield from field_paths(schema["items"], above)
    for name, rule in schema.get("properties", {}).items():
        yield (*above, name)
        yield from field_paths(rule, (*above, name))


def _schema(examples: list[Any], nullable: bool, depth: int) -> dict[str, Any]:
    # An integer is called a number, as one example cannot show that it is always whole.
    types = sorted({TYPE_OF[type(example)] for example in examples if example is not None})
    if not types or depth > MAX_DEPTH:
        return {}
    if nullable or None in examples:
        types.append("null")
    schema: dict[str, Any] = {"type": types if len(types) > 1 else types[0]}
    if items := _schema([item for each in examples if isinstance(each, list) for item in each], nullable, depth + 1):
        schema["items"] = items
    fields: dict[str, list[Any]] = {}
    for name, value in (pair for each in examples if isinstance(each, dict) for pair in each.items()):
        fields.setdefault(name, []).append(value)
    if len(fields) <= MAX_FIELDS and (names := list(filter(_FIELD_NAME.fullmatch, fields))):
        schema["properties"] = {name: _schema(fields[name], nullable, depth + 1) for name in names}
    return schema
