"""What differs between databases, and the failures that they have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from sqlalchemy import URL, Connection

from reach_base.deadline import Deadline
from registry.adapters.base import Reply
from registry.adapters.errors import AdapterError, RolledBack
from registry.adapters.jump_hosts import JumpHost
from registry.adapters.sql.statement import Statement


@dataclass(frozen=True)
class Job:
    statement: Statement
    params: Mapping[str, Any]
    read_only: bool
    max_rows: int
    reply_bytes: int
    deadline: Deadline

    def require_time(self) -> None:
        if self.deadline.passed():
            raise timed_out()

    def milliseconds_left(self) -> int:
        """Never zero, which databases read as no limit."""
        self.require_time()
        return max(1, int(self.deadline.remaining() * 1000))


@dataclass(frozen=True)
class Account:
    username: str | None
    password: str | None = field(repr=False)


class Database(ABC):
    """One service's database. Connections are in autocommit mode, and `run` opens the transaction."""

    # The SQLAlchemy dialect and driver.
    driver: str
    driver_error: ClassVar[type[Exception]]
    engine_options: ClassVar[dict[str, Any]] = {"isolation_level": "AUTOCOMMIT"}
    enforces_read_only: ClassVar[bool] = True
    # A query that works whenever the database does.
    probe = "SELECT 1"

    takes_jump_host: ClassVar[bool] = False

    def __init__(self, url: URL) -> None:
        self.url = url
        self.jump: JumpHost | None = None

    @abstractmethod
    def url_problems(self) -> Iterable[str]:
        """Worded to follow the field's name, and never quoting the URL."""

    def driver_problem(self) -> str | None:
        """Why this installation cannot speak to it."""
        return None

    @abstractmethod
    def address(self) -> str: ...

    @abstractmethod
    def touches_host(self) -> bool: ...

    @abstractmethod
    def connect(self, account: Account, deadline: Deadline) -> Any:
        """A new driver connection. Raises `NotSent` or `AuthenticationRefused`."""

    @abstractmethod
    def run(self, connection: Connection, job: Job) -> Reply:
        """Begin a transaction and run the statement. A write that ended in time is left ready to commit."""

    def commit(self, connection: Connection) -> None:
        connection.exec_driver_sql("COMMIT")

    @abstractmethod
    def reset(self, connection: Connection) -> bool:
        """Undo what is uncommitted and forget the call. False if the connection must be closed instead."""

    @abstractmethod
    def explain(self, error: Any) -> AdapterError:
        """What a driver error means, given that nothing was committed."""

    @abstractmethod
    def refused_commit(self, error: Any) -> bool:
        """Whether this driver error from COMMIT proves that nothing was committed."""


def timed_out() -> RolledBack:
    return RolledBack("The statement did not finish in time, and nothing was changed.", code="timeout")


def lasting_failure(code: str, message: str, status: str | None = None) -> RolledBack:
    """A failure that repeating cannot cure."""
    return RolledBack(message, code=code, transient=False, status=status)


def not_a_query() -> RolledBack:
    return lasting_failure("read_only_violation", "A read capability may only run a query that returns rows.")
