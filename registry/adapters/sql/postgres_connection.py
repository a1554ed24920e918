"""What a PostgreSQL URL may say, and how a connection is opened from it and from nothing else."""

import os
import re
from collections.abc import Iterator
from concurrent.futures import Future
from typing import Any

import psycopg
from sqlalchemy import URL

from reach_base.addresses import AddressRefused, host_problem, resolve
from reach_base.deadline import Deadline, Overrun
from registry.adapters.errors import AuthenticationRefused, NotSent
from registry.adapters.sql.database import Account
from registry.adapters.sql.postgres_values import LOADERS

DEFAULT_PORT = 5432

# Only listed options pass, so none can redirect the connection: not host, hostaddr, service or passfile.
_FILE_OPTIONS = ("sslrootcert", "sslcert", "sslkey", "sslcrl")
_SYSTEM_ROOTS = ("sslrootcert", "system")
_CHOICES = {
    "sslmode": ("disable", "allow", "prefer", "require", "verify-ca", "verify-full"),
    "channel_binding": ("disable", "prefer", "require"),
    "target_session_attrs": ("any", "read-write", "read-only", "primary", "standby", "prefer-standby"),
}
_OPTIONS = (*_CHOICES, "application_name", "options", *_FILE_OPTIONS)
# libpq reads a slash or an @ as a local socket, and a comma as a list of hosts.
_ONE_HOST = re.compile(r"[\w.-]+|[0-9A-Fa-f:.]+", re.ASCII)
# libpq gives no SQLSTATE for a failed login, so its words are all there is to go by.
_LOGIN_REFUSED = re.compile(
    r"authentication failed|no password supplied|pg_hba\.conf|not permitted to log in"
    r'|role ".*" does not exist'
)
_NO_FILE = os.path.join(os.devnull, "none")
# What is left unsaid, libpq takes from PG* variables and the home folder, which hold the gateway's logins.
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


def url_problems(url: URL) -> Iterator[str]:
    if not url.host or not _ONE_HOST.fullmatch(url.host):
        yield "must name one host; local sockets and lists of hosts are not supported"
    elif problem := host_problem(url.host):
        yield problem
    if url.port is not None and not 0 < url.port < 65536:
        yield "must have a port from 1 to 65535"
    if not url.database:
        yield "must name a database, as in postgresql://user@host/name"
    if not url.query.keys() <= set(_OPTIONS):
        yield f"has an option that is not allowed; the options are {', '.join(_OPTIONS)}"
    for name in _OPTIONS:
        value = url.query.get(name)
        if isinstance(value, tuple):
            yield f"gives {name} twice"
        elif value and name in _CHOICES and value not in _CHOICES[name]:
            yield f"must set {name} to one of {', '.join(_CHOICES[name])}"


def names_files(url: URL) -> bool:
    return any(name in _FILE_OPTIONS and (name, value) != _SYSTEM_ROOTS for name, value in url.query.items())


def connect(url: URL, account: Account, deadline: Deadline) -> psycopg.Connection[Any]:
    if not account.username:
        raise AuthenticationRefused("No database user is named. Give one in the credential or in the URL.")
    port = url.port or DEFAULT_PORT
    try:
        addresses = resolve(str(url.host), port, deadline)
    except AddressRefused as error:
        raise NotSent(str(error), code="address_refused", transient=False) from None
    except OSError as error:
        raise NotSent(f"Could not look up {url.host}: {error}") from None
    settings = {
        **_DEFAULTS,
        **({"sslmode": "verify-full"} if _SYSTEM_ROOTS in url.query.items() else {}),
        **url.query,
        "host": url.host,
        "port": port,
        "dbname": url.database,
        "user": account.username,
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


def _open(settings: dict[str, Any], deadline: Deadline) -> psycopg.Connection[Any]:
    def open_connection() -> psycopg.Connection[Any]:
        # Statements are never kept prepared, because each call ends by discarding the session's state.
        return psycopg.connect(
            **settings,
            connect_timeout=int(deadline.remaining()) + 1,
            context=LOADERS,
            autocommit=True,
            prepare_threshold=None,
        )

    # The driver's own timeout counts whole seconds, and at least two.
    try:
        return deadline.run(open_connection)
    except Overrun as overrun:
        overrun.future.add_done_callback(_close_late_arrival)
        raise psycopg.errors.ConnectionTimeout("no answer in time") from None


def _close_late_arrival(future: Future[psycopg.Connection[Any]]) -> None:
    if not future.exception():
        future.result().close()
