"""Finds the parts of a value that its schema marks as sensitive, or whose names look so."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from reach_base.redaction.secrets import MASK, keys_to_hide, looks_sensitive
from reach_base.schemas.parts import walk

Rules = Mapping[str, Any]

# The keywords whose schemas apply to the same value, and those whose schemas apply to its fields or items.
_SAME_VALUE = frozenset(("$ref", "allOf", "anyOf", "oneOf", "then", "else", "dependentSchemas"))
_PARTS = frozenset(
    (
        "properties",
        "additionalProperties",
        "unevaluatedProperties",
        "prefixItems",
        "items",
        "unevaluatedItems",
        "contains",
    )
)


class Marks:
    """What a schema marks at one place in a value. A mark in any alternative counts, whichever the value fits."""

    def __init__(self, root: Rules, schemas: Iterable[Any] | None = None) -> None:
        self._root = root
        self._schemas = list(_reachable(root, [root] if schemas is None else schemas))
        # Shared by all places in one value, so a recursive schema is worked out once.
        self._known: dict[frozenset[int], Marks] = {}
        self.here = any(map(_is_marked, self._schemas))

    @cached_property
    def anywhere(self) -> bool:
        return any(map(_is_marked, self._all))

    @cached_property
    def names(self) -> frozenset[str]:
        """The names of the marked fields at any depth, for a value that may not have the schema's shape."""
        fields = (field for schema in self._all for field in schema.get("properties", {}).items())
        places = ((name, Marks(self._root, [schema])) for name, schema in fields) if self.anywhere else ()
        return frozenset(name for name, marks in places if marks.here or marks.item(0).here)

    def field(self, name: str) -> "Marks":
        declared = any(name in schema.get("properties", ()) for schema in self._schemas)
        return self._at(
            [schema.get("properties", {}).get(name, schema.get("additionalProperties")) for schema in self._schemas]
            + [schema.get("unevaluatedProperties") for schema in self._schemas if not declared]
        )

    def item(self, index: int) -> "Marks":
        found = []
        for schema in self._schemas:
            first = schema.get("prefixItems", ())
            found += [first[index]] if index < len(first) else [schema.get("items"), schema.get("unevaluatedItems")]
            found.append(schema.get("contains"))
        return self._at(found)

    @cached_property
    def _all(self) -> list[Rules]:
        return list(_reachable(self._root, self._schemas, into_parts=True))

    def _at(self, schemas: list[Any]) -> "Marks":
        key = frozenset(id(schema) for schema in schemas if schema)
        if key not in self._known:
            self._known[key] = Marks(self._root, schemas)
            self._known[key]._known = self._known
        return self._known[key]


def hide_fields(value: Any, schema: Rules | None, names: Collection[str] = ()) -> tuple[Any, set[tuple[str, str]]]:
    """A copy without the marked, named and sensitive-looking fields, and the name and text of each value taken out."""
    hidden: set[tuple[str, str]] = set()
    is_marked = schema and any(map(_is_marked, _reachable(schema, [schema], into_parts=True)))
    return _without(value, "", Marks(schema) if schema and is_marked else None, names, hidden), hidden


def _without(
    part: Any,
    name: str,
    marks: Marks | None,
    names: Collection[str],
    hidden: set[tuple[str, str]],
    is_secret: bool = False,
) -> Any:
    marks = marks if marks and marks.anywhere else None
    # Text where the schema has marked parts is most likely those parts, written as JSON.
    if name in names or is_secret or (marks and (marks.here or isinstance(part, str))):
        hidden.update(_leaves(part, name))
        return MASK
    if isinstance(part, dict):
        secret = keys_to_hide(part)
        return {
            key: _without(item, key, marks and marks.field(key), names, hidden, key in secret)
            for key, item in part.items()
        }
    if isinstance(part, list):
        return [
            _without(item, "", marks and marks.item(index), names, hidden)
            if marks or isinstance(item, dict | list)
            else item
            for index, item in enumerate(part)
        ]
    return part


def _leaves(value: Any, name: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(item, key)
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(item, name)
    elif value not in (None, ""):
        yield name, str(value)


def _is_marked(schema: Rules) -> bool:
    return bool(schema.get("x-sensitive") or schema.get("writeOnly") or schema.get("format") == "password")


def _reachable(root: Rules, start: Iterable[Any], into_parts: bool = False) -> Iterator[Rules]:
    """These schemas, and those that they apply to the same value or, if asked, to its parts."""
    keywords = _SAME_VALUE | _PARTS if into_parts else _SAME_VALUE
    pending, seen = list(start), set()
    while pending:
        schema = pending.pop()
        if not isinstance(schema, Mapping) or id(schema) in seen:
            continue
        seen.add(id(schema))
        yield schema
        for keyword in keywords.intersection(schema):
            inner = schema[keyword]
            if keyword == "$ref":
                with suppress(Unresolvable):
                    resolver = Registry().resolver_with_root(DRAFT202012.create_resource(root))
                    pending.append(resolver.lookup(inner).contents)
            elif keyword in ("properties", "dependentSchemas"):
                pending += inner.values()
            else:
                pending += inner if isinstance(inner, list | tuple) else [inner]


def takes_secrets(schema: dict[str, Any]) -> bool:
    """Whether the history would hide one of these parameters."""
    names = (name for _, part in walk(schema) if isinstance(part, dict) for name in part.get("properties", ()))
    return Marks(schema).anywhere or any(map(looks_sensitive, names))
