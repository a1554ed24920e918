import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from reach_base.deadline import Deadline
from registry.adapters.base import Login
from registry.adapters.errors import AuthenticationRefused, NoAnswer, NotSent, RolledBack
from tests.registry.adapters.sql.support import ENDLESS, UNTOUCHED, Relay
from tests.support.programs import wait_until

EMPTY = "UPDATE bins SET qty = 0"


@pytest.fixture
def relay(pg, postgres):
    with Relay(postgres.port) as relay:
        pg.reopen(pg.url.replace(str(postgres.port), str(relay.port)))
        yield relay


@contextmanager
def call_in_progress(pg):
    """A write that holds a connection until the block ends, and must then succeed."""
    with ThreadPoolExecutor() as threads:
        with pg.direct.transaction():
            pg.direct.execute("SELECT pg_advisory_xact_lock(5)")
            call = threads.submit(pg.write, "SELECT 1 AS done FROM pg_advisory_xact_lock(5)")
            wait_until(lambda: pg.direct.execute("SELECT FROM pg_locks WHERE NOT granted").rowcount)
            yield
        assert call.result() == [{"done": 1}]


def test_a_slow_statement_is_stopped_and_undone(stock):
    stock.value("1")
    with pytest.raises(RolledBack) as raised:
        stock.write(ENDLESS + "UPDATE bins SET qty = (SELECT count(*) FROM n)", seconds=0.4)
    assert raised.value.code == "timeout"
    assert stock.quantities() == UNTOUCHED
    assert stock.value("1") == 1


def test_waiting_for_a_lock_ends_with_the_deadline(stock):
    stock.value("1")
    stock.direct.execute("BEGIN")
    stock.direct.execute("ALTER TABLE bins ADD COLUMN note text")
    with pytest.raises(RolledBack) as raised:
        stock.write(EMPTY, seconds=0.4)
    stock.direct.execute("ROLLBACK")
    assert raised.value.code in ("timeout", "lock_conflict")
    assert raised.value.transient
    assert stock.quantities() == UNTOUCHED


def test_a_sqlite_commit_that_a_reader_blocks_is_undone(lite):
    lite.direct.execute("BEGIN")
    lite.quantities()
    with pytest.raises(RolledBack, match="locked"):
        lite.write(EMPTY, seconds=0.4)
    lite.direct.execute("ROLLBACK")
    assert lite.quantities() == UNTOUCHED


def test_nothing_starts_after_the_deadline(stock):
    with pytest.raises(NotSent):
        stock.write(EMPTY, seconds=0)
    assert stock.quantities() == UNTOUCHED


def test_a_write_that_outlives_its_timeout_is_not_committed(pg):
    pg.value("1")
    stubborn = f"BEGIN PERFORM pg_sleep(9); EXCEPTION WHEN query_canceled THEN {EMPTY}; END"
    with pytest.raises(RolledBack, match="in time"):
        pg.write(f"DO $$ {stubborn} $$", seconds=0.4)
    assert pg.quantities() == UNTOUCHED


def test_a_deadlock_may_be_tried_again(pg):
    pg.direct.execute("SET deadlock_timeout = '1min'")
    with ThreadPoolExecutor() as threads, pg.direct.transaction(force_rollback=True):
        pg.direct.execute(f"{EMPTY} WHERE code = 'b'")
        call = threads.submit(pg.write, EMPTY)
        wait_until(lambda: pg.direct.execute("SELECT FROM pg_locks WHERE NOT granted").rowcount)
        pg.direct.execute(f"{EMPTY} WHERE code = 'a'")
    assert isinstance(call.exception(), RolledBack)
    assert (call.exception().code, call.exception().transient) == ("lock_conflict", True)


@pytest.mark.parametrize("moment", [b"BEGIN", b"UPDATE", b"SET CONSTRAINTS"])
def test_a_connection_lost_before_commit_changed_nothing(pg, relay, moment):
    relay.cut_at = moment
    with pytest.raises(RolledBack) as raised:
        pg.write(EMPTY)
    assert raised.value.transient
    wait_until(lambda: not pg.sessions())
    assert pg.quantities() == UNTOUCHED


def test_a_connection_lost_during_commit_has_an_unknown_outcome(pg, relay):
    relay.cut_at = b"COMMIT"
    with pytest.raises(NoAnswer):
        pg.write("UPDATE bins SET qty = qty + 1")
    wait_until(lambda: pg.quantities() == [2, 3, 4])


def test_a_connection_lost_after_commit_is_still_a_success(pg, relay):
    relay.cut_at = b"DISCARD"
    assert pg.write(EMPTY) == {"rows_affected": 3}
    assert pg.value("1") == 1


def test_an_idle_connection_that_the_server_dropped_is_replaced(pg):
    pg.direct.execute("SELECT pg_terminate_backend(%s, 5000)", [pg.value("pg_backend_pid()")])
    assert pg.write(EMPTY) == {"rows_affected": 3}


@pytest.mark.parametrize("silent", [False, True])
def test_a_server_that_refuses_or_never_answers_was_sent_nothing(lite, silent):
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if silent:
            server.listen()
        lite.reopen(f"postgres://app@127.0.0.1:{server.getsockname()[1]}/shop")
        with pytest.raises(NotSent, match="Could not connect"):
            lite.write(EMPTY, seconds=0.3)


def test_a_host_name_is_looked_up(pg):
    pg.reopen(pg.url.replace("127.0.0.1", "localhost"))
    assert pg.value("1") == 1


def test_the_address_rule_is_applied_when_connecting(pg, monkeypatch):
    monkeypatch.setattr("reach_base.addresses.host_problem", lambda host: "is forbidden")
    with pytest.raises(NotSent, match="is forbidden") as raised:
        pg.write(EMPTY)
    assert not raised.value.transient
    assert pg.quantities() == UNTOUCHED


def test_a_missing_sqlite_file_is_not_created(lite, tmp_path):
    lite.reopen(f"sqlite:///{tmp_path}/missing.db")
    with pytest.raises(NotSent, match="missing"):
        lite.write("CREATE TABLE t (n)")
    assert not (tmp_path / "missing.db").exists()


def test_a_probe_passes_on_a_working_database(stock):
    assert stock.adapter.probe(stock.login, Deadline.after(20)) is None


def test_a_probe_notices_a_file_that_is_no_database(lite, tmp_path):
    (tmp_path / "stock.db").write_text("plain text " * 100)
    with pytest.raises(RolledBack, match="not a database"):
        lite.adapter.probe(None, Deadline.after(20))


def test_a_wrong_password_is_refused_and_the_old_secrets_connections_are_dropped(pg):
    pg.value("1")
    pg.login = Login("basic", {}, "not-the-password")
    with pytest.raises(AuthenticationRefused, match="password authentication failed"):
        pg.value("1")
    wait_until(lambda: not pg.sessions())


def test_the_gateways_own_environment_lends_nothing(pg, postgres, tmp_path, monkeypatch):
    (tmp_path / ".pgpass").write_text(f"*:*:*:*:{postgres.password}\n")
    (tmp_path / ".pgpass").chmod(0o600)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PGPASSFILE", str(tmp_path / ".pgpass"))
    monkeypatch.setenv("PGPASSWORD", postgres.password)
    monkeypatch.setenv("PGUSER", postgres.user)
    monkeypatch.setenv("PGOPTIONS", "-csearch_path=elsewhere")
    assert pg.value("current_schema") == "public"
    pg.login = None
    with pytest.raises(AuthenticationRefused, match="no password supplied"):
        pg.value("1")
    pg.reopen(pg.url.replace(f"{postgres.user}@", ""))
    with pytest.raises(AuthenticationRefused, match="No database user"):
        pg.value("1")


def test_each_login_has_connections_and_rights_of_its_own(pg, postgres):
    pg.direct.execute("CREATE ROLE stock_viewer LOGIN PASSWORD 'it''s a p@ss'")
    pg.direct.execute("GRANT USAGE ON SCHEMA public TO PUBLIC")
    pg.reopen(sql_connections=1)
    with call_in_progress(pg):
        pg.login = Login("basic", {"username": "stock_viewer"}, "it's a p@ss")
        assert pg.value("current_user") == "stock_viewer"
        with pytest.raises(RolledBack) as raised:
            pg.write(EMPTY)
    assert (raised.value.code, raised.value.transient) == ("service_permission_denied", False)


def test_waiting_for_a_free_connection_ends_with_the_deadline(pg):
    pg.reopen(sql_connections=1)
    with call_in_progress(pg), pytest.raises(NotSent, match="stayed busy"):
        pg.write(EMPTY, seconds=0.2)
    assert pg.quantities() == UNTOUCHED


def test_many_callers_share_few_connections_and_lose_no_write(stock):
    stock.reopen(sql_connections=3)
    with ThreadPoolExecutor(12) as threads:
        list(threads.map(stock.write, ["UPDATE bins SET qty = qty + 1 WHERE code = 'a'"] * 48))
    assert stock.quantities() == [49, 2, 3]


def test_closing_lets_a_running_call_finish_and_then_drops_its_connection(pg):
    with call_in_progress(pg):
        pg.adapter.close()
    wait_until(lambda: not pg.sessions())


def test_idle_connections_are_closed_without_another_call(pg, monkeypatch):
    monkeypatch.setattr("registry.adapters.sql.adapter.POOL_SECONDS", 0.3)
    pg.value("1")
    wait_until(lambda: not pg.sessions())
    assert pg.value("1") == 1
