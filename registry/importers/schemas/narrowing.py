"""Narrows a parameter's schema to what its place in a request can carry, so that no tool offers what cannot be sent."""

from collections.abc import Callable
from decimal import Decimal
from typing import Any, NamedTuple

from reach_base.schemas import compile_pattern
from registry.importers.schemas.conversion import memoized, types_of, without
from registry.manifests.kinds.base import Document

SCALARS = ("string", "number", "boolean")
_TYPES = {str: "string", bool: "boolean", int: "integer", Decimal: "number", list: "array", dict: "object"}
_MINIMUMS = {"string": "minLength", "array": "minItems", "object": "minProperties"}


class Carrier(NamedTuple):
    """The values that can be written in one place."""

    types: tuple[str, ...] = SCALARS
    # The types whose empty value would vanish.
    not_empty: tuple[str, ...] = ()
    # For a list's items and an object's fields. With None, they may be anything.
    items: "Carrier | None" = None
    fields: "Carrier | None" = None

    def takes(self, type_: str) -> bool:
        return ("number" if type_ == "integer" else type_) in self.types


class Narrower:
    def __init__(self, flat: Callable[[Document], Document]) -> None:
        self._flat = flat
        self._known: dict[str, Document | None] = {}

    def narrowed(self, schema: Document, carrier: Carrier) -> Document | None:
        """Return the schema without what the carrier cannot take, or None if nothing is left."""
        if not (reference := schema.get("$ref")):
            return self._narrowed(schema, carrier)
        bare = {"$ref": reference}
        target = memoized(self._known, f"{reference} {carrier}", lambda: self._narrowed(bare, carrier), bare)
        return target and target | without(schema, "$ref")

    def _narrowed(self, schema: Document, carrier: Carrier) -> Document | None:
        flat = self._flat(schema)
        result = dict(flat)
        if "enum" in flat:
            result["enum"] = [value for value in flat["enum"] if _fits(value, carrier)]
        for keyword in flat.keys() & {"anyOf", "oneOf"}:
            inherited = {"type": flat["type"]} if "type" in flat else {}
            branches = (branch if "$ref" in branch else inherited | branch for branch in flat[keyword])
            result[keyword] = [kept for branch in branches if (kept := self.narrowed(branch, carrier))]
        if any(result.get(keyword) == [] for keyword in ("enum", "anyOf", "oneOf")):
            return None
        if "const" in flat and not _fits(flat["const"], carrier):
            return None
        if "type" in flat or not flat.keys() & {"enum", "const", "anyOf", "oneOf"}:
            if not (typed := self._typed(result, carrier)):
                return None
            result = typed
        if "default" in result and not _fits(result["default"], carrier):
            del result["default"]
        return schema if result == flat else result

    def _typed(self, schema: Document, carrier: Carrier) -> Document | None:
        implied = ["object"] if "properties" in schema else ["array"] if "items" in schema else []
        types = list(filter(carrier.takes, types_of(schema) or implied or carrier.types))
        parts: Document = {}
        if "array" in types and carrier.items:
            if items := self.narrowed(schema.get("items") or {}, carrier.items):
                parts["items"] = items
            else:
                types.remove("array")
        if "object" in types and carrier.fields:
            parts |= self._fields(schema, carrier.fields)
        for type_ in carrier.not_empty:
            if type_ in types and _may_be_empty(schema, type_):
                parts[_MINIMUMS[type_]] = 1
        if not set(types) - {"null"} and types != types_of(schema):
            return None
        return schema | ({} if types == types_of(schema) else {"type": types if types[1:] else types[0]}) | parts

    def _fields(self, schema: Document, carrier: Carrier) -> Document:
        narrowed = {name: self.narrowed(part, carrier) for name, part in schema.get("properties", {}).items()}
        if narrowed:
            return {
                "properties": {name: part for name, part in narrowed.items() if part},
                "additionalProperties": False,
            }
        others = schema.get("additionalProperties", True)
        kept = others is not False and self.narrowed({} if others is True else others, carrier)
        return {"additionalProperties": kept or False}


def _fits(value: Any, carrier: Carrier) -> bool:
    type_ = _TYPES.get(type(value), "null")
    return carrier.takes(type_) and not (type_ in carrier.not_empty and not value)


def _may_be_empty(schema: Document, type_: str) -> bool:
    if schema.get(_MINIMUMS[type_]) or schema.keys() & {"enum", "const"}:
        return False
    return type_ != "string" or bool(compile_pattern(schema.get("pattern", "")).search(""))
