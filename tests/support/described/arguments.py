"""Seeded arguments that fit a listed schema, from schemathesis's generator."""

import base64
import json
import math
from datetime import UTC, datetime
from unittest import mock

import jsonschema_rs
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st
from hypothesis.internal.conjecture import providers
from hypothesis.internal.constants_ast import Constants
from schemathesis.generation.jsonschema.builder import build
from schemathesis.generation.jsonschema.context import Alphabet
from schemathesis.specs.openapi.formats import get_default_format_strategies

from reach_base import exact_json

_BASE64 = st.binary(min_size=1, max_size=20).map(lambda data: base64.b64encode(data).decode())
# The generator's own times have offsets of up to a day, which no place has and XML Schema refuses.
_TIMES = st.datetimes(timezones=st.just(UTC)).map(datetime.isoformat)
_FORMATS = get_default_format_strategies() | {"binary": _BASE64, "base64": _BASE64, "date-time": _TIMES}
# XML cannot carry these, whatever a schema says.
_ALPHABET = Alphabet(
    allow_x00=False, exclude_characters="".join(map(chr, [*range(1, 9), 11, 12, *range(14, 32), 0xFFFE, 0xFFFF]))
)


def arguments_for(schema, narrowed, count, seed_value):
    """Give the least that fits, then `count` sets of any arguments, and as many that leave out as few as can be.

    `narrowed` has a further schema for some parameters, to keep out text that their place cannot carry.
    """
    listed = json.loads(exact_json.dumps(schema))
    fits = jsonschema_rs.Draft202012Validator(listed, validate_formats=False).is_valid
    root = _rewritten(listed, _as_worded) | {"additionalProperties": False}
    root["properties"] = {
        name: {"allOf": [rule, narrowed[name]]} if name in narrowed else rule
        for name, rule in root.get("properties", {}).items()
    }
    fullest = (_strategy(each) for each in (_rewritten(root, _with_all_required), _with_all_required(root), root))
    found = _drawn(_strategy(root), count + 1, seed_value)
    found += _drawn(next(each for each in fullest if not each.is_empty), count + 1, seed_value)[1:]
    return [
        exact_json.loads(text) for text in dict.fromkeys(json.dumps(each) for each in map(_safe, found) if fits(each))
    ]


def _safe(value):
    """Shorten the numbers that JavaScript may have rounded, which MCP takes only as text."""
    if isinstance(value, dict | list):
        return {key: _safe(part) for key, part in value.items()} if isinstance(value, dict) else list(map(_safe, value))
    return type(value)(math.fmod(value, 10**9)) if isinstance(value, int | float) and abs(value) >= 2**53 else value


def _strategy(schema):
    return build(schema, draft=jsonschema_rs.Draft202012, formats=_FORMATS, alphabet=_ALPHABET)


def _drawn(strategy, count, seed_value):
    found = []

    @seed(seed_value)
    @settings(
        max_examples=count, database=None, deadline=None, phases=[Phase.generate], suppress_health_check=HealthCheck
    )
    @given(strategy)
    def collect(value):
        found.append(value)

    # Hypothesis also draws the constants of whatever modules are loaded, which would depend on the tests' order.
    with mock.patch.object(providers, "_get_local_constants", Constants):
        providers.CONSTANTS_CACHE.cache.clear()
        collect()
    return found


def _rewritten(schema, change):
    if not isinstance(schema, dict):
        return schema
    parts = {name: _rewritten(schema[name], change) for name in ("items", "additionalProperties") if name in schema}
    for name in schema.keys() & {"anyOf", "oneOf", "allOf"}:
        parts[name] = [_rewritten(part, change) for part in schema[name]]
    for name in schema.keys() & {"properties", "$defs"}:
        parts[name] = {key: _rewritten(part, change) for key, part in schema[name].items()}
    return change(schema | parts)


def _with_all_required(schema):
    return schema | {"required": list(schema["properties"])} if "properties" in schema else schema


def _as_worded(schema):
    """Keep to what a schema says only in words: a file is base64, and an id is text only where a number is too long."""
    if "pass its reference" in schema.get("description", "") and schema.get("type") != "array":
        return {"type": "string", "format": "base64"}
    if schema.get("pattern") == "^-?[0-9]+$" and "integer" in schema.get("type", ()):
        return schema | {"type": [each for each in schema["type"] if each != "string"]}
    return schema
