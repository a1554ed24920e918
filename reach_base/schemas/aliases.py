"""Stand-ins for parameter names that some model provider refuses, such as `$skip` or `filter[id]`."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from reach_base.deadline import paced
from reach_base.schemas.parts import applying, referred, walk, with_children, without_identity

# Gemini's rule, which is the strictest.
_PORTABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,63}")
_BY_NAME = ("properties", "dependentSchemas", "dependentRequired")
# What references point to is copied, and two copies may not share an anchor.
_TARGETS = ("$defs", "definitions", "$anchor")

# For the ids of some schemas, all that they apply to one value and the names in those. A list's items share an entry.
_Known = dict[tuple[int, ...], tuple[list[dict[str, Any]], set[str]]]


class Aliases:
    def __init__(self, schema: Mapping[str, Any]) -> None:
        self._root = schema
        names = {name for _, part in walk(schema) if isinstance(part, dict) for name in _names_in(part)}
        plain = {name: _plain(name) for name in names if not _PORTABLE.fullmatch(name)}
        uses = Counter([*names, *plain.values()])
        # A digest rather than a count, so that an alias never comes to mean another parameter after an edit.
        self.by_name = {name: new if new and uses[new] == 1 else _digested(new, name) for name, new in plain.items()}
        self._by_alias = {alias: name for name, alias in self.by_name.items()}

    def schema(self) -> dict[str, Any]:
        """Return the schema with aliases for names. Every reference in it points straight into `$defs`."""
        targets: dict[int, tuple[str, Any]] = {}

        def rewrite(part: Any) -> Any:
            if not isinstance(part, dict):
                return part
            new = self._renamed(with_children({k: v for k, v in part.items() if k not in _TARGETS}, rewrite))
            if "$ref" in part:
                target = referred(self._root, part["$ref"])
                name = re.sub(r"[^\w.-]", "_", part["$ref"].rpartition("/")[2], flags=re.ASCII)
                while id(target) not in targets and any(name == taken for taken, _ in targets.values()):
                    name += "_"
                new["$ref"] = f"#/$defs/{targets.setdefault(id(target), (name, target))[0]}"
            return new

        root, definitions = rewrite(self._root), {}
        while pending := [each for each in targets.values() if each[0] not in definitions]:
            for name, target in pending:
                whole = rewrite(target)
                # A copy of the root must not start a new document.
                definitions[name] = without_identity(whole) if target is self._root else whole
        return root | ({"$defs": definitions} if definitions else {})

    def restore(self, params: dict[str, Any]) -> dict[str, Any]:
        """Turn aliases back into the service's names. Only declared names are touched, not free-form data."""
        return self._restored(params, [self._root], {}) if self.by_name else params

    def _restored(self, value: Any, schemas: list[Any], known: _Known) -> Any:
        if not isinstance(value, (dict, list)):
            return value
        if (place := tuple(map(id, schemas))) not in known:
            parts = applying(self._root, schemas)
            known[place] = parts, {name for part in parts for name in _names_in(part)}
        parts, declared = known[place]
        if not parts:
            return value
        if isinstance(value, list):
            return [self._restored(item, list(_of_item(parts, at)), known) for at, item in enumerate(paced(value))]
        restored = {}
        for key, item in paced(value.items()):
            name = self._by_alias.get(key, key)
            # Given both, neither may silently replace the other.
            name = name if name in declared and name not in value else key
            restored[name] = self._restored(item, list(_of_property(parts, name)), known)
        return restored

    def _renamed(self, part: dict[str, Any]) -> dict[str, Any]:
        def alias(name: str) -> str:
            return self.by_name.get(name, name)

        if "properties" in part:
            part["properties"] = {name: self._explained(name, rule) for name, rule in part["properties"].items()}
        if "required" in part:
            part["required"] = list(map(alias, part["required"]))
        if "dependentRequired" in part:
            part["dependentRequired"] = {k: list(map(alias, names)) for k, names in part["dependentRequired"].items()}
        return part | {key: {alias(name): rule for name, rule in part[key].items()} for key in _BY_NAME if key in part}

    def _explained(self, name: str, rule: Any) -> Any:
        """Put a non-ASCII name into its description, as it may be all that says what the parameter means."""
        if name.isascii() or not isinstance(rule, dict):
            return rule
        return rule | {"description": ": ".join(filter(None, (name, rule.get("description"))))}


def _names_in(part: Mapping[str, Any]) -> Iterator[str]:
    for keyword in (*_BY_NAME, "required"):
        yield from part.get(keyword, ())
    for names in part.get("dependentRequired", {}).values():
        yield from names


def _plain(name: str) -> str:
    plain = re.sub(r"[^A-Za-z0-9_]+", "_", name).rstrip("_")
    return (f"_{plain}" if plain[:1].isdigit() else plain)[:55]


def _digested(plain: str, name: str) -> str:
    return f"{plain or 'param'}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def _of_property(parts: list[dict[str, Any]], name: str) -> Iterator[Any]:
    for part in parts:
        yield part.get("properties", {}).get(name, part.get("additionalProperties", part.get("unevaluatedProperties")))


def _of_item(parts: list[dict[str, Any]], index: int) -> Iterator[Any]:
    for part in parts:
        first = part.get("prefixItems", ())
        yield first[index] if index < len(first) else part.get("items", part.get("unevaluatedItems"))
        yield part.get("contains")
