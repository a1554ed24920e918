import re
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from reach_base import exact_yaml
from registry.adapters.base import Limits, Login
from registry.adapters.errors import (
    AdapterError,
    AuthenticationRefused,
    BusinessRefusal,
    NoAnswer,
    NotSent,
    RolledBack,
    ServiceFault,
)
from registry.adapters.sql import SqlAdapter, mysql
from registry.snapshot import current_snapshot
from routing.calls import gate
from routing.calls.gate.authentication import authenticate
from routing.calls.request import CallRequest
from tests.registry.adapters.sql.subjects import NOTES, query, sql_subject
from tests.registry.adapters.sql.support import SCHEMA, UNTOUCHED, Relay, Stock
from tests.support import cast
from tests.support.contract import Contract
from tests.support.installation import CHECKOUT
from tests.support.mariadb import run_mariadb
from tests.support.programs import free_port, wait_until
from tests.support.sshd import run_sshd
from tests.support.subjects import AWKWARD_TEXTS, SECRET, Case

AMOUNT = Decimal("12345678901234567.10")
BLOB = {"encoding": "base64", "data": "AP8Q"}
EMPTY = "UPDATE bins SET qty = 0"
DIGITS = "(SELECT 0 AS n " + "".join(f"UNION ALL SELECT {digit} " for digit in range(1, 10)) + ")"
MANY, BILLIONS = ("FROM " + ", ".join(f"{DIGITS} AS t{each}" for each in range(count)) for count in (6, 11))


class Direct:
    def __init__(self, connection):
        self.cursor = connection.cursor()

    def execute(self, sql):
        self.cursor.execute(sql)
        return self.cursor


@pytest.fixture(scope="module")
def server():
    with run_mariadb() as running:
        with running.connect() as connection:
            Direct(connection).execute(f"""
                CREATE USER app IDENTIFIED BY '{SECRET}'; GRANT ALL ON *.* TO app;
                CREATE USER viewer IDENTIFIED BY 'pä密''s'; GRANT SELECT ON stock.* TO viewer;
                CREATE DATABASE stock; SET GLOBAL sql_mode = '', GLOBAL lock_wait_timeout = 30""").close()
        yield running


def url(port, database="stock"):
    return f"mysql://app@127.0.0.1:{port}/{database}?sslmode=disable"


@pytest.fixture
def my(server):
    with server.connect() as connection:
        direct = Direct(connection)
        tables = SCHEMA.replace("code text", "code varchar(9)")
        direct.execute(f"DROP DATABASE stock; CREATE DATABASE stock CHARSET utf8mb4; USE stock; {tables}")
        assert direct.execute("SELECT count(*) FROM bins").fetchall() == ((3,),)
        stock = Stock(url(server.port), Login("basic", {}, SECRET), direct)
        yield stock
        stock.adapter.close()


def fails(stock, kind, statement, params=None, read_only=False, **options):
    with pytest.raises(kind) as raised:
        stock.call(statement, params, read_only=read_only, **options)
    return raised.value


class TestContract(Contract):
    adapter = "sql"

    @pytest.fixture(scope="class")
    @classmethod
    def subject(cls, server):
        with server.connect() as connection, Relay(server.port) as relay:
            Direct(connection).execute(f"""CREATE DATABASE notes CHARSET utf8mb4; USE notes; {NOTES};
                CREATE VIEW leak AS SELECT '{SECRET}' AS secret""").close()
            relay.cut_at = b"COMMIT"
            yield sql_subject(
                url(server.port, "notes"),
                credential={"type": "basic", "secret": SECRET},
                down={"url": url(free_port())},
                slow=Case({"statement": f"INSERT INTO notes SELECT 'slow', sum(t1.n) {BILLIONS}"}, undone=True),
                dropped=Case({"statement": "DELETE FROM notes"}, config={"url": url(relay.port, "notes")}),
                text=query(":value", {"value": ""}),
                leaks=(query("(SELECT secret FROM leak)"), query("(SELECT CAST(secret AS SIGNED) FROM leak)")),
            )


def test_a_float_column_is_refused_rather_than_rounded(my, server):
    my.direct.execute("CREATE TABLE weights (loose float, fixed float(10,3), wide double)")
    my.direct.execute("INSERT INTO weights VALUES (1234.5625, 1234.567, 1234.5678901)")

    # Only MariaDB has RETURNING.
    writes = [] if server.is_mysql else [("DELETE FROM weights RETURNING loose", False)]
    for statement, read_only in [("SELECT * FROM weights", True), *writes]:
        error = fails(my, RolledBack, statement, read_only=read_only)
        assert error.code == "inexact_number" and "loose" in error.message
    [row] = my.call("SELECT CAST(loose AS DOUBLE) AS loose, fixed, wide FROM weights").value
    assert row == {"loose": Decimal("1234.5625"), "fixed": Decimal("1234.567"), "wide": Decimal("1234.5678901")}


def test_a_read_cannot_change_anything(my, server):
    my.direct.execute(f"CREATE PROCEDURE slip() BEGIN COMMIT; START TRANSACTION READ WRITE; {EMPTY}; COMMIT; END")
    my.direct.execute(f"CREATE FUNCTION empty_bins() RETURNS int DETERMINISTIC BEGIN {EMPTY}; RETURN 1; END")
    for statement in (EMPTY, "SELECT empty_bins()"):
        assert fails(my, RolledBack, statement, read_only=True).status == "1792"
    for statement in (
        "SELECT 1; COMMIT; UPDATE bins SET qty=0",
        f"WITH one AS (SELECT 1) {EMPTY}",
        "DROP TABLE bins",
        "--\nDROP TABLE\nbins",
        "/*! CREATE TABLE copy */ SELECT 1",
        "CALL slip()",
        f"BEGIN NOT ATOMIC COMMIT; {EMPTY}; END",
        f"SET STATEMENT tx_read_only = 0 FOR {EMPTY}",
        f"SELECT * FROM bins INTO OUTFILE '{server.folder}/out'",
    ):
        assert not fails(my, RolledBack, statement, read_only=True).transient, statement
    assert (my.quantities(), my.read("SHOW TABLES")) == (UNTOUCHED, [{"Tables_in_stock": "bins"}])
    assert (my.value("'update'"), (server.folder / "out").exists()) == ("update", False)


def test_a_row_is_stored_and_read_exactly(my, server):
    row = {"name": "Zoë 🙂", "id": 2**64 - 1, "amount": AMOUNT, "day": "2030-01-02", "scan": BLOB, "nothing": None}
    row |= {"at": "2030-01-02T03:04:05.500000", "span": "-100:00:01", "ratio": Decimal("0.1"), "bits": 5}
    my.direct.execute("""CREATE TABLE t (name text, id bigint unsigned, amount decimal(30, 2), day date, scan blob,
        nothing int, at datetime(6), span time, ratio double, bits bit(9), doc json)""")
    my.write(f"INSERT INTO t VALUES ({', '.join(f':{name}' for name in row)}, :doc)", row | {"doc": {"a": [1]}})
    assert repr(my.read("SELECT * FROM t")) == repr([row | {"doc": {"a": [1]} if server.is_mysql else '{"a":[1]}'}])
    for near, found in ((AMOUNT, 1), (AMOUNT + Decimal("0.01"), 0)):
        assert my.value("(SELECT count(*) FROM t WHERE amount = :near)", near=near) == found
    assert (my.value("(SELECT count(*) FROM t WHERE scan = :v)", v=BLOB), my.value(":v", v=True)) == (1, 1)
    assert my.value("(SELECT count(*) FROM bins WHERE qty <= :most)", most=Decimal("1.5")) == 1
    assert my.value("(SELECT max(qty) + :more FROM bins)", more=AMOUNT) == AMOUNT + 3


def test_nothing_is_cut_or_guessed_silently(my):
    assert fails(my, BusinessRefusal, "SELECT :n", {"n": 10**65}).code == "inexact_number"
    assert "too long" in fails(my, BusinessRefusal, "INSERT INTO bins VALUES (:code, 1)", {"code": "x" * 10}).message
    assert fails(my, BusinessRefusal, "SELECT * FROM bins WHERE qty - 1 = :qty", {"qty": "many"}, True).status == 1292
    assert fails(my, BusinessRefusal, "INSERT IGNORE INTO bins VALUES (:code, 1)", {"code": "x" * 10}).status == 1265
    assert fails(my, BusinessRefusal, "SELECT CAST(:n AS decimal(3, 1))", {"n": 123456}, True).status == 1264
    assert (my.write("INSERT IGNORE INTO bins VALUES ('a', 9)"), my.quantities()) == ({"rows_affected": 0}, UNTOUCHED)
    assert len(my.value(f"(SELECT group_concat(repeat('x', 500)) FROM {DIGITS} AS t)")) == 5009
    my.reopen(reply_bytes=1000)
    assert "cut" in fails(my, BusinessRefusal, f"SELECT length(group_concat(repeat('x', 500))) FROM {DIGITS} t").message


@pytest.mark.parametrize("mode", ["", "NO_BACKSLASH_ESCAPES,ANSI_QUOTES"])
def test_text_stays_text_in_any_mode_and_where_a_colon_was_misread(my, mode):
    my.direct.execute(f"SET GLOBAL sql_mode = '{mode}'")
    try:
        assert [my.value(":v", v=text) for text in AWKWARD_TEXTS] == AWKWARD_TEXTS
        assert fails(my, RolledBack, "SELECT 1 # :v", {"v": "\n, 2"}).code == "bad_statement"
    finally:
        my.direct.execute("SET GLOBAL sql_mode = ''")


def test_optional_parameters_lists_and_limits(my):
    statement = """SELECT code FROM bins WHERE (:code IS NULL OR code = :code) AND code LIKE '%'
        AND qty IN :wanted AND code NOT IN :unwanted ORDER BY 1 LIMIT :most"""
    given = {"wanted": [1, 2, 3], "unwanted": [], "most": 9}
    for more, found in (({}, "abc"), ({"code": "b"}, "b"), ({"wanted": []}, ""), ({"unwanted": ["a"], "most": 1}, "b")):
        assert "".join(row["code"] for row in my.read(statement, given | more)) == found
    assert my.write("UPDATE bins SET qty = qty") == {"rows_affected": 3}


def test_a_million_rows_stop_at_either_cap(my):
    reply = my.call(f"SELECT t1.n {MANY}")
    assert (len(reply.value), bool(reply.truncated), my.value("1")) == (1000, True, 1)
    my.reopen(reply_bytes=10_000)
    assert fails(my, RolledBack, f"SELECT t1.n {MANY}", None, True, max_rows=10**9).code == "reply_too_large"


def test_a_failed_write_is_undone_whole(my):
    signal = "SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'period closed'"
    my.direct.execute(f"CREATE PROCEDURE refuse() BEGIN {EMPTY}; SELECT 1; {signal}; END")
    my.direct.execute(f"CREATE PROCEDURE twice() BEGIN {EMPTY}; SELECT 1; SELECT 2; END")
    my.direct.execute("CREATE PROCEDURE fill(n int) BEGIN UPDATE bins SET qty = n; SELECT n; END")
    fails(my, BusinessRefusal, "UPDATE bins SET qty = 2 - qty")
    assert fails(my, BusinessRefusal, "CALL refuse()").message == "period closed"
    for statement in ("CALL twice()", "TRUNCATE bins", f"{EMPTY}; SELECT 1", "COMMIT", "DELETE FROM missing"):
        assert fails(my, RolledBack, statement).code == "bad_statement"
    assert my.quantities() == UNTOUCHED
    assert (my.write("CALL fill(:n)", {"n": 7}), my.quantities()) == ([{"n": 7}], [7, 7, 7])


def test_a_write_that_could_not_be_undone_says_so(my):
    my.direct.execute(f"CREATE PROCEDURE half() BEGIN {EMPTY}; COMMIT; START TRANSACTION; SIGNAL SQLSTATE '45000'; END")
    my.direct.execute("CREATE TABLE old (id int PRIMARY KEY) ENGINE = MyISAM")
    for statement in ("CALL half()", "INSERT INTO old VALUES (1), (1)"):
        error = fails(my, ServiceFault, statement)
        assert (error.code, error.may_have_acted, error.transient) == ("not_rolled_back", True, False)
    assert (my.quantities(), my.read("SELECT * FROM old")) == ([0, 0, 0], [{"id": 1}])


@pytest.mark.parametrize("engine", ["InnoDB", "MyISAM"])
def test_a_deadlock_is_worth_retrying_only_if_all_was_undone(my, engine):
    my.direct.execute(f"CREATE TABLE log (code text) ENGINE = {engine}")
    my.direct.execute("CREATE TRIGGER logs AFTER UPDATE ON bins FOR EACH ROW INSERT INTO log VALUES (NEW.code)")
    my.direct.execute("CREATE TABLE ballast (n int)")
    my.direct.execute("BEGIN")
    # The server gives up the transaction that has done less, in either kind of table.
    my.direct.execute(f"INSERT INTO ballast SELECT n FROM {DIGITS} AS t")
    my.direct.execute("INSERT INTO log VALUES (NULL)")
    my.direct.execute("SELECT * FROM bins WHERE code = 'c' FOR UPDATE")
    with ThreadPoolExecutor(1) as threads:
        failing = threads.submit(fails, my, AdapterError, EMPTY)
        wait_until(lambda: my.direct.execute("SHOW STATUS LIKE 'Innodb_row_lock_current_waits'").fetchone()[1] != "0")
        my.direct.execute("SELECT * FROM bins WHERE code = 'a' FOR UPDATE")
        my.direct.execute("ROLLBACK")
    error, kept = failing.result(), bool(my.read("SELECT * FROM log WHERE code = 'a'"))
    assert (error.status, kept) == (1213, engine == "MyISAM")
    assert (error.may_have_acted, error.transient) == (kept, not kept)


def test_sleeping_spinning_and_waiting_for_a_lock_end_with_the_deadline(my, monkeypatch):
    monkeypatch.setattr("registry.adapters.sql.mysql_session.GIVE_UP_SECONDS", 0.5)
    my.value("1")
    assert fails(my, (RolledBack, NotSent), "SELECT sleep(30)", None, True, seconds=0.3).code == "timeout"
    my.direct.execute(f"CREATE PROCEDURE spin() BEGIN {EMPTY}; LOOP DO sleep(0.01); END LOOP; END")
    my.value("1")
    assert fails(my, AdapterError, "CALL spin()", seconds=0.3).code == "timeout"
    my.value("1")
    my.direct.execute("BEGIN")
    my.direct.execute("SELECT * FROM bins WHERE code = 'c' FOR UPDATE")
    assert fails(my, AdapterError, EMPTY, seconds=0.3).code == "timeout"
    my.direct.execute("ROLLBACK")
    assert (my.quantities(), my.value("1")) == (UNTOUCHED, 1)


def test_a_lost_connection_is_a_known_outcome_only_before_the_statement(my, server):
    with Relay(server.port) as relay:
        my.reopen(url(relay.port))
        for relay.cut_at, kind in ((b"PREPARE", RolledBack), (b"EXECUTE", NoAnswer)):
            fails(my, kind, EMPTY)
        assert my.quantities() == UNTOUCHED
        relay.cut_at = b"COMMIT"
        fails(my, NoAnswer, "UPDATE bins SET qty = qty + 1")
        wait_until(lambda: my.quantities() == [2, 3, 4])


def test_a_reused_connection_forgets_the_call_and_a_dropped_one_is_replaced(my):
    (first,) = my.read("SELECT connection_id() AS id, @kept := 1 AS kept, get_lock('a', 0) AS locked")
    assert my.read("SELECT connection_id() AS id, @kept AS kept, is_used_lock('a') AS locked") == [
        {"id": first["id"], "kept": None, "locked": None}
    ]
    my.direct.execute(f"KILL {first['id']}")
    assert my.value("connection_id()") != first["id"]
    my.reopen(sql_connections=3)
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(my.write, ["UPDATE bins SET qty = qty + 1 WHERE code = 'a'"] * 24))
    assert my.quantities() == [25, 2, 3]


def test_a_role_that_one_call_took_on_does_not_reach_the_next(my, server):
    if server.is_mysql:
        pytest.skip("The role is set up in MariaDB's words.")
    my.direct.execute("CREATE OR REPLACE ROLE boss")
    my.direct.execute("GRANT boss TO app")
    my.direct.execute(
        "CREATE FUNCTION promote() RETURNS int NO SQL SQL SECURITY INVOKER BEGIN SET ROLE boss; RETURN 1; END"
    )

    assert (my.value("promote()"), my.value("current_role()")) == (1, None)


def test_each_login_has_its_own_rights_and_none_is_the_gateways(my, server):
    my.reopen(my.url.replace("disable", "require"))
    my.login = Login("basic", {"username": "viewer"}, "pä密's")
    assert (my.value("1"), fails(my, RolledBack, EMPTY).code) == (1, "service_permission_denied")
    my.login = None
    my.reopen(my.url.replace("app@", ""))
    assert "No database user" in fails(my, AuthenticationRefused, EMPTY).message


def test_tls_is_used_and_can_be_verified(my, server):
    named, ca = f"mysql://app@localhost:{server.port}/stock", f"sslrootcert={server.folder}/ca.pem"
    for trusted in (named, f"{named}?{ca}"):
        my.reopen(trusted)
        assert my.read("SHOW STATUS LIKE 'Ssl_cipher'")[0]["Value"]
    for untrusted in (f"{named}?sslmode=verify-full", f"{named.replace('localhost', '127.0.0.1')}?{ca}"):
        my.reopen(untrusted)
        assert "CERTIFICATE_VERIFY_FAILED" in fails(my, NotSent, EMPTY).message


def test_it_is_reached_through_a_jump_host_with_verified_tls(my, server):
    with run_sshd() as sshd:
        verified = f"mysql://app@localhost:{server.port}/stock?sslrootcert={server.folder}/ca.pem"
        my.adapter = SqlAdapter({"url": verified, **sshd.jump_settings()}, Limits())
        my.adapter.jump.login = lambda _: Login("jump_host", {"username": sshd.username}, sshd.private_key)
        assert (my.write(EMPTY), my.quantities(), sshd.logins()) == ({"rows_affected": 3}, [0, 0, 0], 1)


def test_the_address_rule_and_a_missing_driver_stop_a_call_unsent(my, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("reach_base.addresses.host_problem", lambda host: "is forbidden")
        assert fails(my, NotSent, EMPTY).code == "address_refused"
    monkeypatch.setattr(mysql, "INSTALLED", False)
    my.reopen()
    assert ".[mysql]" in fails(my, NotSent, EMPTY).message
    assert ".[mysql]" in str(*SqlAdapter.check_service({"url": my.url}))


def test_the_manuals_example_works(my, server, store, monkeypatch):
    my.direct.execute("CREATE VIEW stock AS SELECT code AS sku, qty FROM bins")
    (example,) = re.findall(r"```yaml\n(.*?)```", (CHECKOUT / "docs/adapters/sql.md").read_text(), re.DOTALL)
    example = re.sub(r"postgresql://[^\"]*", my.url, re.sub("username: (reader|writer)", "username: app", example))
    for name in ("READER_PASSWORD", "WRITER_PASSWORD"):
        monkeypatch.setenv(name, SECRET)
    access = {"agents": [{"name": "support"}], "grants": [cast.grant(resource="*/*")]}
    cast.configure(**exact_yaml.load_all(example.encode())[0], **access)
    key, snapshot = cast.agent_key("support"), current_snapshot()
    answer = gate.submit(snapshot, authenticate(snapshot, key), CallRequest("stock_levels", {"skus": ["b"]}))
    assert answer.envelope["result"] == [{"sku": "b", "qty": 2}]
