from contextlib import suppress

import pytest

from registry.adapters.errors import RolledBack
from tests.registry.adapters.sql.support import UNTOUCHED


def refusal(stock, statement, params=None, read_only=True):
    with pytest.raises(RolledBack) as raised:
        stock.call(statement, params, read_only=read_only)
    assert not raised.value.transient
    assert stock.quantities() == UNTOUCHED
    return raised.value


@pytest.mark.parametrize(
    ("statement", "params"),
    [
        ("SELECT 1; COMMIT; UPDATE bins SET qty=0", {}),
        ("SELECT :one; COMMIT; UPDATE bins SET qty=0", {"one": 1}),
        ("WITH gone AS (UPDATE bins SET qty=0 RETURNING *) SELECT * FROM gone", {}),
        ("WITH one AS (SELECT 1) UPDATE bins SET qty=0", {}),
        ("DROP TABLE bins", {}),
        ("CREATE TEMP TABLE scratch (n int)", {}),
        ("COMMIT", {}),
    ],
)
def test_a_read_cannot_change_anything(stock, statement, params):
    refusal(stock, statement, params)


def test_the_database_itself_stops_a_write_that_looks_like_a_query(stock):
    error = refusal(stock, "UPDATE bins SET qty=0 RETURNING qty")
    assert error.code == "read_only_violation"
    assert error.status in ("25006", "SQLITE_READONLY")


def test_a_read_may_mention_a_write(stock):
    assert stock.value("'update'") == "update"


@pytest.mark.parametrize(
    "statement",
    [
        "SET TRANSACTION READ WRITE",
        "SELECT set_config('transaction_read_only', 'off', true), empty_bins()",
        "SELECT empty_bins()",
        "SELECT nextval('tickets')",
        "EXPLAIN ANALYZE UPDATE bins SET qty = 0",
        "DO $$ BEGIN COMMIT; UPDATE bins SET qty = 0; COMMIT; END $$",
        "CALL commit_and_empty(0)",
    ],
)
def test_a_postgres_read_cannot_leave_its_transaction(pg, statement):
    pg.direct.execute("""
        CREATE SEQUENCE tickets;
        CREATE FUNCTION empty_bins() RETURNS void LANGUAGE sql AS 'UPDATE bins SET qty = 0';
        CREATE PROCEDURE commit_and_empty(INOUT n int) LANGUAGE plpgsql
            AS 'BEGIN COMMIT; UPDATE bins SET qty = 0; COMMIT; END'""")
    refusal(pg, statement)


def test_a_postgres_read_is_never_committed(pg):
    # Some versions let a transaction reset its own read-only mode.
    body = "BEGIN RESET transaction_read_only; UPDATE bins SET qty = 0; END"
    pg.direct.execute(f"CREATE FUNCTION slip() RETURNS void LANGUAGE plpgsql AS '{body}'")
    with suppress(RolledBack):
        pg.read("SELECT slip()")
    assert pg.quantities() == UNTOUCHED


@pytest.mark.parametrize("read_only", [True, False])
@pytest.mark.parametrize(
    "statement",
    ["PRAGMA query_only = OFF", "PRAGMA user_version = 7", "ATTACH :path AS other", "VACUUM INTO :path"],
)
def test_sqlite_statements_cannot_change_settings_or_reach_other_files(lite, tmp_path, statement, read_only):
    refusal(lite, statement, {"path": str(tmp_path / "copy.db")}, read_only)
    assert [path.name for path in tmp_path.iterdir()] == ["stock.db"]
    assert lite.value("(SELECT user_version FROM pragma_user_version)") == 0


def test_a_sqlite_read_may_describe_tables_and_search_full_text(lite):
    lite.direct.executescript("CREATE VIRTUAL TABLE notes USING fts5(t); INSERT INTO notes VALUES ('red box')")
    assert [row["name"] for row in lite.read("PRAGMA table_info(bins)")] == ["code", "qty"]
    assert lite.read("SELECT t FROM notes WHERE notes MATCH :word", {"word": "box"}) == [{"t": "red box"}]


def test_reads_and_writes_alternate_on_one_connection(stock):
    stock.reopen(sql_connections=1)
    for _ in range(2):
        refusal(stock, "UPDATE bins SET qty = 0 RETURNING qty")
        assert stock.write("UPDATE bins SET qty = qty") == {"rows_affected": 3}


def test_a_temporary_table_does_not_reach_the_next_call(stock):
    stock.write("CREATE TEMP TABLE bins (qty int)")
    assert stock.value("(SELECT count(*) FROM bins)") == 3


def test_postgres_settings_and_locks_do_not_outlive_a_call_on_a_reused_connection(pg):
    backend = pg.value("pg_backend_pid()")
    pg.write("SELECT set_config('default_transaction_read_only', 'on', false) AS a")
    pg.write("SET search_path = nowhere")
    pg.read("SELECT pg_advisory_lock(1)")
    assert pg.direct.execute("SELECT pg_try_advisory_lock(1)").fetchone() == (True,)
    assert pg.write("UPDATE bins SET qty = 0") == {"rows_affected": 3}
    assert pg.value("pg_backend_pid()") == backend
