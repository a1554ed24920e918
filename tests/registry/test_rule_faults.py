"""A rule that would deny calls because it cannot be worked out says so when it is saved."""

import pytest

from reach_base.expressions.type_errors import ConditionCheck, Fault
from reach_base.problems import InvalidInput
from registry.models import Rule
from tests.support import cast

SCHEMA = {
    "type": "object",
    "required": ["amount", "lines", "due", "anything"],
    "properties": {
        "amount": {"type": ["number", "null"]},
        "note": {"type": "string"},
        "due": {"type": "string", "format": "date-time"},
        "count": {"type": "integer", "default": 1},
        "anything": {},
        "lines": {
            "type": "array",
            "items": {"type": "object", "required": ["qty"], "properties": {"qty": {"type": "integer"}}},
        },
    },
}
WRONG_TYPE = Fault("", False)


@pytest.mark.parametrize(
    ("when", "fault"),
    [
        ("params.amount > 500", None),
        ('params.amount > "500"', WRONG_TYPE),
        ("params.amount", WRONG_TYPE),
        ("params.total > 500", Fault("total", False)),
        ("params['total'] > 500", Fault("total", False)),
        ("params.note == 'x'", Fault("note", True)),
        ("params.count > 5", None),
        ("has(params.total) && params.total > 500", None),
        ("!('note' in params) || params.note == 'x'", None),
        ("has(params.total) ? params.total > 5 : params.amount > '5'", WRONG_TYPE),
        ("agent.name == 'support' && user.level > 3 && params.total > 500", Fault("total", False)),
        ("params.amount > 500 && params.amount < '900'", WRONG_TYPE),
        ("capability.name == 'other' && params.total > 500", None),
        ("type(params.amount) == string && params.amount > '500'", None),
        ("params.anything.deep > 'x'", None),
        ("params.lines.exists(line, line.qty > 5)", None),
        ("params.lines.exists(line, line.qty > '5')", WRONG_TYPE),
        ("params.lines[3].qty / (params.amount - 1) > 2", None),
        ("timestamp(params.due) > timestamp('2030-01-01T00:00:00Z')", None),
    ],
)
def test_a_condition_is_tried_on_what_a_schema_allows(when, fault):
    assert ConditionCheck(when, "params").fault(SCHEMA, {"capability": {"name": "pay"}}) == fault


def test_saving_a_rule_or_a_tool_names_the_tools_that_the_rule_breaks(store):
    cast.configure(**cast.shop_manifest("http://127.0.0.1:9"))
    cap = {"name": "cap", "when": "params.amount > 500", "effect": "deny"}

    (note,) = cast.configure(rules=[cap]).notes
    assert note.startswith("rule cap cannot be checked for query_order, where there is no parameter 'amount'")
    (note,) = cast.configure(capabilities=[cast.query_order(name="find_order")]).notes
    assert "for find_order, where" in note
    assert cast.configure(rules=[cap | {"when": "'crm' in capability.services && params.amount > 500"}]).notes == []


@pytest.mark.parametrize("capability", ["refund_order", "refund_*", "*"])
def test_a_cap_written_as_text_is_refused(store, capability):
    cast.configure(**cast.shop_manifest("http://127.0.0.1:9"))
    cap = {"name": "cap", "capability": capability, "when": 'params.amount > "100"', "effect": "deny"}

    with pytest.raises(InvalidInput, match=r"rules\[0\].when: cannot be checked for refund_order: .* without quotes"):
        cast.configure(rules=[cap])

    assert not Rule.objects.exists()


def test_a_tool_whose_types_do_not_fit_an_older_rule_is_saved_with_a_note(store):
    cap = {"name": "cap", "capability": "refund_*", "when": "params.amount > 500", "effect": "deny"}
    cast.configure(**cast.shop_manifest("http://127.0.0.1:9"), rules=[cap])
    tool = cast.refund_order(name="refund_in_words")
    schema = tool["input_schema"] | {"properties": tool["input_schema"]["properties"] | {"amount": {"type": "string"}}}

    (note,) = cast.configure(capabilities=[tool | {"input_schema": schema}]).notes

    assert "for refund_in_words" in note and "another type" in note
