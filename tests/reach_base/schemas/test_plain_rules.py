import operator
from decimal import Decimal
from itertools import product
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reach_base.schemas import Schema
from reach_base.schemas.plain_rules import PlainRules

LONG = 2**53
# Neighbours that a double cannot tell apart.
NUMBERS = st.sampled_from(
    [0, 1, LONG, LONG + 1, 2**64 + 1, -(10**30), *map(Decimal, ("1.0", "0.1", "0.1000000000000000000001", "1E-400"))]
)
NAMES = st.sampled_from(["a", "b", "", "😀", "ab", "\ud800"])
SIZES = st.integers(0, 2)
TYPES = st.sampled_from(["string", "integer", "number", "boolean", "null", "array", "object"])
VALUES = st.recursive(
    st.none() | st.booleans() | NUMBERS | NAMES,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner, max_size=2),
    max_leaves=4,
)


def schemas(inner):
    keywords = {
        "type": TYPES | st.lists(TYPES, min_size=1, max_size=2, unique=True),
        "required": st.lists(NAMES, max_size=1),
        "enum": st.lists(NAMES | st.none() | NUMBERS, min_size=1, max_size=2),
        "properties": st.dictionaries(NAMES, inner, max_size=2),
        "pattern": st.just("^a$"),
        **dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"), NUMBERS),
        **dict.fromkeys(("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"), SIZES),
        **dict.fromkeys(("items", "additionalProperties", "not"), inner),
        **dict.fromkeys(("anyOf", "oneOf", "prefixItems"), st.lists(inner, min_size=1, max_size=2)),
    }
    pairs = st.one_of([st.tuples(st.just(name), rule) for name, rule in keywords.items()])
    return st.lists(pairs, max_size=2).map(dict)


@settings(max_examples=400)
@given(schemas(st.recursive(st.booleans(), schemas, max_leaves=3)), st.lists(VALUES, min_size=3, max_size=6))
def test_nothing_is_accepted_that_the_exact_validator_refuses(schema, values):
    accepted = [value for value in values if PlainRules(schema).accept(value)]

    with patch.object(PlainRules, "accept", return_value=False):
        assert not any(map(Schema(schema).problems, accepted))


@pytest.mark.parametrize(("value", "accepted"), [({"id": LONG}, True), ({"id": LONG + 1}, False), ({"c": "a"}, False)])
def test_only_a_value_that_keeps_to_the_plain_parts_is_accepted(value, accepted):
    fields = {"id": {"type": "integer", "maximum": LONG, "description": "An id."}, "c": {"pattern": "a"}}

    assert PlainRules({"type": "object", "properties": fields}).accept(value) is accepted


@pytest.mark.parametrize(
    ("keyword", "holds"),
    {
        "minimum": operator.ge,
        "maximum": operator.le,
        "exclusiveMinimum": operator.gt,
        "exclusiveMaximum": operator.lt,
    }.items(),
)
def test_a_bound_is_exact_however_it_and_the_value_are_spelt(keyword, holds):
    wholes = [0, 1, -1, 100, LONG - 1, LONG, LONG + 1, -LONG, 2**63, 2**64, 10**30]
    endings = ("", ".0", "E+0", ".5", f".{'0' * 25}1", f".{'9' * 25}")
    numbers = [*wholes, *(Decimal(f"{whole}{ending}") for whole in [*wholes, 99, 2**64 - 1] for ending in endings)]
    numbers += map(Decimal, ("1E+2", "-0.0", "1E-400", "-1E-400"))
    schemas = [(bound, Schema({keyword: bound})) for bound in numbers]

    wrong = [
        (v, bound) for (bound, schema), v in product(schemas, numbers) if bool(schema.problems(v)) == holds(v, bound)
    ]

    assert wrong == []
