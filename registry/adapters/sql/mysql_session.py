"""Connects to MySQL or MariaDB, runs one statement in one transaction, and checks that a failed write was undone.

The driver would paste values into the statement. Here the server prepares it, and the values follow as variables.
Resetting a session, changing its timeouts and dropping unread rows need private parts of PyMySQL.
"""

import re
import socket
import ssl
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from decimal import Decimal
from typing import Any

import pymysql
from pymysql import converters
from pymysql.constants import CLIENT, FIELD_TYPE
from pymysql.cursors import Cursor, SSCursor
from sqlalchemy import URL

from reach_base import exact_json
from reach_base.addresses import AddressRefused
from reach_base.deadline import Deadline, Overrun
from reach_base.problems import InvalidInput
from registry.adapters import errors, payloads, servers
from registry.adapters.base import Reply
from registry.adapters.errors import AdapterError, AuthenticationRefused, BusinessRefusal, NotSent, RolledBack
from registry.adapters.sql import database, values
from registry.adapters.sql.database import Query, not_a_query, permanent_failure, timed_out
from registry.adapters.sql.statement import Bind

# How long a server may take over what is not a statement's own work: a ping, a rollback, giving up.
PATIENCE_SECONDS = 5
GIVE_UP_SECONDS = 2

_RESET_CONNECTION = 0x1F
_WHICH_SERVER = "SELECT @@hostname, @@port, @@server_id"
# Only MySQL from version 8 runs the first comment, and only MariaDB the second. Older servers have no roles.
_WHICH_ROLE = "SELECT /*!80000 CURRENT_ROLE(), */ /*M! CURRENT_ROLE(), */ 1"

CONFLICTS = {1205, 1213, 3101, 3572}
REFUSED_LOGINS = {1044, 1045, 1130, 1698, 1820, 1862, 3118, 3159, 4151}
# Interrupted; over max_statement_time; over max_execution_time.
_TIMEOUTS = {1317, 1969, 3024}
# Beside SQLSTATEs 22, 23 and 45: a cut value, no default, a wrong value, a view's check, SIGNAL, a failed check.
_REFUSALS = {1265, 1364, 1366, 1369, 1644, 3819}
# The disk, memory or connections ran out, or the server is stopping.
_OUTAGES = {1021, 1030, 1037, 1038, 1040, 1041, 1053, 1114, 1203, 1226, 1461, 1927}
_LASTING_CODES = {
    **dict.fromkeys((1290, 1792, 1836), "read_only_violation"),
    **dict.fromkeys((1044, 1142, 1143, 1227, 1370), "service_permission_denied"),
}

_INTEGERS = ("TINY", "SHORT", "INT24", "LONG", "LONGLONG", "YEAR")
# A type that is not listed stays the server's text, as do zero dates and times of over 24 hours.
CONVERSIONS: dict[Any, Any] = {
    **converters.encoders,
    **{getattr(FIELD_TYPE, name): int for name in _INTEGERS},
    **{getattr(FIELD_TYPE, name): values.number for name in ("DECIMAL", "NEWDECIMAL", "FLOAT", "DOUBLE")},
    **dict.fromkeys((FIELD_TYPE.DATETIME, FIELD_TYPE.TIMESTAMP), lambda text: text.replace(" ", "T")),
    FIELD_TYPE.BIT: int.from_bytes,
    FIELD_TYPE.JSON: values.json_cell,
}

_EMPTY_LISTS = {name: f"{name} (SELECT NULL FROM DUAL WHERE FALSE)" for name in ("IN", "NOT IN")}
_FIRST_WORD = re.compile(r"(?:[\s(]|#[^\n]*|--(?=\s)[^\n]*|/\*.*?\*/)*+(\w*)", re.ASCII | re.DOTALL)
# All others can end the transaction, as CREATE TABLE does, and with it the read-only mode.
_CONTAINED = {"SELECT", "WITH", "VALUES", "TABLE", "SHOW", "DESCRIBE", "INSERT", "UPDATE", "DELETE", "REPLACE"}
# A comment that the server runs, or a file that it writes even in a read-only transaction.
_OUTSIDE = re.compile(r"/\*M?!|\b(?:OUTFILE|DUMPFILE)\b", re.IGNORECASE | re.ASCII)
# Mere warnings to the server: GROUP_CONCAT was cut, text was read as 0, a long value became NULL.
_WRONG_RESULTS = {1260, 1292, 1301}
# Likewise under IGNORE or in a CAST: a value was clamped, cut or replaced to fit.
_WRONG_RESULTS |= {1264, 1265, 1366, 1406}
# MariaDB stopped a recursive query early.
_WRONG_RESULTS |= {1931}
_NOT_ALL_UNDONE = 1196
_WARNINGS_KEPT = 1024
# Enough for the descriptions of a result's columns, and its warnings.
_HEADER_BYTES = 2**20
# The scale of a column that was declared with no number of places.
_FLOATING = 31

# The widest DECIMAL that both have.
MAX_DIGITS, MAX_PLACES = 65, 30


class Session(pymysql.Connection):
    # Opens another connection like this one.
    again: Callable[[Deadline], "Session"]
    # What the base class has, and its type stubs lack.
    _result: Any
    _read_timeout: float
    _write_timeout: float
    _execute_command: Any
    _read_ok_packet: Any
    _read_bytes: Any
    server_version: str

    _server: Any = None
    _role_at_login: Any = None
    _interrupted = False

    @property
    def is_mariadb(self) -> bool:
        return "MariaDB" in self.server_version

    def authenticate(self, connected: socket.socket) -> None:
        self.connect(connected)
        self._role_at_login = self.rows(_WHICH_ROLE)

    def rows(self, sql: str) -> tuple[tuple[Any, ...], ...]:
        with Cursor(self) as cursor:
            cursor.execute(sql)
            return cursor.fetchall()

    def wait_at_most(self, seconds: float) -> None:
        self._read_timeout = self._write_timeout = seconds

    @contextmanager
    def stopped_at(self, deadline: Deadline) -> Iterator[None]:
        """Kill the running statement from a second connection at the deadline, where the server cannot time it."""
        self._server = self._server or self.rows(_WHICH_SERVER)
        ended = threading.Event()
        timer = servers.start_timer(deadline.remaining(), self._interrupt, ended)
        try:
            yield
        finally:
            timer.cancel()
            ended.set()
            # An order to stop may still be on its way, and must not meet the next call.
            self._interrupted = deadline.passed()

    def _interrupt(self, ended: threading.Event) -> None:
        with suppress(AdapterError, pymysql.Error), closing(self.again(Deadline.after(PATIENCE_SECONDS))) as other:
            # Behind a load balancer, the same number may be someone else's call on another server.
            if other.rows(_WHICH_SERVER) == self._server and not ended.is_set():
                other.rows(f"KILL QUERY {self.thread_id():d}")
                # A procedure can take that for the end of one of its steps, and go on.
                if not ended.wait(GIVE_UP_SECONDS):
                    other.rows(f"KILL CONNECTION {self.thread_id():d}")

    @contextmanager
    def reading_at_most(self, max_bytes: int) -> Iterator[None]:
        """Close the connection once this much has come. The driver would hold a whole row, however large."""
        read, left = self._read_bytes, max_bytes + _HEADER_BYTES

        def counted(size: int) -> bytes:
            nonlocal left
            if (left := left - size) < 0:
                self.close()
                raise values.too_large(max_bytes)
            return read(size)

        self._read_bytes = counted
        try:
            yield
        finally:
            del self._read_bytes

    def drop_unread_rows(self) -> None:
        """Close the connection if rows are still arriving. The driver would otherwise read them all."""
        if self._result and self._result.unbuffered_active:
            self._result.unbuffered_active = False
            if self.open:
                self.close()
        if self._result and not self.open:
            self._result.has_next = False

    def reset(self) -> bool:
        """Roll back, and drop variables, locks and temporary tables. False if it cannot serve another call."""
        if self._interrupted or not self.open:
            return False
        self.wait_at_most(PATIENCE_SECONDS)
        self._execute_command(_RESET_CONNECTION, "")
        self._read_ok_packet()
        # MariaDB's reset keeps a role that a stored routine has set.
        return self.rows(_WHICH_ROLE) == self._role_at_login


def connect(
    url: URL, account: database.Account, deadline: Deadline, dial: Callable[[str, int, Deadline], socket.socket]
) -> Session:
    user = database.require_user(account)
    try:
        session = Session(
            host=url.host,
            user=user,
            # As text, the driver would send it in Latin-1.
            password=(account.password or "").encode(),
            database=url.database,
            conv=CONVERSIONS,
            # Counts the rows that an UPDATE matched, as other databases do.
            client_flag=CLIENT.FOUND_ROWS,
            autocommit=True,
            read_timeout=PATIENCE_SECONDS,
            write_timeout=PATIENCE_SECONDS,
            program_name="agent-reach",
            defer_connect=True,
            **_tls(url),
        )
        connected = dial(str(url.host), url.port or 0, deadline)
        try:
            deadline.run(lambda: session.authenticate(connected))
        except Overrun as overrun:
            overrun.future.add_done_callback(lambda _: session.close())
            raise TimeoutError("no answer in time") from None
    except AddressRefused as error:
        raise NotSent(str(error), code="address_refused", transient=False) from None
    except (OSError, RuntimeError, pymysql.Error) as error:
        cause = error.args[-1] if isinstance(error, pymysql.Error) else error
        if number_of(error) in REFUSED_LOGINS:
            raise AuthenticationRefused(f"The database refused the login: {cause}") from None
        raise NotSent(f"Could not connect to the database: {cause}") from None
    session.again = lambda later: connect(url, account, later, dial)
    return session


def _tls(url: URL) -> dict[str, Any]:
    options: Any = url.query
    mode = options.get("sslmode", "verify-full" if "sslrootcert" in options else "prefer")
    if mode == "disable" or (mode == "prefer" and "sslcert" not in options):
        return {"ssl_disabled": mode == "disable"}
    context = ssl.create_default_context(cafile=None if database.trusts_system(url) else options.get("sslrootcert"))
    if mode != "verify-full":
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if "sslcert" in options:
        context.load_cert_chain(options["sslcert"], options.get("sslkey"), password="")
    return {"ssl": context}


def number_of(error: BaseException) -> int:
    return error.args[0] if isinstance(error, pymysql.Error) and isinstance(error.args[0], int) else 0


def explain(error: pymysql.Error) -> AdapterError:
    number, message, state = number_of(error), str(error.args[-1]), getattr(error, "sqlstate", None)
    if state is None:
        return RolledBack(f"The connection was lost, and nothing was changed: {message}")
    if number in _TIMEOUTS:
        return database.timed_out()
    if number in CONFLICTS:
        return RolledBack(message, code="lock_conflict", status=number)
    if number in _REFUSALS or state.startswith(("22", "23", "45")):
        return BusinessRefusal(message, status=number)
    if number in _OUTAGES:
        return RolledBack(message, status=number)
    return database.permanent_failure(_LASTING_CODES.get(number, "bad_statement"), message, str(number))


def run(session: Session, query: Query) -> Reply:
    sql, arguments = _bound(query)
    is_call = _checked_first_word(sql, query) == "CALL"
    session.wait_at_most(query.deadline.remaining() + PATIENCE_SECONDS)
    # MySQL times only a SELECT, and a procedure can outlive MariaDB's limit.
    with nullcontext() if session.is_mariadb and not is_call else session.stopped_at(query.deadline):
        _begin(session, query, sql, arguments)
        try:
            with session.reading_at_most(query.reply_bytes) if query.is_ad_hoc else nullcontext():
                return _execute(session, query, list(arguments), is_call)
        except pymysql.Error as error:
            failure = timed_out() if query.deadline.passed() else explain(error)
        except (UnicodeDecodeError, InvalidInput):
            failure = permanent_failure("unexpected_reply", "A value cannot be read; select it with CAST(x AS BINARY).")
        except errors.AdapterError as error:
            failure = error
        finally:
            session.drop_unread_rows()
    if query.read_only or _undo(session, is_call):
        raise failure
    raise _in_doubt(failure, answered=session.open)


def _bound(query: Query) -> tuple[str, dict[str, str]]:
    arguments: dict[str, str] = {}

    def place(bind: Bind, value: Any, _index: int | None) -> str:
        arguments[f"@reach_{len(arguments)}"] = literal(bind.name, value)
        return "?"

    return query.statement.render(query.params, place, _EMPTY_LISTS), arguments


def _checked_first_word(sql: str, query: Query) -> str:
    word = "".join(_FIRST_WORD.findall(sql)[:1]).upper()
    if _OUTSIDE.search(sql):
        raise permanent_failure("bad_statement", "A statement may not hold OUTFILE, DUMPFILE or a /*! comment.")
    if word == "CALL" and query.read_only:
        cause = "A procedure can leave read-only mode, so a CALL must be a write."
        raise permanent_failure("read_only_violation", cause)
    if word not in (*_CONTAINED, "CALL"):
        allowed = ", ".join(sorted({*_CONTAINED, "CALL"}))
        raise permanent_failure("bad_statement", f"To stay in its transaction, a statement must begin with: {allowed}.")
    return word


def _begin(session: Session, query: Query, sql: str, arguments: dict[str, str]) -> None:
    left = query.milliseconds_left()
    settings = {
        # Or a value that does not fit its column would be cut to fit.
        "sql_mode": "CONCAT_WS(',', NULLIF(@@sql_mode, ''), 'STRICT_ALL_TABLES')",
        "sql_select_limit": 2**64 - 1,
        "group_concat_max_len": query.reply_bytes,
        "lock_wait_timeout": left // 1000 + 1,
        # If the gateway vanishes mid-call, the database then frees its locks.
        "wait_timeout": left // 1000 + 2 * PATIENCE_SECONDS,
        **({"max_statement_time": left / 1000} if session.is_mariadb else {"max_execution_time": left}),
        "@reach": literal("statement", sql),
        **arguments,
    }
    # MySQL lets only administrators set this, and keeps as many by default.
    if session.is_mariadb or int(session.rows("SELECT @@max_error_count")[0][0]) < _WARNINGS_KEPT:
        settings["max_error_count"] = _WARNINGS_KEPT
    session.rows("SET NAMES utf8mb4, " + ", ".join(f"{name} = {value}" for name, value in settings.items()))
    session.rows("START TRANSACTION READ ONLY" if query.read_only else "START TRANSACTION")
    if not query.read_only:
        session.rows("SAVEPOINT reach")
    session.rows("PREPARE reach FROM @reach")
    query.require_time()


def _execute(session: Session, query: Query, variables: list[str], is_call: bool) -> Reply:
    cursor: Any = SSCursor(session)
    try:
        cursor.execute("EXECUTE reach" + (f" USING {', '.join(variables)}" if variables else ""))
        if cursor.description:
            _refuse_rounded_columns(cursor.description)
            rows = cursor.fetchall_unbuffered()
            stream = ([payloads.blob(cell) if isinstance(cell, bytes) else cell for cell in row] for row in rows)
            reply = values.collect([column[0] for column in cursor.description], stream, query)
        elif query.read_only:
            raise not_a_query()
        else:
            reply = Reply({"rows_affected": None if is_call else cursor.rowcount})
        if not (query.read_only and reply.truncated):
            _finish(session, cursor)
    finally:
        if not query.read_only:
            # This reads what is left, so that the connection can still say whether the write was undone.
            with suppress(pymysql.Error, UnicodeDecodeError):
                cursor.close()
        cursor.connection = None
    # Interrupted, some functions return early and report no error.
    query.require_time()
    return reply


def _refuse_rounded_columns(description: Any) -> None:
    """Refuse FLOAT columns, of which the server silently sends six digits: 1234.567 arrives as 1234.57."""
    for name, kind, *_, scale, _nullable in description:
        if kind == FIELD_TYPE.FLOAT and scale >= _FLOATING:
            message = f"The database would round the FLOAT column {name} to six digits; select CAST(x AS DOUBLE)."
            raise permanent_failure("inexact_number", message)


def _finish(session: Session, cursor: Any) -> None:
    # A procedure may still fail after it has sent its rows.
    while cursor.nextset():
        if cursor.description:
            raise permanent_failure("bad_statement", "The procedure returns more than one set of rows.")
    if cursor.warning_count:
        for level, number, message in session.rows("SHOW WARNINGS"):
            if level != "Note" and number in _WRONG_RESULTS:
                raise errors.BusinessRefusal(message, status=number)


def _undo(session: Session, is_call: bool) -> bool:
    """Roll back a failed write, and say whether all of it is known to be undone."""
    with suppress(pymysql.Error):
        # After a deadlock the server has rolled back by itself, and warned then.
        if any(number == _NOT_ALL_UNDONE for _, number, _ in session.rows("SHOW WARNINGS")):
            return False
        if is_call:
            # It is gone if the procedure ended the transaction, which it may have done by committing.
            session.rows("RELEASE SAVEPOINT reach")
        # The warning is that some table, such as a MyISAM one, has no transactions.
        cursor: Any = session.cursor()
        cursor.execute("ROLLBACK")
        return not cursor.warning_count
    return False


def _in_doubt(failure: errors.AdapterError, answered: bool) -> errors.AdapterError:
    if not answered:
        code = "timeout" if failure.code == "timeout" else None
        return errors.NoAnswer("The write was cut off, and the database did not confirm that it was undone.", code=code)
    cause = "It ran out of time." if failure.code == "timeout" else failure.message
    message = f"The write failed, and the database could not undo all of it: {cause}"
    return errors.ServiceFault(message, code="not_rolled_back", transient=False, status=failure.status)


def literal(name: str, value: Any) -> str:
    """Write a value as SQL. Text is written in hex, which no SQL mode or character set can misread."""
    if value is None or isinstance(value, bool):
        return {None: "NULL", True: "TRUE", False: "FALSE"}[value]
    if isinstance(value, int | Decimal):
        whole, _, fraction = exact_json.number_text(value).lstrip("-").partition(".")
        if len(fraction) > MAX_PLACES or len(whole) + len(fraction) > MAX_DIGITS:
            message = f"{name}: has more digits than MySQL can hold in a number, and was refused rather than rounded."
            raise errors.BusinessRefusal(message, code="inexact_number")
        return exact_json.number_text(value)
    if values.is_blob(value):
        return f"_binary X'{values.blob_bytes(value).hex()}'"
    text = exact_json.as_text(value)
    return f"_utf8mb4 X'{text.encode().hex()}'"
