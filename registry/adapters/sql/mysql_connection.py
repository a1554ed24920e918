"""Connects to MySQL or MariaDB, and translates their errors.

Resetting a session, changing its timeouts and dropping unread rows need private parts of PyMySQL.
"""

import socket
import ssl
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

import pymysql
from pymysql import converters
from pymysql.constants import CLIENT, FIELD_TYPE
from pymysql.cursors import Cursor
from sqlalchemy import URL

from reach_base.addresses import AddressRefused
from reach_base.deadline import Deadline, Overrun
from registry.adapters.errors import AdapterError, AuthenticationRefused, BusinessRefusal, NotSent, RolledBack
from registry.adapters.sql import values
from registry.adapters.sql.database import Account, permanent_failure, require_user, timed_out, trusts_system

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


class Session(pymysql.Connection):
    # Opens another connection like this one.
    again: Callable[[Deadline], "Session"]
    # What the base class has, and its type stubs lack.
    _result: Any
    _read_timeout: float
    _write_timeout: float
    _execute_command: Any
    _read_ok_packet: Any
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
        timer = threading.Timer(deadline.remaining(), self._interrupt, [ended])
        timer.daemon = True
        timer.start()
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

    def drop_unread_rows(self) -> None:
        """Close the connection if rows are still arriving. The driver would otherwise read them all."""
        if self._result and self._result.unbuffered_active:
            self._result.unbuffered_active = False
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
    url: URL, account: Account, deadline: Deadline, dial: Callable[[str, int, Deadline], socket.socket]
) -> Session:
    user = require_user(account)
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
    context = ssl.create_default_context(cafile=None if trusts_system(url) else options.get("sslrootcert"))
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
        return timed_out()
    if number in CONFLICTS:
        return RolledBack(message, code="lock_conflict", status=number)
    if number in _REFUSALS or state.startswith(("22", "23", "45")):
        return BusinessRefusal(message, status=number)
    if number in _OUTAGES:
        return RolledBack(message, status=number)
    return permanent_failure(_LASTING_CODES.get(number, "bad_statement"), message, str(number))
