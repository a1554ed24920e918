"""Validates values against JSON Schema 2020-12 with exact numbers and bounded work, and never fetches anything.

Most values are valid by plain rules, and `PlainRules` accepts those natively. The rest are decided and explained here.
`jsonschema` checks a part of a value afresh for each way in which the schema reaches it, and under a recursive `oneOf`
that multiplies with every level. Here the keywords that can reach a part twice ask `Validation.fits`, which remembers
its verdicts. Reasons are worked out afterwards, and only for the errors that will be shown.
"""

import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from contextvars import ContextVar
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
from reach_base.deadline import checkpoint, matched_within
from reach_base.problems import Problem
from reach_base.schemas.messages import UnknownFields, explain
from reach_base.schemas.parts import referred, without_identity
from reach_base.schemas.plain_rules import PlainRules

MAX_PROBLEMS = 10
# A step is one keyword applied to one value. A filter nested 20 deep takes about 600, and a plain field 1 to 3.
MAX_STEPS = 1_000_000
# A reply may be much larger than a request, and the call's deadline stops its check too.
MAX_REPLY_STEPS = 20_000_000
# An honest pattern scans a megabyte in milliseconds; one that takes longer is backtracking without end.
PATTERN_SECONDS = 0.25
# What else takes about as long as a step.
SECONDS_A_STEP = 0.000_005
ITEMS_A_STEP = 16
BYTES_A_STEP = 256
# Enough of a form's errors to tell whether it is the one that was meant.
MAX_ERRORS_A_FORM = 30

_END_ANCHOR = re.compile(r"(\\.|\[(?:\\.|[^\]\\])*\])|\$")
_COMBINING = {"allOf", "anyOf", "oneOf", "if", "$ref", "dependentSchemas"}
_LOOP_OVER_RULE = {"properties", "required", "enum", "dependentRequired", "dependentSchemas", "prefixItems"}
_LOOP_OVER_VALUE = {
    *("additionalProperties", "propertyNames", "unevaluatedProperties"),
    *("items", "contains", "uniqueItems", "unevaluatedItems"),
}

Errors = Iterator[ValidationError]
Keyword = Callable[[Any, Any, Any, Any], Iterable[ValidationError] | None]

_current: ContextVar["Validation"] = ContextVar("validation")


class Schema:
    """A compiled JSON Schema, which `check.schema_problems` must have accepted."""

    def __init__(self, schema: Mapping[str, Any]) -> None:
        # jsonschema goes back to its own inexact validator wherever it meets `$schema`.
        self.rules = rules = without_identity(schema)
        self._validator = _ExactValidator(rules, registry=Registry())
        self._plainly_valid = PlainRules(rules).accept
        self._targets: dict[str, Any] = {}

    def validation(self, max_steps: int = MAX_STEPS) -> "Validation":
        return Validation(self._validator, self._targets, max_steps)

    def problems(self, value: Any, max_steps: int = MAX_STEPS) -> list[Problem]:
        """Return the first few reasons why the value does not fit, or none if it does."""
        if self._plainly_valid(value):
            return []
        try:
            with self.validation(max_steps) as validation:
                errors = validation.errors(value)
                found = (problem for error in errors for problem in explain(error, validation.errors_by_form))
                return list(dict.fromkeys(islice(found, MAX_PROBLEMS)))
        except TimeoutError:
            return [Problem("", "holds text that takes too long to match against the schema's pattern")]
        except TooMuchWork:
            return [Problem("", "takes too much work to check against its schema")]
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


class TooMuchWork(Exception):
    pass


class Validation:
    """One check of one value, as a context manager. Its methods may raise `TooMuchWork`."""

    def __init__(self, validator: Any, targets: dict[str, Any], max_steps: int) -> None:
        """`targets` keeps what each `$ref` of the schema points to, from one check to the next."""
        self._validator = validator
        self._targets = targets
        self._verdicts: defaultdict[int, dict[int, bool]] = defaultdict(dict)
        self._steps_left = max_steps

    def __enter__(self) -> "Validation":
        self._outer = _current.set(self)
        return self

    def __exit__(self, *_error: object) -> None:
        _current.reset(self._outer)

    def errors(self, value: Any) -> Errors:
        return self._through_references(self._validator.iter_errors(value), None)

    def errors_by_form(self, error: Any) -> list[list[ValidationError]]:
        """Why the value of an `anyOf` or `oneOf` error does not fit each of the forms."""
        return [list(islice(self._causes(error, form), MAX_ERRORS_A_FORM)) for form in error.validator_value]

    def fits(self, value: Any, schema: Any) -> bool:
        # Both outlive the check, so neither id can come to stand for something else.
        verdicts = self._verdicts[id(schema)]
        if (verdict := verdicts.get(id(value))) is None:
            error = next(self._validator.descend(value, schema), None)
            verdict = verdicts[id(value)] = error is None
            # Some of the library's messages hold the whole value.
            self.spend(1 + len(error.message) // BYTES_A_STEP if error else 0)
        return verdict

    def target(self, reference: str) -> Any:
        if reference not in self._targets:
            self._targets[reference] = referred(self._validator.schema, reference)
        return self._targets[reference]

    def applied(self, schema: dict[str, Any], value: Any) -> list[dict[str, Any]]:
        """The schema, and those inside it whose fields and items count as evaluated for this value.

        Where the value is refused anyway, failing parts count too, so that their fields are not called unknown.
        """
        found: dict[int, dict[str, Any]] = {}
        pending: list[Any] = [schema]
        while pending:
            if not isinstance(part := pending.pop(), dict) or id(part) in found:
                continue
            self.spend(1)
            found[id(part)] = part
            pending += part.get("allOf", ())
            for forms in (part.get("anyOf", ()), part.get("oneOf", ())):
                pending += [form for form in forms if self.fits(value, form)] or forms
            if "if" in part:
                pending += [part["if"], part.get("then")] if self.fits(value, part["if"]) else [part.get("else")]
            if "$ref" in part:
                pending.append(self.target(part["$ref"]))
            if isinstance(value, dict):
                pending += [each for name, each in part.get("dependentSchemas", {}).items() if name in value]
        return list(found.values())

    def spend(self, steps: int) -> None:
        checkpoint(steps)
        self._steps_left -= steps
        if self._steps_left < 0:
            raise TooMuchWork

    def _causes(self, error: ValidationError, schema: Any) -> Errors:
        return self._through_references(self._validator.descend(error.instance, schema), error)

    def _through_references(self, errors: Errors, parent: ValidationError | None) -> Errors:
        for error in errors:
            error.parent = parent
            if error.validator == "$ref":
                yield from self._causes(error, self.target(str(error.validator_value)))
            else:
                yield error


def _ref(_validator: Any, reference: str, value: Any, _schema: Any) -> Errors:
    validation = _current.get()
    if not validation.fits(value, validation.target(reference)):
        yield ValidationError("$ref")


def _any_of(_validator: Any, forms: list[Any], value: Any, _schema: Any) -> Errors:
    validation = _current.get()
    for form in forms:
        if validation.fits(value, form):
            return
    yield ValidationError("anyOf")


def _one_of(_validator: Any, forms: list[Any], value: Any, _schema: Any) -> Errors:
    validation, fitting = _current.get(), 0
    for form in forms:
        fitting += validation.fits(value, form)
    if fitting != 1:
        yield ValidationError("oneOf")


def _not(_validator: Any, form: Any, value: Any, _schema: Any) -> Errors:
    if _current.get().fits(value, form):
        yield ValidationError("not")


def _unevaluated_properties(validator: Any, rule: Any, value: Any, schema: Any) -> Errors:
    if not isinstance(value, dict):
        return
    validation = _current.get()
    parts = validation.applied(schema, value)
    if any("additionalProperties" in part for part in parts) or any("unevaluatedProperties" in p for p in parts[1:]):
        return
    known = dict.fromkeys(name for part in parts for name in part.get("properties", ()))
    validation.spend(len(known) // ITEMS_A_STEP)
    others = [name for name in value if name not in known]
    if rule is False and others:
        yield UnknownFields(known)
        return
    for name in others:
        yield from validator.descend(value[name], rule, path=name)


def _unevaluated_items(validator: Any, rule: Any, value: Any, schema: Any) -> Errors:
    if not isinstance(value, list):
        return
    validation = _current.get()
    parts = validation.applied(schema, value)
    if any("items" in part for part in parts) or any("unevaluatedItems" in part for part in parts[1:]):
        return
    contained = [part["contains"] for part in parts if "contains" in part]
    for index in range(max(len(part.get("prefixItems", ())) for part in parts), len(value)):
        if any(validation.fits(value[index], form) for form in contained):
            continue
        if rule is False:
            yield ValidationError("unevaluatedItems", path=[index], validator=None)  # type: ignore[arg-type]
        else:
            yield from validator.descend(value[index], rule, path=index)


# The library's own `type` and `enum` write the whole value into their message, for each form that it does not fit.
def _type(validator: Any, types: str | list[str], value: Any, _schema: Any) -> Errors:
    for name in [types] if isinstance(types, str) else types:
        if validator.is_type(value, name):
            return
    yield ValidationError("type")


def _enum(_validator: Any, choices: list[Any], value: Any, _schema: Any) -> Errors:
    if not (value in choices if isinstance(value, str) else any(exact_json.same(value, each) for each in choices)):
        yield ValidationError("enum")


def _pattern(_validator: Any, pattern: str, value: Any, _schema: Any) -> Errors:
    if isinstance(value, str):
        compiled, started = compile_pattern(pattern), time.thread_time()
        found = matched_within(PATTERN_SECONDS, lambda **limits: compiled.search(value, **limits))
        _current.get().spend(int((time.thread_time() - started) / SECONDS_A_STEP))
        if not found:
            yield ValidationError("pattern")


def _multiple_of(validator: Any, step: Any, value: Any, _schema: Any) -> Errors:
    if validator.is_type(value, "number") and Fraction(value) % Fraction(step):
        yield ValidationError("multipleOf")


def _unique_items(_validator: Any, wanted: bool, value: Any, _schema: Any) -> Errors:
    # The library compares objects pair by pair, which a long list would turn into minutes.
    if not (wanted and isinstance(value, list) and len(value) > 1):
        return
    validation, seen = _current.get(), set()
    for item in value:
        spelling = exact_json.canonical(item)
        validation.spend(1 + len(spelling) // BYTES_A_STEP)
        if spelling in seen:
            yield ValidationError("uniqueItems")
            return
        seen.add(spelling)


def _is_integer(_checker: Any, value: Any) -> bool:
    if isinstance(value, Decimal):
        return value == value.to_integral_value()
    return isinstance(value, int) and not isinstance(value, bool)


def _counted(name: str, keyword: Keyword) -> Keyword:
    """Wrap a keyword's check so that it spends steps of the work limit."""
    over_rule, over_value = name in _LOOP_OVER_RULE, name in _LOOP_OVER_VALUE

    def counted(validator: Any, rule: Any, value: Any, schema: Any) -> Iterable[ValidationError] | None:
        items = len(rule) if over_rule else len(value) if over_value and isinstance(value, (dict, list)) else 0
        _current.get().spend(1 + items // ITEMS_A_STEP)
        return keyword(validator, rule, value, schema)

    return counted


_KEYWORDS: dict[str, Any] = {
    **Draft202012Validator.VALIDATORS,
    "$ref": _ref,
    "anyOf": _any_of,
    "oneOf": _one_of,
    "not": _not,
    "unevaluatedProperties": _unevaluated_properties,
    "unevaluatedItems": _unevaluated_items,
    "type": _type,
    "enum": _enum,
    "pattern": _pattern,
    "multipleOf": _multiple_of,
    "uniqueItems": _unique_items,
}
_ExactValidator = validators.extend(
    Draft202012Validator,
    {name: _counted(name, keyword) for name, keyword in _KEYWORDS.items()},
    type_checker=Draft202012Validator.TYPE_CHECKER.redefine("integer", _is_integer),
)
