"""Words for schema errors. They never quote the value, which may be a secret or a megabyte long."""

from collections.abc import Callable, Collection, Iterator
from typing import Any, cast

from jsonschema import ValidationError

from reach_base import exact_json
from reach_base.problems import Problem, field_path, printable, suggestion
from reach_base.schemas.parts import TYPE_OF

MAX_LISTED = 20

# The names that people give to tools, services and the like. A mistake in one is explained in words.
NAME_PATTERN = "^[A-Za-z_][A-Za-z0-9_-]{0,63}$"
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


# The errors that a value has in each form of an `anyOf` or `oneOf`.
Forms = list[list[ValidationError]]


class UnknownFields(ValidationError):
    """`unevaluatedProperties: false` has met a field that is not among the `known`."""

    def __init__(self, known: Collection[str]) -> None:
        super().__init__("unevaluatedProperties")
        self.known = known


def _forms_in_context(error: ValidationError) -> Forms:
    forms: Forms = [[] for _ in cast(list[Any], error.validator_value)]
    for cause in error.context:
        forms[int(cause.relative_schema_path[0])].append(cause)
    return forms


def explain(
    error: ValidationError, forms_of: Callable[[ValidationError], Forms] = _forms_in_context
) -> Iterator[Problem]:
    """Describe a validation error as problems that name their fields."""
    path = list(error.absolute_path)
    keyword = str(error.validator)
    rule: Any = error.validator_value
    value: Any = error.instance
    if keyword == "required":
        yield from (Problem(field_path([*path, name]), "is required") for name in rule if name not in value)
    elif isinstance(error, UnknownFields):
        yield from _unknown_fields(path, value, error.known)
    elif keyword == "additionalProperties":
        yield from _unknown_fields(path, value, cast(Any, error.schema).get("properties", {}))
    elif keyword not in ("anyOf", "oneOf"):
        yield Problem(field_path(path), _message(keyword, rule, error))
    elif not all(forms := forms_of(error)):
        yield Problem(field_path(path), "fits more than one of the allowed forms, and must fit exactly one")
    elif isinstance(meant := _meant_form(error, forms), Problem):
        yield meant
    else:
        for cause in meant:
            yield from explain(cause, forms_of)


def _message(keyword: str, rule: Any, error: ValidationError) -> str:
    if keyword == "type":
        wanted = " or ".join(_TYPE_NAMES[name] for name in ([rule] if isinstance(rule, str) else rule))
        return f"must be {wanted}, not {_TYPE_NAMES[TYPE_OF.get(type(error.instance), 'null')]}"
    if keyword == "enum":
        listed = ", ".join(map(exact_json.dumps_text, rule[:MAX_LISTED]))
        return f"must be one of {listed}{', …' if len(rule) > MAX_LISTED else ''}"
    if (keyword, rule) == ("pattern", NAME_PATTERN):
        return "must be up to 64 letters (A to Z), digits, _ and -, and start with a letter or _"
    if keyword == "pattern":
        return f"must match the pattern {rule}"
    if (keyword, rule) in (("minLength", 1), ("minItems", 1)):
        return "must not be empty"
    if keyword == "dependentRequired":
        return printable(error.message, 300)  # It names fields and quotes no value.
    if error.validator is None:
        return "is not allowed"
    return _MESSAGES.get(keyword, f"breaks the schema's '{keyword}' rule").format(exact_json.dumps_text(rule))


def _unknown_fields(path: list[str | int], value: dict[str, Any], known: Collection[str]) -> Iterator[Problem]:
    for name in value:
        if name in known:
            continue
        listed = f"; the fields are {', '.join(list(known)[:MAX_LISTED])}" if known else ""
        yield Problem(field_path([*path, name]), f"is not a known field{suggestion(name, known) or listed}")


def _meant_form(error: ValidationError, forms: Forms) -> list[ValidationError] | Problem:
    """The errors of the form that the value was meant to have, or else what can be said of all the forms.

    Forms are ruled out by their type, then by a fixed field such as `op`, then by the fields that they require.
    """
    path = list(error.absolute_path)

    def breaking(keyword: str, below: int) -> list[ValidationError | None]:
        depth = len(path) + below
        return [
            next((each for each in form if _keyword(each) == keyword and len(each.absolute_path) == depth), None)
            for form in forms
        ]

    general = _MESSAGES[str(error.validator)]
    for keyword, below in (("type", 0), ("const", 1), ("required", 0)):
        causes = breaking(keyword, below)
        if not (left := [form for form, cause in zip(forms, causes, strict=True) if cause is None]):
            if len(forms) > 1 and (shared := _shared_problem(keyword, list(filter(None, causes)), general)):
                return shared
        elif len(forms := left) == 1:
            break
    return forms[0] if len(forms) == 1 else Problem(field_path(path), general)


def _keyword(error: ValidationError) -> str:
    """Return the error's keyword. An `enum` of one, as OpenAPI 3.0 writes a fixed value, counts as `const`."""
    is_fixed = error.validator == "enum" and len(cast(list[Any], error.validator_value)) == 1
    return "const" if is_fixed else str(error.validator)


def _shared_problem(keyword: str, causes: list[Any], general: str) -> Problem | None:
    """One problem for the errors of one kind, one from each form, if they are about the same place."""
    first, *others = causes
    if any(cause.absolute_path != first.absolute_path for cause in others):
        return None
    if keyword == "required":
        missing = ([name for name in cause.validator_value if name not in first.instance] for cause in causes)
        needs = dict.fromkeys(" and ".join(f"'{name}'" for name in names[:MAX_LISTED]) for names in missing)
        message = f"{general}, which need {', or '.join(list(needs)[:MAX_LISTED])}{', …' * (len(needs) > MAX_LISTED)}"
    elif keyword == "type":
        types = ([rule] if isinstance(rule := cause.validator_value, str) else rule for cause in causes)
        message = _message("type", list(dict.fromkeys(name for names in types for name in names)), first)
    else:
        fixed = [cause.validator_value[0] if cause.validator == "enum" else cause.validator_value for cause in causes]
        message = _message("enum", list({exact_json.canonical(each): each for each in fixed}.values()), first)
    return Problem(field_path(first.absolute_path), message)
