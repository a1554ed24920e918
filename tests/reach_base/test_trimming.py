from hypothesis import given, settings
from hypothesis import strategies as st

from reach_base import exact_json
from reach_base.trimming import trim
from tests.support.values import json_values


@settings(max_examples=400)
@given(json_values, st.integers(16, 200))
def test_a_trimmed_value_fits_and_is_either_whole_or_says_it_is_not(value, limit):
    shown, omitted = trim(value, limit)

    assert len(exact_json.dumps(shown)) <= limit
    assert exact_json.same(shown, value) == (not omitted)


def test_records_are_dropped_whole_and_small_fields_survive():
    rows = [{"id": number, "name": "x" * 20} for number in range(100)]

    shown, omitted = trim({"rows": rows, "total": 100}, 200)

    assert (shown, omitted) == ({"rows": rows[:4], "total": 100}, ["rows: 96 of 100 items left out"])


def test_text_is_cut_between_characters():
    assert trim("汉" * 100, 20) == ("汉" * 5 + "…", ["the value: 95 of 100 characters left out"])
