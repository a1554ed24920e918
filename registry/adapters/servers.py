"""What adapters share that reach a server themselves: parsing its URL, connecting, or starting it as a program."""

import os
import signal
import socket
import ssl
import subprocess
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote, urlsplit

from reach_base import exact_json, sockets
from reach_base.addresses import AddressRefused, url_problem
from reach_base.deadline import Deadline
from reach_base.http.connection import CONNECT_SECONDS
from reach_base.http.tls import ca_cert_problem
from reach_base.phases import phase
from reach_base.problems import Problem
from registry.adapters import errors, placeholders
from registry.adapters.base import AdapterSettings, Config, Login
from registry.adapters.fields import USER_AND_PASSWORD

_MARGIN_SECONDS = 0.2


@dataclass(frozen=True)
class Server:
    """A host and port, from a URL that is not HTTP's."""

    scheme: str
    host: str
    port: int
    path: str = ""

    @classmethod
    def at(cls, url: str, ports: Mapping[str, int], field: str = "url") -> "Server":
        """Parse a URL. `ports` maps each allowed scheme to its default port. Raises `InvalidInput`."""
        scheme, _, rest = url.partition("://")
        if scheme not in ports:
            raise placeholders.invalid_field(field, f"must start with {' or '.join(f'{each}://' for each in ports)}")
        if problem := url_problem(f"http://{rest}"):
            raise placeholders.invalid_field(field, problem)
        if "?" in rest or "#" in rest:
            raise placeholders.invalid_field(field, "must not have a query or a fragment")
        parts = urlsplit(url)
        return cls(scheme, str(parts.hostname), parts.port or ports[scheme], unquote(parts.path))

    @property
    def authority(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def __str__(self) -> str:
        return f"{self.scheme}://{self.authority}"

    def connect(self, deadline: Deadline) -> socket.socket:
        """Open a TCP connection under the address rule. Raises `NotSent`."""
        with phase("connect"), self.connecting(deadline):
            return sockets.connect(self.host, self.port, deadline.for_connecting().within(CONNECT_SECONDS))

    def secure(self, connected: socket.socket, config: Config) -> ssl.SSLSocket:
        context = sockets.tls_context(config.get("ca_cert", ""))
        return context.wrap_socket(connected, server_hostname=self.host.rstrip("."))

    @contextmanager
    def connecting(self, deadline: Deadline) -> Iterator[None]:
        """Raise `NotSent` for a failure before the request: in the lookup, TCP, TLS or the greeting."""
        failed = f"Could not connect to {self.authority}"
        try:
            yield
        except AddressRefused as error:
            raise errors.NotSent(f"{failed}: {error}.", code="address_refused", transient=False) from None
        except ssl.SSLCertVerificationError as error:
            cause = f"its certificate is not trusted ({error.verify_message})"
            raise errors.NotSent(f"{failed}: {cause}.", transient=False) from None
        except (OSError, EOFError) as error:
            if isinstance(error, TimeoutError) or deadline.for_connecting().passed():
                raise errors.NotSent(f"{failed} in time.", code="timeout") from None
            raise errors.NotSent(f"{failed}: {cause_of(error)}.") from None


class ServerSettings(AdapterSettings):
    """The settings of a protocol that authenticates with a plain user name and password."""

    credential_schemas = {"basic": USER_AND_PASSWORD}

    @classmethod
    def check_login(cls, login: Login) -> Iterable[Problem]:
        """Refuse a NUL or a line break, at which these protocols would end a name or a password."""
        fields = {"secret": login.secret, **{f"config.{name}": value for name, value in login.config.items()}}
        broken = [name for name, value in fields.items() if "\r" in str(value) or "\n" in str(value)]
        return exact_json.value_problems(fields) + [Problem(name, "must be a single line") for name in broken]


class SharedConnection:
    """Counts the calls on a connection, and closes it once it is retired and the last of them has left."""

    def __init__(self, close: Callable[[], object], users: int = 0) -> None:
        self.retired = False
        self._close, self._users = close, users
        self._lock = threading.Lock()

    def join(self) -> bool:
        """Start using it. False if it is retired; otherwise `leave` must follow."""
        with self._lock:
            self._users += not self.retired
            return not self.retired

    def leave(self) -> None:
        with self._lock:
            self._users -= 1
            is_last = self.retired and not self._users
        if is_last:
            self._close()

    def retire(self) -> None:
        """Take no new calls."""
        with self._lock:
            is_idle, self.retired = not (self.retired or self._users), True
        if is_idle:
            self._close()


def watched(connected: socket.socket, deadline: Deadline, cleanup: ExitStack) -> socket.socket:
    """Have `cleanup` close the socket, and cut it off if the deadline comes first."""
    cleanup.enter_context(connected)
    cleanup.enter_context(sockets.cut_off_at(deadline, connected))
    return connected


def with_margin(deadline: Deadline) -> Deadline:
    """Return a slightly earlier deadline, so that an adapter can report how far it got before it is abandoned."""
    return Deadline(deadline.at - min(_MARGIN_SECONDS, deadline.remaining() / 10), deadline.connect_by)


@contextmanager
def acquired(lock: "threading.Lock | threading.Semaphore", deadline: Deadline, late: errors.NotSent) -> Iterator[None]:
    """Hold a lock, or raise `late` if it is not free by the deadline."""
    if not lock.acquire(timeout=deadline.remaining()):
        raise late
    try:
        yield
    finally:
        lock.release()


def start_timer(seconds: float, work: Callable[..., object], *arguments: object) -> threading.Timer:
    """Start a timer that does not keep the process from exiting."""
    timer = threading.Timer(seconds, work, arguments)
    timer.daemon = True
    timer.start()
    return timer


def cause_of(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error) or "the connection was closed"


def ca_cert_problems(config: Config) -> list[Problem]:
    return placeholders.field_problems(config, ca_cert=ca_cert_problem)


def start_program(command: list[str], cwd: str, env: Mapping[str, str], bufsize: int = -1) -> subprocess.Popen[bytes]:
    """Start a program with pipes, in a process group of its own. Raises `NotSent`."""
    pipes: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    try:
        return subprocess.Popen(command, bufsize, cwd=cwd, env=env, start_new_session=True, **pipes)
    except OSError as error:
        raise errors.NotSent(f"Could not start {command[0]} in {cwd}: {error.strerror}.") from None


def kill_program(process: subprocess.Popen[bytes]) -> None:
    """Kill a program, with every process that it started."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
