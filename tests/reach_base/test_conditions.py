import operator
from decimal import Decimal
from fractions import Fraction

import cel
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reach_base.expressions import Condition, Expression, ExpressionError
from reach_base.expressions.values import Unsigned

ADDED = ("lowerAscii", "upperAscii", "trim", "split", "min", "max", "sum")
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


@pytest.mark.parametrize("amount", ["10000", "1e9", "+9000", "6", "5000.00"])
def test_numbers_as_text_are_never_put_in_the_wrong_order(amount):
    with pytest.raises(ExpressionError, match=r"double\(\)"):
        holds("params.amount > '5000'", amount=amount)


@pytest.mark.parametrize(("low", "high"), [("20261231", "20270101"), ("2027", "2027-01-02"), ("007", "010")])
def test_dates_and_codes_are_ordered_as_text(low, high):
    assert holds("params.low < params.high", low=low, high=high)


@settings(max_examples=200, derandomize=True)
@given(
    literal=st.sampled_from(["5000", "5000.0", "0.1", "19.99", "-3", "9007199254740993", "1e18", "0"]),
    offsets=st.lists(st.decimals(-3, 3, places=0) | st.decimals("-1e-17", "1e-17", places=18), min_size=2, max_size=2),
    symbol=st.sampled_from(list(OPERATORS)),
)
def test_a_comparison_is_right_however_close_the_numbers(literal, offsets, symbol):
    a, b = (Decimal(literal) + offset for offset in offsets)
    compare = OPERATORS[symbol]
    expected = str([compare(a, Decimal(literal)), compare(a, b)]).lower()

    assert holds(f"[params.a {symbol} {literal}, params.a {symbol} params.b] == {expected}", a=a, b=b)


@pytest.mark.parametrize(
    "source",
    [
        "double(params.price) * double(params.qty) >= 115.0",
        "params.price * params.qty == 115",
        "!(0.1 + 0.2 > 0.3) && 0.1 + 0.2 == 0.3 && 0.3 - 0.1 == 0.2",
        "1.0 / 3.0 * 3.0 == 1.0 && params.qty / 3.0 > 33.3333333333333333333333333333333333",
        "int(params.price * 100.0) == 115 && params.price % 0.05 == 0",
        "double('5000.0000000000000001') > 50 * 100",
        "double(params.id) - 1917043659912705000.0 == 297.0 && params.id * 10 / 10 == params.id",
        "sum(params.lines) == 5000.8 && params.lines.map(x, x * 3).sum() == 15002.4",
        "max(params.price, 1.1500000000000000001) > params.price && min(params.lines) == -1e18",
        "string(params.price * 3.0) == '3.45' && string(params.id) == '1917043659912705297'",
        "params.price * 3.0 in [3.45] && {'total': params.price * 3.0} == {'total': 3.45}",
    ],
)
def test_arithmetic_is_exact(source):
    lines = [10**18, Decimal("5000.5"), Decimal("0.1"), Decimal("0.2"), -(10**18)]

    assert holds(source, price=Decimal("1.15"), qty=100, id=1917043659912705297, lines=lines)


@settings(max_examples=100, derandomize=True)
@given(numbers=st.lists(st.decimals("0.001", "1e25", places=3), min_size=4, max_size=4))
def test_arithmetic_agrees_with_fractions(numbers):
    a, b, c, d = map(Fraction, numbers)
    expression = Expression("(n[0] * n[1] - n[2]) / double(n[3]) + n[0]")

    assert expression.evaluate({"n": numbers}) == (a * b - c) / d + a


DATA = {"n": 7, "half": 0.5, "text": " Aé,b ", "none": None, "list": [3, 1, 2], "map": {"k": 1}, "yes": True}
AS_IN_CEL = r"""
    p.n / 2; -p.n / 2; -p.n % 2; 2 - -1; 1 + 2 * 3 - 4; 0x1F + 1; 1e2; .5 + p.half; 1.0 / 0.0 > 1e300; 1 / 0; 1u + 2u
    int(-1.9); int('-12'); int('1.5'); int(' 1'); uint(3); uint(-1); double('1e3'); double('1_0'); double(true); dyn(1)
    string(1.0); string(1e21); string(1.0 / 3.0); string(p.n); string(b'a'); string(null); bytes('é') + b'\xff\001é'
    type(1) == int; type(1u) == uint; type(p.half) == double; type(p.none) == null_type; type(type(1)) == type
    [type(p.text), type(p.list), type(p.map), type(p.yes), type(b'')] == [string, list, map, bool, bytes]
    size(p.text); p.list.size(); size(p.map); size(1); p.text.contains('é'); p.text.startsWith(' A'); p.n.contains('')
    p.text.endsWith('b'); p.text.matches('^ \\w+,'); p.text.matches('(')
    p.text.trim().split(','); 'a,b,c'.split(',', 2)
    p.text.lowerAscii(); upperAscii(p.text); min(p.list); p.list.max(); max('a', 'b'); min([]); sum([]); sum([true])
    'a\n\x41\101\u00e9\U0001F600\'\\'; "a'b"; r'\d'; R"\n"; '//' + 'a' // a comment
    p.yes == 1; [true] == [1]; 1 in [true]; 1 in [1.0]; p.none == null; 'a' != 1; p.map == {'k': 1.0}; [1,] + [2]
    'a' < 'b'; false < true; 1 < 'a'; [1] < [2]; p.none < 1; p.yes > 0; p.yes + 1; 'a' * 2; -p.text; !1; 1 < 2 < 3
    'k' in p.map; 'a' in 'abc'; p.none in p.map; p.list[1]; p.list[-1]; p.list[3]; p.list[true]
    p.text[0]; p['map']['k']
    has(p.none); has(p.no); has(p.no.k); has(p.none.k); has(p.text.k); p.no; p.none.k; p.list.k; unknown; unknown(1)
    p.no || true; true || p.no; p.no || false; p.no && false; false && p.no; p.no && true; 1 && true; false || 1
    true || false && false; p.yes ? 1 : p.no; false ? 1 : false ? 2 : 3; 1 ? 2 : 3
    p.list.all(x, x > 0); p.list.exists(x, x > 3); p.list.exists_one(x, x > 1)
    p.list.filter(x, x > 1); [].all(x, false)
    p.list.map(x, x * 2); p.list.map(x, x > 1, -x); p.map.map(k, k); p.text.all(x, true); p.list.exists(x, 1)
    [[1], [2]].map(x, x.map(x, x + 1) + x); p.list.map(p, p).size() + p.n; [0, 1].exists(x, 1 / x == 1)
    [0, 1].all(x, 1 / x == 2); [0, 1].all(x, 1 / x == 1); [0, 1].filter(x, 1 / x == 1)
    timestamp('2024-02-28T23:30:00+08:00') + duration('1h'); timestamp('2024-01-01'); duration('90m').getMinutes()
    timestamp('2024-01-02T00:00:00Z') - timestamp('2024-01-01T00:00:00Z') > duration('23h'); duration('1h') * 2
    timestamp('2024-03-01T01:00:00+08:00').getHours(); timestamp('2024-03-01T01:00:00+08:00').getDayOfWeek()
    string(duration('90m')); string(timestamp('2024-03-01T01:00:00Z')); sum([duration('1h'), duration('1m')])
"""


@pytest.mark.parametrize("line", AS_IN_CEL.strip().splitlines(), ids=lambda line: line.strip()[:20])
def test_the_rest_of_the_language_is_that_of_the_cel_library(line):
    def outcome(evaluate, source):
        try:
            value = evaluate(source)
        except Exception:
            return "an error"
        return repr(
            float(value) if isinstance(value, Fraction) else int(value) if isinstance(value, Unsigned) else value
        )

    added = {name: cel.stdlib.STDLIB_FUNCTIONS[name] for name in ADDED}
    for source in line.split(";"):
        theirs = outcome(lambda source: cel.evaluate(source, cel.Context({"p": DATA}, added)), source)
        assert outcome(lambda source: Expression(source).evaluate({"p": DATA}), source) == theirs, source


@settings(max_examples=300, derandomize=True)
@given(st.lists(st.sampled_from([*"()[]{}.,:?!-*<'\\ ", "&&", " in ", "a", "1", "has", ".all", "'b'"]), max_size=9))
def test_whatever_the_cel_library_can_evaluate_is_read_and_nothing_crashes(pieces):
    source = "".join(pieces)
    try:
        Expression(source).evaluate({"a": {"a": 1}})
    except ExpressionError:
        with pytest.raises(Exception):  # noqa: B017
            cel.evaluate(source, {"a": {"a": 1}})


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("params.l.all(a, params.l.all(b, params.l.all(c, true))) || true", "too much work"),
        ("params.l.all(a, !(-1 in params.l))", "too much work"),
        ("params.l.all(a, params.l == params.l)", "too much work"),
        ("[params.l]" + ".map(x, x + x)" * 40 + " == []", "too much work"),
        ("['ab']" + ".map(x, x + x)" * 40 + " == []", "too much work"),
        ("params.l.exists(a, 'x'.matches(string(a)))", "too much work"),
        ("[1.1]" + ".map(x, x * x)" * 40 + " == []", "too many digits"),
        ("double('1e999999999') > 1", "too many digits"),
        ("params.huge + 1 > 1", "too many digits"),
        ("(" * 900 + "true" + ")" * 900, "nested too deeply"),
    ],
    ids=range(10),
)
def test_an_evaluation_is_bounded(source, message):
    with pytest.raises(ExpressionError, match=message):
        holds(source, l=list(range(3000)), huge=Decimal("1e999999999"))


def test_a_long_list_is_within_the_bound():
    lines = [{"price": Decimal("1.15"), "qty": 100}] * 20_000

    assert holds("sum(params.lines.map(x, double(x.price) * double(x.qty))) == 2300000.0", lines=lines)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("params.amount > 1", "a value has the wrong type"),
        ("params.other > 1", "'other' is missing"),
        ("params[params.amount] > 1", "a field is missing"),
        ("params.amount", "neither true nor false"),
        ("int(params.amount) > 1", "cannot be read as a number"),
        ("double('NaN') > 1", "cannot be read as a number"),
        ("timestamp(params.amount) == null", "timestamp.. failed"),
        ("0.0 / 0.0 > 1", "divides by zero"),
    ],
)
def test_an_error_names_its_cause_and_no_value(source, message):
    with pytest.raises(ExpressionError, match=message) as raised:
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
    with pytest.raises(ExpressionError, match="is not valid CEL at line 1, column 5"):
        Condition("a &&& b")
