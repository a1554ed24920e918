"""Reads a service's URL and picks its database."""

from sqlalchemy import make_url
from sqlalchemy.exc import ArgumentError

from reach_base.problems import InvalidInput, Problem, raise_if_any
from reach_base.redaction.secrets import looks_secret
from registry.adapters.sql.database import Database
from registry.adapters.sql.mysql import MySql
from registry.adapters.sql.other import Other
from registry.adapters.sql.postgres import Postgres
from registry.adapters.sql.sqlite import Sqlite

_DATABASES: dict[str, type[Database]] = {
    "postgresql": Postgres,
    "postgres": Postgres,
    Postgres.driver: Postgres,
    **dict.fromkeys(("mysql", "mariadb", MySql.driver, "mariadb+pymysql"), MySql),
    "sqlite": Sqlite,
    Sqlite.driver: Sqlite,
}


def database_at(text: str) -> Database:
    """Raises `InvalidInput`, which never quotes the URL: it may hold a password."""
    try:
        url = make_url(text)
    except (ArgumentError, ValueError):
        raise _refusal("must look like postgresql://user@host:5432/name or sqlite:////path/to/file.db") from None
    # In `host?password=a@b`, all before the @ is read as the user's name.
    if url.password is not None or "=" in (url.username or "") or any(map(looks_secret, url.query)):
        raise _refusal("must not contain a password; store it as a credential of type basic for this service")
    if url.drivername not in _DATABASES and (backend := url.get_backend_name()) in _DATABASES:
        raise _refusal(f"must start with {backend}://, as the driver cannot be chosen")
    if not "".join([text, url.username or "", url.database or "", *map(str, url.query.values())]).isprintable():
        raise _refusal("must not contain control characters")
    database = _DATABASES.get(url.drivername, Other)(url)
    raise_if_any(Problem("url", cause) for cause in database.url_problems())
    return database


def _refusal(cause: str) -> InvalidInput:
    return InvalidInput(Problem("url", cause))
