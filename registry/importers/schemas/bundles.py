"""Makes an operation's schema self-contained: a definition used once is inlined, and the rest go under `$defs`."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache
from urllib.parse import quote

from reach_base import exact_json
from reach_base.problems import invalid
from registry.importers.operations import Unusable
from registry.importers.prose import describe_field
from registry.importers.schemas.conversion import ANNOTATIONS, ONE_SCHEMA, SCHEMA_LISTS, memoized, steps_of, without
from registry.manifests.kinds.base import Document

# With every reference written out. Checking a call, or exporting the tool, may have to walk that much.
MAX_EXPANDED_PARTS = 1_000_000
# As stored. Far beyond what a model could be shown, and few enough to check and save.
MAX_OPERATION_PARTS = 10_000
MAX_FILE_PARTS = 500_000
MAX_FILE_CHARACTERS = 64_000_000
# Deeper definitions go under `$defs`, which keeps a draft within the depth allowed to stored values.
MAX_INLINE_DEPTH = 12
# A definition of this many characters costs little more than a reference to it.
SHORT_DEFINITION = 200

BASE64 = {"type": "string", "contentEncoding": "base64"}


class Bundler:
    def __init__(self, definition: Callable[[str], Document]) -> None:
        self._definition = definition
        self._sizes: dict[str, int] = {}
        self._flat: dict[str, Document] = {}
        self._parts = self._characters = 0

    def flat(self, schema: Document) -> Document:
        """Resolve the schema's top level, following a reference and, where possible, merging an `allOf`."""
        if reference := schema.get("$ref"):
            self._check_size(schema)
            as_is = {"$ref": reference}
            target = memoized(self._flat, reference, lambda: self.flat(self._definition(reference)), as_is)
            return target | without(schema, "$ref")
        if "allOf" in schema and (merged := _merged(schema | {"allOf": list(map(self.flat, schema["allOf"]))})):
            return merged
        return schema

    def bundle(self, root: Document) -> Document:
        """Return the schema with all that it refers to. Raises `Unusable` if that is too large."""
        self._check_size(root)
        uses = self._uses(root)
        names: dict[str, str] = {}
        pending: list[str] = []

        def written(schema: Document, depth: int) -> Document:
            if not (reference := schema.get("$ref")):
                result = _map_parts(schema, lambda part: written(part, depth + 1))
                return ("allOf" in result and _merged(result)) or result
            if (uses[reference] == 1 and depth < MAX_INLINE_DEPTH) or _is_short(self._definition(reference)):
                return written(self._definition(reference), depth) | without(schema, "$ref")
            if reference not in names:
                names[reference] = _definition_name(reference, set(names.values()))
                pending.append(reference)
            return schema | {"$ref": f"#/$defs/{names[reference]}"}

        bundled = written(root, 0)
        definitions = {names[reference]: written(self._definition(reference), 1) for reference in pending}
        bundled |= {"$defs": definitions} if definitions else {}
        self._spend(0, len(exact_json.dumps(bundled)))
        return bundled

    def _uses(self, root: Document) -> Counter[str]:
        uses: Counter[str] = Counter()
        parts = [root]
        for schema in parts:
            parts += _parts(schema)
            if reference := schema.get("$ref"):
                uses[reference] += 1
                if uses[reference] == 1:
                    parts.append(self._definition(reference))
        self._spend(len(parts), 0)
        if len(parts) > MAX_OPERATION_PARTS:
            raise Unusable(f"has a schema of over {MAX_OPERATION_PARTS:,} parts")
        return uses

    def _spend(self, parts: int, characters: int) -> None:
        self._parts += parts
        self._characters += characters
        if self._parts > MAX_FILE_PARTS or self._characters > MAX_FILE_CHARACTERS:
            limits = f"{MAX_FILE_PARTS:,} parts or {MAX_FILE_CHARACTERS:,} characters"
            raise invalid(f"has references that expand to schemas of over {limits} in all")

    def _check_size(self, schema: Document) -> None:
        if self._size(schema) > MAX_EXPANDED_PARTS:
            raise Unusable(f"has references that expand to over {MAX_EXPANDED_PARTS:,} parts")

    def _size(self, schema: Document) -> int:
        if not (reference := schema.get("$ref")):
            return 1 + sum(map(self._size, _parts(schema)))
        return memoized(self._sizes, reference, lambda: self._size(self._definition(reference)), 1)


def _parts(schema: Document) -> Iterator[Document]:
    for keyword, value in schema.items():
        if keyword == "properties":
            yield from value.values()
        elif keyword in SCHEMA_LISTS:
            yield from value
        elif keyword in ONE_SCHEMA and isinstance(value, dict):
            yield value


def _map_parts(schema: Document, change: Callable[[Document], Document]) -> Document:
    result = dict(schema)
    for keyword, value in schema.items():
        if keyword == "properties":
            result[keyword] = {name: change(part) for name, part in value.items()}
        elif keyword in SCHEMA_LISTS:
            result[keyword] = list(map(change, value))
        elif keyword in ONE_SCHEMA and isinstance(value, dict):
            result[keyword] = change(value)
    return result


def _is_short(definition: Document) -> bool:
    simple = "$ref" not in definition and next(_parts(definition), None) is None
    return simple and len(exact_json.dumps(definition)) <= SHORT_DEFINITION


def _definition_name(reference: str, taken: set[str]) -> str:
    name = re.sub(r"[^\w.-]+", "_", steps_of(reference)[-1]) or "_"
    while name in taken:
        name += "_"
    return name


def _merged(schema: Document) -> Document | None:
    """Merge an `allOf` into one schema, or return None if its branches disagree."""
    own, branches = without(schema, "allOf"), schema["allOf"]
    if any("$ref" in branch for branch in branches):
        return branches[0] | own if len(branches) == 1 and not without(own, *ANNOTATIONS) else None
    if sum(bool(part.keys() & {"if", "then", "else", "items", "prefixItems"}) for part in (own, *branches)) > 1:
        return None  # These keywords take their meaning from their neighbours.
    merged: Document = {}
    for part in (*branches, own):
        for keyword, value in part.items():
            if keyword not in merged or keyword in ANNOTATIONS:
                merged[keyword] = value
            elif keyword == "required":
                merged[keyword] = list(dict.fromkeys([*merged[keyword], *value]))
            elif keyword == "properties":
                earlier = merged[keyword]
                merged[keyword] = earlier | {name: _both(earlier.get(name), field) for name, field in value.items()}
            elif not exact_json.same(merged[keyword], value):
                return None
    return merged


def _both(one: Document | None, other: Document) -> Document:
    return other if one is None or exact_json.same(one, other) else {"allOf": [one, other]}


class NamedSchemas:
    """For protocols with named types: writes each type's schema once, and bundles for an operation those it uses."""

    def __init__(self) -> None:
        self._writers: dict[str, Callable[[], Document]] = {}
        self.bundle = Bundler(cache(lambda reference: self._writers[reference]())).bundle

    def reference(self, name: str, write: Callable[[], Document], scope: str = "") -> Document:
        """Return a `$ref` to a type. `write` runs later, so types can be recursive. `scope` separates equal names."""
        reference = f"#/{quote(scope, safe='')}/{quote(name, safe='')}"
        self._writers.setdefault(reference, write)
        return {"$ref": reference}


def record(properties: Document, required: list[str]) -> Document:
    needed = {"required": required} if required else {}
    return {"type": "object", **needed, "properties": properties, "additionalProperties": False}


def described(schema: Document, text: str | None) -> Document:
    both = " ".join(filter(None, (describe_field(text or ""), schema.get("description"))))
    return schema | {"description": both} if both else schema


def nullable(schema: Document) -> Document:
    if "$ref" in schema:
        return {"anyOf": [schema, {"type": "null"}]}
    if isinstance(kind := schema.get("type"), str):
        return schema | {"type": [kind, "null"]} | ({"enum": [*schema["enum"], None]} if "enum" in schema else {})
    return schema
