"""Any other database that SQLAlchemy can load. It cannot be kept read-only, so only `reach apply` may set it up."""

from collections.abc import Iterator
from datetime import date, time
from decimal import Decimal
from functools import lru_cache
from typing import Any

from sqlalchemy import URL, Connection, Engine, NullPool, create_engine, text
from sqlalchemy.exc import DataError, IntegrityError, NoSuchModuleError, SQLAlchemyError

from reach_base.addresses import host_problem
from reach_base.deadline import Deadline
from registry.adapters import errors, payloads
from registry.adapters.base import Reply
from registry.adapters.sql import database, values
from registry.adapters.sql.database import NO_PASSWORD, Account, Database, Query, not_a_query, permanent_failure
from registry.adapters.sql.statement import Bind, Statement


class GenericDatabase(Database):
    driver_error = SQLAlchemyError
    enforces_read_only = False

    def __init__(self, url: URL) -> None:
        super().__init__(url)
        self._engine_for = lru_cache(maxsize=16)(self._new_engine)
        self.probe = "SELECT 1 FROM DUAL" if url.get_backend_name() == "oracle" else "SELECT 1"

    def url_problems(self) -> Iterator[str]:
        if self.url.host and (problem := host_problem(self.url.host)):
            yield problem
        if any("pwd=" in str(value).lower() or "password=" in str(value).lower() for value in self.url.query.values()):
            yield NO_PASSWORD

    def driver_problem(self) -> str | None:
        try:
            dialect = self.url.get_dialect()
            if dialect.is_async:
                return "names an asynchronous driver, which cannot be used"
            dialect.import_dbapi()
        except (NoSuchModuleError, ValueError):
            return "must start with postgresql://, mysql://, mariadb://, sqlite:// or an installed SQLAlchemy dialect"
        except ImportError as error:
            return f"needs a driver that is not installed: {error}"
        return None

    def address(self) -> str:
        # Any part of it may decide where the password goes.
        return self.url.render_as_string()

    def connect(self, account: Account, deadline: Deadline) -> Any:
        if self.url.host:
            database.look_up(self.url.host, self.url.port or 0, deadline)
        try:
            return self._engine_for(account).connect()
        except Exception as error:
            raise errors.NotSent(f"Could not connect to the database: {getattr(error, 'orig', error)}") from None

    def _new_engine(self, account: Account) -> Engine:
        url = self.url.set(username=account.username, password=account.password)
        return create_engine(url, poolclass=NullPool, hide_parameters=True)

    def run(self, connection: Connection, query: Query) -> Reply:
        if query.read_only and query.statement.visibly_writes:
            # It would be rolled back, and yet return its rows as if it had been done.
            raise permanent_failure("read_only_violation", "The statement changes data, so it cannot be a read.")
        sql, arguments = _bound(query)
        query.require_time()
        try:
            with connection.execute(text(sql), arguments) as result:
                if result.returns_rows:
                    reply = values.collect(list(result.keys()), ([*map(_loaded, row)] for row in result), query)
                elif query.read_only:
                    raise not_a_query()
                else:
                    reply = Reply({"rows_affected": result.rowcount if result.rowcount >= 0 else None})
            query.require_time()
        except (IntegrityError, DataError) as error:
            raise errors.BusinessRefusal(str(error.orig).partition("\n")[0]) from None
        except errors.AdapterError as error:
            if query.read_only:
                raise
            message = f"The write was not committed ({error.code}), but not every database can undo one."
            raise errors.ServiceFault(message, code=error.code, transient=False) from None
        return reply

    def reset(self, connection: Connection) -> bool:
        # Some drivers commit when they are closed.
        connection.rollback()
        return False

    def explain(self, error: Any) -> errors.AdapterError:
        # SQLAlchemy's own text quotes the statement, so only the driver's error is passed on.
        return errors.ServiceFault(str(getattr(error, "orig", error)).partition("\n")[0])


def _bound(query: Query) -> tuple[str, dict[str, Any]]:
    arguments: dict[str, Any] = {}

    def place(_bind: Bind, value: Any, _index: int | None) -> str:
        arguments[name := f"p{len(arguments)}"] = values.for_driver(value)
        return f":{name}"

    # To `text`, any other colon could start a parameter.
    parts = tuple(part.replace(":", r"\:") if isinstance(part, str) else part for part in query.statement.parts)
    empty_lists = {name: f"{name} (SELECT NULL WHERE 1 = 0)" for name in ("IN", "NOT IN")}
    return Statement(parts).render(query.params, place, empty_lists), arguments


def _loaded(value: Any) -> Any:
    match value:
        case None | int() | str():
            return value
        case float() | Decimal():
            return values.number(str(value))
        case bytes() | bytearray() | memoryview():
            return payloads.blob(bytes(value))
        case date() | time():
            return value.isoformat()
        case list() | tuple():
            return [*map(_loaded, value)]
        case dict():
            return {str(name): _loaded(item) for name, item in value.items()}
    return str(value)
