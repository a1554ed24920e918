"""PostgreSQL: connects, runs one statement in one transaction, and streams its rows."""

import os
import re
from contextlib import closing
from functools import partial
from typing import Any

import psycopg
from psycopg import generators
from psycopg.pq import ExecStatus, TransactionStatus
from psycopg.pq.abc import PGresult
from psycopg.types import TypeInfo
from psycopg.types.array import register_array

from reach_base.deadline import Deadline, Overrun
from registry.adapters.base import Reply
from registry.adapters.errors import AdapterError, AuthenticationRefused, BusinessRefusal, NotSent, RolledBack
from registry.adapters.sql import database
from registry.adapters.sql.database import Account, Query, not_a_query, permanent_failure, timed_out
from registry.adapters.sql.postgres_values import LOADERS, SETTINGS, Arguments, as_text
from registry.adapters.sql.values import collect

# If the gateway vanishes mid-call, the database frees its locks this long after the deadline.
ABANDON_MILLISECONDS = 5000
# Planning that took longer than this waited for a lock, and the wait comes off the statement's time.
PROMPT_MILLISECONDS = 10

_EMPTY_LISTS = {"IN": "= ANY ('{}')", "NOT IN": "<> ALL ('{}')"}
_FORMATS = "".join(f"SET LOCAL {name} = {value}; " for name, value in SETTINGS.items())
_ARRAY_TYPES = "SELECT typname, oid, typarray, typdelim FROM pg_catalog.pg_type WHERE typarray = ANY (%s::oid[])"
# Beginnings of SQLSTATEs, from the appendix "PostgreSQL Error Codes".
_REFUSALS = ("22", "23", "27", "44", "P0")
_CONFLICTS = ("40", "55P03")
_OUTAGES = ("08", "25P03", "53", "57", "58", "XX")
_COMMIT_IN_DOUBT = ("08", "40003", "57", "58", "XX")
_LASTING_CODES = {"25006": "read_only_violation", "42501": "service_permission_denied"}


# Only listed options pass, so none can redirect the connection: not host, hostaddr, service or passfile.
OPTIONS = {
    "sslmode": ("disable", "allow", "prefer", "require", "verify-ca", "verify-full"),
    "channel_binding": ("disable", "prefer", "require"),
    "target_session_attrs": ("any", "read-write", "read-only", "primary", "standby", "prefer-standby"),
    **dict.fromkeys(("application_name", "options", *database.FILE_OPTIONS), ()),
}
# libpq gives no SQLSTATE for failed authentication, so its words are all there is to go by.
_LOGIN_REFUSED = re.compile(
    r"authentication failed|no password supplied|pg_hba\.conf|not permitted to log in"
    r'|role ".*" does not exist'
)
_NO_FILE = os.path.join(os.devnull, "none")
# libpq fills any unset option from PG* variables and the home folder, which hold the gateway's own credentials.
_DEFAULTS = {
    "passfile": _NO_FILE,
    "sslcert": _NO_FILE,
    "sslkey": _NO_FILE,
    "gssencmode": "disable",
    "require_auth": "!gss,!sspi",
    "sslmode": "prefer",
    "channel_binding": "prefer",
    "target_session_attrs": "any",
    "options": "",
    "application_name": "agent-reach",
    "client_encoding": "UTF8",
    # A peer that vanished is noticed in about a minute, which frees the slot of an abandoned call.
    "keepalives_idle": "30",
    "keepalives_interval": "10",
    "keepalives_count": "3",
    "tcp_user_timeout": "60000",
}


class Postgres(database.ServerDatabase):
    driver_error, dialect = psycopg.Error, "postgres"
    scheme, default_port, options = "postgresql", 5432, OPTIONS

    def connect(self, account: Account, deadline: Deadline) -> psycopg.Connection[Any]:
        """Connect from the service's URL alone, ignoring the host's own libpq settings."""
        url = self.url
        user, port = database.require_user(account), url.port or self.default_port
        if self.jump:
            # libpq cannot be handed a socket. It still checks the certificate against `host`.
            addresses, port = ["127.0.0.1"], self.jump.forward(str(url.host), port, deadline)
        else:
            addresses = database.look_up(str(url.host), port, deadline)
        settings = {
            **_DEFAULTS,
            **({"sslmode": "verify-full"} if database.trusts_system(url) else {}),
            **url.query,
            "host": url.host,
            "port": port,
            "dbname": url.database,
            "user": user,
            "password": account.password or "",
        }
        for tried, address in enumerate(addresses):
            # A silent address must leave time for the others.
            share = deadline.within(deadline.remaining() / (len(addresses) - tried))
            try:
                return _open({**settings, "hostaddr": address}, share)
            except psycopg.Error as error:
                cause = " ".join(str(error).split())
                if _LOGIN_REFUSED.search(cause):
                    raise AuthenticationRefused(f"The database refused the login: {cause}") from None
        raise NotSent(f"Could not connect to the database: {cause}")

    def ping(self, connection: psycopg.Connection[Any]) -> None:
        _command(connection, "")

    def run(self, connection: psycopg.Connection[Any], query: Query) -> Reply:
        arguments = Arguments()
        sql = query.statement.render(query.params, arguments.place, _EMPTY_LISTS)
        allowed = query.milliseconds_left()
        # Once a transaction has run a query, PostgreSQL refuses to make it writable.
        begin = "BEGIN READ ONLY; SELECT 1" if query.read_only else "BEGIN"
        _command(connection, f"{begin}; {_FORMATS}{_time_limits(query)}")
        shape = _describe(connection, sql, arguments.names)
        if allowed - query.milliseconds_left() > PROMPT_MILLISECONDS:
            _command(connection, _time_limits(query))
        reply = _reply(connection, sql, arguments.values, shape, query)
        if not query.read_only:
            if connection.info.transaction_status != TransactionStatus.INTRANS:
                raise permanent_failure("bad_statement", "A statement may not control the transaction.")
            # No timeout covers COMMIT, so deferred checks run now, while a failure is still a known outcome.
            _command(connection, f"{_time_limits(query)}; SET CONSTRAINTS ALL IMMEDIATE")
            query.require_time()
        return reply

    def commit(self, connection: psycopg.Connection[Any]) -> None:
        _command(connection, "COMMIT")

    def reset(self, connection: psycopg.Connection[Any]) -> bool:
        if (status := connection.info.transaction_status) == TransactionStatus.ACTIVE:
            return False  # The statement is still under way, as an unfinished COPY is.
        if status != TransactionStatus.IDLE:
            _command(connection, "ROLLBACK")
        _command(connection, "DISCARD ALL")
        return True

    def explain(self, error: psycopg.Error) -> AdapterError:
        # The detail line is left out: it can quote a whole row, with columns that the caller may not see.
        state, message = error.sqlstate, error.diag.message_primary or " ".join(str(error).split())
        if state is None:
            if isinstance(error, psycopg.OperationalError):
                return RolledBack(f"The connection was lost, and nothing was changed: {message}")
            return permanent_failure("bad_statement", message)
        if state == "57014":
            return timed_out()
        if state.startswith(_CONFLICTS):
            return RolledBack(message, code="lock_conflict", status=state)
        if state.startswith(_REFUSALS) or error.diag.source_function == "exec_stmt_raise":
            return BusinessRefusal(message, status=state)
        if state.startswith(_OUTAGES):
            return RolledBack(message, status=state)
        return permanent_failure(_LASTING_CODES.get(state, "bad_statement"), message, state)

    def refused_commit(self, error: psycopg.Error) -> bool:
        answered = error.diag.severity_nonlocalized == "ERROR"
        return answered and not str(error.sqlstate).startswith(_COMMIT_IN_DOUBT)


def _command(connection: psycopg.Connection[Any], sql: str) -> None:
    """Run SQL of our own directly through libpq, as a cursor costs several times as much."""
    result = connection.pgconn.exec_(sql.encode())
    if result.status == ExecStatus.FATAL_ERROR:
        error = psycopg.errors.error_from_result(result)
        raise error if error.sqlstate else psycopg.OperationalError(str(error))


def _time_limits(query: Query) -> str:
    left = query.milliseconds_left()
    idle = left + ABANDON_MILLISECONDS
    return f"SET LOCAL statement_timeout = {left}; SET LOCAL idle_in_transaction_session_timeout = {idle}"


def _describe(connection: psycopg.Connection[Any], sql: str, names: list[str]) -> PGresult:
    """Prepare the statement to learn its types. Here the server also refuses more than one statement."""
    connection.pgconn.send_prepare(b"", sql.encode())
    try:
        _answer(connection)
    except (psycopg.errors.IndeterminateDatatype, psycopg.errors.AmbiguousParameter) as error:
        cause = re.sub(r"\$(\d+)", lambda found: f":{names[int(found[1]) - 1]}", str(error.diag.message_primary))
        raise permanent_failure("bad_statement", f"{cause}; add a cast such as ::text", error.sqlstate) from None
    connection.pgconn.send_describe_prepared(b"")
    return _answer(connection)


def _answer(connection: psycopg.Connection[Any]) -> PGresult:
    result = connection.wait(generators.execute(connection.pgconn))[0]
    if result.status != ExecStatus.COMMAND_OK:
        raise psycopg.errors.error_from_result(result)
    return result


def _reply(connection: psycopg.Connection[Any], sql: str, values: list[Any], shape: PGresult, query: Query) -> Reply:
    if query.read_only and not shape.nfields:
        # A read-only transaction would still let DO, COPY TO and their like act outside the tables.
        raise not_a_query()
    with psycopg.RawCursor(connection) as cursor:
        expected = [shape.param_type(index) for index in range(shape.nparams)]
        elements = _element_types(cursor, {*expected, *map(shape.ftype, range(shape.nfields))})
        texts = [as_text(value, elements.get(oid)) for value, oid in zip(values, expected, strict=True)]
        query.require_time()
        if not shape.nfields:
            count = cursor.execute(sql, texts).rowcount
            return Reply({"rows_affected": count if count >= 0 else None})
        columns = [(shape.fname(index) or b"").decode() for index in range(shape.nfields)]
        stream: Any = cursor.stream(sql, texts)
        # Closing the stream early cancels the query.
        with closing(stream):
            return collect(columns, stream, query)


def _element_types(cursor: psycopg.RawCursor[Any], oids: set[int]) -> dict[int, int]:
    """The element type of each array type. The cursor learns to read arrays of the database's own types."""
    known = {oid: cursor.adapters.types.get(oid) for oid in oids}
    elements = {oid: info.oid for oid, info in known.items() if info and info.array_oid == oid}
    if unknown := [oid for oid, info in known.items() if not info]:
        for name, element, array, delimiter in cursor.connection.execute(_ARRAY_TYPES, [unknown]):
            register_array(TypeInfo(name, element, array, delimiter=delimiter), cursor)
            elements[array] = element
    return elements


def _open(settings: dict[str, Any], deadline: Deadline) -> psycopg.Connection[Any]:
    # Statements are never kept prepared, because each call ends by discarding the session's state.
    connect = partial(psycopg.connect, **settings, context=LOADERS, autocommit=True, prepare_threshold=None)
    # The driver's own timeout counts whole seconds, and at least two.
    try:
        return deadline.run(lambda: connect(connect_timeout=int(deadline.remaining()) + 1))
    except Overrun as overrun:
        overrun.future.add_done_callback(lambda late: late.exception() or late.result().close())
        raise psycopg.errors.ConnectionTimeout("no answer in time") from None
