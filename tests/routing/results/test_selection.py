"""`select` as a function: what it gives, what it refuses, and how much work it does."""

import random
import tracemalloc
from decimal import Decimal

import jmespath
import pytest

from reach_base import exact_json
from routing.results import outline as outlines
from routing.results.outline import outline
from routing.results.selection import SelectFailed, select, syntax_problem

LONG = 9007199254740993
LINES = """[
  {"id": 9007199254740993, "price": 12345678901234567.10, "text": "0.1", "tags": [1, "a"]},
  {"id": 9007199254740992, "price": 0.20, "text": "0.2", "tags": [true]},
  {"id": 3, "price": 1, "text": "007", "tags": []}
]"""


def selection(expression, text=LINES):
    return select(expression, exact_json.loads(text), len(text))


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("sum([].price)", "12345678901234568.30"),
        ("sum([].id)", "18014398509481988"),
        ("sum([].to_number(text))", "7.3"),
        ("sum(`[1e40, 0.1]`)", "1" + "0" * 40 + ".1"),
        ("sum(`[]`)", "0"),
        ("avg([:2].id)", "9007199254740992.5"),
        ("avg(`[1, 0, 0]`)", "0.33333333333333333"),
        ("avg(`[]`)", "null"),
        ("[max([].price), min([].price)]", "[12345678901234567.10,0.20]"),
        ("sort([].price)", "[0.20,1,12345678901234567.10]"),
        ("sort_by(@, &price)[].text", '["0.2","007","0.1"]'),
        ("[max_by(@, &id).text, min_by(@, &price).text]", '["0.1","0.2"]'),
        ("[?price == `12345678901234567.1`].text", '["0.1"]'),
        ("[?price > `12345678901234567.09`].text", '["0.1"]'),
        ("[?price == `0.2`].text", '["0.2"]'),
        (f"[?id == `{LONG}`].text", '["0.1"]'),
        (f"[?id == '{LONG}'].text", '["0.1"]'),
        ("[?id == '3']", "[]"),
        ("[?contains(tags, `true`)].text", '["0.2"]'),
        ("[?tags == `[1]`]", "[]"),
        ('`{"a": [0.10, "x\\`y"]}`', '{"a":[0.10,"x`y"]}'),
        ("abs(`-1234567890123456789012345678901234.50`)", "1234567890123456789012345678901234.50"),
        ("[0].[ceil(price), floor(price), type(price)]", '[12345678901234568,12345678901234567,"number"]'),
        ("to_string([0].[price, 'é'])", '"[12345678901234567.10,\\"é\\"]"'),
        ("[to_number('NaN'), to_number('1_0'), to_number(`true`), to_number(' 1.50 ')]", "[null,null,null,1.50]"),
        ("[!`0.0`, contains('a1', `1`)]", "[false,false]"),
    ],
)
def test_numbers_stay_exact(expression, expected):
    assert exact_json.dumps_text(selection(expression).value) == expected


def test_the_library_keeps_its_own_reading_for_its_other_users():
    assert selection("`0.5`").value == Decimal("0.5")
    assert type(jmespath.search("`0.5`", {})) is float
    assert type(selection("`0.5`").value) is Decimal


@pytest.mark.parametrize(
    ("expression", "said"),
    [
        ("items[", "ends too soon"),
        ("[?price > 5]", "is not JMESPath at '5]'"),
        (".items | length", "is not JMESPath at '.items"),
        ("lenght(@)", "did you mean 'length'?"),
        ("count(@)", "count(); did you mean 'length'?"),
        ("group_by(@, &a)", "unknown function group_by()"),
        ("length(a, b)", "2 arguments, and it takes 1"),
        ("sort_by(@, price)", "needs & before argument 2"),
        ("to_string(&a)", "has & outside"),
        ("[::0]", "step is 0"),
        ("`NaN`", "literal that cannot be used"),
        ("`[1e999999]`", "more than 1000 digits"),
        ("[" * 400 + "a" + "]" * 400, "levels deep"),
        ("a" + "|a" * 400, "levels deep"),
        ("a" * 1001, "longer than 1000"),
    ],
    ids=lambda text: text[:20],
)
def test_a_fault_that_needs_no_result_is_found_without_one(expression, said):
    assert said in syntax_problem(expression)


@pytest.mark.parametrize(
    ("expression", "text", "said"),
    [
        ("sum([].text)", LINES, "gives sum() string where it takes an array of numbers"),
        ("length(missing)", LINES, "gives length() null"),
        ("[?text > `1`]", LINES, "compares a number with a string"),
        ("max_by(@, &a)", '[{"a": 1}, {"a": "secret"}]', "both numbers and strings"),
        ("merge(`{}`, @)", '[[1, "secret"]]', "gives merge() array"),
        ("sum(@)", "[1e900, 1e-900]", "more than 1000 digits"),
        ("ceil(@)", "1e999999999", "more than 1000 digits"),
        ("to_number(@)", '"1e99999999999999999999"', "more than 1000 digits"),
    ],
)
def test_a_fault_that_depends_on_the_result_is_explained_without_quoting_it(expression, text, said):
    with pytest.raises(SelectFailed) as failure:
        selection(expression, text)
    assert said in str(failure.value) and "secret" not in str(failure.value)


DOUBLED = "|".join(["[@,@]"] * 60)


@pytest.mark.parametrize(
    "expression",
    [
        DOUBLED,
        f"{DOUBLED}|length(to_string(@))",
        f"({DOUBLED}) == ({DOUBLED})",
        f"contains([{DOUBLED}], {DOUBLED})",
        f"{DOUBLED}|sum(@)",
        "|".join(["[@,@][]"] * 60) + "|length(@)",
        "'ab'|" + "|".join(["join('',[@,@])"] * 50) + "|length(@)",
        "'ab'|" + "|".join(["join(@,[@,@,@])"] * 50) + "|length(@)",
        "|".join(["to_string([@])"] * 60) + "|length(@)",
        "|".join(["{a:@,b:@}"] * 30) + "|" + ".".join("*" * 30) + "|length(@)",
        "|".join(["[" * 20 + "@" + "]" * 20] * 10),
    ],
    ids=range(11),
)
def test_an_expression_that_blows_up_is_stopped_in_little_memory(expression):
    assert syntax_problem(expression) == ""
    tracemalloc.start()
    try:
        with pytest.raises(SelectFailed, match=r"too much work|nested more than"):
            selection(expression)
        assert tracemalloc.get_traced_memory()[1] < 10_000_000
    finally:
        tracemalloc.stop()


def test_the_limit_leaves_room_for_honest_work_on_a_large_result():
    rows = [{"id": n, "state": "open" if n % 2 else "closed", "total": Decimal(n) / 100} for n in range(20_000)]
    expression = "sort_by([?state == 'open' && total > `0`], &total)[].{id: id, total: total} | [@, sum([].total)]"

    picked, total = selection(expression, exact_json.dumps(rows)).value

    assert (len(picked), total) == (10_000, 1_000_000)


def test_fields_that_were_never_found_are_named():
    assert selection('length([?text == "open"])').unmatched == ["open"]
    assert selection("items[].id").unmatched == ["items"]
    assert selection("[].a.b", '[{"a": null}, {}, {"a": {"b": null}}]').unmatched == []


@pytest.mark.filterwarnings("ignore:deprecated string literal")
def test_random_expressions_give_what_the_library_gives_or_fail_cleanly():
    chance, compared = random.Random(7), 0
    data = {"a": [{"a": 2, "b": "x"}, {"a": 5, "b": "y"}, [3]], "b": {"a": [4, 2], "b": "xy"}}
    forms = "{}.a {}.b {}[] {}[*].a {}[0] {}[::-1] {}.* {}|{} {}||{} {}&&{} !{} {}=={} {}<{} [{},{}] {}[?{}] ({})"
    calls = "length sort sum max keys values reverse to_array to_string type abs not_null"
    forms = [*forms.split(), *(f"{name}({{}})" for name in calls.split()), "map(&{},{})", "sort_by({},&{})"]

    def made(depth):
        if not depth:
            return chance.choice(["a", "b", "@", "`2`", "'x'", "b.a"])
        return chance.choice(forms).format(made(depth - 1), made(chance.randrange(depth)))

    for _ in range(3000):
        expression = made(chance.randint(1, 3))
        if chance.random() < 0.2:
            at = chance.randrange(len(expression))
            expression = expression[:at] + chance.choice(["", *"[]`'\"&(-:\\"]) + expression[at + 1 :]
        try:
            value = select(expression, data, 100).value
        except SelectFailed:
            continue
        assert value == jmespath.search(expression, data), expression
        compared += 1
    assert compared > 1000


def test_an_outline_names_fields_as_an_expression_must_and_shows_no_value():
    items = [{"id": 1, "user": None, "tags": ["x"]}, {"id": 2, "user": {"name": "Ann"}, "@odata.etag": "secret"}]

    assert outline({"n": 2, "items": items}) == '{n, items: [2 x {id, user: {name}, tags: [value], "@odata.etag"}]}'
    assert (outline([1, 2, 3]), outline("text")) == ("[3 x value]", "a string of 4 characters")


def test_an_outline_stays_short_however_wide_or_deep_the_result():
    wide = {f"field_{n}": {f"inner_{m}": m for m in range(100)} for n in range(1000)}
    deep = []
    for _ in range(500):
        deep = [deep]

    for value in (wide, [wide] * 50, deep, {"k" * 10_000: 1}):
        assert len(outline(value)) <= outlines.MAX_LENGTH
    assert outline([wide] * 50).startswith("[50 x {field_0: {…}, field_1: {…}")
