"""A server named by a URL that is not HTTP's, and what it means when no connection to it comes about."""

import socket
import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from urllib.parse import unquote, urlsplit

from reach_base import exact_json, sockets
from reach_base.addresses import AddressRefused, url_problem
from reach_base.deadline import Deadline
from reach_base.http.connection import CONNECT_SECONDS
from reach_base.http.tls import ca_cert_problem
from reach_base.phases import phase
from reach_base.problems import InvalidInput, Problem
from registry.adapters.base import Config, Login
from registry.adapters.errors import NotSent

_MARGIN_SECONDS = 0.2


@dataclass(frozen=True)
class Server:
    scheme: str
    host: str
    port: int
    path: str = ""

    @classmethod
    def at(cls, url: str, ports: Mapping[str, int], field: str = "url") -> "Server":
        """`ports` has each allowed scheme with its usual port. Raises `InvalidInput`."""
        scheme, _, rest = url.partition("://")
        if scheme not in ports:
            raise InvalidInput(Problem(field, f"must start with {' or '.join(f'{each}://' for each in ports)}"))
        if problem := url_problem(f"http://{rest}"):
            raise InvalidInput(Problem(field, problem))
        if "?" in rest or "#" in rest:
            raise InvalidInput(Problem(field, "must not have a query or a fragment"))
        parts = urlsplit(url)
        return cls(scheme, str(parts.hostname), parts.port or ports[scheme], unquote(parts.path))

    @property
    def authority(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def __str__(self) -> str:
        return f"{self.scheme}://{self.authority}"

    def connect(self, deadline: Deadline) -> socket.socket:
        """Raises `NotSent`."""
        with phase("connect"), self.connecting(deadline):
            return sockets.connect(self.host, self.port, deadline.for_connecting().within(CONNECT_SECONDS))

    def secure(self, connected: socket.socket, config: Config) -> ssl.SSLSocket:
        context = sockets.tls_context(config.get("ca_cert", ""))
        return context.wrap_socket(connected, server_hostname=self.host.rstrip("."))

    @contextmanager
    def connecting(self, deadline: Deadline) -> Iterator[None]:
        """For all that comes before the request: the lookup, TCP, TLS and the greeting."""
        failed = f"Could not connect to {self.authority}"
        try:
            yield
        except AddressRefused as error:
            raise NotSent(f"{failed}: {error}.", code="address_refused", transient=False) from None
        except ssl.SSLCertVerificationError as error:
            cause = f"its certificate is not trusted ({error.verify_message})"
            raise NotSent(f"{failed}: {cause}.", transient=False) from None
        except (OSError, EOFError) as error:
            if isinstance(error, TimeoutError) or deadline.for_connecting().passed():
                raise NotSent(f"{failed} in time.", code="timeout") from None
            raise NotSent(f"{failed}: {cause_of(error)}.") from None


def with_margin(deadline: Deadline) -> Deadline:
    """For an adapter that is abandoned at the deadline: stopping sooner leaves time to say how far it got."""
    return Deadline(deadline.at - min(_MARGIN_SECONDS, deadline.remaining() / 10), deadline.connect_by)


def cause_of(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error) or "the connection was closed"


def ca_cert_problems(config: Config) -> list[Problem]:
    problem = "ca_cert" in config and ca_cert_problem(config["ca_cert"])
    return [Problem("ca_cert", problem)] if problem else []


def login_problems(login: Login) -> list[Problem]:
    """These protocols end a name or a password at a NUL or a line break."""
    fields = {"secret": login.secret, **{f"config.{name}": value for name, value in login.config.items()}}
    broken = [name for name, value in fields.items() if "\r" in str(value) or "\n" in str(value)]
    return exact_json.value_problems(fields) + [Problem(name, "must be a single line") for name in broken]
