"""Rewrites a schema so that every client takes it. One that a client refuses costs the model all of its tools.

The result allows each field whatever the schema declares for it, and a rule that it cannot state is put into words.
The schema itself is still what a call is checked against.
"""

from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Any

from reach_base import exact_json
from reach_base.schemas.parts import applying, declared_types, referred, walk, with_children
from reach_base.schemas.patterns import portable_pattern

Schema = dict[str, Any]

# References that lead only to further references are followed this far, well short of Python's own limit.
MAX_CHAIN = 100

_KEPT_AT_ROOT = (
    *("description", "additionalProperties", "minProperties", "maxProperties"),
    *("propertyNames", "dependentRequired", "$defs"),
)
_CHOICES = {"oneOf": "Give exactly one of these sets", "anyOf": "Give at least one of these sets"}
# The one keyword of a schema's own that MCP defines. The others are for the gateway, and Ajv refuses them.
_MIRRORED = "x-mcp-header"
# Ajv refuses any other.
_FORMATS = {
    *("date", "time", "date-time", "duration", "uri", "uri-reference", "uri-template", "url", "email", "hostname"),
    *("ipv4", "ipv6", "regex", "uuid", "json-pointer", "relative-json-pointer"),
    *("byte", "binary", "password", "int32", "int64", "float", "double"),
}
# Ajv also refuses each of these without one of the keywords that give it a meaning.
_NEEDS = {
    "if": {"then", "else"},
    "then": {"if"},
    "else": {"if"},
    "minContains": {"contains"},
    "maxContains": {"contains"},
}
# Allowing more inside one of these could make the whole allow less.
_INVERTING = ("not", "if", "then", "else", "maxContains", "oneOf", "unevaluatedProperties", "unevaluatedItems")


def portable_parts(root: Schema) -> Schema:
    """Rewrite each part of a schema that some client refuses."""
    patterns = (part["pattern"] for _, part in walk(root) if isinstance(part, dict) and "pattern" in part)
    loses_a_rule = any(portable_pattern(pattern) is None for pattern in patterns)

    def rewritten(part: Any) -> Any:
        if not isinstance(part, dict):
            return part
        if loses_a_rule:
            forms = {"anyOf": part["oneOf"]} if "oneOf" in part else {}
            part = forms | {keyword: rule for keyword, rule in part.items() if keyword not in _INVERTING}
        return with_children(with_objects_for_schemas(_with_known_keywords(part)), rewritten)

    return rewritten(root)


def _with_known_keywords(part: Schema) -> Schema:
    new = {
        keyword: rule
        for keyword, rule in part.items()
        if (keyword == _MIRRORED or not keyword.startswith("x-"))
        and (keyword not in _NEEDS or _NEEDS[keyword] & part.keys())
    }
    words = []
    if "example" in new:
        new.setdefault("examples", [new.pop("example")])
    if "format" in new and new["format"] not in _FORMATS:
        words.append(f"Format: {new.pop('format')}.")
    if "pattern" in new:
        new["pattern"] = portable_pattern(part["pattern"])
        if new["pattern"] is None:
            del new["pattern"]
            words.append(f"Must match the regular expression {part['pattern']}")
    return _described(_with_distinct_values(new) if "enum" in new else new, words)


def _with_distinct_values(part: Schema) -> Schema:
    """Ajv refuses an `enum` that is empty or has a value twice, and to it two long ids can be the same number."""
    values = _distinct(part["enum"])
    if values and len(_distinct(map(_as_javascript_reads, values))) == len(values):
        return part | {"enum": values}
    same: Schema = {"anyOf": [{"const": value} for value in values]} if values else {"not": {}}
    rest = {keyword: rule for keyword, rule in part.items() if keyword != "enum"}
    return rest | ({"allOf": [*rest.get("allOf", ()), same]} if rest.keys() & same.keys() else same)


def _distinct(values: Iterable[Any]) -> list[Any]:
    first: dict[bytes, Any] = {}
    for value in values:
        first.setdefault(exact_json.canonical(value), value)
    return list(first.values())


def _as_javascript_reads(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _as_javascript_reads(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_as_javascript_reads, value))
    return float(Decimal(value or 0)) if type(value) in (int, Decimal) else value


def with_objects_for_schemas(part: Schema) -> Schema:
    """Give an array its `items`, and write no field or item as `true` or `false`. OpenAI and VS Code need both."""
    if part.get("items") is False:
        most = len(part.get("prefixItems", ()))
        part = part | {"items": {}, "maxItems": min(most, part.get("maxItems", most))}
    elif part.get("items") is True or ("items" not in part and "array" in declared_types(part)):
        part = part | {"items": {}}
    if "properties" not in part:
        return part
    rules = part["properties"].items()
    return part | {"properties": {name: {} if r is True else {"not": {}} if r is False else r for name, r in rules}}


def plain_root(schema: Schema) -> Schema:
    """Merge a schema's branches into one object. It comes from `Aliases.schema`, so no reference points into those."""
    properties, required = _merged(schema, schema, {})
    plain = {"type": "object", "properties": properties} | {key: schema[key] for key in _KEPT_AT_ROOT if key in schema}
    if required := [name for name in required if name in properties]:
        plain["required"] = required
    return _with_used_definitions(_described(plain, _notes(schema)))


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
        both = {name: _both(properties[name], rule) for name, rule in more.items() if name in properties}
        properties, required = more | properties | both, required + needed
    # The last stands for none of them applying.
    conditional = [*map(part.get, ("if", "then", "else")), *part.get("dependentSchemas", {}).values(), True]
    for branches in filter(None, (*map(part.get, _CHOICES), conditional)):
        options = [_merged(root, branch, done, depth + 1) for branch in branches]
        for name in dict.fromkeys(name for offered, _ in options for name in offered if name not in properties):
            properties[name] = _either(offered[name] for offered, _ in options if name in offered)
        required += [name for name in options[0][1] if all(name in needed for _, needed in options)]
    done[id(part)] = properties, list(dict.fromkeys(required))
    return done[id(part)]


def _both(nearer: Any, other: Any) -> Any:
    """A field that two parts declare, as when one gives its type and the other its description."""
    if not (isinstance(nearer, dict) and isinstance(other, dict)):
        return other if nearer is True else nearer
    # These are read together, so half of one part's with half of the other's could allow less than both do.
    joint = {"properties", "additionalProperties", "items", "prefixItems", "if", "then", "else", "contains"}
    return nearer if joint & nearer.keys() and joint & other.keys() else other | nearer


def _either(rules: Iterable[Any]) -> Any:
    distinct = _distinct(rules)
    return distinct[0] if len(distinct) == 1 else {"anyOf": distinct}


def _notes(root: Schema) -> Iterator[str]:
    """Sentences that say which sets of parameters go together."""
    for part in applying(root, [root]):
        for keyword, wording in _CHOICES.items():
            sets = list(dict.fromkeys(", ".join(_merged(root, branch, {})[1]) for branch in part.get(keyword, ())))
            if len(sets) > 1 and all(sets):
                yield f"{wording}: {' or '.join(f'({names})' for names in sets)}."


def _with_used_definitions(root: Schema) -> Schema:
    """Drop the definitions that only the merged branches referred to."""
    bare = {keyword: rule for keyword, rule in root.items() if keyword != "$defs"}
    used: Schema = {}
    pending = [bare]
    while pending:
        for _, part in walk(pending.pop()):
            if isinstance(part, dict) and "$ref" in part and (name := part["$ref"].rpartition("/")[2]) not in used:
                used[name] = root["$defs"][name]
                pending.append(used[name])
    return bare | {"$defs": used} if used else bare


def _described(part: Schema, sentences: Iterable[str]) -> Schema:
    added = list(sentences)
    return part | {"description": " ".join(filter(None, (part.get("description"), *added)))} if added else part
