import tracemalloc

import pytest

from reach_base import exact_json, reply_limits
from registry.adapters.errors import BusinessRefusal, RolledBack
from tests.registry.adapters.sql.support import ENDLESS, UNTOUCHED


def codes(stock, condition, **params):
    return "".join(row["code"] for row in stock.read(f"SELECT code FROM bins WHERE {condition} ORDER BY 1", params))


def test_a_query_gives_a_list_of_row_objects(stock):
    assert stock.read("SELECT * FROM bins WHERE code = :code;", {"code": "b"}) == [{"code": "b", "qty": 2}]
    assert stock.read("SELECT * FROM bins WHERE qty > 9") == []


def test_text_stays_text(stock):
    text = "a' OR '1'='1'; DROP TABLE bins; -- :code %s $1 ? \\"
    assert codes(stock, "code = :code", code=text) == ""
    assert stock.value(":code", code=text) == text


def test_colons_and_percent_signs_in_the_statement_are_left_alone(stock):
    statement = """SELECT '12:30' AS a, ' :x %s %(x)s ?' AS " :y", /* :z's */ 7 % :n AS b -- it's :w"""
    assert stock.read(statement, {"n": 4}) == [{"a": "12:30", " :y": " :x %s %(x)s ?", "b": 3}]
    assert codes(stock, "code LIKE 'a%'") == "a"


@pytest.mark.parametrize(
    ("condition", "params", "found"),
    [
        (":code IS NULL OR code = :code", {}, "abc"),
        (":code IS NULL OR code = :code", {"code": "b"}, "b"),
        (":qty IS NULL OR qty = :qty", {}, "abc"),
        (":qty IS NULL OR qty = :qty", {"qty": 3}, "c"),
        ("qty >= coalesce(:qty, 2)", {}, "bc"),
        ("qty IN :ids", {"ids": [1, 3]}, "ac"),
        ("code in ( :ids )", {"ids": ["a", "b"]}, "ab"),
        ("qty IN :ids", {"ids": 2}, "b"),
        ("qty NOT IN :ids", {"ids": [1]}, "bc"),
        ("qty IN :ids", {"ids": []}, ""),
        ("qty NOT IN :ids", {"ids": []}, "abc"),
        (":ids IS NULL OR qty IN :ids", {}, "abc"),
        (":ids IS NULL OR qty IN :ids", {"ids": [2]}, "b"),
        ("qty IN :ids", {"ids": list(range(3, 30_000))}, "c"),
    ],
)
def test_optional_parameters_and_lists_filter_as_written(stock, condition, params, found):
    assert codes(stock, condition, **params) == found


def test_a_parameter_may_be_repeated_in_group_by(stock):
    statement = "SELECT qty / :size AS band, count(*) AS n FROM bins GROUP BY qty / :size ORDER BY 1 LIMIT :size"
    assert stock.read(statement, {"size": 2}) == [{"band": 0, "n": 1}, {"band": 1, "n": 2}]


def test_postgres_casts_slices_and_quoting_work(pg):
    assert pg.value(":n::int + '2'::int", n="1") == 3
    assert pg.value("(ARRAY[:n, 6, 7])[1:2]", n=5) == [5, 6]
    assert pg.value(r"$$ :a $$ || E'\' :b' || '\'") == " :a ' :b\\"


def test_a_parameter_whose_type_postgres_cannot_tell_is_named(pg):
    with pytest.raises(RolledBack, match=r"parameter :who; add a cast"):
        pg.value("concat(:who)", who="x")


@pytest.mark.parametrize("start", ["", "WITH unused AS (SELECT 1) "])
def test_a_write_says_how_many_rows_it_changed(stock, start):
    assert stock.write(start + "UPDATE bins SET qty = :qty WHERE qty > 1", {"qty": 9}) == {"rows_affected": 2}
    assert stock.quantities() == [1, 9, 9]


def test_the_row_cap_does_not_cut_a_write_short(stock):
    insert = "INSERT INTO bins SELECT 'n' || i, i FROM (SELECT i FROM n LIMIT 5000) AS few RETURNING qty"
    reply = stock.call(ENDLESS + insert, read_only=False, max_rows=2)
    assert len(reply.value) == 2
    assert "first 2 of its 5,000 rows" in reply.truncated
    assert len(stock.quantities()) == 5003


def test_the_row_cap_is_reported_only_when_rows_were_left_out(stock):
    assert stock.call("SELECT * FROM bins", max_rows=3).truncated is None
    assert "first 2 rows" in stock.call("SELECT * FROM bins", max_rows=2).truncated


def test_an_endless_query_stops_at_the_default_cap_and_the_next_call_works(stock):
    reply = stock.call(ENDLESS + "SELECT i FROM n")
    assert reply.value == [{"i": i} for i in range(1, 1001)]
    assert reply.truncated
    assert stock.value("1") == 1


def test_a_result_past_the_byte_limit_is_refused_while_it_is_fetched(stock):
    stock.reopen(reply_bytes=100_000)
    stock.value("1")
    tracemalloc.start()
    try:
        with pytest.raises(RolledBack) as raised:
            stock.read(ENDLESS + "SELECT :text AS t FROM n", {"text": "x" * 10_000}, max_rows=10**9)
        assert tracemalloc.get_traced_memory()[1] < 2_000_000
    finally:
        tracemalloc.stop()
    assert (raised.value.code, raised.value.transient) == ("reply_too_large", False)


def test_a_write_whose_result_is_too_large_is_undone(stock):
    stock.reopen(reply_bytes=10)
    with pytest.raises(RolledBack, match="larger than 10 bytes"):
        stock.write("UPDATE bins SET qty = 0 RETURNING *")
    assert stock.quantities() == UNTOUCHED


def test_two_columns_of_one_name_are_refused_rather_than_merged(stock):
    with pytest.raises(RolledBack, match="2 columns named 'qty'"):
        stock.read("SELECT a.qty, b.qty FROM bins a, bins b")


def test_a_broken_constraint_is_a_refusal_in_the_databases_words_and_changes_nothing(stock):
    with pytest.raises(BusinessRefusal, match=r"(?i)check constraint") as raised:
        stock.write("UPDATE bins SET qty = 2 - qty WHERE code <> :code", {"code": "private"})
    assert "private" not in raised.value.message
    assert "UPDATE" not in raised.value.message
    assert stock.quantities() == UNTOUCHED


def test_a_deferred_foreign_key_is_a_refusal(stock):
    stock.direct.execute("CREATE TABLE picks (bin text REFERENCES bins DEFERRABLE INITIALLY DEFERRED)")
    with pytest.raises(BusinessRefusal, match=r"(?i)foreign key"):
        stock.write("INSERT INTO picks VALUES ('nowhere')")
    assert stock.read("SELECT * FROM picks") == []


@pytest.mark.parametrize("option", ["", "USING ERRCODE = 'AB123'"])
def test_raise_in_postgres_is_a_refusal(pg, option):
    with pytest.raises(BusinessRefusal, match=r"^period closed$"):
        pg.write(f"DO $$ BEGIN UPDATE bins SET qty = 0; RAISE 'period closed' {option}; END $$")
    assert pg.quantities() == UNTOUCHED


def test_raise_in_sqlite_is_a_refusal_and_undoes_earlier_rows(lite):
    refuse = "SELECT RAISE(FAIL, 'period closed')"
    lite.direct.execute(f"CREATE TRIGGER t BEFORE UPDATE ON bins WHEN old.qty = 3 BEGIN {refuse}; END")
    with pytest.raises(BusinessRefusal, match=r"^period closed$"):
        lite.write("UPDATE bins SET qty = 0")
    assert lite.quantities() == UNTOUCHED


def test_a_value_that_does_not_fit_its_column_is_a_refusal(pg):
    with pytest.raises(BusinessRefusal, match="invalid input syntax"):
        pg.read("SELECT * FROM bins WHERE qty = :qty", {"qty": "many"})


def test_a_procedure_runs_and_has_no_row_count(pg):
    pg.direct.execute("CREATE PROCEDURE fill(n int) LANGUAGE sql AS 'UPDATE bins SET qty = n'")
    assert pg.write("CALL fill(:n)", {"n": 7}) == {"rows_affected": None}
    assert pg.quantities() == [7, 7, 7]


@pytest.mark.parametrize(
    "statement",
    [
        "SELEC 1",
        "SELECT * FROM missing",
        "UPDATE bins SET qty = 0; SELECT 1",
        "UPDATE bins SET qty = ?",
        "COMMIT",
        "COPY bins TO STDOUT",
        "COPY bins FROM STDIN",
        "DO $$ BEGIN UPDATE bins SET qty = 0; COMMIT; END $$",
    ],
)
def test_a_bad_statement_fails_for_good_and_the_next_call_works(stock, statement):
    with pytest.raises(RolledBack) as raised:
        stock.write(statement)
    assert (raised.value.code, raised.value.transient) == ("bad_statement", False)
    assert stock.quantities() == UNTOUCHED
    assert stock.value("1") == 1


def test_a_json_value_with_too_many_values_is_refused_and_the_connection_is_still_usable(pg, monkeypatch):
    monkeypatch.setattr("reach_base.reply_limits.limits.max_values", 100)

    with pytest.raises(RolledBack, match="more than 100 values"):
        pg.value("(SELECT json_agg(n) FROM generate_series(1, 200) n)")
    assert pg.value("1") == 1


def test_the_limits_are_exact_over_many_rows_of_mixed_kinds(lite, monkeypatch):
    query = ENDLESS + "SELECT i, iif(i % 700, 'text ' || i, x'00ff') AS v FROM n LIMIT 3000"
    rows = lite.read(query, max_rows=3000)

    def refusal(fewer_bytes, fewer_values):
        lite.reopen(reply_bytes=len(exact_json.dumps(rows)) - fewer_bytes)
        monkeypatch.setattr(reply_limits.limits, "max_values", values - fewer_values)
        try:
            return lite.read(query, max_rows=3000) != rows
        except RolledBack as error:
            return error.code

    values = reply_limits.values_in(rows)
    assert [refusal(0, 0), refusal(1, 0), refusal(0, 1)] == [False, "reply_too_large", "reply_too_large"]
