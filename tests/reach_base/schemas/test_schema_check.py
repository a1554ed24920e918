from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reach_base.exact_json import MAX_DEPTH
from reach_base.schemas import Schema
from reach_base.schemas.check import schema_problems

ACCEPTED = [
    {"type": "number", "multipleOf": Decimal("0.01"), "x-unit": "EUR"},
    {"$schema": "http://json-schema.org/draft-07/schema#", "$id": "urn:order", "type": "object"},
    {"properties": {"parent": {"$ref": "#"}, "$ref": {"type": "string"}, "maximun": True}},
    {"$defs": {"a/b c": {"type": "string"}}, "items": {"$ref": "#/$defs/a~1b%20c"}},
    {"$defs": {"a": {"$anchor": "word", "type": "string"}}, "items": {"$ref": "#word"}},
    {"const": {"$ref": "https://example.invalid/only-data"}, "pattern": r"^\p{L}+$"},
]
REFUSED = [
    ({"properties": {"n": {"maximun": 5}}}, "properties.n.maximun", "did you mean 'maximum'?"),
    ({"properties": {"n": {"type": "strng"}}}, "properties.n.type", '"string"'),
    ({"properties": {"n": "string"}}, "properties.n", "must be an object"),
    ({"properties": {"n": {"required": True}}}, "properties.n.required", "must be a list"),
    ({"nullable": True}, "nullable", "must start with 'x-'"),
    ({"multipleOf": 0}, "multipleOf", "must be more than 0"),
    ({"pattern": "("}, "pattern", "not a valid regular expression"),
    ({"patternProperties": {"^a": {}}}, "patternProperties", "use propertyNames"),
    ({"items": {"$ref": "other.json"}}, "items.$ref", "nothing is fetched"),
    ({"items": {"$id": "urn:other"}}, "items.$id", "not a supported"),
    ({"$dynamicRef": "#a"}, "$dynamicRef", "not a supported"),
    ({"$ref": "#/$defs/gone"}, "$ref", "not a part of this schema"),
    ({"$ref": "#gone"}, "$ref", "not a part of this schema"),
    ({"$anchor": "a", "items": {"$anchor": "a"}}, "items.$anchor", "already the name"),
    ({"$anchor": "a", "not": {"$ref": "#a"}}, "not.$ref", "leads back to itself"),
    ({"allOf": [{"$ref": "#"}]}, "allOf[0].$ref", "leads back to itself"),
]


@pytest.mark.parametrize("schema", ACCEPTED)
def test_a_sound_schema_has_no_problems(schema):
    assert schema_problems(schema) == []


@pytest.mark.parametrize(("schema", "field", "cause"), REFUSED)
def test_a_broken_schema_is_refused_with_the_field_and_the_cause(schema, field, cause):
    (problem,) = schema_problems(schema)

    assert problem.field == field
    assert cause in problem.message


def test_the_deepest_schema_that_a_manifest_may_hold_can_be_checked():
    schema = {"type": "string"}
    for _ in range(MAX_DEPTH - 2):
        schema = {"items": schema}

    assert schema_problems(schema) == []


KEYWORDS = ["type", "$ref", "$defs", "properties", "items", "allOf", "not", "required", "pattern", "enum", "minimum"]
leaves = st.sampled_from([True, 1, Decimal("0.5"), "a", "(", "object", "#", "#/not", "#/$defs/type", [], {}])
almost_schemas = st.recursive(
    leaves,
    lambda inner: st.dictionaries(st.sampled_from(KEYWORDS), inner, max_size=2) | st.lists(inner, max_size=2),
    max_leaves=5,
)


@given(st.dictionaries(st.sampled_from(KEYWORDS), almost_schemas, max_size=2))
def test_a_schema_that_passes_can_be_used(schema):
    if not schema_problems(schema):
        found = [problem for value in (1, "a", [{}], {"type": None}) for problem in Schema(schema).problems(value)]
        assert not any("nested too deeply" in problem.message for problem in found)
