"""Accepts a value with `jsonschema-rs`, as far as its schema is plain. It never refuses one.

That library is many times as fast as `jsonschema`, but has no work limit, and cannot be stopped at a deadline. So it is
given only the keywords whose work is linear in the value, and any part of the schema with another one accepts nothing.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import jsonschema_rs
from jsonschema import Draft202012Validator

# A nullable field has two. Each form is tried in turn, so many would multiply the work.
MAX_FORMS = 3

_PLAIN = {"type", "required", "minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"}
_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}
# The rest only describe, as `format` does here.
_ASSERTING = Draft202012Validator.VALIDATORS.keys() - {"format"}


class PlainRules:
    def __init__(self, schema: Mapping[str, Any]) -> None:
        self._schema = schema

    def accept(self, value: Any) -> bool:
        """True if the value is surely valid. False says nothing."""
        try:
            return self._validator.is_valid(value)
        except (ValueError, RecursionError):  # Half a surrogate pair, say, or a schema that the library cannot read.
            return False

    @cached_property
    def _validator(self) -> jsonschema_rs.Draft202012Validator:
        return jsonschema_rs.Draft202012Validator(_plain(self._schema))


def _plain(schema: Any) -> Any:
    """A schema that accepts no more than this one, and has only plain keywords."""
    if not isinstance(schema, Mapping):
        return schema is True
    plain = {}
    for keyword in _ASSERTING & schema.keys():
        rule = schema[keyword]
        if _is_plain(keyword, rule):
            plain[keyword] = rule
        elif keyword in ("items", "additionalProperties"):
            plain[keyword] = _plain(rule)
        elif keyword == "properties":
            plain[keyword] = {name: _plain(each) for name, each in rule.items()}
        elif keyword == "anyOf" and len(rule) <= MAX_FORMS:
            plain[keyword] = [_plain(form) for form in rule]
        else:
            return False
    return plain


def _is_plain(keyword: str, rule: Any) -> bool:
    if keyword in _BOUNDS:
        # The library compares with some other bounds as doubles, and would take 100.00000000000000000001 for 1E+2.
        return isinstance(rule, int) and abs(rule) <= 2**53
    return keyword in _PLAIN or (keyword == "enum" and all(each is None or isinstance(each, str) for each in rule))
