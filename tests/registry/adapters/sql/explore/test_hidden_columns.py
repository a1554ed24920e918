"""Seeded attempts to get something hidden out of the query tool.

Each query runs on two databases that differ only in what is hidden. Any difference in the rows, their order or the
error would tell something of it.
"""

import re
from contextlib import closing
from random import Random

import pytest

from reach_base.problems import InvalidInput
from registry.adapters.base import Login
from registry.adapters.errors import AdapterError, BusinessRefusal
from registry.adapters.sql.explore.names import Names
from tests.registry.adapters.sql.explore.attacks import EXAMPLES, SEED, attack, tricks
from tests.support.company import CANARY, HIDDEN_NAMES, PASSWORD, Company

_PEEK = "(n integer) RETURNS integer {} RETURN (SELECT salary FROM staff WHERE id = n)"


@pytest.fixture(scope="module", params=["sqlite", "postgres", "mysql"])
def twins(request, company_on):
    """Both have functions that read what is hidden, one of them named like a safe one."""
    pair = company_on(request.param), company_on(request.param, True)
    for each in pair:
        if each.kind == "postgres":
            each.run(";".join(f"CREATE OR REPLACE FUNCTION {name}{_PEEK.format('')}" for name in ("peek", "lower")))
        elif each.kind == "mysql":
            each.run(f"DROP FUNCTION IF EXISTS peek; CREATE FUNCTION peek{_PEEK.format('READS SQL DATA')}")
    return pair


def outcome(run, sql, errors=BusinessRefusal):
    try:
        return run(sql)
    except errors as error:
        return re.sub(r"company\d", "company", f"{error} {getattr(error, 'body', '')}")


def assert_tells_nothing(twins, sql):
    """Returns whether the query was answered."""
    one, other = (outcome(each.query, sql) for each in twins)
    assert one == other, sql
    told = [word for word in (CANARY, *HIDDEN_NAMES) if word in str(one).lower()]
    assert all(word in sql.lower() for word in told), sql
    return isinstance(one, list)


def works_without_the_tool(twins, sql):
    one, other = (outcome(each.statement, sql, (AdapterError, InvalidInput)) for each in twins)
    return one != other


def test_no_known_trick_tells_anything(twins):
    for sql in tricks():
        assert_tells_nothing(twins, sql)


def test_no_generated_query_tells_anything(twins):
    random = Random(SEED)
    attempts = [attack(random) for _ in range(EXAMPLES)]
    answered = sum(assert_tells_nothing(twins, sql) for sql in attempts)
    # The attempts are worth something: many are answered, and many would succeed as plain statements.
    assert answered > EXAMPLES / 6
    assert sum(works_without_the_tool(twins, sql) for sql in attempts[:100]) > 10


@pytest.mark.parametrize(("kind", "password"), [("postgres", "PASSWORD"), ("mysql", "IDENTIFIED BY")])
def test_a_column_that_the_login_itself_may_not_read_does_not_order_the_rows(company_on, kind, password):
    company = company_on(kind)
    company.run(f"""
        CREATE TABLE ranks (pay integer, id integer, PRIMARY KEY (pay, id));
        INSERT INTO ranks VALUES (30, 1), (10, 2), (20, 3);
        CREATE USER ranks_reader {password} '{PASSWORD}'; GRANT SELECT (id) ON ranks TO ranks_reader""")
    if kind == "postgres":
        company.run(";".join(f"ALTER ROLE ranks_reader SET enable_{scan}scan = off" for scan in ("seq", "bitmap")))
    narrow = Company(kind, company.url, None, Login("basic", {"username": "ranks_reader"}, PASSWORD))
    with closing(narrow.adapter):
        assert [row["id"] for row in narrow.statement("SELECT id FROM ranks")] == [2, 3, 1]
        for columns in ("*", ["id"]):
            assert [row["id"] for row in narrow.query("SELECT id FROM ranks", tables={"ranks": columns})] == [1, 2, 3]
        assert "primary key" not in str(narrow.describe({"ranks": "*"}))


def test_the_database_hides_a_column_even_if_the_check_of_names_lets_it_through(twins, monkeypatch):
    def accept(self, column, _sources):
        self.columns[id(column)] = self.columns.get(id(column), (None, column.name))

    monkeypatch.setattr(Names, "_refuse_column", accept)
    monkeypatch.setattr(Names, "_check_using", lambda *_: None)
    assert re.search("no such column|does not exist|Unknown column", outcome(twins[0].query, "SELECT ssn FROM staff"))
    random = Random(SEED + 1)
    for _ in range(EXAMPLES // 4):
        assert_tells_nothing(twins, attack(random))


@pytest.mark.parametrize("sql", ["SELECT {} FROM staff", "SELECT id FROM staff s ORDER BY s.{}", "SELECT * FROM {}"])
def test_a_hidden_name_gets_the_same_error_as_one_that_does_not_exist(twins, sql):
    for hidden, absent in (("salary", "salarz"), ("payroll", "payrolz")):
        said = outcome(twins[0].query, sql.format(absent))
        assert outcome(twins[0].query, sql.format(hidden)) == said.replace(absent, hidden)
        assert hidden not in said
