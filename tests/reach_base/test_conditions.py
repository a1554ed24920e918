import operator
from contextlib import nullcontext
from decimal import Decimal

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from reach_base.conditions import Condition, ConditionError

FIELDS = {"params": ["amount", "lines"], "context": None}
OPERATORS = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "==": operator.eq, "!=": operator.ne}


def holds(source, **params):
    return Condition(source).holds({"params": params})


@pytest.mark.parametrize(
    ("source", "amount", "expected"),
    [
        ("params.amount > 5000", "5000.0000000000000001", True),
        ("params.amount > 5000", "5000.00", False),
        ("params.amount >= 5000.0", "4999.9999999999999999", False),
        ("params.amount == 19.99", "19.990", True),
        ("params.amount > 0", "1e-400", True),
        ("params.amount < -5000", "-5000.0000000000000001", True),
        ("params.amount > 5000", "1e400", True),
        ("params.amount == 9007199254740993", "9007199254740992", False),
        ("params.amount > 12345678901234567", "12345678901234567.10", True),
    ],
)
def test_numbers_compare_exactly(source, amount, expected):
    assert holds(source, amount=Decimal(amount)) is expected


@settings(max_examples=500)
@given(
    literal=st.sampled_from(["5000", "5000.0", "0.1", "19.99", "-3", "9007199254740993", "1e18", "0"]),
    offsets=st.lists(st.decimals(-3, 3, places=0) | st.decimals("-1e-17", "1e-17", places=18), min_size=2, max_size=2),
    symbol=st.sampled_from(list(OPERATORS)),
)
def test_a_comparison_is_right_or_refused_but_never_wrong(literal, offsets, symbol):
    a, b = (Decimal(literal) + offset for offset in offsets)
    compare = OPERATORS[symbol]
    expected = str([compare(a, Decimal(literal)), compare(a, b)]).lower()
    try:
        assert holds(f"[params.a {symbol} {literal}, params.a {symbol} params.b] == {expected}", a=a, b=b)
    except ConditionError:
        assert abs(a) > 2**52 or a != b, "only crowded numbers may be refused"
        assume(False)


def test_a_sum_is_rounded_only_once():
    assert holds("sum(params.lines) > 5000", lines=[10**18, Decimal("5000.5"), -(10**18)])
    assert holds("sum(params.lines) == 0.3", lines=[Decimal("0.1"), Decimal("0.2")])


@pytest.mark.parametrize(
    ("source", "amount", "refused"),
    [
        ("params.amount > 50 * 100", Decimal("5000.0000000000000001"), True),
        ("params['amount'] + 1.0 > 5000", Decimal("4999.0000000000000001"), True),
        ("sum(params.amount) > 5000", [Decimal("1e20"), 6000, Decimal("-1e20")], True),
        ("double(params.amount) > 5000", "5000.0000000000000001", True),
        ("double(params.amount) - 1e18 > 5000", 10**18 + 5001, True),
        ("double(params.amount) > 5000", "NaN", True),
        ("double(params.amount) > 5000", "19.99", False),
        ("params.amount * 2.0 > 5000", Decimal("0.30000000000000004"), False),
        ("params.amount > -5000 && params.amount > 1e-5", Decimal("5000.0000000000000001"), False),
    ],
)
def test_a_number_that_arithmetic_would_round_is_refused(source, amount, refused):
    variables = {"params": {"amount": amount, "unnamed": Decimal("0.12345678901234567890")}}

    with pytest.raises(ConditionError, match="too many digits") if refused else nullcontext():
        Condition(source).refuse_rounding(variables)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("params.amount > 1", "a value has the wrong type"),
        ("params.other > 1", "'other' is missing"),
        ("params[params.amount] > 1", "a field is missing"),
        ("params.amount", "neither true nor false"),
        ("int(params.amount) > 1", "evaluation failed"),
    ],
)
def test_an_error_names_its_cause_and_no_value(source, message):
    with pytest.raises(ConditionError, match=message) as raised:
        holds(source, amount="hunter2")
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("source", "mistake"),
    [
        ("amount > 1", "uses 'amount', which is none of params, context"),
        ("has(params.amout)", "uses params.amout, which does not exist; did you mean 'amount'?"),
        ("params.lines.sise() > 1", "calls the unknown function 'sise'; did you mean 'size'?"),
    ],
)
def test_mistakes_are_found_without_running(source, mistake):
    assert list(Condition(source).mistakes(FIELDS)) == [mistake]


def test_loops_types_functions_and_text_are_no_mistakes():
    source = "params.lines.exists(x, x.sku.lowerAscii() == 'params.no' && type(x.qty) == int) && params.size() > 0"

    assert list(Condition(source).mistakes(FIELDS)) == []
    assert holds(source, lines=[{"sku": "PARAMS.NO", "qty": 1}])
    assert holds("sum(params.lines) > 3", lines=[1, Decimal("2.5")])


def test_bad_syntax_names_the_place():
    with pytest.raises(ConditionError, match="is not valid CEL at line 1, column 5"):
        Condition("a &&& b")
