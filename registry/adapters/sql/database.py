"""The interface that each kind of database implements, and the errors and URL checks that they share."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from sqlalchemy import URL

from reach_base.addresses import AddressRefused, host_problem, resolve
from reach_base.deadline import Deadline
from registry.adapters import errors, jump_hosts, servers
from registry.adapters.base import Params, Reply
from registry.adapters.sql.statement import Statement

# libpq reads a slash or an @ as a local socket, and a comma as a list of hosts.
_ONE_HOST = re.compile(r"[\w.-]+|[0-9A-Fa-f:.]+", re.ASCII)
_SYSTEM_ROOTS = ("sslrootcert", "system")
NO_PASSWORD = "must not contain a password; store it as a credential of type basic for this service"
FILE_OPTIONS = ("sslrootcert", "sslcert", "sslkey", "sslcrl")


@dataclass(frozen=True)
class Query:
    """One run of a statement, with its parameters and limits."""

    statement: Statement
    params: Params
    read_only: bool
    max_rows: int
    reply_bytes: int
    deadline: Deadline
    # Whether a caller wrote it, so that nobody has vouched for the time and memory that it takes.
    is_ad_hoc: bool = False

    def require_time(self) -> None:
        if self.deadline.passed():
            raise timed_out()

    def milliseconds_left(self) -> int:
        """Return the time left, or raise if there is none. Never zero, which databases read as no limit."""
        self.require_time()
        return max(1, int(self.deadline.remaining() * 1000))


@dataclass(frozen=True)
class Account:
    username: str | None
    password: str | None = field(repr=False)


class Database(ABC):
    """One service's database. Connections are in autocommit mode, and `run` opens the transaction."""

    driver_error: ClassVar[type[Exception]]
    enforces_read_only: ClassVar[bool] = True
    # sqlglot's name for its SQL, if it can be explored.
    dialect: ClassVar[str] = ""
    # A query that works whenever the database does.
    probe = "SELECT 1"

    def __init__(self, url: URL) -> None:
        self.url = url
        self.jump: jump_hosts.JumpHost | None = None

    @abstractmethod
    def url_problems(self) -> Iterable[str]:
        """Say what is wrong with the URL, without quoting it."""

    def driver_problem(self) -> str | None:
        """Say why this installation cannot use the database, if it cannot."""
        return None

    @abstractmethod
    def address(self) -> str: ...

    def touches_host(self) -> bool:
        return True

    @abstractmethod
    def connect(self, account: Account, deadline: Deadline) -> Any:
        """A new driver connection. Raises `NotSent` or `AuthenticationRefused`."""

    @abstractmethod
    def run(self, connection: Any, query: Query) -> Reply:
        """Begin a transaction and run the statement. A write that ended in time is left ready to commit."""

    def ping(self, connection: Any) -> None:  # noqa: B027
        """Raise the driver's error if an idle connection no longer works. Needed only if `reset` keeps connections."""

    def commit(self, connection: Any) -> None:
        """Commit what `run` has left ready."""
        connection.commit()

    @abstractmethod
    def reset(self, connection: Any) -> bool:
        """Roll back, and clear the session's state. False if the connection must be closed instead."""

    @abstractmethod
    def explain(self, error: Any) -> errors.AdapterError:
        """Translate a driver's error, given that nothing was committed."""

    def refused_commit(self, error: Any) -> bool:
        """Whether this driver error from COMMIT proves that nothing was committed."""
        return False


class ServerDatabase(Database):
    """A database on one host, whose URL takes only listed options. It can be reached through a jump host."""

    scheme: ClassVar[str]
    default_port: ClassVar[int]
    # Each with its choices, if it has any.
    options: ClassVar[Mapping[str, Collection[str]]]

    def url_problems(self) -> Iterator[str]:
        url = self.url
        if not url.host or not _ONE_HOST.fullmatch(url.host):
            yield "must name one host; local sockets and lists of hosts are not supported"
        elif problem := host_problem(url.host):
            yield problem
        if url.port is not None and not 0 < url.port < 65536:
            yield "must have a port from 1 to 65535"
        if not url.database:
            yield f"must name a database, as in {url.get_backend_name()}://user@host/name"
        if not url.query.keys() <= self.options.keys():
            yield f"has an option that is not allowed; the options are {', '.join(self.options)}"
        for name, choices in self.options.items():
            value = url.query.get(name)
            if isinstance(value, tuple):
                yield f"gives {name} twice"
            elif value and choices and value not in choices:
                yield f"must set {name} to one of {', '.join(choices)}"

    def address(self) -> str:
        return str(servers.Server(self.scheme, str(self.url.host).lower(), self.url.port or self.default_port))

    def touches_host(self) -> bool:
        return any(name in FILE_OPTIONS and (name, value) != _SYSTEM_ROOTS for name, value in self.url.query.items())


def timed_out() -> errors.RolledBack:
    return errors.RolledBack("The statement did not finish in time, and nothing was changed.", code="timeout")


def permanent_failure(code: str, message: str, status: str | None = None) -> errors.RolledBack:
    """Make the error for a rolled-back failure that a retry would not mend."""
    return errors.RolledBack(message, code=code, transient=False, status=status)


def not_a_query() -> errors.RolledBack:
    return permanent_failure("read_only_violation", "A read capability may only run a query that returns rows.")


def protection(url: URL) -> str:
    """Describe how much TLS the URL requires, as a suffix for its address."""
    mode = url.query.get("sslmode", "verify-full" if "sslrootcert" in url.query else "")
    return f" with sslmode {mode}" if mode in ("require", "verify-ca", "verify-full") else ""


def trusts_system(url: URL) -> bool:
    return _SYSTEM_ROOTS in url.query.items()


def require_user(account: Account) -> str:
    """Return the user's name, or raise: without one, a driver would use the gateway's own account."""
    if not account.username:
        raise errors.AuthenticationRefused("No database user is named. Give one in the credential or in the URL.")
    return account.username


def look_up(host: str, port: int, deadline: Deadline) -> list[str]:
    try:
        return resolve(host, port, deadline)
    except AddressRefused as error:
        raise errors.NotSent(str(error), code="address_refused", transient=False) from None
    except OSError as error:
        raise errors.NotSent(f"Could not look up {host}: {error}") from None
