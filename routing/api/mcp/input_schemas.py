"""The input schema that a tool advertises. A result gives a long id as text, so the next call must take it so."""

from typing import Any

from reach_base.schemas.long_integers import may_be_long, names_an_id
from reach_base.schemas.parts import declared_types, referred, with_children
from routing.api.mcp.exchange import Json

_DIGITS = "^-?[0-9]+$"
# Allowing more inside one of these could make the whole allow less.
_LEFT_ALONE = ("oneOf", "not", "if")


def with_ids_as_text(root: Json) -> Json:
    """Some hosts check a model's arguments against the schema before they send them."""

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
