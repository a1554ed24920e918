"""Validates values against JSON Schema 2020-12 with exact numbers, and never fetches anything."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from itertools import islice
from typing import Any

import regex
from jsonschema import Draft202012Validator, ValidationError, validators
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from reach_base import exact_json
from reach_base.pattern_time import matched_within
from reach_base.problems import Problem
from reach_base.schema_messages import explain

MAX_PROBLEMS = 10
# An honest pattern scans a megabyte in milliseconds; one that takes longer is backtracking without end.
PATTERN_SECONDS = 0.25

_END_ANCHOR = re.compile(r"(\\.|\[(?:\\.|[^\]\\])*\])|\$")
_COMBINING = {"allOf", "anyOf", "oneOf", "if", "$ref", "dependentSchemas"}


class Schema:
    def __init__(self, schema: Mapping[str, Any]) -> None:
        # jsonschema goes back to its own inexact validator wherever it meets `$schema`.
        rules = {key: value for key, value in schema.items() if key not in ("$schema", "$id")}
        self._validator = _ExactValidator(rules, registry=Registry())

    def problems(self, value: Any) -> list[Problem]:
        explained = (problem for error in self._validator.iter_errors(value) for problem in explain(error))
        try:
            return list(dict.fromkeys(islice(explained, MAX_PROBLEMS)))
        except TimeoutError:
            return [Problem("", "holds text that takes too long to match against the schema's pattern")]
        except RecursionError:
            return [Problem("", "is nested too deeply for its schema")]


def closed(schema: Mapping[str, Any]) -> dict[str, Any]:
    """The schema, refusing undeclared top-level fields unless it says otherwise."""
    if "additionalProperties" in schema or "unevaluatedProperties" in schema:
        return dict(schema)
    return {
        **schema,
        "unevaluatedProperties" if _COMBINING & schema.keys() else "additionalProperties": False,
    }


def declared_names(root: Mapping[str, Any]) -> list[str]:
    """The top-level properties, including those that arrive through references and combinators."""
    resolver = Registry().resolver_with_root(DRAFT202012.create_resource(root))
    names: dict[str, Any] = {}
    seen: set[int] = set()
    pending: list[Any] = [root]
    while pending:
        schema = pending.pop()
        if not isinstance(schema, Mapping) or id(schema) in seen:
            continue
        seen.add(id(schema))
        names.update(schema.get("properties", {}))
        pending += [branch for keyword in ("allOf", "anyOf", "oneOf") for branch in schema.get(keyword, ())]
        pending += [schema.get("then"), schema.get("else"), *schema.get("dependentSchemas", {}).values()]
        if "$ref" in schema:
            # A broken reference is reported by the check of the schema itself.
            with suppress(Unresolvable):
                pending.append(resolver.lookup(schema["$ref"]).contents)
    return list(names)


def object_schema(properties: Mapping[str, Any], *required: str) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": dict(properties),
        "required": list(required),
        "additionalProperties": False,
    }


@lru_cache(maxsize=4096)
def compile_pattern(pattern: str) -> "regex.Pattern[str]":
    """Compile as JSON Schema means it: `$` does not match before a final newline, and `\\d` is 0-9."""
    anchored = _END_ANCHOR.sub(lambda match: match[1] or r"\Z", pattern)
    return regex.compile(anchored, 0 if "\\p{" in pattern.lower() else regex.ASCII)


def _pattern(_validator: Any, pattern: str, value: Any, _schema: Any) -> Iterator[ValidationError]:
    if isinstance(value, str):
        compiled = compile_pattern(pattern)
        if not matched_within(PATTERN_SECONDS, lambda limit: compiled.search(value, timeout=limit)):
            yield ValidationError("pattern")


def _multiple_of(validator: Any, step: Any, value: Any, _schema: Any) -> Iterator[ValidationError]:
    if validator.is_type(value, "number") and Fraction(value) % Fraction(step):
        yield ValidationError("multipleOf")


def _unique_items(_validator: Any, wanted: bool, value: Any, _schema: Any) -> Iterator[ValidationError]:
    # The library compares objects pair by pair, which a long list would turn into minutes.
    if wanted and isinstance(value, list) and len(set(map(exact_json.canonical, value))) < len(value):
        yield ValidationError("uniqueItems")


def _is_integer(_checker: Any, value: Any) -> bool:
    if isinstance(value, Decimal):
        return value == value.to_integral_value()
    return isinstance(value, int) and not isinstance(value, bool)


_ExactValidator = validators.extend(
    Draft202012Validator,
    {"pattern": _pattern, "multipleOf": _multiple_of, "uniqueItems": _unique_items},
    type_checker=Draft202012Validator.TYPE_CHECKER.redefine("integer", _is_integer),
)
