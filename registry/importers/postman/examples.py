"""Infers a schema from an example body. Only names and types are taken from it."""

import re
from decimal import Decimal
from typing import Any

from reach_base import exact_json
from reach_base.problems import InvalidInput
from registry.importers.operations import Unusable
from registry.importers.postman.secrets import Secrets
from registry.manifests.kinds.base import Document

# Deeper values are accepted as they come.
MAX_DEPTH = 10
# Postman allows comments, and variables outside quotes.
_NOT_JSON = re.compile(r'("(?:[^"\\]|\\.)*+"?)|(\{\{[^{}]+\}\})|//[^\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)
# One example cannot show that a number is always whole.
_TYPES = {str: "string", bool: "boolean", int: "number", Decimal: "number"}
_GENERATED = {
    "<integer>": "integer",
    "<long>": "integer",
    "<number>": "number",
    "<double>": "number",
    "<boolean>": "boolean",
}


def schema_of_json(text: str, secrets: Secrets) -> Document:
    try:
        example = exact_json.loads(_NOT_JSON.sub(lambda match: match[1] or ("null" if match[2] else ""), text))
    except InvalidInput:
        raise Unusable("has an example body that is not valid JSON") from None
    return _schema([example], secrets, 0)


def _schema(examples: list[Any], secrets: Secrets, depth: int) -> Document:
    """What all the examples fit. A null stands for a value of any type."""
    types = {_type(example) for example in examples}
    if len(types) != 1 or None in types or depth > MAX_DEPTH:
        return {}
    schema: Document = {"type": types.pop()}
    if schema["type"] == "array" and (items := _schema([item for one in examples for item in one], secrets, depth + 1)):
        schema["items"] = items
    if schema["type"] == "object":
        fields: dict[str, list[Any]] = {}
        for name, value in (pair for example in examples for pair in example.items()):
            fields.setdefault(name, []).append(value)
        # A key can be data too.
        if names := [name for name in fields if "{{" not in name and not secrets.may_be_in(name)]:
            schema["properties"] = {name: _schema(fields[name], secrets, depth + 1) for name in names}
    return schema


def _type(example: Any) -> str | None:
    if isinstance(example, dict | list):
        return "object" if isinstance(example, dict) else "array"
    # Collections made from OpenAPI hold such placeholders.
    return _GENERATED.get(example) or _TYPES.get(type(example))
