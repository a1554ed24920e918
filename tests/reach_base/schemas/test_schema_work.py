"""Validation does work in proportion to the value. Work is counted here; `benchmarks/limits.py` times it."""

import random
from decimal import Decimal

import pytest
from jsonschema import Draft202012Validator

from reach_base.redaction.sensitive_fields import hide_fields
from reach_base.schemas import Schema, closed
from reach_base.schemas.aliases import Aliases

FILTER = {"$ref": "#/$defs/Filter"}
FILTERS = {"type": "array", "items": FILTER}


def form(**fields):
    return {"type": "object", "properties": fields, "required": list(fields)}


def search_schema(*forms, choice="oneOf", **beside):
    return closed({"properties": {"filter": FILTER}, "$defs": {"Filter": {choice: list(forms), **beside}}})


# The operands come before the operator, so no form can be ruled out before they have been looked at.
TAGGED_FORMS = (
    *(form(args=FILTERS, op={"const": op}) for op in ("and", "or", "not")),
    form(op={"const": "eq"}, field={"enum": ["city", "price"]}, value={"type": "string"}),
)
TAGGED = search_schema(*TAGGED_FORMS)
KEYED = search_schema(
    *(form(**{op: FILTERS}) for op in ("and", "or")), form(**{"not": FILTER}), form(eq={"type": "string"})
)
CONDITIONAL = search_schema(
    *({"if": form(args=FILTERS), "then": True, "else": {"not": {"required": ["args"]}}} for _ in range(3)),
    choice="allOf",
    required=["op"],
)
EQUALS = {"op": "eq", "field": "city", "value": "Oslo"}


def counted(allowed):
    """A kind of object that fails the test once such objects have been looked into too often."""
    left = [allowed]

    class Counted(dict):
        def __getitem__(self, key):
            left[0] -= 1
            assert left[0] >= 0, "the value is looked into again and again"
            return super().__getitem__(key)

    return Counted


def nested(leaf, depth=20):
    node = counted(50 * depth)
    for level in range(depth):
        leaf = node(args=[leaf], op=("and", "or", "not")[level % 3])
    return {"filter": leaf}


def problems(schema, value):
    return [str(problem) for problem in Schema(schema).problems(value)]


@pytest.mark.parametrize(
    "schema",
    [
        TAGGED,
        CONDITIONAL,
        search_schema(*TAGGED_FORMS, choice="anyOf"),
        search_schema(*TAGGED_FORMS, unevaluatedProperties=False),
    ],
)
def test_a_filter_nested_twenty_deep_is_accepted(schema):
    assert problems(schema, nested(EQUALS)) == []


@pytest.mark.parametrize(
    ("leaf", "said"),
    [
        (EQUALS | {"value": 7}, ".value: must be a string, not a number"),
        (EQUALS | {"field": "town"}, '.field: must be one of "city", "price"'),
        ({"op": "eq", "field": "city"}, ".value: is required"),
        (EQUALS | {"op": "equals"}, '.op: must be one of "and", "or", "not", "eq"'),
        ("city = Oslo", ": must be an object, not a string"),
    ],
)
def test_a_mistake_at_the_bottom_of_a_filter_is_named(leaf, said):
    assert problems(TAGGED, nested(leaf)) == ["filter" + ".args[0]" * 20 + said]


def test_a_filter_that_is_wrong_at_the_bottom_of_its_conditions_is_refused():
    assert problems(CONDITIONAL, nested({}))


def test_forms_are_also_told_apart_by_their_required_fields():
    assert problems(KEYED, {"filter": {"and": [{"not": {"eq": 7}}]}}) == [
        "filter.and[0].not.eq: must be a string, not a number"
    ]
    assert problems(KEYED, {"filter": {"and": [{"equals": "x"}]}}) == [
        "filter.and[0]: must fit exactly one of the allowed forms, which need 'and', or 'or', or 'not', or 'eq'"
    ]
    assert problems(KEYED, {"filter": {"eq": "x", "and": []}}) == [
        "filter: fits more than one of the allowed forms, and must fit exactly one"
    ]


@pytest.mark.parametrize("valid", [True, False])
def test_references_that_double_at_each_of_forty_levels_are_followed_once(valid):
    levels = {f"L{n}": {"allOf": [{"$ref": f"#/$defs/L{n + 1}"}] * 2} for n in range(40)}
    schema = closed({"$ref": "#/$defs/L0", "$defs": levels | {"L40": form(id={"type": "integer"})}})

    said = problems(schema, counted(100)(id=1 if valid else "1"))

    assert said == ([] if valid else ["id: must be an integer, not a string"])


def test_aliases_and_sensitive_fields_look_at_a_filter_once():
    schema = search_schema(*TAGGED_FORMS, form(**{"$pin": {"x-sensitive": True}}))

    restored = Aliases(schema).restore(nested({"_pin": "4711"}))

    assert hide_fields(restored, schema)[1] == {("$pin", "4711")}


@pytest.mark.parametrize("declared", [True, False])
def test_the_keys_under_a_root_all_of_are_not_compared_with_one_another(declared):
    comparisons = []

    class Key(str):
        __hash__ = str.__hash__

        def __eq__(self, other):
            comparisons.append(1)
            return str.__eq__(self, other)

    names = [f"field_{number}" for number in range(2000)]
    fields = {"properties": dict.fromkeys(names, True)} if declared else {"additionalProperties": {"type": "integer"}}

    assert problems(closed({"allOf": [fields]}), dict.fromkeys(map(Key, names), 1)) == []
    assert len(comparisons) <= 10 * len(names)


def test_a_wrong_field_under_a_root_all_of_is_not_also_called_unknown():
    schema = closed({"allOf": [form(city={"type": "string"})]})

    assert problems(schema, {"city": 7, "cty": "x"}) == [
        "city: must be a string, not a number",
        "cty: is not a known field; did you mean 'city'?",
    ]


def test_a_value_that_needs_more_work_than_the_limit_is_refused():
    schema = {"items": {"allOf": [{"enum": list(range(5000))} for _ in range(10)]}}

    assert problems(schema, [0] * 10) == []
    assert problems(schema, [0] * 10_000) == ["takes too much work to check against its schema"]


def test_many_slow_matches_share_one_allowance():
    texts = [f"{'a' * 20}{number}" for number in range(1000)]

    (problem,) = Schema({"items": {"not": {"pattern": "^(a|aa)+$"}}}).problems(texts, max_steps=10_000)

    assert "too much work" in problem.message


def random_schema(rng, depth):
    def part():
        return random_schema(rng, depth - 1)

    def inside():
        return {"$ref": "#"} if rng.random() < 0.3 else part()

    if depth == 0 or rng.random() < 0.1:
        return rng.choice([True, True, False, {}, {"type": "integer"}, {"$ref": "#/$defs/A"}])
    makers = {
        "type": lambda: rng.choice(["object", "array", "string", ["integer", "null"], "number", "boolean"]),
        "enum": lambda: [random_value(rng, 1) for _ in range(3)],
        "required": lambda: rng.sample("abc", 1),
        "properties": lambda: {name: inside() for name in rng.sample("abc", 2)},
        "dependentSchemas": lambda: {rng.choice("abc"): part()},
        "prefixItems": lambda: [inside()],
        **dict.fromkeys(("allOf", "anyOf", "oneOf"), lambda: [part(), part()]),
        **dict.fromkeys(("not", "if", "then", "else"), part),
        **dict.fromkeys(("items", "contains", "additionalProperties"), inside),
        **dict.fromkeys(("unevaluatedProperties", "unevaluatedItems"), lambda: rng.random() < 0.3 and inside()),
    }
    return {keyword: makers[keyword]() for keyword in rng.sample(list(makers), rng.randint(1, 4))}


def random_value(rng, depth):
    if depth == 0 or rng.random() < 0.2:
        return rng.choice([0, 1, True, False, None, "a", Decimal("1.5")])
    if rng.random() < 0.5:
        return [random_value(rng, depth - 1) for _ in range(rng.randint(0, 2))]
    return {name: random_value(rng, depth - 1) for name in rng.sample("abc", rng.randint(0, 2))}


def test_the_verdict_is_the_plain_librarys_on_random_schemas():
    rng, verdicts = random.Random(1), []
    for _ in range(600):
        schema = {"allOf": [random_schema(rng, 3)], "$defs": {"A": {"properties": {"a": {"type": "integer"}}}}}
        ours, plain = Schema(schema), Draft202012Validator(schema)
        for value in (random_value(rng, 2) for _ in range(8)):
            verdicts.append(plain.is_valid(value))
            assert (not ours.problems(value)) == verdicts[-1], (schema, value)
    assert 0.2 < sum(verdicts) / len(verdicts) < 0.8
