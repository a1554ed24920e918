import sqlite3
from contextlib import closing
from decimal import Decimal

import pytest

from audit.models import Entry
from tests.support.cast import configure, grant, query_order
from tests.support.http_service import Answer


@pytest.fixture(params=["sqlite", "postgresql"])
def warehouse(request, support, tmp_path):
    """Registers a database and gives a connection to it."""
    if request.param == "sqlite":
        url, credentials = f"sqlite:///{tmp_path / 'stock.db'}", []
        connection = sqlite3.connect(tmp_path / "stock.db", isolation_level=None)
    else:
        postgres = request.getfixturevalue("postgres")
        name = postgres.create_database()
        url, connection = f"postgresql://{postgres.user}@127.0.0.1:{postgres.port}/{name}", postgres.connect(name)
        credentials = [{"name": "login", "service": "warehouse", "type": "basic", "secret": postgres.password}]
    with closing(connection):
        connection.execute("CREATE TABLE bins (id BIGINT, owner TEXT, qty INTEGER CHECK (qty >= 0))")
        connection.execute("INSERT INTO bins VALUES (9007199254740995, 'Zoë', 5), (2, 'Al', 7)")
        service = {"name": "warehouse", "adapter": "sql", "config": {"url": url}}
        configure(services=[service], credentials=credentials, grants=[grant(resource="warehouse/*")])
        yield connection


def run(support, statement, params=None, action="read", timeout_ms=10_000, **endpoint):
    capability = {
        "name": "sql",
        "action": action,
        "timeout_ms": timeout_ms,
        "input_schema": {"type": "object", "properties": {name: {} for name in params or ()}},
        "endpoint_config": {"service": "warehouse", "statement": statement, **endpoint},
    }
    configure(capabilities=[capability])
    return support.call("sql", params)


def total(warehouse):
    return warehouse.execute("SELECT sum(qty) FROM bins").fetchone()[0]


def test_a_row_that_a_write_returns_is_never_taken_for_a_failure(support, warehouse):
    reply = run(support, "UPDATE bins SET qty = 0 WHERE id = 2 RETURNING 'failed' AS status", action="write")

    assert (reply["result"], total(warehouse)) == ([{"status": "failed"}], 5)


def test_a_default_limits_the_rows(support, warehouse):
    schema = {"type": "object", "properties": {"top": {"type": "integer", "default": 1}}}
    route = {"service": "warehouse", "statement": "SELECT qty FROM bins ORDER BY qty LIMIT :top"}
    configure(capabilities=[{"name": "least", "action": "read", "input_schema": schema, "endpoint_config": route}])

    assert support.call("least")["meta"]["record_count"] == 1
    assert support.call("least", {"top": Decimal("2.0")})["meta"]["record_count"] == 2


def test_a_query_gives_rows_with_exact_values(support, warehouse):
    reply = run(support, "SELECT id, owner, 'update' AS word FROM bins WHERE id = :id", {"id": 9007199254740995})

    rows = [{"id": 9007199254740995, "owner": "Zoë", "word": "update"}]
    assert (reply["result"], reply["meta"]["record_count"]) == (rows, 1)
    assert Entry.objects.get(kind="call").summary["result"] == rows


def test_a_parameter_stays_a_value(support, warehouse):
    assert run(support, "SELECT id FROM bins WHERE owner = :owner", {"owner": "' OR 1=1 --"})["result"] == []


@pytest.mark.parametrize(
    "statement",
    ["SELECT 1; COMMIT; UPDATE bins SET qty=0", "WITH a AS (UPDATE bins SET qty=0 RETURNING id) SELECT * FROM a"],
)
def test_a_read_capability_cannot_write(support, warehouse, statement):
    assert (run(support, statement)["status"], total(warehouse)) == ("failed", 12)


def test_a_write_is_applied_or_cleanly_refused(support, warehouse):
    statement = "UPDATE bins SET qty = qty - :units"

    assert run(support, statement, {"units": Decimal(1)}, "write")["result"] == {"rows_affected": 2}
    refused = run(support, statement, {"units": 5}, "write")

    assert (refused["status"], refused["error"]["kind"], total(warehouse)) == ("failed", "business", 10)


def test_the_row_cap_is_visible(support, warehouse):
    meta = run(support, "SELECT id FROM bins", max_rows=1)["meta"]
    assert (meta["record_count"], meta["truncated"], len(meta["omitted"])) == (1, True, 1)


def test_an_endless_statement_ends_at_the_deadline(support, warehouse):
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT count(*) FROM n"
    assert run(support, endless, timeout_ms=300).outcome == (200, "failed", "timeout")


def test_a_read_fails_over_from_an_api_to_the_database(support, shop, warehouse):
    query = {"service": "warehouse", "statement": "SELECT qty FROM bins WHERE owner = :order_id"}
    configure(capabilities=[query_order(action="read", endpoint_config=[query_order()["endpoint_config"], query])])
    shop.on("GET", "*", Answer(status=503))

    reply = support.call("query_order", {"order_id": "Al"})

    assert (reply["result"], reply["meta"]["service"], len(shop.requests)) == ([{"qty": 7}], "warehouse", 1)
