"""PostgreSQL under a name that the adapter does not know stands for any other dialect."""

from decimal import Decimal

import pytest
from sqlalchemy.dialects import registry

from reach_base.problems import InvalidInput
from registry.adapters.errors import AdapterError, BusinessRefusal, NotSent
from registry.roles import Author
from tests.registry.adapters.sql.support import UNTOUCHED
from tests.support import cast

registry.register("otherdb", "sqlalchemy.dialects.postgresql.psycopg", "dialect")


@pytest.fixture
def other(pg):
    pg.reopen(pg.url.replace("postgresql", "otherdb"))
    return pg


def test_values_are_bound_and_come_back_exact(other):
    blob, text, amount = {"encoding": "base64", "data": "AP8Q"}, "'; -- :x %s", Decimal("12345678901234567.10")
    statement = "SELECT :a::text AS a, :b AS b, :c AS c, ' :d 5%' AS d, DATE '2030-01-02' AS e WHERE 1 IN :ids"
    rows = other.read(statement, {"a": text, "b": amount, "c": blob, "ids": [1, 2]})
    assert rows == [{"a": text, "b": amount, "c": blob, "d": " :d 5%", "e": "2030-01-02"}]
    assert other.call("SELECT * FROM bins", max_rows=2).truncated


@pytest.mark.parametrize(
    "statement",
    [
        "/* all */ update bins SET qty = 0 RETURNING qty",
        "WITH gone AS (DELETE FROM bins RETURNING qty) SELECT * FROM gone",
        "WITH zero AS (SELECT 0 AS n) UPDATE bins SET qty = n FROM zero RETURNING qty",
    ],
)
def test_a_write_that_is_declared_a_read_is_refused_and_not_reported_as_done(other, statement):
    with pytest.raises(AdapterError) as raised:
        other.read(statement)

    assert (raised.value.code, other.quantities()) == ("read_only_violation", UNTOUCHED)


def test_a_read_may_mention_the_words_of_a_write(other):
    assert other.read("SELECT '; DELETE FROM bins' AS \"(update it)\", 1 AS updated FROM bins LIMIT 1 FOR UPDATE")


def test_only_a_write_that_ends_well_and_in_time_is_committed(other):
    with pytest.raises(BusinessRefusal):
        other.write("UPDATE bins SET qty = 2 - qty")
    with pytest.raises(AdapterError, match=r"time"):
        other.write("UPDATE bins SET qty = 0 FROM pg_sleep(0.4)", seconds=0.4)
    assert other.quantities() == UNTOUCHED
    assert (other.write("UPDATE bins SET qty = 7"), other.quantities()) == ({"rows_affected": 3}, [7, 7, 7])


def test_an_error_that_is_not_understood_may_have_acted(other):
    with pytest.raises(AdapterError, match="missing") as raised:
        other.write("DELETE FROM missing")
    assert raised.value.may_have_acted


def test_a_dialect_whose_driver_is_gone_is_sent_nothing(other):
    other.reopen("mssql+pymssql://127.0.0.1:9/shop")
    with pytest.raises(NotSent, match="not installed"):
        other.value("1")


def test_only_the_host_registers_such_a_database_or_a_statement_on_it(store):
    admin = Author.of(cast.person("ann", "admin"))
    route = {"service": "old", "statement": "SELECT 1"}
    for sections in (
        {"services": [{"name": "old", "adapter": "sql", "config": {"url": "otherdb://127.0.0.1:9/shop"}}]},
        {"capabilities": [{"name": "one", "action": "read", "endpoint_config": route}]},
    ):
        with pytest.raises(InvalidInput, match="reach apply"):
            cast.configure(admin, **sections)
        assert cast.configure(**sections).changes
