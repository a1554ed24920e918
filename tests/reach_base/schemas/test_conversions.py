from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reach_base import exact_json
from reach_base.problems import InvalidInput
from reach_base.schemas import Schema, closed
from reach_base.schemas.conversions import Conversion
from reach_base.schemas.long_integers import rounding_problems, with_text_for_long

INTEGER, TEXT, NULL = {"type": "integer"}, {"type": "string"}, {"type": "null"}
THREE = INTEGER | {"default": 3}
LONG = 1917043659912705297


def fields(**properties):
    return {"type": "object", "properties": properties}


def ref(name, **beside):
    return {"$ref": f"#/$defs/{name}"} | beside


DEFINITIONS = {
    "three": THREE,
    "page": fields(top=THREE),
    "node": fields(top=THREE, next=ref("node", default={})),
}


def converted(schema, params):
    schema = schema | {"$defs": DEFINITIONS | schema.get("$defs", {})}
    conversion, before = Conversion(schema, Schema(closed(schema))), exact_json.dumps(params)
    result = conversion.with_defaults(conversion.typed(params))
    assert exact_json.dumps(params) == before
    return result


@pytest.mark.parametrize(
    ("rule", "given", "sent"),
    [
        (INTEGER, "2.0", "2"),
        (INTEGER, "1e2", "100"),
        (INTEGER, "-0.0", "0"),
        (INTEGER, "2.5", "2.5"),
        ({"type": "number"}, "2.0", "2.0"),
        ({}, "2.0", "2.0"),
        ({"enum": [1, 2]}, "2.0", "2"),
        ({"anyOf": [ref("three"), NULL]}, "2.0", "2"),
        ({"prefixItems": [{"type": "number"}], "items": INTEGER}, "[1.0,2.0,3.0]", "[1.0,2,3]"),
        ({"additionalProperties": INTEGER}, '{"a":2.0}', '{"a":2}'),
        ({"oneOf": [fields(n=INTEGER) | {"required": ["n"]}, TEXT]}, '{"n":2.0,"m":2.0}', '{"n":2,"m":2.0}'),
        (INTEGER, f'"{LONG}"', f"{LONG}"),
        ({"items": INTEGER}, f'["-{LONG}"]', f"[-{LONG}]"),
        (INTEGER, f'"0{LONG}"', f'"0{LONG}"'),
        (INTEGER, f'"{LONG}\\n"', f'"{LONG}\\n"'),
        ({"type": ["integer", "string"]}, f'"{LONG}"', f'"{LONG}"'),
        ({"anyOf": [INTEGER, {}]}, f'"{LONG}"', f'"{LONG}"'),
    ],
)
def test_a_value_takes_its_declared_type_where_nothing_is_lost(rule, given, sent):
    assert exact_json.dumps_text(converted(fields(x=rule), {"x": exact_json.loads(given)})["x"]) == sent


BOOLEAN, NUMBERS = {"type": "boolean"}, {"type": "array", "items": {"type": "number"}}
CARD = fields(kind={"const": "card"}, n=TEXT, note=TEXT | {"type": ["string", "null"]})
CASH = fields(kind={"const": "cash"}, n=INTEGER, note=TEXT)


@pytest.mark.parametrize(
    ("rule", "given", "sent"),
    [
        (INTEGER, "5", "5"),
        (INTEGER, "5.0", "5"),
        (INTEGER | {"maximum": 3}, "5", "5"),
        ({"type": "number"}, "12345678901234567.10", "12345678901234567.10"),
        (BOOLEAN, "false", "false"),
        ({"type": ["integer", "null"]}, "null", "null"),
        ({"enum": [1, "all"]}, "1", "1"),
        ({"enum": ["open"]}, '"open"', '"open"'),
        ({"anyOf": [{"enum": ["all"]}, ref("three")]}, "5", "5"),
        (NUMBERS, ' [0.10, "2"]\n', "[0.10,2]"),
        (ref("page"), '{"top": "4"}', '{"top":4}'),
        (fields(a=NUMBERS, b=TEXT, c=TEXT), '{"a": "[1]", "b": "[1]", "c": null}', '{"a":[1],"b":"[1]"}'),
        ({"prefixItems": [TEXT], "items": BOOLEAN}, ["true", "true"], '["true",true]'),
        ({"additionalProperties": INTEGER}, {"a": "1"}, '{"a":1}'),
        ({"oneOf": [CARD, CASH]}, {"kind": "cash", "n": "5", "note": None}, '{"kind":"cash","n":5}'),
        ({"if": fields(on=BOOLEAN), "then": fields(n=INTEGER)}, {"n": "5"}, '{"n":5}'),
        ({"items": fields(n=INTEGER)}, [{"n": None}, {"n": "null"}], "[{},{}]"),
        ({"allOf": [fields(n={}), fields(n=INTEGER)]}, {"n": None}, "{}"),
        (ref("page"), {"top": None}, '{"top":3}'),
    ],
)
def test_json_text_is_read_and_a_null_that_is_refused_is_left_out(rule, given, sent):
    assert exact_json.dumps_text(converted(fields(x=rule), {"x": given})["x"]) == sent


@pytest.mark.parametrize(
    ("rule", "given"),
    [
        *((INTEGER, text) for text in ("007", " 5", "+5", "2.5", "12e3", "1,000", "٥", "", "true", "[5]", "9" * 1001)),
        *((BOOLEAN, text) for text in ("True", "yes", "1")),
        *((NUMBERS, text) for text in ("[1,", "1", "[NaN]", "[" * 64 + "]" * 64)),
        ({"type": "object"}, '{"a": 1, "a": 2}'),
        ({"type": "object"}, '{"a": "\\u0000"}'),
        (TEXT, 5),
        (TEXT, "null"),
        (TEXT | {"maxLength": 2}, '"ab"'),
        ({"type": ["string", "null"], "maxLength": 2}, "null"),
        ({"pattern": "^[a-z]+$"}, "5"),
        ({"type": ["integer", "string"]}, "5"),
        ({"anyOf": [INTEGER, {}]}, "5"),
        ({}, None),
        ({"type": ["integer", "null"]}, None),
        (NUMBERS, [1, None]),
        ({"additionalProperties": TEXT}, {"a": None}),
        (fields(n=INTEGER) | {"required": ["n"]}, {"n": None}),
        ({"oneOf": [CARD, CASH]}, {"kind": "card", "n": "5", "note": None}),
        ({"anyOf": [fields(a=INTEGER), fields(b=INTEGER)]}, {"a": "1", "b": "2"}),
    ],
    ids=lambda each: str(each)[:30],
)
def test_a_value_that_fits_or_is_in_doubt_stays_as_it_is_whatever_happens_beside_it(rule, given):
    assert converted(fields(x=rule, y=INTEGER), {"x": given, "y": "1"})["x"] == given


def test_nulls_for_the_fields_of_the_other_forms_are_left_out():
    forms = [fields(email=TEXT) | {"required": ["email"]}, fields(phone=TEXT) | {"required": ["phone"]}]

    assert converted({"oneOf": forms}, {"email": "a@b.example", "phone": None}) == {"email": "a@b.example"}
    assert converted({"oneOf": forms}, {"email": "a@b.example", "fax": None})["fax"] is None


@pytest.mark.parametrize(
    ("schema", "params", "added"),
    [
        (fields(top=THREE), {}, {"top": 3}),
        (fields(top=THREE), {"top": 0}, {}),
        (fields(top=THREE | {"type": ["integer", "null"]}), {"top": None}, {}),
        (fields(on={"default": False}, top=THREE | {"default": Decimal("3.0")}), {}, {"on": False, "top": 3}),
        (fields(top=ref("three"), own=ref("three", default=5)), {}, {"top": 3, "own": 5}),
        ({"allOf": [ref("page"), fields(size={"allOf": [THREE]})]}, {}, {"size": 3, "top": 3}),
        (fields(page=ref("page")), {"page": {}}, {"page": {"top": 3}}),
        (fields(page=ref("page")), {}, {}),
        (fields(page=ref("page", default={})), {}, {"page": {"top": 3}}),
        (fields(page={"anyOf": [ref("page"), NULL]}), {"page": {}}, {"page": {"top": 3}}),
        (fields(pages={"items": ref("page")}), {"pages": [{}, {"top": 1}]}, {"pages": [{"top": 3}, {"top": 1}]}),
        (ref("node"), {}, {"top": 3, "next": {"top": 3, "next": {"top": 3}}}),
    ],
)
def test_a_default_fills_a_field_that_is_left_out(schema, params, added):
    assert exact_json.dumps(converted(schema, params)) == exact_json.dumps(params | added)


@pytest.mark.parametrize(
    ("schema", "params"),
    [
        (fields(x=INTEGER | {"default": "ten"}), {}),
        (fields(x=ref("three", minimum=5)), {}),
        (fields(x={"type": "array", "items": ref("three"), "default": ["a"]}), {}),
        (fields(x={"default": None}), {}),
        (fields(x={"allOf": [THREE, {"default": 4}]}), {}),
        ({"anyOf": [fields(x=THREE), fields(y=TEXT)]}, {}),
        (fields(x=THREE, y=TEXT) | {"oneOf": [{"required": ["x"]}, {"required": ["y"]}]}, {"y": ""}),
        (fields(x=THREE, y=TEXT) | {"dependentRequired": {"x": ["y"]}}, {}),
    ],
)
def test_a_default_that_is_in_doubt_or_would_be_refused_is_left_out_and_the_others_are_not(schema, params):
    schema = schema | {"properties": schema.get("properties", {}) | {"top": THREE}}

    assert converted(schema, params) == params | {"top": 3}


def test_a_required_field_is_still_the_callers_to_give():
    assert converted(fields(top=THREE) | {"required": ["top"]}, {}) == {}


def test_defaults_cannot_multiply_a_request_without_limit():
    doubling = {f"d{n}": fields(a=ref(f"d{n + 1}", default={}), b=ref(f"d{n + 1}", default={})) for n in range(40)}

    with pytest.raises(InvalidInput, match="would grow by over"):
        converted(fields(x={"items": fields(note={"default": "n" * 1000})}), {"x": [{}] * 2000})
    with pytest.raises(InvalidInput, match="would grow by over"):
        converted(ref("d0") | {"$defs": doubling | {"d40": fields(note={"default": "n" * 1000})}}, {})


def test_a_recursive_filter_is_converted_at_any_depth():
    forms = [fields(**{name: ref("filter")}) | {"required": [name]} for name in ("and", "or", "not")]
    schema = ref("filter") | {"$defs": {"filter": {"oneOf": [*forms, fields(eq=INTEGER) | {"required": ["eq"]}]}}}

    for leaf in ('{"eq":2.0}', '{"eq":"2","not":null}'):
        result = converted(schema, exact_json.loads('{"not":' * 40 + leaf + "}" * 40))
        assert exact_json.dumps_text(result) == '{"not":' * 40 + '{"eq":2}' + "}" * 40


NAMES = st.sampled_from(["a", "b", "id"])
VALUES = st.recursive(
    st.sampled_from([1, Decimal("2.0"), "7", str(LONG), None]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner),
    max_leaves=4,
)
SCHEMAS = st.recursive(
    st.sampled_from([INTEGER, TEXT, THREE, ref("page"), ref("node"), {"maxProperties": 1}, True]),
    lambda inner: (
        st.fixed_dictionaries({"properties": st.dictionaries(NAMES, inner)}, optional={"default": VALUES})
        | st.dictionaries(st.sampled_from(["allOf", "anyOf", "oneOf"]), st.lists(inner, min_size=1, max_size=2))
        | st.dictionaries(st.sampled_from(["items", "not", "additionalProperties"]), inner)
    ),
    max_leaves=5,
)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(rule=SCHEMAS, value=VALUES)
def test_a_valid_request_stays_valid_and_keeps_what_it_gave(rule, value):
    def keeps(new, old):
        if isinstance(old, dict):
            return all(keeps(new[name], item) for name, item in old.items())
        return all(map(keeps, new, old)) if isinstance(old, list) else new == old

    validator = Schema(fields(x=rule) | {"$defs": DEFINITIONS})
    result = converted(fields(x=rule), {"x": value})

    if not validator.problems({"x": value}):
        assert not validator.problems(result) and keeps(result["x"], value)


def test_only_a_whole_number_that_a_double_would_change_becomes_text():
    kept = [2**53 - 1, True, Decimal("6.02e23"), Decimal("12345678901234567.10"), "x", None]

    assert with_text_for_long({"a": [-LONG, Decimal(f"{LONG}.0"), *kept]}) == {"a": [f"-{LONG}", f"{LONG}", *kept]}


@pytest.mark.parametrize(
    ("params", "places"),
    [
        ({"lines": [{"n": 1917043659912705300}]}, ["lines[0].n"]),
        ({"n": 9007199254740996, "m": Decimal("1.2345678901234568e22")}, ["n", "m"]),
        ({"ids": [10**18], "wei": 10**18, "mol": Decimal("6.02e23")}, ["ids[0]"]),
        ({"id": LONG, "small_id": 2**53 - 1, "n": 10**400}, []),
    ],
)
def test_a_number_is_doubted_only_if_it_is_spelt_as_a_rounded_one(params, places):
    assert [problem.field for problem in rounding_problems(params)] == places
