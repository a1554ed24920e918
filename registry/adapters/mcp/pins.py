"""Compares a tool's definition with the one that a person accepted, by what each means.

Definitions are stored as the server wrote them, and brought to one form only to be compared. So a server may be
upgraded or restarted, which often respells its schemas, without anyone having to review its tools.
"""

from typing import Any

from reach_base import exact_json
from reach_base.deadline import paced
from reach_base.problems import printable
from registry.adapters import errors
from registry.adapters.base import Config
from registry.adapters.mcp.messages import Message

# Icons and `_meta` say nothing about what a tool does, and some servers change them with each release.
PINNED = ("title", "description", "inputSchema", "outputSchema", "annotations", "execution")

# What the specifications assume where nothing is said.
_ASSUMED: dict[str, Message] = {
    "annotations": {"readOnlyHint": False, "destructiveHint": True, "idempotentHint": False, "openWorldHint": True},
    "execution": {"taskSupport": "forbidden"},
}
_ASSUMED_IN_SCHEMA: Message = {
    **dict.fromkeys(("uniqueItems", "nullable", "deprecated", "readOnly", "writeOnly"), False),
    **dict.fromkeys(("minLength", "minItems", "minProperties"), 0),
    **dict.fromkeys(("title", "description"), ""),
    **{name: {} for name in ("properties", "patternProperties", "$defs", "definitions")},
    **{name: {} for name in ("additionalProperties", "items")},
    **{name: [] for name in ("required", "examples")},
}
_REMARKS = ("$schema", "$comment")
_ONE_SCHEMA = {
    *("items", "additionalItems", "unevaluatedItems", "contains", "additionalProperties", "unevaluatedProperties"),
    *("propertyNames", "not", "if", "then", "else"),
}
_SCHEMAS_BY_NAME = {"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"}
_SETS = {"type", "required", "enum", "examples"}
_ALTERNATIVES = {"anyOf", "oneOf", "allOf"}


def definition_of(tool: Message) -> Message:
    return {name: tool[name] for name in PINNED if tool.get(name) is not None}


def changed_parts(offered: Message, accepted: Message) -> list[str]:
    """Name the parts of a definition that have come to mean something else."""
    respelt = (part for part in PINNED if exact_json.dumps(offered.get(part)) != exact_json.dumps(accepted.get(part)))
    return [part for part in respelt if not exact_json.same(_meaning(part, offered), _meaning(part, accepted))]


def check_pin(endpoint: Config, offered: list[Message]) -> None:
    """Check that every definition that the server lists under the tool's name is the accepted one.

    Raises `HeldForReview`, which quotes nothing of the new definition, so that it reaches no model unreviewed.
    """
    name = printable(endpoint["tool"])
    if not offered:
        raise errors.HeldForReview(f"The server no longer offers the tool {name}.", "gone")
    for definition in offered:
        if changed := changed_parts(definition, endpoint["definition"]):
            message = f"The tool {name} has changed its {' and '.join(changed)}, and is held for review."
            change = exact_json.digest([_meaning(part, definition) for part in PINNED])
            raise errors.HeldForReview(message, change.hex())


def _meaning(part: str, definition: Message) -> Any:
    value = definition.get(part)
    if part.endswith("Schema"):
        return None if value is None else _schema(value)
    if part in _ASSUMED and isinstance(value, dict):
        return _ASSUMED[part] | {name: each for name, each in value.items() if each is not None}
    return _ASSUMED.get(part, "") if value is None else _words(value)


def _words(text: Any) -> Any:
    """Python's releases differ in how they indent a docstring, which many servers take for the description."""
    return " ".join(text.split()) if isinstance(text, str) else text


def _schema(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return {} if schema is True else schema
    plain = {name: _keyword(name, value) for name, value in paced(schema.items()) if name not in _REMARKS}
    if "const" in plain and "enum" not in plain:
        plain["enum"] = [plain.pop("const")]
    return {
        name: value
        for name, value in plain.items()
        if not (name in _ASSUMED_IN_SCHEMA and exact_json.same(value, _ASSUMED_IN_SCHEMA[name]))
    }


def _keyword(name: str, value: Any) -> Any:
    """Bring one keyword's value to its plain form. That of `default` or of an unknown keyword is data, and stays."""
    if name == "type" and isinstance(value, str):
        return [value]
    if isinstance(value, list):
        if name in _SETS:
            return _as_set(value)
        if name in _ALTERNATIVES:
            return sorted(map(_schema, paced(value)), key=exact_json.canonical)
        return list(map(_schema, paced(value))) if name in ("prefixItems", "items") else value
    if name in _SCHEMAS_BY_NAME and isinstance(value, dict):
        return {key: _schema(each) for key, each in paced(value.items())}
    if name == "dependentRequired" and isinstance(value, dict):
        return {key: _keyword("required", each) for key, each in paced(value.items())}
    return _schema(value) if name in _ONE_SCHEMA else _words(value) if name in ("title", "description") else value


def _as_set(items: list[Any]) -> list[Any]:
    by_spelling = {exact_json.canonical(item): item for item in paced(items)}
    return [by_spelling[spelling] for spelling in sorted(by_spelling)]
