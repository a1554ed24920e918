"""Opens a PostgreSQL connection from the service's URL alone, ignoring the host's own libpq settings."""

import os
import re
from concurrent.futures import Future
from typing import Any

import psycopg
from sqlalchemy import URL

from reach_base.deadline import Deadline, Overrun
from registry.adapters.errors import AuthenticationRefused, NotSent
from registry.adapters.jump_hosts import JumpHost
from registry.adapters.sql import database
from registry.adapters.sql.postgres_values import LOADERS

DEFAULT_PORT = 5432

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


def connect(url: URL, account: database.Account, deadline: Deadline, jump: JumpHost | None) -> psycopg.Connection[Any]:
    user, port = database.require_user(account), url.port or DEFAULT_PORT
    if jump:
        # libpq cannot be handed a socket. It still checks the certificate against `host`.
        addresses, port = ["127.0.0.1"], jump.forward(str(url.host), port, deadline)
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
