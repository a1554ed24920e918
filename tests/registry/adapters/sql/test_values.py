from decimal import Decimal

import pytest

from reach_base import exact_json
from registry.adapters.errors import BusinessRefusal, RolledBack

AMOUNT = Decimal("12345678901234567.10")
BLOB = {"encoding": "base64", "data": "AP8Q"}


def assert_same(found, expected):
    assert repr(found) == repr(expected)


@pytest.mark.parametrize("value", ["Zoë 🙂", "", 9007199254740995, -(2**63) + 1, Decimal("19.99"), None, BLOB])
def test_a_value_comes_back_as_it_went(stock, value):
    assert_same(stock.value(":v", v=value), value)


def test_a_decimal_compares_as_a_number(stock):
    assert stock.value("(SELECT count(*) FROM bins WHERE qty * 1.0 > :least)", least=Decimal("1.5")) == 2


def test_small_integers_multiply_without_overflow(stock):
    assert stock.value(":n * :n", n=300) == 90_000


def test_a_postgres_row_is_stored_and_read_exactly(pg):
    pg.direct.execute("CREATE TABLE t (name text, id numeric, amount numeric, day date, scan bytea, doc jsonb)")
    row = {"name": "Zoë", "id": 10**30 + 1, "amount": AMOUNT, "day": "2026-02-28", "scan": BLOB}
    row["doc"] = [{"n": AMOUNT}, 2**70, None]
    pg.write("INSERT INTO t VALUES (:name, :id, :amount, :day, :scan, :doc)", row)
    assert exact_json.dumps(pg.read("SELECT * FROM t")) == exact_json.dumps([row])
    stored = pg.direct.execute("SELECT scan, doc::text FROM t").fetchone()
    assert stored == (b"\x00\xff\x10", f'[{{"n": {AMOUNT}}}, {2**70}, null]')


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("0.1::float8 + 0.2::float8", Decimal("0.30000000000000004")),
        ("0.1::float4", Decimal("0.1")),
        ("ARRAY['NaN', 'inf', '-inf']::float8[]", ["NaN", "Infinity", "-Infinity"]),
        ("'NaN'::numeric", "NaN"),
        ("true", True),
        ("'infinity'::date", "infinity"),
        ("'-infinity'::timestamptz", "-infinity"),
        ("'2026-01-02'::date", "2026-01-02"),
        ("'0044-03-15 BC'::date", "-0043-03-15"),
        ("'2026-01-02 03:04:05.5'::timestamp", "2026-01-02T03:04:05.5"),
        ("'2026-01-02 03:04:05+00'::timestamptz", "2026-01-02T12:04:05+09:00"),
        ("'24:00'::time", "24:00:00"),
        ("'03:04+05:30'::timetz", "03:04:00+05:30"),
        ("'1 month 2 days 3.5 seconds'::interval", "P1M2DT3.5S"),
        ("'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11'::uuid", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"),
        ("ARRAY[[1.10, NULL]]", [[Decimal("1.10"), None]]),
        ("ARRAY['\\x00ff10'::bytea]", [BLOB]),
        (f"'{{\"n\": {AMOUNT}}}'::json", {"n": AMOUNT}),
        ("int4range(1, 5)", "[1,5)"),
        ("int4multirange(int4range(1, 5))", "{[1,5)}"),
        ("'10.0.0.1'::inet", "10.0.0.1"),
        ("ROW(1, 'a')", "(1,a)"),
    ],
)
def test_postgres_values_become_plain_json_whatever_the_servers_formats(pg, expression, expected):
    formats = ["TimeZone=Asia/Tokyo", "DateStyle=German", "extra_float_digits=0", "bytea_output=escape"]
    pg.reopen(f"{pg.url}?options=" + "+".join(f"-c{setting}" for setting in formats))
    assert_same(pg.value(expression), expected)


@pytest.mark.parametrize(
    ("cast", "value"),
    [
        ("text[]", ['a"b', "c\\d", "NULL", None, "{e,f}", ""]),
        ("numeric[]", [[AMOUNT], [Decimal("1")]]),
        ("int[]", []),
        ("bytea[]", [BLOB]),
        ("mood[]", ["glad", "sad"]),
        ("jsonb", []),
        ("jsonb", {"n": AMOUNT}),
        ("jsonb[]", [{"n": AMOUNT}, "text", [1]]),
        ("document", []),
    ],
)
def test_a_list_is_an_array_or_json_as_the_statement_expects(pg, cast, value):
    pg.direct.execute("CREATE TYPE mood AS ENUM ('glad', 'sad'); CREATE DOMAIN document AS jsonb")
    assert_same(pg.value(f":v::{cast}", v=value), value)


def test_any_takes_a_list(pg):
    assert pg.value("(SELECT sum(qty) FROM bins WHERE code = ANY(:codes))", codes=["a", "c"]) == 4


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("0.1 + 0.2", Decimal("0.30000000000000004")),
        ("-9e999", "-Infinity"),
        ("x'00ff10'", BLOB),
        ("date('2026-01-31', '+1 day')", "2026-02-01"),
    ],
)
def test_sqlite_values_become_plain_json(lite, expression, expected):
    assert_same(lite.value(expression), expected)


@pytest.mark.parametrize("number", [AMOUNT, 2**63, Decimal("1e400"), Decimal("1e-400")])
def test_sqlite_refuses_a_number_that_it_would_round(lite, number):
    with pytest.raises(BusinessRefusal, match=r"^qty: has more digits"):
        lite.write("UPDATE bins SET qty = :qty", {"qty": number})
    assert lite.quantities() == [1, 2, 3]


def test_sqlite_keeps_long_numbers_that_are_whole_or_inside_json(lite):
    assert_same(lite.value(":v", v=Decimal("9007199254740995.0")), 9007199254740995)
    assert lite.value(":v", v={"n": AMOUNT}) == f'{{"n":{AMOUNT}}}'


def test_sqlite_text_that_is_not_utf8_is_an_error_rather_than_garbled(lite):
    with pytest.raises(RolledBack, match="not UTF-8"):
        lite.value("CAST(x'ff' AS TEXT)")
