"""Runs one statement in one transaction on MySQL or MariaDB, and checks that a failed write was undone.

The driver would paste values into the statement. Here the server prepares it, and the values follow as variables.
"""

import re
from contextlib import nullcontext, suppress
from decimal import Decimal
from typing import Any

import pymysql
from pymysql.constants import FIELD_TYPE
from pymysql.cursors import SSCursor

from reach_base import exact_json
from reach_base.problems import InvalidInput
from registry.adapters.base import Reply
from registry.adapters.errors import AdapterError, BusinessRefusal, NoAnswer, ServiceFault
from registry.adapters.payloads import blob
from registry.adapters.sql import mysql_connection, values
from registry.adapters.sql.database import Query, not_a_query, permanent_failure, timed_out
from registry.adapters.sql.statement import Bind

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
_NOT_ALL_UNDONE = 1196
_WARNINGS_KEPT = 1024
# The scale of a column that was declared with no number of places.
_FLOATING = 31

# The widest DECIMAL that both have.
MAX_DIGITS, MAX_PLACES = 65, 30


def run(session: mysql_connection.Session, query: Query) -> Reply:
    sql, arguments = _bound(query)
    is_call = _checked_first_word(sql, query) == "CALL"
    session.wait_at_most(query.deadline.remaining() + mysql_connection.PATIENCE_SECONDS)
    # MySQL times only a SELECT, and a procedure can outlive MariaDB's limit.
    with nullcontext() if session.is_mariadb and not is_call else session.stopped_at(query.deadline):
        _begin(session, query, sql, arguments)
        try:
            return _execute(session, query, list(arguments), is_call)
        except pymysql.Error as error:
            failure = timed_out() if query.deadline.passed() else mysql_connection.explain(error)
        except (UnicodeDecodeError, InvalidInput):
            failure = permanent_failure("unexpected_reply", "A value cannot be read; select it with CAST(x AS BINARY).")
        except AdapterError as error:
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
        raise permanent_failure(
            "read_only_violation", "A procedure can leave read-only mode, so a CALL must be a write."
        )
    if word not in (*_CONTAINED, "CALL"):
        allowed = ", ".join(sorted({*_CONTAINED, "CALL"}))
        raise permanent_failure("bad_statement", f"To stay in its transaction, a statement must begin with: {allowed}.")
    return word


def _begin(session: mysql_connection.Session, query: Query, sql: str, arguments: dict[str, str]) -> None:
    left = query.milliseconds_left()
    settings = {
        # Or a value that does not fit its column would be cut to fit.
        "sql_mode": "CONCAT_WS(',', NULLIF(@@sql_mode, ''), 'STRICT_ALL_TABLES')",
        "sql_select_limit": 2**64 - 1,
        "group_concat_max_len": query.reply_bytes,
        "lock_wait_timeout": left // 1000 + 1,
        # If the gateway vanishes mid-call, the database then frees its locks.
        "wait_timeout": left // 1000 + 2 * mysql_connection.PATIENCE_SECONDS,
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


def _execute(session: mysql_connection.Session, query: Query, variables: list[str], is_call: bool) -> Reply:
    cursor: Any = SSCursor(session)
    try:
        cursor.execute("EXECUTE reach" + (f" USING {', '.join(variables)}" if variables else ""))
        if cursor.description:
            _refuse_rounded_columns(cursor.description)
            stream = ([*map(loaded, row)] for row in cursor.fetchall_unbuffered())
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


def _finish(session: mysql_connection.Session, cursor: Any) -> None:
    # A procedure may still fail after it has sent its rows.
    while cursor.nextset():
        if cursor.description:
            raise permanent_failure("bad_statement", "The procedure returns more than one set of rows.")
    if cursor.warning_count:
        for level, number, message in session.rows("SHOW WARNINGS"):
            if level != "Note" and number in _WRONG_RESULTS:
                raise BusinessRefusal(message, status=number)


def _undo(session: mysql_connection.Session, is_call: bool) -> bool:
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


def _in_doubt(failure: AdapterError, answered: bool) -> AdapterError:
    if not answered:
        code = "timeout" if failure.code == "timeout" else None
        return NoAnswer("The write was cut off, and the database did not confirm that it was undone.", code=code)
    cause = "It ran out of time." if failure.code == "timeout" else failure.message
    message = f"The write failed, and the database could not undo all of it: {cause}"
    return ServiceFault(message, code="not_rolled_back", transient=False, status=failure.status)


def loaded(value: Any) -> Any:
    return blob(value) if isinstance(value, bytes) else value


def literal(name: str, value: Any) -> str:
    """Write a value as SQL. Text is written in hex, which no SQL mode or character set can misread."""
    if value is None or isinstance(value, bool):
        return {None: "NULL", True: "TRUE", False: "FALSE"}[value]
    if isinstance(value, int | Decimal):
        whole, _, fraction = exact_json.number_text(value).lstrip("-").partition(".")
        if len(fraction) > MAX_PLACES or len(whole) + len(fraction) > MAX_DIGITS:
            message = f"{name}: has more digits than MySQL can hold in a number, and was refused rather than rounded."
            raise BusinessRefusal(message, code="inexact_number")
        return exact_json.number_text(value)
    if values.is_blob(value):
        return f"_binary X'{values.blob_bytes(value).hex()}'"
    text = exact_json.as_text(value)
    return f"_utf8mb4 X'{text.encode().hex()}'"
