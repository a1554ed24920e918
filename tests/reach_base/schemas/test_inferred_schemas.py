from decimal import Decimal

from hypothesis import given
from hypothesis import strategies as st

from reach_base.schemas import Schema
from reach_base.schemas.check import schema_problems
from reach_base.schemas.inference import field_paths, infer_schema

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["a", "b", "$ref", "7"]), inner),
    max_leaves=8,
)


@given(VALUES)
def test_an_example_fits_its_schema(example):
    schema = infer_schema(example)
    assert (list(schema_problems(schema)), Schema(schema).problems(example)) == ([], [])


def test_the_next_reply_fits_and_another_shape_does_not():
    schema = Schema(infer_schema({"total": 5, "note": None, "tags": [], "customer": {"name": "Bo"}, "gone": 1}))
    assert schema.problems({"total": Decimal("5.5"), "note": "x", "tags": [{}], "customer": None, "new": 1}) == []
    assert [problem.field for problem in schema.problems({"total": "five"})] == ["total"]


def test_keys_that_are_data_stay_out():
    example = {"rows": [{"名称": "x"}, {"by": {"bo@crm.example": 1, "A12345": 2, "2030-01-01": 3}}]}
    assert list(field_paths(infer_schema(example))) == [("rows",), ("rows", "名称"), ("rows", "by")]
