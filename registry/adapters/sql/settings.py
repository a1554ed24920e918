"""The settings of the SQL adapter, and their checks."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Any

from sqlalchemy import make_url
from sqlalchemy.exc import ArgumentError

from reach_base import exact_json
from reach_base.problems import InvalidInput, Problem, field_path, printable, raise_if_any, suggestion
from reach_base.redaction.secrets import looks_secret
from reach_base.schemas import Schema, closed, declared_names, object_schema
from registry.adapters import jump_hosts, placeholders
from registry.adapters.base import AdapterSettings, Config, Limits, Login, Params
from registry.adapters.fields import choice, field, positive, table, text
from registry.adapters.sql.database import NO_PASSWORD, Database, ServerDatabase, protection
from registry.adapters.sql.explore.catalog import EVERY_COLUMN
from registry.adapters.sql.generic import GenericDatabase
from registry.adapters.sql.mysql import MySql
from registry.adapters.sql.postgres import Postgres
from registry.adapters.sql.sqlite import Sqlite
from registry.adapters.sql.statement import Statement, parse
from registry.adapters.sql.values import blob_bytes, is_blob

_DATABASES: dict[str, type[Database]] = {
    **dict.fromkeys(("postgresql", "postgres", "postgresql+psycopg"), Postgres),
    **dict.fromkeys(("mysql", "mariadb", "mysql+pymysql", "mariadb+pymysql"), MySql),
    **dict.fromkeys(("sqlite", "sqlite+pysqlite"), Sqlite),
}

DEFAULT_MAX_ROWS = 1000

_URL = field(
    "string",
    "Database URL",
    "postgresql://user@host/name, mysql://user@host/name (MariaDB too) or sqlite:////path/to/file.db. "
    "The password goes in a credential.",
    maxLength=2000,
)
_STATEMENT = field(
    "string", "Statement", "One SQL statement. Write :name for a parameter, and IN :name for a list.", maxLength=100_000
)
_MAX_ROWS = positive(
    "Row limit", "The most rows to return. The reply says when there were more.", default=DEFAULT_MAX_ROWS
)
_STATEMENT_ENDPOINT = object_schema({"statement": _STATEMENT, "max_rows": _MAX_ROWS}, "statement")
_EXPLORE = choice(
    "Exploring",
    "In place of a statement: list the open tables, or run a caller's own query on them.",
    *("describe", "query"),
    **{"x-labels": {"describe": "Describes the open tables", "query": "Runs any query on the open tables"}},
)
_NAME = {"type": "string", "minLength": 1, "maxLength": 200}
_COLUMNS = {
    "anyOf": [{"const": EVERY_COLUMN}, {"type": "array", "items": _NAME, "minItems": 1}],
    "x-labels": {EVERY_COLUMN: "Every column, also those added later"},
}
_TABLES = table("Open tables", 'The columns that can be read of each table, or "*" for all.', _COLUMNS)
_USERNAME = text("User name", "The database user. Leave it out to use the one in the service's URL.")

# SQLite takes 32,766 values in a statement and PostgreSQL 65,535.
MAX_BOUND_VALUES = 30_000

MAX_QUERY_LENGTH = 20_000
CANNOT_EXPLORE = "works only with PostgreSQL, MySQL, MariaDB and SQLite"
_SQL = {"type": "string", "description": "One SELECT, which may begin with WITH.", "maxLength": MAX_QUERY_LENGTH}
_TABLE = {"type": "string", "description": "Describe only this table."}
_INPUT_SCHEMAS: dict[str, dict[str, Any]] = {
    "describe": {"type": "object", "properties": {"table": _TABLE}},
    "query": {"type": "object", "required": ["sql"], "properties": {"sql": _SQL}},
}


class SqlSettings(AdapterSettings):
    name = "sql"
    description = "One SQL statement with bound parameters, on PostgreSQL, MySQL, MariaDB or SQLite."
    service_schema = object_schema({"url": _URL, **jump_hosts.SETTINGS}, "url")
    endpoint_schema = object_schema(
        {"statement": _STATEMENT, "explore": _EXPLORE, "tables": _TABLES | {"minProperties": 1}, "max_rows": _MAX_ROWS}
    )
    credential_schemas = {"basic": object_schema({"username": _USERNAME}), **jump_hosts.CREDENTIALS}
    enforces_read_only = True

    @classmethod
    def default_slots(cls, config: Config, limits: Limits) -> int:
        return limits.sql_connections

    @classmethod
    def addresses(cls, config: Config) -> list[str]:
        database = database_at(config["url"])
        # Asking for less TLS could show the password to the network, so it must be given again.
        return [database.address() + protection(database.url), *jump_hosts.addresses(config)]

    @classmethod
    def server(cls, config: Config) -> str:
        return database_at(config["url"]).address()

    @classmethod
    def touches_host(cls, config: Config) -> bool:
        try:
            return database_at(config["url"]).touches_host()
        except InvalidInput:
            return False  # Such a URL is never used, and `check_service` says why.

    @classmethod
    def endpoint_touches_host(cls, config: Config, endpoint: Config) -> bool:
        """Reserve statements to `reach apply` where the database cannot keep a read from writing."""
        return not database_at(config["url"]).enforces_read_only

    @classmethod
    def default_action(cls, endpoint: Config) -> str:
        return "read" if "explore" in endpoint else "write"

    @classmethod
    def form_schema(cls, endpoint: Config) -> dict[str, Any]:
        return object_schema({"max_rows": _MAX_ROWS}) if "explore" in endpoint else _STATEMENT_ENDPOINT

    @classmethod
    def input_schema(cls, endpoint: Config, given: Config) -> Config:
        # One that was supplied for the other tool must follow a change of `explore`.
        is_supplied = not declared_names(given) or given in _INPUT_SCHEMAS.values()
        return _INPUT_SCHEMAS.get(str(endpoint.get("explore")), given) if is_supplied else given

    @classmethod
    def open_to_queries(cls, endpoint: Config) -> Mapping[str, Any]:
        return endpoint["tables"] if endpoint.get("explore") == "query" else {}

    @classmethod
    def suggested_action(cls, endpoint: Config) -> str:
        try:
            return "read" if "explore" in endpoint or parse(endpoint.get("statement", "")).only_selects else "write"
        except InvalidInput:
            return "write"

    @classmethod
    def login_schema(cls, config: Config, type_: str) -> dict[str, Any]:
        if type_ == "basic" and not database_at(config["url"]).url.username:
            return object_schema({"username": _USERNAME | {"description": "The database user."}}, "username")
        return cls.credential_schemas[type_]

    @classmethod
    def check_service(cls, config: Config) -> Iterable[Problem]:
        try:
            database = database_at(config["url"])
        except InvalidInput as error:
            return error.problems
        if "jump_host" in config and not isinstance(database, ServerDatabase):
            return [Problem("jump_host", "works only with PostgreSQL, MySQL and MariaDB")]
        cause = database.driver_problem()
        return [Problem("url", cause)] if cause else list(jump_hosts.service_problems(config))

    @classmethod
    def check_endpoint(cls, endpoint: Config, input_schema: Config) -> Iterator[Problem]:
        if "explore" in endpoint:
            yield from _explore_problems(endpoint, input_schema)
            return
        if "tables" in endpoint or "statement" not in endpoint:
            yield Problem("explore" if "tables" in endpoint else "statement", "is required")
            return
        try:
            statement = parse(endpoint["statement"])
        except InvalidInput as error:
            yield from error.problems
            return
        declared, used = declared_names(input_schema), statement.names
        for name in used:
            if name not in declared:
                cause = f"uses :{printable(name)}, which input_schema does not declare"
                yield Problem("statement", cause + suggestion(name, declared))
        for name in declared:
            if name not in used:
                cause = f"never uses the parameter '{printable(name)}', so its value would be dropped"
                yield Problem("statement", cause)

    @classmethod
    def check_endpoint_at(cls, config: Config, endpoint: Config) -> Iterator[Problem]:
        if "explore" in endpoint and not database_at(config["url"]).dialect:
            yield Problem("explore", CANNOT_EXPLORE)

    @classmethod
    def check_action(cls, endpoint: Config, action: str) -> Iterator[str]:
        if "explore" in endpoint and action != "read":
            yield "must be read, as exploring changes nothing"

    @classmethod
    def check_login(cls, login: Login) -> Iterable[Problem]:
        return exact_json.value_problems({"secret": login.secret, "config": dict(login.config)})

    @classmethod
    def check_login_addresses(cls, config: Config, login: Login) -> Iterable[Problem]:
        return list(jump_hosts.login_problems(config, login)) if login.type == jump_hosts.CREDENTIAL_TYPE else ()

    @classmethod
    def secret_schema(cls, type_: str, name: str) -> dict[str, Any]:
        return jump_hosts.SECRET if type_ == jump_hosts.CREDENTIAL_TYPE else {"title": "Password"}

    @classmethod
    def check_params(cls, endpoint: Config, params: Params) -> Iterable[Problem]:
        if "explore" in endpoint:
            # The query itself is checked when it is run, on a thread and with the database's catalog.
            return list(_explore_value_problems(endpoint["explore"], params))
        return list(dict.fromkeys(value_problems(parse(endpoint["statement"]), params)))


def _explore_problems(endpoint: Config, input_schema: Config) -> Iterator[Problem]:
    if "statement" in endpoint:
        yield Problem("statement", "cannot be given together with explore")
    if "tables" not in endpoint:
        yield Problem("tables", 'is required, as in {staff: [name], orders: "*"}')
    for name, columns in endpoint.get("tables", {}).items():
        if name == EVERY_COLUMN:
            yield Problem("tables", "must name each table")
        elif columns != EVERY_COLUMN and EVERY_COLUMN in columns:
            yield Problem(field_path(["tables", name]), 'write "*" alone, and not in a list')
    if set(declared_names(input_schema)) != (wanted := _INPUT_SCHEMAS[endpoint["explore"]]["properties"]).keys():
        yield Problem("explore", f"takes only the parameter {', '.join(wanted)}; leave input_schema out")


@cache
def _explore_schema(tool: str) -> Schema:
    return Schema(closed(_INPUT_SCHEMAS[tool]))


def _explore_value_problems(tool: str, params: Params) -> Iterator[Problem]:
    """Check against the supplied schema, which the tool's own may have loosened."""
    yield from exact_json.value_problems(dict(params)) or _explore_schema(tool).problems(dict(params))


def database_at(written: str) -> Database:
    """Parse a service's URL and pick its database. Raises `InvalidInput`, never quoting the URL or a password in it."""
    try:
        url = make_url(written)
    except (ArgumentError, ValueError):
        raise placeholders.invalid_field(
            "url", "must look like postgresql://user@host:5432/name or sqlite:////path/to/file.db"
        ) from None
    # In `host?password=a@b`, all before the @ is read as the user's name.
    if url.password is not None or "=" in (url.username or "") or any(map(looks_secret, url.query)):
        raise placeholders.invalid_field("url", NO_PASSWORD)
    if url.drivername not in _DATABASES and (backend := url.get_backend_name()) in _DATABASES:
        raise placeholders.invalid_field("url", f"must start with {backend}://, as the driver cannot be chosen")
    if not "".join([written, url.username or "", url.database or "", *map(str, url.query.values())]).isprintable():
        raise placeholders.invalid_field("url", "must not contain control characters")
    database = _DATABASES.get(url.drivername, GenericDatabase)(url)
    raise_if_any(Problem("url", cause) for cause in database.url_problems())
    return database


def value_problems(statement: Statement, params: Params) -> Iterator[Problem]:
    yield from exact_json.value_problems(dict(params))
    used = statement.names
    yield from (Problem(printable(name), "is not used by this tool") for name in params if name not in used)
    count = len(statement.binds)
    for bind in statement.binds:
        value = params.get(bind.name)
        if bind.membership and isinstance(value, list):
            count += len(value) - 1
            if count > MAX_BOUND_VALUES:
                yield Problem(bind.name, f"is too long: a statement takes {MAX_BOUND_VALUES:,} values in all")
                return
        for index, item in enumerate(placeholders.items_of(value)):
            if cause := _item_problem(item, compared=bool(bind.membership)):
                yield Problem(field_path([bind.name, index] if item is not value else [bind.name]), cause)
                break


def _item_problem(item: Any, compared: bool) -> str | None:
    if is_blob(item):
        try:
            blob_bytes(item)
        except ValueError:
            return "has data that is not valid base64"
    elif compared and isinstance(item, dict | list):
        return "must be a single value, not a list or an object"
    return None
