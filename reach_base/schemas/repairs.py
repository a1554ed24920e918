"""Mends two slips that models and their frameworks make: null for a field left out, and a value sent as its JSON text.

Only what the schema refuses is touched, and only if the schema leaves one way to read it.
"""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any

from reach_base import exact_json
from reach_base.problems import InvalidInput
from reach_base.schemas import Schema, TooMuchWork, Validation
from reach_base.schemas.parts import TYPE_OF, applying, item_schema, listed_values, value_types

Json = dict[str, Any]

# Text with a space or a leading zero, such as `007`, says more than its number does.
JSON_TEXT = re.compile(r'\s*[\[{]|(?:true|false|null|"(?s:.*)"|-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?)\Z')


def repaired(params: Json, validator: Schema) -> Json:
    """The parameters themselves if nothing can be mended."""
    with suppress(TooMuchWork, TimeoutError, RecursionError), validator.validation() as validation:
        mended = _Repair(validator.rules, validation).of(params, validator.rules)
        # Text can hold more levels than a request may have.
        return params if mended is params or exact_json.value_problems(mended) else mended
    return params


class _Repair:
    def __init__(self, root: Mapping[str, Any], validation: Validation) -> None:
        self._root, self._validation = root, validation
        # By the ids of a value and a schema. It keeps the values, so that no id comes to stand for another.
        self._done: dict[tuple[int, int], tuple[Any, Any]] = {}
        self._parts: dict[int, list[Json]] = {}
        self._checked: list[Any] = []

    def of(self, value: Any, schema: Any) -> Any:
        may_change = isinstance(value, dict | list) or (isinstance(value, str) and JSON_TEXT.match(value))
        if not (may_change and isinstance(schema, dict)):
            return value
        if (key := (id(value), id(schema))) not in self._done:
            self._done[key] = value, value if self._fits(value, schema) else self._mended(value, schema)
        return self._done[key][1]

    def _mended(self, value: Any, schema: Json) -> Any:
        if isinstance(value, str):
            read = self._read(value, schema)
            return self.of(read, schema) if isinstance(read, dict | list) else read
        self._validation.spend(len(value))
        value = self._fields(value, schema) if isinstance(value, dict) else self._items(value, schema)
        for part in schema.get("allOf", ()):
            value = self.of(value, part)
        if "$ref" in schema:
            value = self.of(value, self._validation.target(schema["$ref"]))
        for keyword in ("anyOf", "oneOf"):
            value = self._as_one_of(value, schema.get(keyword, ()))
        if "if" in schema:
            value = self.of(value, schema.get("then" if self._fits(value, schema["if"]) else "else"))
        for name, part in schema.get("dependentSchemas", {}).items():
            value = self.of(value, part) if isinstance(value, dict) and name in value else value
        return value

    def _read(self, text: str, schema: Json) -> Any:
        """What the text spells, if the schema names that type. `{"pattern": …}` takes any number, and names none."""
        self._validation.spend(1 + len(text) // 16)
        try:
            value = exact_json.loads_strict(text)
        except InvalidInput:
            return text
        parts = self._applying(schema)
        types = {name for part in parts for name in value_types(part)}
        if isinstance(value, str):
            meant = any(value in listed_values(part) for part in parts)
        elif value is None:
            meant = bool(types) and "string" not in types
        elif isinstance(value, int | Decimal) and not isinstance(value, bool):
            # `12e3` is more likely a code than a whole number.
            meant = "number" in types or ("integer" in types and "e" not in text.lower() and value == int(value))
        else:
            meant = TYPE_OF[type(value)] in types
        return value if meant else text

    def _fields(self, fields: Json, schema: Json) -> Json:
        mended, own = {}, schema.get("properties", {})
        for name, given in fields.items():
            rule = own.get(name, schema.get("additionalProperties"))
            if (value := self.of(given, rule)) is not None or not self._means_left_out(name, schema):
                mended[name] = value
        return fields if _same_parts(mended.values(), fields.values()) else mended

    def _means_left_out(self, name: str, schema: Json) -> bool:
        """Whether null can mean nothing else. It can in a map, or if any form of the object lets the field be null."""
        rules = [part["properties"][name] for part in self._applying(schema) if name in part.get("properties", ())]
        if name in schema.get("required", ()) or not rules:
            return False
        if name in schema.get("properties", ()):
            return not self._fits(None, schema["properties"][name])
        return not any(self._fits(None, rule) for rule in rules)

    def _items(self, items: list[Any], schema: Json) -> list[Any]:
        mended = [self.of(item, item_schema(schema, at)) for at, item in enumerate(items)]
        return items if _same_parts(mended, items) else mended

    def _as_one_of(self, value: Any, forms: list[Any]) -> Any:
        """The value as the forms mend it, if they agree. If none then fits, its error is at least about the rest."""
        if any(self._fits(value, form) for form in forms):
            return value
        changed = [(mended, form) for form in forms if (mended := self.of(value, form)) is not value]
        found = [mended for mended, form in changed if self._fits(mended, form)] or [mended for mended, _ in changed]
        self._validation.spend(sum(len(exact_json.dumps(other)) for other in found[1:]) // 16)
        return found[0] if found and all(exact_json.same(found[0], other) for other in found[1:]) else value

    def _fits(self, value: Any, schema: Any) -> bool:
        self._checked.append(value)
        return self._validation.fits(value, schema)

    def _applying(self, schema: Json) -> list[Json]:
        if id(schema) not in self._parts:
            self._parts[id(schema)] = applying(self._root, [schema])
        self._validation.spend(len(parts := self._parts[id(schema)]))
        return parts


def _same_parts(new: Iterable[Any], old: Iterable[Any]) -> bool:
    return list(map(id, new)) == list(map(id, old))
