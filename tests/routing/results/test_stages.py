from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reach_base.redaction.secrets import MASK
from reach_base.schemas import Schema
from reach_base.schemas.check import schema_problems
from reach_base.text.field_paths import parse_path, path_text
from routing.results import preview
from routing.results.masking import MAX_LAYOUTS

PHONE = "+1 415 555 0123"
CUSTOMER = {"type": "object", "properties": {"phone": {"type": "string"}}}


def shaped(value, **fields):
    seen = preview(value, fields)
    assert (seen.problems, seen.error) == ([], "")
    return seen.result


def test_a_preview_gives_the_value_after_each_stage():
    fields = {
        "summary_template": "Order {id}: {customer.phone}",
        "summary_fields": ["id", "customer.phone"],
        "mask": ["customer.phone"],
        "output_schema": {"required": ["customer"]},
        "rename": {"cust": "customer", "cust.tel": "phone"},
    }
    renamed, short = {"id": 7, "customer": {"phone": PHONE, "age": 3}}, {"id": 7, "customer": {"phone": MASK}}

    assert list(preview({"id": 7, "cust": {"tel": PHONE, "age": 3}}, fields).stages.items()) == [
        ("rename", renamed),
        ("output_schema", renamed),
        ("mask", {"id": 7, "customer": {"phone": MASK, "age": 3}}),
        ("summary_fields", short),
        ("summary_template", f"Order 7: {MASK}"),
        ("max_output_size", short),
    ]
    failed = preview({"id": 7}, fields)
    assert (list(failed.stages), failed.result) == (["rename"], None)
    assert "customer: is required" in failed.error


def test_a_capability_without_shaping_gets_the_very_same_value():
    value = {"rows": [{"id": 1}]}
    result = shaped(value)
    assert (result.value is value, result.meta) == (True, {})


@settings(derandomize=True, deadline=None)
@given(st.lists(st.text("a.\\*[]{}$# é", min_size=1), min_size=1).map(tuple))
def test_any_key_can_be_named(path):
    assert parse_path(path_text(path)) == path


def test_rename_reaches_through_lists_swaps_and_never_overwrites():
    assert shaped([{"a": 1, "b": 2, "c.d": 3}], rename={"a": "b", "b": "a", r"c\.d": "e"}).value == [
        {"b": 1, "a": 2, "e": 3}
    ]
    for value in ({"a": 1, "b": 2}, {"b": 2, "a": 1}):
        assert "two of its fields would be 'b'" in preview(value, {"rename": {"a": "b"}}).error


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"mask": ["a..b"]}, "mask[0]: has an empty name"),
        ({"mask": ["$.a"]}, "mask[0]: takes no $"),
        ({"mask": ["a\\"]}, "mask[0]: ends in a backslash"),
        ({"mask": ["phones"]}, "write {preset: phones} or {field: phones}"),
        ({"mask": [{"preset": "phone"}]}, "mask[0].preset: must be one of"),
        ({"mask": [{"pattern": "("}]}, "mask[0].pattern: is not a valid regular expression"),
        ({"mask": [{"pattern": "a", "preset": "cards"}]}, "not both"),
        ({"mask": ["c.tel"], "rename": {"c.tel": "phone"}}, "use its new name, 'c.phone'"),
        ({"mask": ["c.tel"], "rename": {"c": "d", "c.tel": "phone"}}, "use its new name, 'd'"),
        ({"mask": ["d.tel"], "rename": {"c": "d", "c.tel": "phone"}}, "use its new name, 'd.phone'"),
        ({"mask": ["phnoe"], "output_schema": {"items": CUSTOMER}}, "did you mean 'phone'?"),
        ({"rename": {"a": "c", "b": "c"}}, "rename.b: would overwrite 'a'"),
        ({"rename": {"a.b": "a.c"}}, "give its new name alone, such as 'c'"),
        ({"output_schema": {"requird": []}}, "output_schema.requird: is not a supported"),
        ({"summary_template": "{a"}, "summary_template: has a lone {"),
        ({"summary_template": "{a}", "summary_fields": ["b"]}, "'a' is left out by summary_fields"),
        ({"output_schema": CUSTOMER, "fallback": {"value": {"phone": 1}}}, "fallback.value.phone: must be a string"),
    ],
)
def test_mistakes_are_named(fields, message):
    assert message in str(preview({}, fields).problems[0])


@pytest.mark.parametrize(
    ("mask", "value", "shown", "places"),
    [
        ("a.b", {"a": [{"b": 1}, {"b": None}, {}], "b": 2}, {"a": [{"b": MASK}, {"b": None}, {}], "b": 2}, ["a.b"]),
        ("a", {"a": {"b": [True, "x"]}}, {"a": {"b": [MASK, MASK]}}, ["a"]),
        ("phone", "id,phone\n1,555", MASK, [""]),
        ("a.phone", {"a": '{"phone": "555"}'}, {"a": MASK}, ["a"]),
        ("phone", "The phone was shipped", "The phone was shipped", None),
        (
            {"pattern": r"\d{3}"},
            {"line123": "a 123 b", "n": 1234},
            {"line123": f"a {MASK} b", "n": MASK},
            ["line123", "n"],
        ),
        ({"field": "a", "pattern": "x"}, {"a": "xy", "b": "xy"}, {"a": f"{MASK}y", "b": "xy"}, ["a"]),
        ({"preset": "emails"}, {"by": {"a@b.example": 1}}, {"by": {f"{MASK} 1": 1}}, ["by"]),
        (
            {"preset": "phones"},
            {"tel": 4155550123, "note": f"Call {PHONE}", "tracking": "13800138000", "password": "p"},
            {"tel": MASK, "note": f"Call {MASK}", "tracking": "13800138000", "password": "p"},
            ["tel", "note"],
        ),
    ],
)
def test_only_what_was_asked_for_is_masked(mask, value, shown, places):
    result = shaped(value, mask=[mask])
    assert (result.value, result.meta.get("masked")) == (shown, places)


@pytest.mark.parametrize(
    "reply",
    [
        lambda pay: {"data": {"customer": {"salary": pay}}},
        lambda pay: {"getCustomers": [{"page": {"customer": {"salary": pay}}}]},
        lambda pay: {"customer": {"salary": pay}, "before": {"customer": {"salary": pay}}},
        lambda pay: {"customer": {"customer": {"salary": pay}}},
        lambda pay: {"customer": {"data": {"attributes": {"salary": pay}}}},
        lambda pay: {"Customer": {"Salary": pay, "SALARY": pay, "_salary": pay, "ｓａｌａｒｙ": pay}},
        lambda pay: [{"customer_salary": pay, "customerSalary": pay, "Customer.Salary": pay}],
        lambda pay: {"data": {"cust": {"Pay": pay}}},
    ],
)
def test_a_field_is_masked_however_the_reply_wraps_or_spells_it(reply):
    renames = {"cust": "customer", "cust.pay": "salary"}

    assert shaped(reply(91234), mask=["customer.salary"], rename=renames).value == reply(MASK)


@pytest.mark.parametrize(
    ("key", "text"),
    [
        ("data", "id,Net Pay\n1,91234"),
        ("data", "<NetPay>91234</NetPay>"),
        ("export", "id,customer_net_pay\n1,91234"),
        ("export", '{"Customer": {"netPay": 91234}}'),
    ],
)
def test_text_that_spells_the_field_out_is_masked_under_any_wrapper(key, text):
    assert shaped({key: text}, mask=["customer.net_pay"]).value == {key: MASK}


def test_a_field_of_the_same_name_that_belongs_to_something_else_is_kept():
    value = {"id": 1, "next": "/orders?id=2", "customer": {"orders": [{"id": 3}], "id_kind": 4}, "shop": {"id": 5}}

    assert shaped(value, mask=["customer.id"]).value == value


def test_one_mask_does_not_spoil_another():
    masks = [{"pattern": "1111$"}, {"pattern": "K-7"}, {"preset": "cards"}]
    assert shaped(["pay 4111 1111 1111 1111", "K-7, 4111 1111 1111 1111."], mask=masks).value == [
        MASK,
        f"{MASK}, {MASK}.",
    ]


def test_a_pattern_that_times_out_lets_nothing_through():
    seen = preview({"note": "a" * 60 + "!"}, {"mask": [{"pattern": "(a|aa)+$"}]})
    assert (seen.result, seen.stages) == (None, {})
    assert "took too long" in seen.error


def test_masked_places_are_named_by_their_parent_when_they_are_many():
    value = {"users": {f"u{number}": {"mail": "a@b.example"} for number in range(500)}}
    assert shaped(value, mask=[{"preset": "emails"}]).meta["masked"] == ["users"]


NODE = {
    "type": "object",
    "required": ["id", "kind", "code"],
    "minProperties": 3,
    "properties": {
        "id": {"type": "integer", "minimum": 1},
        "kind": {"enum": ["a", "b"]},
        "code": {"oneOf": [{"type": "string", "pattern": r"^\d+$"}, {"type": "boolean"}]},
        "tags": {"type": "array", "uniqueItems": True, "items": {"type": "string", "maxLength": 2}},
        "kids": {"type": "array", "items": {"$ref": "#"}},
    },
    "additionalProperties": {"type": "number"},
}
LEAF = {"id": 12, "kind": "a", "code": True, "tags": ["a1", "a2"], "weight": Decimal("1.5")}
TREE = LEAF | {"code": "12", "kids": [LEAF, LEAF | {"kids": [LEAF]}]}
PATHS = st.sampled_from(["id", "kind", "code", "tags", "weight", "kids", "kids.id", "kids.weight", "kids.kids.code"])
MASKS = st.sampled_from([{"pattern": r"\d"}, {"pattern": "[a-z]+"}, {"preset": "phones"}, "Weight", "kids.WEIGHT"])


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.lists(PATHS | MASKS, max_size=3),
    st.lists(PATHS, max_size=3),
)
def test_a_shaped_result_fits_the_schema_that_is_advertised(mask, kept):
    seen = preview(TREE, {"output_schema": NODE, "mask": mask, "summary_fields": kept})

    assert schema_problems(seen.output_schema) == []
    assert Schema(seen.output_schema).problems(seen.result.value) == []
    assert Schema(seen.output_schema).problems([]) != []


def test_a_summary_is_one_line_in_which_data_stays_data():
    value = {"id": "{secret}\n{{x}}", "secret": "s", "total": Decimal("1.10"), "items": [{"sku": "A"}, {"sku": "B"}]}
    template = "{{{id}}} {total} {#items}: {items.sku}; {gone.too} {#gone}"

    assert shaped(value, summary_template=template).meta["summary"] == "{{secret} {{x}}} 1.10 2: A, B; ? ?"


@pytest.mark.parametrize(
    ("value", "count"),
    [
        ({"items": [1, 2, 3]}, 3),
        ({"orders": [{}, {}], "totalCount": 9, "next_cursor": "c", "has_more": True}, 2),
        ({"items": []}, 0),
        ({"order_id": "A1", "items": [{}, {}]}, 1),
        ({"items": [{}, {}], "errors": []}, 1),
    ],
)
def test_records_are_counted_inside_a_wrapper_and_not_inside_a_record(value, count):
    assert shaped(value).record_count == count


def test_a_renamed_field_is_masked_in_text_by_its_old_name():
    assert shaped("id,tel\n1,ext-77\n", rename={"tel": "phone"}, mask=["phone"]).value == MASK
    assert shaped({"cust": '{"tel":"ext-77"}'}, rename={"cust.tel": "phone"}, mask=["cust.phone"]).value == {
        "cust": MASK
    }


@pytest.mark.parametrize("value", ["id,salary\n1,99999\n", ["1,99999"], {"boss": '{"id":1,"salary":99999}'}])
def test_summary_fields_refuses_text_that_it_cannot_pick_from(value):
    seen = preview(value, {"summary_fields": ["id", "boss.id"]})

    assert seen.result is None and "is text" in seen.error and "99999" not in seen.error


def test_summary_fields_keeps_an_id_given_in_place_of_its_object():
    assert shaped({"boss": "usr_1", "salary": 1}, summary_fields=["boss.id"]).value == {"boss": "usr_1"}


def test_records_are_masked_alike_however_many_layouts_they_have():
    records = [{f"note_{number}": "x", "salary": 1} for number in range(MAX_LAYOUTS + 2)]
    records += [{"salary": 1, "note_0": "x"}, records[0]]

    masked = preview(records, {"mask": ["salary"]}).stages["mask"]

    assert masked == [record | {"salary": MASK} for record in records]
