"""Converts a description's schemas to JSON Schema 2020-12. A `$ref` to another file is never fetched."""

import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any, TypeVar
from urllib.parse import unquote, urljoin

import regex

from reach_base import exact_json
from reach_base.problems import printable
from reach_base.schemas import compile_pattern
from registry.importers.operations import Unusable
from registry.importers.prose import describe_field
from registry.importers.sources import as_flag, as_list, as_mapping, as_text
from registry.manifests.kinds.base import Document

MAX_HOPS = 50

T = TypeVar("T")

ONE_SCHEMA = ("items", "additionalProperties", "propertyNames", "contains", "not", "if", "then", "else")
SCHEMA_LISTS = ("allOf", "anyOf", "oneOf", "prefixItems")
ANNOTATIONS = ("description", "default", "deprecated")
_NULL = {"type": "null"}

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


class References:
    def __init__(self, document: Document) -> None:
        self._document = document
        self._own_address = as_text(document.get("$self"))

    def target(self, reference: str) -> Any:
        if not self._is_local(reference):
            outside = printable(reference.partition("?")[0].rpartition("@")[2])
            raise Unusable(f"refers to '{outside}', outside this file; bundle the description into one file")
        node: Any = self._document
        try:
            for step in steps_of(reference):
                node = node[int(step) if isinstance(node, list) else step]
        except (LookupError, TypeError, ValueError):
            node = self._document
        if node is self._document:
            raise Unusable(f"refers to '{printable(reference)}', which is not in this file")
        return node

    def _is_local(self, reference: str) -> bool:
        """Whether it points into this file, which in OpenAPI 3.2 can give its own address."""
        if not (address := reference.partition("#")[0]) or not self._own_address:
            return not address
        try:
            return urljoin(self._own_address, address) == self._own_address
        except ValueError:
            return False

    def follow(self, node: Any) -> Any:
        """Follow a node's references to their end. Fields beside a reference replace its target's."""
        for _ in range(MAX_HOPS):
            if not is_reference(node):
                return node
            target, beside = self.target(node["$ref"]), without(node, "$ref")
            node = target | beside if beside and isinstance(target, dict) else target
        raise Unusable("has references that only lead to each other")

    def mapping(self, node: Any, what: str) -> Document:
        if not isinstance(followed := self.follow(node), dict):
            raise Unusable(f"has {what} that is not a mapping")
        return followed


def memoized(known: dict[str, T], reference: str, work: Callable[[], T], if_recursive: T) -> T:
    """Compute `work` once for a reference. If that work asks for the same reference, it gets `if_recursive`."""
    if reference not in known:
        known[reference] = if_recursive
        try:
            known[reference] = work()
        except BaseException:
            del known[reference]
            raise
    return known[reference]


def is_reference(node: Any) -> bool:
    return isinstance(node, dict) and isinstance(node.get("$ref"), str)


def steps_of(reference: str) -> list[str]:
    return [step.replace("~1", "/").replace("~0", "~") for step in unquote(reference.partition("#")[2]).split("/")[1:]]


def without(mapping: Document, *names: str) -> Document:
    return {name: value for name, value in mapping.items() if name not in names}


class Converter:
    """Converts schemas for use in requests, leaving out read-only fields. References stay as they are."""

    def __init__(self, references: References) -> None:
        self._references = references
        self._definitions: dict[str, Document] = {}
        self._read_only: dict[str, set[str]] = {}

    def definition(self, reference: str) -> Document:
        if reference not in self._definitions:
            self._definitions[reference] = self.convert(self._references.target(reference))
        return self._definitions[reference]

    def convert(self, raw: Any, read_only: frozenset[str] = frozenset()) -> Document:
        """Convert one schema. `read_only` names the properties that another part of the same `allOf` marks so."""
        if not isinstance(raw, dict):
            return {"not": {}} if raw is False else {}
        read_only |= self._read_only_names(raw)
        schema = plain_keywords(raw) | self._object_keywords(raw, read_only) | self._applicators(raw, read_only)
        if "enum" in schema and schema.get("type") == "array" and not isinstance(schema["enum"][0], list):
            # Swagger generators put the choices on the list, and mean its items.
            schema["items"] = {"enum": schema.pop("enum")} | as_mapping(schema.get("items"))
        if is_reference(raw):
            reference = {"$ref": raw["$ref"]}
            constrained = without(schema, *ANNOTATIONS)
            schema |= {"allOf": [reference, *schema.get("allOf", ())]} if constrained else reference
        return _nullable(schema) if as_flag(raw.get("nullable")) or as_flag(raw.get("x-nullable")) else schema

    def _object_keywords(self, raw: Document, read_only: frozenset[str]) -> Document:
        properties = without(as_mapping(raw.get("properties")), *read_only)
        # Draft 3 marked the property itself.
        marked = [name for name, part in properties.items() if as_flag(as_mapping(part).get("required"))]
        required = [name for name in [*map(as_text, as_list(raw.get("required"))), *marked] if name not in read_only]
        dependent = as_mapping(raw.get("dependentRequired"))
        keywords = {
            "required": list(dict.fromkeys(required)),
            "properties": {name: self.convert(part) for name, part in properties.items()},
            "dependentRequired": {name: list(map(as_text, as_list(others))) for name, others in dependent.items()},
        }
        return {name: value for name, value in keywords.items() if value}

    def _applicators(self, raw: Document, read_only: frozenset[str]) -> Document:
        schema: Document = {
            name: raw[name] if isinstance(raw[name], bool) else self.convert(raw[name])
            for name in ONE_SCHEMA
            if name in raw
        }
        for name in SCHEMA_LISTS:
            if parts := as_list(raw.get(name)):
                inherited = read_only if name == "allOf" else frozenset()
                schema[name] = [self.convert(self._branch(name, part, raw), inherited) for part in parts]
        if "discriminator" in raw and "oneOf" in schema and "anyOf" not in schema:
            # The branches may overlap, since the service tells them apart by a field's value.
            schema["anyOf"] = schema.pop("oneOf")
        patterned = [self.convert(part) for part in as_mapping(raw.get("patternProperties")).values()]
        if patterned and (others := schema.get("additionalProperties", True)) is not True:
            choices = [*patterned, *([] if others is False else [others])]
            schema["additionalProperties"] = {"anyOf": choices} if len(choices) > 1 else choices[0]
        return schema

    def _branch(self, keyword: str, part: Any, owner: Document) -> Any:
        if keyword != "allOf":
            return _NULL if part == {"nullable": True} else part
        parent = as_mapping(self._references.follow(part))
        children = as_list(parent.get("oneOf") or parent.get("anyOf"))
        # A child extends the parent that lists it. It inherits the fields, and not the choice of a child.
        if any(self._references.follow(child) is owner for child in children):
            return without(parent, "oneOf", "anyOf")
        return part

    def _read_only_names(self, raw: Any) -> set[str]:
        node = as_mapping(raw)
        names = {name for name, part in as_mapping(node.get("properties")).items() if self._is_read_only(part)}
        if is_reference(node):
            target = self._references.target(node["$ref"])
            names |= memoized(self._read_only, node["$ref"], lambda: self._read_only_names(target), set())
        return names.union(*map(self._read_only_names, as_list(node.get("allOf"))))

    def _is_read_only(self, raw: Any) -> bool:
        parts = [raw, *as_list(as_mapping(raw).get("allOf"))]
        return any(
            as_flag(as_mapping(part).get("readOnly"))
            or as_flag(as_mapping(self._references.follow(part)).get("readOnly"))
            for part in parts
        )


def _nullable(schema: Document) -> Document:
    if schema.keys() & {"$ref", "allOf", "anyOf", "oneOf", "const", "not"}:
        notes = {name: schema[name] for name in ANNOTATIONS if name in schema}
        return notes | {"anyOf": [without(schema, *ANNOTATIONS), _NULL]}
    if "type" in schema and "null" not in types_of(schema):
        schema["type"] = [*types_of(schema), "null"]
    if "enum" in schema and None not in schema["enum"]:
        schema["enum"].append(None)
    return schema


def plain_keywords(raw: Document) -> Document:
    """Convert the keywords that hold no other schema. Titles, examples, extensions and malformed limits are dropped."""
    schema: Document = {}
    given = raw.get("type", [])
    names = [as_text(name).lower() if name is not None else "null" for name in as_list(given) or [given]]
    if all(name in _TYPES for name in names):
        types = list(dict.fromkeys(_TYPES[name] for name in names))
        schema["type"] = types if len(types) > 1 else types[0]
    if description := describe_field(as_text(raw.get("description"))):
        schema["description"] = description
    is_raw = "contentMediaType" in raw and "contentEncoding" not in raw
    if raw.get("type") == "file" or (is_raw and not as_text(raw["contentMediaType"]).endswith("json")):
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


def _numbers(raw: Document, *names: str) -> dict[str, int | Decimal]:
    """Read these keywords as numbers, even if they are in quotes."""
    texts = {name: as_text(raw[name]) for name in names if name in raw}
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
