"""Providers want one plain object at the root of a schema. What that cannot say is still enforced on the call."""

from collections.abc import Iterable, Iterator
from typing import Any

from reach_base import exact_json
from reach_base.schemas.parts import applying, referred, with_children

Schema = dict[str, Any]

# References that lead only to further references are followed this far, well short of Python's own limit.
MAX_CHAIN = 100

_KEPT = ("description", "additionalProperties", "minProperties", "maxProperties", "$defs")
_CHOICES = {"oneOf": "Give exactly one of these sets", "anyOf": "Give at least one of these sets"}


def plain_root(schema: Schema) -> Schema:
    """`schema` comes from `Aliases.schema`, so no reference points into what is merged here."""
    properties, required = _merged(schema, schema, {})
    plain = {"type": "object", "properties": properties} | {key: schema[key] for key in _KEPT if key in schema}
    if required := [name for name in required if name in properties]:
        plain["required"] = required
    if notes := list(_notes(schema)):
        plain["description"] = " ".join(filter(None, (schema.get("description"), *notes)))
    return _with_items(plain)


def _merged(
    root: Schema, part: Any, done: dict[int, tuple[Schema, list[str]]], depth: int = 0
) -> tuple[Schema, list[str]]:
    """Every property that some branch allows, and those that every branch requires."""
    if not isinstance(part, dict) or depth > MAX_CHAIN:
        return {}, []
    if id(part) in done:
        return done[id(part)]
    properties = {name: rule for name, rule in part.get("properties", {}).items() if rule is not False}
    required = list(part.get("required", ()))
    for always in [*part.get("allOf", ()), *([referred(root, part["$ref"])] if "$ref" in part else ())]:
        more, needed = _merged(root, always, done, depth + 1)
        properties, required = more | properties, required + needed
    # The last stands for none of them applying.
    conditional = [part.get("then"), part.get("else"), *part.get("dependentSchemas", {}).values(), True]
    for branches in filter(None, (*map(part.get, _CHOICES), conditional)):
        options = [_merged(root, branch, done, depth + 1) for branch in branches]
        for name in dict.fromkeys(name for offered, _ in options for name in offered if name not in properties):
            properties[name] = _either(offered[name] for offered, _ in options if name in offered)
        required += [name for name in options[0][1] if all(name in needed for _, needed in options)]
    done[id(part)] = properties, list(dict.fromkeys(required))
    return done[id(part)]


def _either(rules: Iterable[Any]) -> Any:
    distinct = list({exact_json.canonical(rule): rule for rule in rules}.values())
    return distinct[0] if len(distinct) == 1 else {"anyOf": distinct}


def _notes(root: Schema) -> Iterator[str]:
    for part in applying(root, [root]):
        for keyword, wording in _CHOICES.items():
            sets = list(dict.fromkeys(", ".join(_merged(root, branch, {})[1]) for branch in part.get(keyword, ())))
            if len(sets) > 1 and all(sets):
                yield f"{wording}: {' or '.join(f'({names})' for names in sets)}."


def _with_items(part: Any) -> Any:
    """OpenAI refuses an array that does not say what it holds, and `true` in place of a schema."""
    if not isinstance(part, dict):
        return part
    types = part.get("type", ())
    part = {"items": {}} | part if types == "array" or "array" in types else part
    if "properties" in part:
        part = part | {"properties": {name: {} if rule is True else rule for name, rule in part["properties"].items()}}
    return with_children(part, _with_items)
