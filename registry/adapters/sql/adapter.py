"""The SQL adapter: its settings, their checks, and the course of one attempt."""

from collections.abc import Iterable, Mapping
from typing import Any

from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError

from reach_base import exact_json
from reach_base.deadline import Deadline
from reach_base.problems import InvalidInput, Problem
from reach_base.schemas import object_schema
from registry.adapters import jump_hosts
from registry.adapters.base import Adapter, Attempt, Config, Limits, Login, Reply
from registry.adapters.errors import NoAnswer, NotSent
from registry.adapters.sql import parameters, server_urls
from registry.adapters.sql.database import Account, Job
from registry.adapters.sql.pools import Pools
from registry.adapters.sql.statement import parse
from registry.adapters.sql.urls import database_at

DEFAULT_MAX_ROWS = 1000
# Work stops this much before the deadline, leaving time to commit or to hear that the database gave up.
MARGIN_SHARE = 0.1
MAX_MARGIN_SECONDS = 0.5

_URL = {
    "type": "string",
    "maxLength": 2000,
    "title": "Database URL",
    "description": "postgresql://user@host/name, mysql://user@host/name (MariaDB too) or sqlite:////path/to/file.db. "
    "The password goes in a credential.",
}
_STATEMENT = {
    "type": "string",
    "maxLength": 100_000,
    "title": "Statement",
    "description": "One SQL statement. Write :name for a parameter, and IN :name for a list.",
}
_MAX_ROWS = {
    "type": "integer",
    "minimum": 1,
    "default": DEFAULT_MAX_ROWS,
    "title": "Row limit",
    "description": "The most rows to return. The reply says when there were more.",
}
_USERNAME = {
    "type": "string",
    "minLength": 1,
    "title": "User name",
    "description": "The database user. Leave it out to use the one in the service's URL.",
}


class SqlAdapter(Adapter):
    name = "sql"
    description = "One SQL statement with bound parameters, on PostgreSQL, MySQL, MariaDB or SQLite."
    service_schema = object_schema({"url": _URL, **jump_hosts.SETTINGS}, "url")
    endpoint_schema = object_schema({"statement": _STATEMENT, "max_rows": _MAX_ROWS}, "statement")
    credential_schemas = {"basic": object_schema({"username": _USERNAME}), **jump_hosts.CREDENTIALS}
    enforces_read_only = True

    def __init__(self, config: Config, limits: Limits) -> None:
        super().__init__(config, limits)
        self._database = database_at(config["url"])
        self._database.jump = self.jump = jump_hosts.JumpHost.of(config)
        self._unavailable = self._database.driver_problem()
        self._pools = Pools(self._database, limits.sql_connections)

    @classmethod
    def pool_size(cls, limits: Limits) -> int:
        return limits.sql_connections

    @classmethod
    def addresses(cls, config: Config) -> list[str]:
        database = database_at(config["url"])
        # Asking for less TLS could show the password to the network, so it must be given again.
        return [database.address() + server_urls.protection(database.url), *jump_hosts.addresses(config)]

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
        """Where nothing keeps a read from writing, an owner's statement could not be trusted as one."""
        return not database_at(config["url"]).enforces_read_only

    @classmethod
    def suggested_action(cls, endpoint: Config) -> str:
        try:
            return "read" if parse(endpoint["statement"]).only_selects else "write"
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
        if "jump_host" in config and not database.takes_jump_host:
            return [Problem("jump_host", "works only with PostgreSQL, MySQL and MariaDB")]
        cause = database.driver_problem()
        return [Problem("url", cause)] if cause else list(jump_hosts.service_problems(config))

    @classmethod
    def check_endpoint(cls, endpoint: Config, input_schema: Config) -> Iterable[Problem]:
        try:
            return list(parameters.declaration_problems(parse(endpoint["statement"]), input_schema))
        except InvalidInput as error:
            return error.problems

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
    def check_params(cls, endpoint: Config, params: Mapping[str, Any]) -> Iterable[Problem]:
        return list(dict.fromkeys(parameters.value_problems(parse(endpoint["statement"]), params)))

    def execute(self, attempt: Attempt) -> Reply:
        if self._unavailable:
            raise NotSent(f"The database {self._unavailable}.", code="adapter_unavailable", transient=False)
        margin = min(MAX_MARGIN_SECONDS, attempt.deadline.remaining() * MARGIN_SHARE)
        job = Job(
            statement=parse(attempt.endpoint["statement"]),
            params=attempt.params,
            read_only=attempt.read_only,
            max_rows=int(attempt.endpoint.get("max_rows", DEFAULT_MAX_ROWS)),
            reply_bytes=self.limits.reply_bytes,
            deadline=Deadline(attempt.deadline.at - margin, attempt.deadline.connect_by),
        )
        with self._pools.connection(self._account(attempt.login), job.deadline) as connection:
            try:
                reply = self._database.run(connection, job)
            except DBAPIError as error:
                # SQLAlchemy's own text quotes the statement, so only the driver's error goes on.
                raise self._database.explain(error.orig) from None
            except self._database.driver_error as error:
                raise self._database.explain(error) from None
            if not job.read_only:
                self._commit(connection)
            return reply

    def probe(self, login: Login | None, deadline: Deadline, path: str | None = None) -> None:
        self.execute(Attempt({"statement": self._database.probe}, {}, deadline, read_only=True, login=login))

    def close(self) -> None:
        self._pools.close()
        if self.jump:
            self.jump.close()

    def _account(self, login: Login | None) -> Account:
        if login is None:
            return Account(self._database.url.username, None)
        return Account(login.config.get("username", self._database.url.username), login.secret)

    def _commit(self, connection: Connection) -> None:
        try:
            self._database.commit(connection)
        except DBAPIError as error:
            if self._database.refused_commit(error.orig):
                raise self._database.explain(error.orig) from None
            raise NoAnswer(f"The database did not confirm the commit: {error.orig}") from None
