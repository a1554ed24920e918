"""The input and output schemas that a tool advertises over MCP."""

from typing import Any

from reach_base.schemas.long_integers import may_be_long, names_an_id, with_text_for_long
from reach_base.schemas.parts import declared_types, listed_values, referred, with_children
from reach_base.schemas.portable import portable_parts
from routing.api.mcp.exchange import Json

# A client throws away a result that fails its check, even that of a write. So only these are advertised, which
# all validators read alike. Others assert `format`, divide in floating point, or have another dialect of patterns.
_PORTABLE = {
    *("type", "title", "description", "enum", "const", "properties", "required", "additionalProperties"),
    *("items", "minItems", "maxItems", "minLength", "maxLength", "minimum", "maximum", "allOf", "anyOf", "$ref"),
}
_REPORT = {
    "tool_name": {"type": "string"},
    "status": {"type": "string", "description": "Only success has a result."},
    "task_id": {"type": "string"},
    "retrieved_at": {"type": ["string", "null"]},
    "record_count": {"type": "integer"},
    "partial_result": {"description": "Instead of result, when that was cut so that it no longer fits its schema."},
    "truncated": {"type": "boolean"},
    "degraded": {"type": "boolean", "description": "The service failed, and the result is a stand-in."},
    "error": {"type": "object"},
    "hint": {"type": "string"},
}


_DIGITS = "^-?[0-9]+$"
# Allowing more inside one of these could make the whole allow less.
_LEFT_ALONE = ("oneOf", "not", "if")


def output_schema(of_result: Json) -> Json:
    """Give the schema of a whole report, which every outcome of the tool fits."""
    names: dict[str, str] = {}
    definitions: Json = {}

    def portable(schema: Any) -> Any:
        if not isinstance(schema, dict):
            return schema
        kept = {keyword: rule for keyword, rule in schema.items() if keyword in _PORTABLE}
        if "oneOf" in schema:
            kept.setdefault("anyOf", schema["oneOf"])
        if "prefixItems" in schema:
            kept.pop("items", None)
        if reference := kept.get("$ref"):
            if reference not in names:
                names[reference] = name = f"part{len(names) + 1}"
                definitions[name] = portable(referred(of_result, reference))
            kept["$ref"] = f"#/$defs/{names[reference]}"
        return with_children(_with_long_as_text(kept), portable)

    properties = _REPORT | {"result": portable(of_result)}
    required = ["tool_name", "status", "retrieved_at", "record_count"]
    schema = {"type": "object", "properties": properties, "required": required}
    return portable_parts(schema | ({"$defs": definitions} if definitions else {}))


def _with_long_as_text(schema: Json) -> Json:
    """Widen a schema to allow text, which is how a result gives a long whole number."""
    types, widened = declared_types(schema), dict(schema)
    if may_be_long(schema) and "string" not in types:
        widened["type"] = [*types, "string"]
    if may_be_long(schema) or not types:
        widened = {keyword: rule for keyword, rule in widened.items() if keyword not in ("minLength", "maxLength")}
    listed = listed_values(schema)
    if (shown := with_text_for_long(listed)) != listed:
        widened.pop("const", None)
        widened["enum"] = shown
    return widened


def with_ids_as_text(root: Json) -> Json:
    """Widen an input schema so that ids may be text, as results give long ones.

    Some hosts check a model's arguments against the schema before they send them.
    """

    def rewritten(schema: Any) -> Any:
        if not isinstance(schema, dict):
            return schema
        new = with_children(schema, rewritten) | {name: schema[name] for name in _LEFT_ALONE if name in schema}
        if "properties" in new:
            rules = new["properties"].items()
            new["properties"] = {name: or_text(rule) if names_an_id(name) else rule for name, rule in rules}
        return new

    def or_text(rule: Any) -> Any:
        if not isinstance(rule, dict):
            return rule
        if "$ref" in rule and isinstance(target := referred(root, rule["$ref"]), dict) and _is_open_integer(target):
            rule = {name: value for name, value in (target | rule).items() if name not in ("$ref", "$anchor")}
        if _is_open_integer(rule):
            return rule | {"type": [*declared_types(rule), "string"], "pattern": _DIGITS}
        items = {"items": or_text(rule["items"])} if "items" in rule else {}
        return rule | items | ({"anyOf": list(map(or_text, rule["anyOf"]))} if "anyOf" in rule else {})

    return rewritten(root)


def _is_open_integer(rule: Json) -> bool:
    return may_be_long(rule) and "string" not in declared_types(rule) and not rule.keys() & {"enum", "const"}
