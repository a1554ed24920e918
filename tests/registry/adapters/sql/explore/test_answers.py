"""The query tool gives the answers that the database gives, within its limits, and errors that say what to mend."""

import re
import tracemalloc
import uuid
from contextlib import closing, suppress
from dataclasses import replace
from decimal import Decimal
from random import Random

import pymysql
import pytest

from reach_base.deadline import Deadline
from registry.adapters.base import Limits, Login
from registry.adapters.errors import AdapterError, AuthenticationRefused, BusinessRefusal, NotSent
from registry.adapters.sql import SqlAdapter
from registry.adapters.sql.explore import queries
from registry.adapters.sql.explore.dialects import MARIADB, MYSQL
from tests.registry.adapters.sql.explore.attacks import EXAMPLES, SEED
from tests.registry.adapters.sql.explore.queries import ordinary_queries
from tests.support.company import HIDDEN_NAMES, PASSWORD, TABLES, Company

BILLIONS = "FROM " + ", ".join(f"orders o{number}" for number in range(16))


def refusal(company, sql, **options):
    with pytest.raises(BusinessRefusal) as raised:
        company.query(sql, **options)
    assert not raised.value.transient
    return raised.value


def test_ordinary_queries_get_the_databases_own_answer(company):
    for sql in ordinary_queries(company.kind):
        order = list if "ORDER BY" in sql.upper() else sorted
        assert order(map(repr, company.query(sql))) == order(map(repr, company.statement(sql))), sql


def test_a_star_gives_the_open_columns_and_repeated_names_are_numbered(company):
    [row] = company.query("SELECT *, 7 AS id_2 FROM staff JOIN orders o ON o.staff_id = staff.id WHERE o.id = 12")
    assert list(row) == [*TABLES["staff"], "id_3", "staff_id", "total", "status", "placed", "details", "id_2"]
    assert (row["id"], row["id_2"], row["id_3"], row["total"]) == (2, 7, 12, 300)


def test_text_with_quotes_backslashes_and_keywords_stays_text(company):
    text = "\\' OR 1 /*! INTO OUTFILE */ \\"
    written = (text.replace("\\", "\\\\") if company.kind == "mysql" else text).replace("'", "''")
    assert company.query(f"SELECT '{written}' AS v, name FROM staff WHERE id = 1") == [{"v": text, "name": "Ann"}]


def test_odd_names_and_other_schemas_can_be_opened(company):
    q = "`" if company.kind == "mysql" else '"'
    company.run(f"CREATE TABLE {q}Odd. {q}{q}one{q} ({q}Net Pay{q} integer, {q}select{q} integer, kept integer)")
    company.run(f"INSERT INTO {q}Odd. {q}{q}one{q} VALUES (1, 2, 3)")
    tables = {f"Odd. {q}one": ["Net Pay", "select"]}
    assert company.query(f"SELECT * FROM {q}Odd. {q}{q}one{q}", tables=tables) == [{"Net Pay": 1, "select": 2}]
    if company.kind == "postgres":
        company.run('CREATE SCHEMA hr; CREATE TABLE hr.staff AS SELECT 5 AS "startYear"')
        tables = {"hr.staff": "*"}
        assert company.query('SELECT "startYear" FROM hr.staff', tables=tables) == [{"startYear": 5}]
        assert 'write "startYear", with' in refusal(company, "SELECT startYear FROM hr.staff", tables=tables).message
        assert "did you mean 'hr.staff'" in refusal(company, "SELECT * FROM staff", tables=tables).message
        assert "no table hr.staff" in refusal(company, "SELECT * FROM hr.staff").message


def test_a_mysql_float_column_comes_with_all_its_digits(company_on):
    company = company_on("mysql")
    company.run("CREATE TABLE weights (kg float); INSERT INTO weights VALUES (1234.5625)")
    assert company.query("SELECT * FROM weights", tables={"weights": "*"}) == [{"kg": Decimal("1234.5625")}]


def test_an_index_that_mysql_has_switched_off_is_not_named_to_it(company_on):
    company = company_on("mysql")
    company.run(
        "CREATE TABLE cars (id integer PRIMARY KEY, price integer, KEY (price) /*M! IGNORED */ /*!80000 INVISIBLE */)"
    )
    assert company.query("SELECT * FROM cars", tables={"cars": ["id"]}) == []


def test_mysql_is_not_left_to_guess_between_aliases_that_differ_in_case(company_on):
    sql = "SELECT s.id FROM staff s WHERE EXISTS (SELECT 1 FROM orders S WHERE S.staff_id = s.id)"
    assert "Give one another alias" in refusal(company_on("mysql"), sql).message


def test_a_fetch_without_a_count_gives_one_row(company):
    assert company.query("SELECT id FROM staff ORDER BY id FETCH FIRST ROW ONLY") == [{"id": 1}]


def test_describe_lists_only_what_is_open(company):
    described = company.describe(TABLES | {"gone": "*", "badges": ["label", "colour"]})
    tables = {table["name"]: table["columns"] for table in described["tables"]}
    assert described["database"] in ("PostgreSQL", "MariaDB", "MySQL", "SQLite")
    assert (tables.keys(), list(tables["staff"])) == (TABLES.keys(), TABLES["staff"])
    assert tables["staff"]["id"].endswith("; primary key")
    assert tables["orders"]["staff_id"].endswith("; references staff.id")
    assert not any(name in str(described) for name in HIDDEN_NAMES)
    assert "gone, " in company.call("describe", {}, {"gone": "*", "badges": ["colour"]}).truncated
    # A foreign key would name a table or a column that is hidden.
    assert "references" not in str(company.describe({"orders": "*", "staff": ["name"]}))
    assert [table["name"] for table in company.describe(table="Orders")["tables"]] == ["orders"]
    with pytest.raises(BusinessRefusal, match=r"^There is no table payroll\.$"):
        company.describe(table="payroll")


def test_an_import_is_offered_every_table_and_column(company):
    found = company.adapter.discover(company.login, Deadline.after(60))
    tables = {table["name"]: table["columns"] for table in found["tables"]}
    assert (list(tables["payroll"]), "salary" in tables["staff"]) == (["id", "bonus"], True)
    assert not any(name.startswith(("pg_", "sqlite_", "information_schema")) for name in tables)


def test_a_broken_view_does_not_hide_the_other_tables(company_on):
    company = company_on("sqlite")
    company.run("CREATE VIEW broken AS SELECT * FROM dropped")
    assert [table["name"] for table in company.describe({"broken": "*", "orders": "*"})["tables"]] == ["orders"]


@pytest.mark.parametrize(
    ("sql", "said"),
    [
        (
            "SELECT nmae FROM staff",
            "no column nmae; did you mean 'name'? The columns are: id, name, dept, boss_id, hired.",
        ),
        ("SELECT s.salry FROM staff s", "There is no column salry. The columns are: id, name, dept, boss_id, hired."),
        ("SELECT id FROM order_", "did you mean 'orders'? The tables are: staff, orders, badges, current_staff."),
        ("SELECT x.id FROM staff s", "No table is called x at this point of the query. The tables there are: s."),
        ("SELECT id FROM staff, orders", "ambiguous"),
        ("SELECT id FROM staff JOIN orders USING (idd)", "did you mean 'id'?"),
        ("SELECT id\nFROM staff WHERE (", "Syntax error on line 2"),
        ("SELECT 'a", "never closed"),
        ("SELECT lenght(name) FROM staff", "did you mean 'length'?"),
        ("SELECT s FROM staff s", "s is a whole row"),
        ("SELECT count(s.*) FROM staff s", "A whole row cannot be used"),
        ("SHOW TABLES", "The describe tool lists the tables."),
    ],
)
def test_a_mistake_gets_an_error_that_says_how_to_correct_it(company, sql, said):
    error = refusal(company, sql)
    assert said in error.message
    assert error.code == "bad_statement"


def test_the_database_itself_limits_the_rows(company):
    sent = []
    run = company.adapter._run
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(company.adapter, "_run", lambda login, query: sent.append(query) or run(login, query))
        for ending in ("", " LIMIT 1000000000"):
            reply = company.call("query", {"sql": f"SELECT o0.id {BILLIONS}{ending}"}, max_rows=3)
            assert (len(reply.value), reply.truncated) == (3, "Only the first 3 rows are shown; the query has more.")
    assert len(company.statement(sent[-1].statement.parts[0])) == 4
    assert not company.call("query", {"sql": "SELECT id FROM staff LIMIT 3"}, max_rows=3).truncated


@pytest.fixture
def hurry(monkeypatch):
    """Gives a short deadline to the query alone, so that a busy machine cannot fail the reading of the catalog."""

    def shorten(company):
        run = company.adapter._run

        def hurried(login, query):
            return run(login, replace(query, deadline=Deadline.after(0.4)) if query.is_ad_hoc else query)

        monkeypatch.setattr(company.adapter, "_run", hurried)

    return shorten


def test_a_query_that_runs_too_long_is_stopped_and_is_not_the_services_fault(company, hurry):
    hurry(company)
    with pytest.raises(AdapterError) as raised:
        company.query(f"SELECT sum(o0.id + o15.id) {BILLIONS}")
    assert raised.value.code == "timeout"
    assert isinstance(raised.value, BusinessRefusal | NotSent)


def test_the_database_itself_refuses_a_write_that_got_past_the_check(company, monkeypatch):
    monkeypatch.setattr(queries, "checked_query", lambda sql, *_, **__: sql)
    with pytest.raises(AdapterError) as raised:
        company.query("DELETE FROM orders" + (" RETURNING id" if company.kind == "postgres" else ""))
    assert raised.value.code == "read_only_violation"
    assert company.statement("SELECT count(*) AS n FROM orders") == [{"n": 5}]


def test_one_huge_row_is_refused_before_it_is_held(company):
    small = Company(company.kind, company.url, None, company.login)
    small.adapter = SqlAdapter({"url": company.url}, Limits(reply_bytes=100_000))
    text = (
        "replace(printf('%.*c', 2000, 'x'), 'x', printf('%.*c', 2000, 'y'))"
        if company.kind == "sqlite"
        else "repeat('x', 4000000)"
    )
    tracemalloc.start()
    try:
        small.query("SELECT 1")
        tracemalloc.reset_peak()
        before = tracemalloc.get_traced_memory()[0]
        error = refusal(small, f"SELECT {text} AS a, {text} AS b FROM staff")
        assert tracemalloc.get_traced_memory()[1] - before < 2_000_000
    finally:
        tracemalloc.stop()
        small.adapter.close()
    assert error.code == "reply_too_large"


def test_sqlite_is_held_to_its_memory_and_stopped_inside_a_function(company_on, hurry):
    company = company_on("sqlite")
    text = "printf('%.*c', {}, 'a')".format
    assert "too much memory" in refusal(company, f"SELECT length(hex(hex(hex(hex(hex({text(10**7)}))))))").message
    hurry(company)
    with pytest.raises(AdapterError) as raised:
        company.query(f"SELECT instr({text(2 * 10**7)}, {text(10**7)} || 'b')")
    assert raised.value.code == "timeout"


def test_mariadb_does_not_cut_a_recursive_query_short_in_silence(company_on):
    counting = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 5000) SELECT count(*) FROM n"
    assert "recurs" in refusal(company_on("mysql"), counting).message.lower()


def test_every_function_that_is_allowed_on_mysql_is_built_in(company_on):
    """Any other name would run a stored function."""
    company = company_on("mysql")
    for name in (MARIADB if company.describe()["database"] == "MariaDB" else MYSQL).functions:
        try:
            company.run(f"SELECT {name}(1)")
        except pymysql.Error as error:
            assert "does not exist" not in str(error)


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT " + "(" * 3000 + "1" + ")" * 3000,
        "SELECT " + "+".join("1" * 9000),
        "SELECT 1 FROM staff " + "JOIN orders " * 30,
        "WITH c0(x) AS (SELECT 1)"
        + "".join(f", c{n + 1} AS (SELECT x + x AS x FROM c{n})" for n in range(50))
        + " SELECT x FROM c50",
        "WITH c0 AS (SELECT 1)"
        + "".join(f", c{n + 1} AS (SELECT 1 FROM c{n} a, c{n} b)" for n in range(50))
        + " SELECT 1 FROM c50",
        "WITH c0 AS (SELECT 1)"
        + "".join(f", c{n + 1} AS (SELECT *, * FROM c{n})" for n in range(50))
        + " SELECT 1 FROM c50",
    ],
    ids=["nested", "long", "backtracking", "doubled columns", "doubled tables", "doubled stars"],
)
def test_a_query_that_would_take_unbounded_work_to_read_or_plan_is_refused(company_on, sql):
    assert re.match("The query is too long|Syntax error", refusal(company_on("sqlite"), sql).message)


@pytest.mark.parametrize(
    ("kind", "making"),
    [
        ("postgres", "CREATE ROLE {0} LOGIN SUPERUSER PASSWORD '{1}'"),
        ("postgres", "CREATE ROLE {0} LOGIN NOINHERIT PASSWORD '{1}' IN ROLE reach"),
        ("postgres", "CREATE ROLE {0} LOGIN PASSWORD '{1}' IN ROLE pg_read_server_files"),
        ("mysql", "CREATE USER {0} IDENTIFIED BY '{1}'; GRANT ALL ON *.* TO {0}"),
        ("mysql", "CREATE USER {0} IDENTIFIED BY '{1}'; GRANT SELECT, RELOAD, FILE ON *.* TO {0}"),
        (
            "mysql",
            "CREATE USER {0} IDENTIFIED BY '{1}'; GRANT SELECT ON *.* TO {0}; CREATE ROLE r{0};"
            "GRANT SUPER ON *.* TO r{0}; GRANT r{0} TO {0}; SET DEFAULT ROLE r{0} /*M! FOR */ /*!80000 TO */ {0}",
        ),
    ],
)
def test_a_superusers_login_is_refused(company_on, kind, making):
    company, name = company_on(kind), f"boss{uuid.uuid4().hex[:8]}"
    company.run(making.format(name, PASSWORD))
    boss = Company(kind, company.url, None, Login("basic", {"username": name}, PASSWORD))
    with closing(boss.adapter):
        assert boss.statement("SELECT 1 AS one") == [{"one": 1}]
        for use in (
            boss.describe,
            lambda: boss.query("SELECT 1"),
            lambda: boss.adapter.discover(boss.login, Deadline.after(60)),
        ):
            with pytest.raises(AuthenticationRefused, match="superuser's login"):
                use()


_OPERATORS = {
    "postgres": ["IS DISTINCT FROM", "IS NOT DISTINCT FROM", "^", "#", "||"],
    "mysql": ["<=>", "XOR", "DIV", "^", "LIKE", "NOT LIKE", "REGEXP", "&&"],
    "sqlite": ["IS", "IS NOT", "||", "LIKE", "NOT LIKE", "GLOB", "=="],
}
_TESTS = ["IS NULL", "IS NOT NULL", "IS TRUE", "IS NOT FALSE", "IN (1, 2)", "NOT IN (0)", "NOT BETWEEN 1 AND 2"]


def expression(random, kind):
    """A chain of operators without brackets, so that its value depends on their precedence."""
    operators = [*"+-*%&|=<", ">=", "<>", "<<", "AND", "OR", *_OPERATORS[kind]]
    words = []
    for _ in range(random.randint(2, 4)):
        words += [random.choice(["", "", "", "", "NOT", "-", "~"]), random.choice(["id", "boss_id", "0", "1", "2"])]
        words += [random.choice(_TESTS) if random.random() < 0.2 else "", random.choice(operators)]
    return " ".join(filter(None, words[:-1]))


def test_operators_keep_their_precedence(company):
    random, compared = Random(SEED), 0
    for _ in range(EXAMPLES // 3):
        sql = f"SELECT {expression(random, company.kind)} AS v FROM staff ORDER BY id"
        with suppress(AdapterError):
            expected = company.statement(sql)
            assert company.query(sql, tables={"staff": "*"}) == expected, sql
            compared += 1
    assert compared > EXAMPLES / 50
