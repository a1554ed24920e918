from decimal import Decimal
from unittest.mock import Mock

import pytest

from reach_base import schemas
from reach_base.schemas import Schema, closed


def problems(schema, value):
    return [str(problem) for problem in Schema(schema).problems(value)]


@pytest.mark.parametrize(
    ("schema", "value", "valid"),
    [
        ({"type": "integer"}, Decimal("2.0"), True),
        ({"type": "integer"}, Decimal("2.00000000000000000000000000000001"), False),
        ({"type": "integer"}, True, False),
        ({"multipleOf": Decimal("0.01")}, Decimal("12345678901234567890123456789012.10"), True),
        ({"multipleOf": 3}, 10**40, False),
        ({"pattern": "^[A-Z]+$"}, "ABC\n", False),
        ({"pattern": r"^[$]\$\d$"}, "$$1", True),
        ({"pattern": r"^\d$"}, "١", False),
        ({"pattern": r"^\p{Han}+$"}, "订单", True),
        ({"uniqueItems": True}, [{"a": 1}, {"a": Decimal("1.0")}], False),
        ({"uniqueItems": True}, [1, True], True),
    ],
)
def test_keywords_mean_what_the_standard_says(schema, value, valid):
    assert (not problems(schema, value)) == valid


def test_numbers_stay_exact_below_a_recursive_reference():
    schema = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "properties": {"count": {"type": "integer"}, "child": {"$ref": "#"}},
    }
    assert problems(schema, {"child": {"count": Decimal("1.0"), "child": {"count": "x"}}}) == [
        "child.child.count: must be an integer, not a string"
    ]


def test_a_closed_schema_knows_fields_declared_in_its_branches():
    schema = closed({"allOf": [{"properties": {"a": {}}}]})

    assert not problems(schema, {"a": 1})
    assert problems(schema, {"a": 1, "b": 2}) == ["b: is not a known field; the fields are a"]


def test_a_message_names_the_field_and_never_quotes_the_value():
    schema = {"properties": {"lines": {"items": {"anyOf": [{"type": "null"}, {"type": "string", "maxLength": 3}]}}}}
    assert problems(schema, {"lines": ["ok", "hunter2"]}) == ["lines[1]: must be at most 3 characters long"]


def test_a_pattern_is_not_blamed_for_time_that_other_threads_took(monkeypatch):
    overtaken = Mock(**{"search.side_effect": [TimeoutError, TimeoutError, "a match"]})
    monkeypatch.setattr(schemas, "compile_pattern", lambda _: overtaken)

    assert problems({"pattern": r"^\d$"}, "2") == []


def test_a_pattern_that_backtracks_without_end_is_given_up():
    (problem,) = problems({"pattern": "^(a|aa)+$"}, "a" * 100 + "!")

    assert "takes too long" in problem
