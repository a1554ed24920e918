"""Finds and rewrites the schemas inside a JSON Schema."""

from collections.abc import Callable, Iterator, Mapping
from decimal import Decimal
from typing import Any
from urllib.parse import unquote

Path = tuple[str | int, ...]

TYPE_OF = {bool: "boolean", int: "number", Decimal: "number", str: "string", dict: "object", list: "array"}
ONE_SCHEMA = {
    *("additionalProperties", "unevaluatedProperties", "propertyNames", "items", "unevaluatedItems"),
    *("contains", "contentSchema", "not", "if", "then", "else"),
}
SCHEMA_LISTS = {"allOf", "anyOf", "oneOf", "prefixItems"}
SCHEMA_MAPS = {"properties", "dependentSchemas", "$defs", "definitions"}
# These apply a schema to the value itself, not to a part of it, so a loop through them never ends.
IN_PLACE = {"allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependentSchemas"}


def children(schema: Any) -> Iterator[tuple[Path, Any]]:
    """Yield each schema directly inside, with the steps that lead to it."""
    for keyword, value in schema.items() if isinstance(schema, dict) else ():
        if keyword in ONE_SCHEMA:
            yield (keyword,), value
        elif keyword in SCHEMA_LISTS:
            yield from (((keyword, index), item) for index, item in enumerate(value))
        elif keyword in SCHEMA_MAPS:
            yield from (((keyword, name), item) for name, item in value.items())


def walk(schema: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    yield path, schema
    for steps, child in children(schema):
        yield from walk(child, path + steps)


def with_children(schema: Mapping[str, Any], change: Callable[[Any], Any]) -> dict[str, Any]:
    """A copy in which each schema directly inside has been through `change`."""
    changed = dict(schema)
    for keyword, value in schema.items():
        if keyword in ONE_SCHEMA:
            changed[keyword] = change(value)
        elif keyword in SCHEMA_LISTS:
            changed[keyword] = [change(item) for item in value]
        elif keyword in SCHEMA_MAPS:
            changed[keyword] = {name: change(item) for name, item in value.items()}
    return changed


def declared_types(schema: Mapping[str, Any]) -> list[str]:
    return [schema["type"]] if isinstance(schema.get("type"), str) else schema.get("type", [])


def listed_values(schema: Mapping[str, Any]) -> list[Any]:
    return [schema["const"]] if "const" in schema else schema.get("enum", [])


def value_types(schema: Mapping[str, Any]) -> set[str]:
    """The types that it names, or else those of the values that it lists."""
    listed = ("integer" if type(each) is int else TYPE_OF.get(type(each), "null") for each in listed_values(schema))
    return set(declared_types(schema) or listed)


def item_schema(schema: Mapping[str, Any], index: int) -> Any:
    first = schema.get("prefixItems", ())
    return first[index] if index < len(first) else schema.get("items")


def without_identity(schema: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy without the keywords that make a schema a document of its own."""
    return {keyword: value for keyword, value in schema.items() if keyword not in ("$schema", "$id")}


def anchors(root: Any) -> Iterator[tuple[str, Path, dict[str, Any]]]:
    """The parts that have a name of their own, each after the `$ref` that uses it."""
    named = ((path, part) for path, part in walk(root) if isinstance(part, dict) and "$anchor" in part)
    return ((f"#{part['$anchor']}", path, part) for path, part in named)


def anchored(root: Any, reference: str) -> dict[str, Any] | None:
    if reference.partition("/")[0] == "#":
        return None
    return next((part for name, _, part in anchors(root) if name == reference), None)


def referred(root: Mapping[str, Any], reference: str) -> Any:
    """What a `$ref` of a checked schema points to."""
    if (part := anchored(root, reference)) is not None:
        return part
    target: Any = root
    for step in unquote(reference).split("/")[1:]:
        target = target[int(step) if isinstance(target, list) else step.replace("~1", "/").replace("~0", "~")]
    return target


def applying(root: Mapping[str, Any], schemas: list[Any]) -> list[dict[str, Any]]:
    """Return these schemas, and every schema that they may apply to the same value."""
    found: dict[int, dict[str, Any]] = {}
    pending = schemas[::-1]
    while pending:
        if isinstance(schema := pending.pop(), dict) and id(schema) not in found:
            found[id(schema)] = schema
            pending += [child for steps, child in children(schema) if steps[0] in IN_PLACE][::-1]
            pending += [referred(root, schema["$ref"])] if "$ref" in schema else []
    return list(found.values())
