"""The keywords of a schema that hold no other schema, as JSON Schema 2020-12 spells them."""

import re
from decimal import Decimal
from typing import Any

import regex

from reach_base import exact_json
from reach_base.schemas import compile_pattern
from registry.importers.operations import as_flag, as_list, as_text
from registry.importers.prose import describe_field
from registry.manifests.kinds.base import Document

_TYPES = {name: name for name in ("string", "number", "integer", "boolean", "array", "object", "null")} | {
    # Generators let their own language's names through.
    **dict.fromkeys(("int", "int32", "int64", "long"), "integer"),
    **dict.fromkeys(("float", "double"), "number"),
    "bool": "boolean",
    "file": "string",
}
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,999})(\.[0-9]{1,999})?")
COUNTS = tuple(end + counted for counted in ("Length", "Items", "Properties", "Contains") for end in ("min", "max"))
BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")


def plain_keywords(raw: Document) -> Document:
    """Titles, examples, vendor keywords and malformed limits are dropped. `omissions` tells of the last."""
    schema: Document = {}
    given = raw.get("type", [])
    names = [as_text(name).lower() if name is not None else "null" for name in as_list(given) or [given]]
    if all(name in _TYPES for name in names):
        types = list(dict.fromkeys(_TYPES[name] for name in names))
        schema["type"] = types if len(types) > 1 else types[0]
    if description := describe_field(as_text(raw.get("description"))):
        schema["description"] = description
    if raw.get("type") == "file" or ("contentMediaType" in raw and "contentEncoding" not in raw and _is_file(raw)):
        schema["format"] = "binary"
    elif "string" in types_of(schema) and isinstance(raw.get("format"), str):
        schema["format"] = raw["format"]
    if _is_pattern(raw.get("pattern")):
        schema["pattern"] = raw["pattern"]
    schema |= {name: int(count) for name, count in _numbers(raw, *COUNTS).items() if count == abs(int(count))}
    schema |= {name: True for name in ("uniqueItems", "deprecated") if as_flag(raw.get(name))}
    return schema | _bounds(raw) | _values(raw, types_of(schema))


def types_of(schema: Document) -> list[str]:
    given = schema.get("type", [])
    return [given] if isinstance(given, str) else given


def _is_file(raw: Document) -> bool:
    return not as_text(raw["contentMediaType"]).endswith("json")


def _numbers(raw: Document, *names: str) -> dict[str, int | Decimal]:
    """A limit in quotes is still a limit."""
    texts = {name: as_text(raw.get(name)) for name in names}
    return {name: exact_json.loads(text) for name, text in texts.items() if _NUMBER.fullmatch(text)}


def _is_pattern(value: Any) -> bool:
    try:
        return isinstance(value, str) and bool(compile_pattern(value))
    except (regex.error, OverflowError, RecursionError):
        return False


def _bounds(raw: Document) -> Document:
    bounds = {name: step for name, step in _numbers(raw, "multipleOf").items() if step > 0}
    for inclusive, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        for name, limit in _numbers(raw, inclusive, exclusive).items():
            bounds[exclusive if as_flag(raw.get(exclusive)) else name] = limit
    return bounds


def _values(raw: Document, types: list[str]) -> Document:
    def meant(value: Any) -> Any:
        """An unquoted 200 or true among the choices of a string is text."""
        return as_text(value) if set(types) - {"null"} == {"string"} and as_text(value) else value

    values: Document = {name: meant(raw[name]) for name in ("const", "default") if name in raw}
    if values.get("default") is None or raw.get("format") == "password":
        values.pop("default", None)
    if choices := as_list(raw.get("enum")):
        values["enum"] = list(map(meant, choices))
    return values
