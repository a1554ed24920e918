"""SQLite: a file on this machine, opened afresh for each call."""

import marshal
import os
import sqlite3
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from decimal import Decimal
from pathlib import Path
from typing import Any

from reach_base.deadline import Deadline
from registry.adapters import errors, payloads
from registry.adapters.base import Reply
from registry.adapters.sql import sqlite_process, values
from registry.adapters.sql.database import Account, Database, Query, not_a_query, permanent_failure, timed_out
from registry.adapters.sql.statement import Bind

# Virtual-machine steps between looks at the clock: well under a millisecond.
PROGRESS_STEPS = 10_000

_PASSED_ON = ("LD_LIBRARY_PATH", "SQLITE_TMPDIR", "TMPDIR", "TZ")
_EMPTY_LISTS = {"IN": "IN ()", "NOT IN": "NOT IN ()"}
_INTEGERS = range(-(2**63), 2**63)
_LARGEST_EXACT_REAL = 2**53
_CONVERTED = {float, bytes}
# These would leave the call's transaction, or reach another file.
_DENIED = {sqlite3.SQLITE_ATTACH, sqlite3.SQLITE_TRANSACTION, sqlite3.SQLITE_SAVEPOINT}
_DESCRIBING_PRAGMAS = {
    *("table_info", "table_xinfo", "table_list", "foreign_key_list"),
    *("index_info", "index_xinfo", "index_list"),
}
# Allowed when they set nothing. Full-text and R*Tree tables ask for the first two.
_READABLE_PRAGMAS = {"data_version", "page_size", "page_count", "user_version", "schema_version"}
_REFUSALS = {sqlite3.SQLITE_CONSTRAINT, sqlite3.SQLITE_MISMATCH, sqlite3.SQLITE_TOOBIG}
_LOCKS = {sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED}
# SQLite files these under the same code as a syntax error, though a value causes them.
_DATA_ERRORS = ("integer overflow", "malformed JSON")


class Sqlite(Database):
    driver_error, dialect = sqlite3.Error, "sqlite"
    probe = "SELECT count(*) FROM sqlite_master"

    def url_problems(self) -> Iterator[str]:
        if self.url.host or self.url.port or self.url.username or not Path(self.url.database or "").is_absolute():
            yield "must name a file by its absolute path, as in sqlite:////srv/stock.db (four slashes)"
        if self.url.query:
            yield "takes no options for SQLite"

    def address(self) -> str:
        return f"sqlite:///{Path(str(self.url.database))}"

    @property
    def _location(self) -> str:
        # `rw` never creates the file. `ro` would also refuse to recover one whose last writer crashed.
        return f"{Path(str(self.url.database)).as_uri()}?mode=rw"

    def connect(self, account: Account, deadline: Deadline) -> sqlite3.Connection:
        try:
            return sqlite3.connect(self._location, deadline.remaining(), uri=True, isolation_level=None)
        except sqlite3.Error as error:
            raise errors.NotSent(f"The SQLite file is missing or cannot be opened: {error}") from None

    def run(self, connection: sqlite3.Connection, query: Query) -> Reply:
        sql, arguments = _bound(query)
        if query.is_ad_hoc:
            return _reply_from_process(self._location, sql, query)
        connection.execute("PRAGMA query_only = ON" if query.read_only else "PRAGMA foreign_keys = ON")
        _limit_lock_wait(connection, query)
        connection.execute("BEGIN" if query.read_only else "BEGIN IMMEDIATE")
        _limit_lock_wait(connection, query)
        connection.set_authorizer(_authorize)
        connection.set_progress_handler(query.deadline.passed, PROGRESS_STEPS)
        try:
            reply = _reply(connection, sql, arguments, query)
        finally:
            connection.set_authorizer(None)
            connection.set_progress_handler(None, 0)
        if not query.read_only:
            _limit_lock_wait(connection, query)
        return reply

    def commit(self, connection: sqlite3.Connection) -> None:
        connection.execute("COMMIT")

    def reset(self, connection: sqlite3.Connection) -> bool:
        # Opening a file is cheap, and closing it is the only way to forget temporary tables and counters.
        return False

    def explain(self, error: sqlite3.Error) -> errors.AdapterError:
        code, message, status = _primary_code(error), str(error), getattr(error, "sqlite_errorname", None)
        if code == sqlite3.SQLITE_INTERRUPT:
            return timed_out()
        if code in _REFUSALS or message in _DATA_ERRORS:
            return errors.BusinessRefusal(message, status=status)
        if code in _LOCKS:
            return errors.RolledBack(message, code="lock_conflict", status=status)
        if code == sqlite3.SQLITE_READONLY:
            return permanent_failure("read_only_violation", message, status)
        if code == sqlite3.SQLITE_AUTH:
            message = "A statement may not attach files, change settings or control the transaction."
            return permanent_failure("bad_statement", message, status)
        if code is None and isinstance(error, sqlite3.OperationalError):
            return permanent_failure("unexpected_reply", "A text value is not UTF-8; select it with CAST(x AS BLOB).")
        if code in (None, sqlite3.SQLITE_ERROR):
            return permanent_failure("bad_statement", message, status)
        return errors.RolledBack(message, status=status)

    def refused_commit(self, error: sqlite3.Error) -> bool:
        return _primary_code(error) in _LOCKS | _REFUSALS


def _reply(connection: sqlite3.Connection, sql: str, arguments: list[Any], query: Query) -> Reply:
    with closing(connection.execute(sql, arguments)) as cursor:
        if cursor.description:
            return _collected([column[0] for column in cursor.description], cursor, query)
    if query.read_only:
        raise not_a_query()
    # The driver's own count misses a write that starts with WITH.
    return Reply({"rows_affected": connection.execute("SELECT changes()").fetchone()[0]})


def _reply_from_process(location: str, sql: str, query: Query) -> Reply:
    seconds = query.milliseconds_left() / 1000
    request = marshal.dumps((location, sql, seconds, query.reply_bytes))
    # It gets none of the gateway's settings, which hold its keys.
    environment = {name: value for name, value in os.environ.items() if name in _PASSED_ON}
    command = [sys.executable, "-I", "-S", sqlite_process.__file__]
    try:
        ended = subprocess.run(
            command, input=request, env=environment, capture_output=True, timeout=seconds, check=True
        )
    except subprocess.TimeoutExpired:
        raise timed_out() from None
    except (OSError, subprocess.CalledProcessError):
        raise errors.RolledBack("The process that runs the query failed.") from None
    answer = marshal.loads(ended.stdout)
    if "too_large" in answer:
        raise values.too_large(query.reply_bytes)
    if "error" in answer:
        error = sqlite3.OperationalError(answer["error"])
        error.sqlite_errorcode, error.sqlite_errorname = answer["code"], answer["name"]
        raise error
    return _collected(answer["columns"], answer["rows"], query)


def _collected(columns: list[str], rows: Iterable[Sequence[Any]], query: Query) -> Reply:
    loaded = ([_loaded(cell) if type(cell) in _CONVERTED else cell for cell in row] for row in rows)
    return values.collect(columns, loaded, query)


def _limit_lock_wait(connection: sqlite3.Connection, query: Query) -> None:
    connection.execute(f"PRAGMA busy_timeout = {query.milliseconds_left()}").close()


def _authorize(action: int, name: str | None, argument: str | None, *_: str | None) -> int:
    if action == sqlite3.SQLITE_PRAGMA:
        pragma = str(name).lower()
        allowed = pragma in _DESCRIBING_PRAGMAS or (pragma in _READABLE_PRAGMAS and argument is None)
    else:
        allowed = action not in _DENIED
    return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY


def _primary_code(error: sqlite3.Error) -> int | None:
    """None for an error of the Python driver's own."""
    code = getattr(error, "sqlite_errorcode", None)
    return code and code & 0xFF


def _bound(query: Query) -> tuple[str, list[Any]]:
    arguments: list[Any] = []

    def place(bind: Bind, value: Any, _index: int | None) -> str:
        arguments.append(_argument(bind.name, value))
        return "?"

    return query.statement.render(query.params, place, _EMPTY_LISTS), arguments


def _argument(name: str, value: Any) -> Any:
    if not isinstance(value, int | Decimal):
        return values.for_driver(value)
    fits_real = isinstance(value, Decimal) and Decimal(repr(float(value))) == value
    fits_integer = value == int(value) and int(value) in _INTEGERS
    if fits_real and not (fits_integer and abs(int(value)) > _LARGEST_EXACT_REAL):
        return float(value)
    if fits_integer:
        return int(value)
    message = f"{name}: has more digits than SQLite can hold in a number, and was refused rather than rounded."
    raise errors.BusinessRefusal(message, code="inexact_number")


def _loaded(value: float | bytes) -> Any:
    return payloads.blob(value) if isinstance(value, bytes) else values.number(repr(value))
