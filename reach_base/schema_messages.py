"""Words for schema errors. They never quote the value, which may be a secret or a megabyte long."""

from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from jsonschema import ValidationError

from reach_base import exact_json
from reach_base.problems import Problem, field_path, printable, suggestion

MAX_LISTED = 20

_TYPE_NAMES = {
    "string": "a string",
    "integer": "an integer",
    "number": "a number",
    "boolean": "true or false",
    "object": "an object",
    "array": "a list",
    "null": "null",
}
_MESSAGES = {
    "const": "must be {}",
    "minimum": "must be at least {}",
    "maximum": "must be at most {}",
    "exclusiveMinimum": "must be more than {}",
    "exclusiveMaximum": "must be less than {}",
    "multipleOf": "must be a multiple of {}",
    "minLength": "must be at least {} characters long",
    "maxLength": "must be at most {} characters long",
    "minItems": "must have at least {} items",
    "maxItems": "must have at most {} items",
    "minProperties": "must have at least {} fields",
    "maxProperties": "must have at most {} fields",
    "uniqueItems": "must not repeat an item",
    "anyOf": "fits none of the allowed forms",
    "oneOf": "must fit exactly one of the allowed forms",
    "not": "has a form that is not allowed",
    "contains": "must contain an item of the required form",
}


def explain(error: ValidationError) -> Iterator[Problem]:
    path = list(error.absolute_path)
    keyword = str(error.validator)
    rule: Any = error.validator_value
    value: Any = error.instance
    if keyword == "required":
        yield from (Problem(field_path([*path, name]), "is required") for name in rule if name not in value)
    elif keyword == "additionalProperties":
        yield from _unknown_fields(path, value, error.schema)
    elif keyword in ("anyOf", "oneOf") and (cause := _only_plausible_cause(error)):
        yield from explain(cause)
    else:
        yield Problem(field_path(path), _message(keyword, rule, error))


def _message(keyword: str, rule: Any, error: ValidationError) -> str:
    if keyword == "type":
        wanted = " or ".join(_TYPE_NAMES[name] for name in ([rule] if isinstance(rule, str) else rule))
        return f"must be {wanted}, not {_type_name(error.instance)}"
    if keyword == "enum":
        listed = ", ".join(map(exact_json.dumps_text, rule[:MAX_LISTED]))
        return f"must be one of {listed}{', …' if len(rule) > MAX_LISTED else ''}"
    if keyword == "pattern":
        return f"must match the pattern {rule}"
    if (keyword, rule) in (("minLength", 1), ("minItems", 1)):
        return "must not be empty"
    if keyword in ("unevaluatedProperties", "dependentRequired"):
        return printable(error.message, 300)  # These two name fields and quote no value.
    if error.validator is None:
        return "is not allowed"
    return _MESSAGES.get(keyword, f"breaks the schema's '{keyword}' rule").format(exact_json.dumps_text(rule))


def _unknown_fields(path: list[str | int], value: dict[str, Any], schema: Any) -> Iterator[Problem]:
    known = schema.get("properties", {})
    for name in value:
        if name in known:
            continue
        listed = f"; the fields are {', '.join(list(known)[:MAX_LISTED])}" if known else ""
        yield Problem(field_path([*path, name]), f"is not a known field{suggestion(name, known) or listed}")


def _only_plausible_cause(error: ValidationError) -> ValidationError | None:
    """The error of the one alternative whose type fits the value, if there is just one."""
    by_branch = {cause.relative_schema_path[0]: cause for cause in reversed(error.context) if cause.schema_path}
    for cause in error.context:
        if cause.validator == "type" and not cause.relative_path:
            by_branch.pop(cause.relative_schema_path[0], None)
    return next(iter(by_branch.values())) if len(by_branch) == 1 else None


def _type_name(value: Any) -> str:
    kinds = {bool: "boolean", int: "number", Decimal: "number", str: "string", dict: "object", list: "array"}
    return _TYPE_NAMES[kinds.get(type(value), "null")]
