"""Brings a call's parameters into the form that its input schema declares: the right types, and the defaults.

It runs before validation and reports nothing itself. A value that it cannot convert is left for validation to name.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from decimal import Decimal
from functools import cache, cached_property, partial
from typing import Any

from reach_base import exact_json
from reach_base.deadline import paced
from reach_base.problems import invalid
from reach_base.schemas import MAX_STEPS, Schema
from reach_base.schemas.parts import IN_PLACE, children, item_schema, listed_values, referred, value_types, walk
from reach_base.schemas.repairs import JSON_TEXT, repaired

# A default in a list's items is added to each of them, so a small request could otherwise grow without end.
MAX_ADDED_BYTES = 1_000_000
# When defaults conflict with what the caller gave, this many are tried one by one.
MAX_DEFAULTS_TRIED = 32
# A recursive schema can combine its parts in very many ways. Past this many, what was worked out is forgotten.
_MAX_PLACES = 2000
# With these, a default that fits its own field can still make the whole invalid.
_ACROSS_FIELDS = {
    *(*IN_PLACE, "$ref", "dependentRequired", "maxProperties", "propertyNames", "uniqueItems", "contains"),
}

Json = dict[str, Any]


class Conversion:
    """The conversions for one schema. `validator` is the one that the parameters must then pass."""

    def __init__(self, schema: Mapping[str, Any], validator: Schema) -> None:
        self._schema, self._validator = schema, validator
        parts = [part for _, part in walk(schema) if isinstance(part, dict)]
        self._has_integers = any("integer" in value_types(part) for part in parts)
        self._has_defaults = any(part.get("default") is not None for part in parts)
        self._defaults_may_conflict = any(_ACROSS_FIELDS & part.keys() or _lists_containers(part) for part in parts)
        self._places = _Places(schema)

    def typed(self, params: Json) -> Json:
        """With each value as its declared type, where that loses nothing, and no null that only means "left out"."""
        root = self._root()
        if _may_need_repair(params, root) and self._validator.problems(params):
            params = repaired(params, self._validator)
        return _respelt(params, root) if self._has_integers else params

    def with_defaults(self, params: Json, names: Container[str] | None = None) -> Json:
        """With the default of each optional field that is left out: in all parameters, or only in those with `names`.

        Raises `InvalidInput` if they come to too much.
        """
        if not self._has_defaults:
            return params
        root, filling = self._root(), _Filling(names)
        filled = filling.fill(params, root)
        if filled is params or not self._defaults_may_conflict or not self._validator.problems(filled):
            return filled
        if self._validator.problems(params):
            return params
        # A default never makes a valid request invalid, as one for `phone` would under "either email or phone".
        filled = params
        kept: set[tuple[_Place, str]] = set()
        for default in list(filling.used)[:MAX_DEFAULTS_TRIED]:
            attempt = _Filling(names, only={*kept, default}).fill(params, root)
            if not self._validator.problems(attempt, MAX_STEPS // MAX_DEFAULTS_TRIED):
                filled, kept = attempt, {*kept, default}
        return filled

    def _root(self) -> "_Place":
        if len(self._places.known) > _MAX_PLACES:
            self._places = _Places(self._schema)
        return self._places.root


def _may_need_repair(value: Any, place: "_Place") -> bool:
    """A quick look, which spares nearly every request a second validation."""
    if isinstance(value, str):
        return bool((place.takes_more_than_text or value.startswith('"')) and JSON_TEXT.match(value))
    if isinstance(value, dict) and place.possible:
        return any(item is None or _may_need_repair(item, place.field(key)) for key, item in paced(value.items()))
    if isinstance(value, list) and place.possible:
        return any(_may_need_repair(item, place.item(at)) for at, item in enumerate(paced(value)))
    return False


def _respelt(value: Any, place: "_Place") -> Any:
    """Turn `2.0` or `1e2` into an integer where one is declared. JSON Schema accepts them, and most services do not.

    A part in which nothing changes is returned itself, not copied.
    """
    if not place.possible:
        return value
    if isinstance(value, dict):
        return _if_changed(value, {key: _respelt(item, place.field(key)) for key, item in paced(value.items())})
    if isinstance(value, list):
        return _if_changed(value, [_respelt(item, place.item(at)) for at, item in enumerate(paced(value))])
    if isinstance(value, Decimal) and "integer" in place.types and value.adjusted() < exact_json.MAX_DIGITS:
        return int(value) if value == int(value) else value
    return value


def _if_changed(old: Any, new: Any) -> Any:
    pairs = zip(old.values(), new.values(), strict=False) if isinstance(old, dict) else zip(old, new, strict=True)
    return old if len(old) == len(new) and all(before is after for before, after in pairs) else new


class _Filling:
    """One pass that adds defaults. Each is known by its object's place and its name."""

    def __init__(self, names: Container[str] | None, only: "set[tuple[_Place, str]] | None" = None) -> None:
        self._names, self._only = names, only
        self._bytes_left = MAX_ADDED_BYTES
        self.used: dict[tuple[_Place, str], None] = {}

    def fill(self, params: Json, root: "_Place") -> Json:
        return self._object(params, root, (), self._names)

    def _value(self, value: Any, place: "_Place", inside: "tuple[tuple[_Place, str], ...]") -> Any:
        """`inside` has the defaults that this value is a part of, which a recursive schema would add again."""
        if isinstance(value, dict) and place.certain:
            return self._object(value, place, inside)
        if isinstance(value, list) and place.certain:
            items = enumerate(paced(value))
            return _if_changed(value, [self._value(item, place.item(at), inside) for at, item in items])
        return value

    def _object(
        self,
        value: Json,
        place: "_Place",
        inside: "tuple[tuple[_Place, str], ...]",
        names: Container[str] | None = None,
    ) -> Json:
        filled = {
            name: self._value(item, place.field(name), inside) if names is None or name in names else item
            for name, item in paced(value.items())
        }
        for name, text in place.defaults.items():
            default = place, name
            if name in value or default in inside or (names is not None and name not in names):
                continue
            self._bytes_left -= len(name) + len(text)
            if self._bytes_left < 0 or len(inside) >= exact_json.MAX_DEPTH:
                raise invalid(f"would grow by over {MAX_ADDED_BYTES:,} bytes with their defaults")
            if self._only is None or default in self._only:
                self.used[default] = None
                filled[name] = self._value(exact_json.loads(text), place.field(name), (*inside, default))
        return _if_changed(value, filled)


class _Places:
    """The places of one schema, each worked out once, when a value first reaches it."""

    def __init__(self, schema: Mapping[str, Any]) -> None:
        self.known: dict[tuple[frozenset[int], frozenset[int]], _Place] = {}
        self._referred = cache(partial(referred, schema))
        self.root = self.place([schema], [schema])

    def place(self, possible: list[Any], certain: list[Any]) -> "_Place":
        key = frozenset(map(id, possible)), frozenset(map(id, certain))
        return self.known.get(key) or self.known.setdefault(key, _Place(self, possible, certain))

    def layers(self, schemas: Iterable[Any], leads_to: Callable[[Json], Iterable[Any]]) -> Iterator[list[Json]]:
        """The schemas, then those that they lead to, and so on, each once."""
        seen: set[int] = set()
        while layer := {id(each): each for each in schemas if isinstance(each, dict) and id(each) not in seen}:
            seen.update(layer)
            yield list(layer.values())
            schemas = [other for each in layer.values() for other in leads_to(each)]

    def parts(self, schemas: Iterable[Any], leads_to: Callable[[Json], Iterable[Any]]) -> list[Json]:
        return [part for layer in self.layers(schemas, leads_to) for part in layer]

    def always(self, schema: Json) -> list[Any]:
        """The schemas that apply to every value that this one does."""
        return [*schema.get("allOf", ()), *([self._referred(schema["$ref"])] if "$ref" in schema else ())]

    def maybe(self, schema: Json) -> list[Any]:
        """Those that may describe the same value."""
        branches = (child for steps, child in children(schema) if steps[0] in IN_PLACE - {"allOf", "not", "if"})
        return [*self.always(schema), *branches]

    def for_containers(self, schema: Json) -> list[Any]:
        """Those that always apply to an object or list. Under "an address or null", that is the address."""
        found = self.always(schema)
        for keyword in ("anyOf", "oneOf"):
            forms = [form for form in schema.get(keyword, ()) if self._takes_containers(form)]
            found += forms if len(forms) == 1 else []
        return found

    def _takes_containers(self, schema: Any) -> bool:
        declared = filter(None, map(value_types, self.parts([schema], self.always)))
        return all(types & {"object", "array"} for types in declared)


class _Place:
    """Where a value stands in the parameters, as the schemas that may describe it and those that certainly do."""

    def __init__(self, places: _Places, possible: list[Any], certain: list[Any]) -> None:
        self._places, self._declared = places, certain
        self.possible = places.parts(possible, places.maybe)
        self.certain = places.parts(certain, places.for_containers)
        self.types = {name for part in self.possible for name in value_types(part)}
        self.takes_more_than_text = bool(self.types - {"string"})
        self._properties = _by_name(self.possible), _by_name(self.certain)
        self._prefix_length = max((len(part.get("prefixItems", ())) for part in self.possible), default=0)
        self._children: dict[str | int | None, _Place] = {}

    def field(self, name: str) -> "_Place":
        key = name if name in self._properties[0] else None
        if key not in self._children:
            schemas = (
                [part["additionalProperties"] for part in parts if "additionalProperties" in part]
                if key is None
                else named.get(name, [])
                for parts, named in zip((self.possible, self.certain), self._properties, strict=True)
            )
            self._children[key] = self._places.place(*schemas)
        return self._children[key]

    def item(self, index: int) -> "_Place":
        if (index := min(index, self._prefix_length)) not in self._children:
            schemas = ([item_schema(part, index) for part in parts] for parts in (self.possible, self.certain))
            self._children[index] = self._places.place(*schemas)
        return self._children[index]

    @cached_property
    def defaults(self) -> dict[str, bytes]:
        """For an object here, each field's default as JSON. A required field has none: the caller must choose."""
        required = {name for part in self.certain for name in part.get("required", ())}
        found = ((name, self.field(name)._default()) for name in self._properties[1] if name not in required)
        return {name: exact_json.dumps(value) for name, value in found if value is not None}

    def _default(self) -> Any:
        """The one nearest to the field, if those equally near agree and it fits. A null only means "no value"."""
        for layer in self._places.layers(self._declared, self._places.always):
            if values := [part["default"] for part in layer if "default" in part]:
                agreed = all(exact_json.same(value, values[0]) for value in values)
                return _respelt(values[0], self) if agreed and self._fits(values[0]) else None
        return None

    def _fits(self, value: Any) -> bool:
        """A part with a reference cannot be checked by itself. It is, with the whole."""
        parts = self._places.parts(self._declared, self._places.always)
        alone = (part for part in parts if not any(isinstance(each, dict) and "$ref" in each for _, each in walk(part)))
        return not any(Schema(part).problems(value) for part in alone)


def _by_name(parts: list[Json]) -> dict[str, list[Any]]:
    named = defaultdict(list)
    for part in parts:
        for name, schema in part.get("properties", {}).items():
            named[name].append(schema)
    return dict(named)


def _lists_containers(part: Json) -> bool:
    return any(isinstance(value, dict | list) for value in listed_values(part))
