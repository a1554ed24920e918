from contextlib import suppress
from decimal import Decimal

import simplejson
from hypothesis import given
from hypothesis import strategies as st

from reach_base import exact_json
from reach_base.problems import InvalidInput
from tests.support.values import json_values, numbers


@given(json_values)
def test_any_value_survives_a_round_trip(value):
    assert exact_json.same(exact_json.loads(exact_json.dumps(value)), value)


def test_numbers_keep_their_digits():
    text = b"[9007199254740995,12345678901234567.10,0.1,123456789012345678901234567890]"
    assert exact_json.dumps(exact_json.loads_strict(text)) == text


@given(numbers, numbers)
def test_numbers_are_canonically_equal_exactly_when_equal(one, other):
    assert (exact_json.canonical(one) == exact_json.canonical(other)) == (one == other)


def test_the_canonical_form_ignores_order_and_spelling_but_not_type():
    assert exact_json.canonical({"b": Decimal("1.50"), "a": Decimal("1E+2")}) == b'{"a":100,"b":1.5}'
    assert not exact_json.same([True], [1])


@given(st.binary(max_size=40) | st.text('[]{}",:\\u0d8e1-.E ', max_size=30))
def test_anything_is_parsed_or_refused_as_invalid_input(data):
    with suppress(InvalidInput):
        assert not exact_json.value_problems(exact_json.loads_strict(data))


@given(json_values | st.text(st.characters(exclude_categories=())))
def test_the_spelling_is_that_of_which_stored_signatures_were_made(value):
    stored = simplejson.dumps(value, separators=(",", ":"), ensure_ascii=False).encode("utf-8", "backslashreplace")
    assert exact_json.dumps(value) == stored
