"""Opens an AMQP connection for one attempt, and translates the broker's errors.

Connections are not pooled: when one ends, the broker requeues every message that was not acknowledged on it.
"""

import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import amqp
from amqp import sasl
from amqp.exceptions import AMQPError
from amqp.transport import TCPTransport

from reach_base import sockets
from reach_base.deadline import Deadline
from registry.adapters import errors, servers
from registry.adapters.base import Config, Login

PORTS = {"amqp": 5672, "amqps": 5671}
_LOGIN_REFUSALS = (403, 530)
# Access refused, not found, locked, and a precondition such as the size of a message.
_REFUSALS = (403, 404, 405, 406)
_CLOSE_SECONDS = 1


class Overflow(Exception):
    """More came than the reply may hold."""


class _Transport(TCPTransport):
    """The library's transport over our own socket, with a limit on the bytes that it reads."""

    def __init__(self, connected: socket.socket, limit: int) -> None:
        super().__init__("unused")
        self.sock, self.bytes_left = connected, limit

    def _connect(self, *_: Any) -> None:
        pass

    def _set_socket_options(self, _settings: Any) -> None:
        """The library's own would drop a connection whose peer reads nothing for one second."""

    def _read(self, count: int, *arguments: Any) -> bytes:
        self.bytes_left -= count
        if self.bytes_left < 0:
            raise Overflow
        return super()._read(count, *arguments)  # type: ignore[misc]


class _Connection(amqp.Connection):
    # With `connection.blocked`, the library polls before each publish in a way that TLS takes for an error.
    negotiate_capabilities = {"consumer_cancel_notify": True, "authentication_failure_close": True}
    # The base class has it, and its type stubs lack it.
    server_properties: dict[str, Any]

    def __init__(self, transport: _Transport, **options: Any) -> None:
        super().__init__(client_properties={"connection_name": "agent-reach"}, **options)
        self._given_transport = transport

    def Transport(self, *_: Any, **__: Any) -> _Transport:
        return self._given_transport


class Session:
    def __init__(self, connection: _Connection, deadline: Deadline) -> None:
        self.connection, self.deadline = connection, deadline
        # The published type stubs lack much of it.
        self.channel: Any = connection.channel()
        self.channel.auto_decode = False
        # Set just before the step that changes something, and once the broker has confirmed it.
        self.sent = self.confirmed = False

    def allow(self, size: int) -> None:
        """Set how many more bytes may be read."""
        self.connection.transport.bytes_left = size


@contextmanager
def session(config: Config, login: Login | None, deadline: Deadline, limit: int) -> Iterator[Session]:
    """Open a session, and raise the library's errors within it as subclasses of `AdapterError`."""
    if login is None:
        # The library would try guest/guest, or the host's Kerberos ticket.
        raise errors.AuthenticationRefused("The broker needs a credential with a user name and password.")
    server = servers.Server.at(config["url"], PORTS)
    with ExitStack() as cleanup:
        connected = servers.watched(server.connect(deadline), deadline, cleanup)
        with server.connecting(deadline):
            if server.scheme == "amqps":
                connected = cleanup.enter_context(server.secure(connected, config))
            opened = _open(server, _Transport(connected, limit), login, deadline)
        try:
            yield opened
        except (AMQPError, OSError) as error:
            raise _failure(error, opened) from None
        finally:
            closing = deadline.within(min(_CLOSE_SECONDS, deadline.remaining() / 2))
            # The broker logs a warning for each client that leaves without a goodbye.
            with suppress(AMQPError, OSError, Overflow), sockets.cut_off_at(closing, connected):
                opened.connection.close()


def _open(server: servers.Server, transport: _Transport, login: Login, deadline: Deadline) -> Session:
    authentication = sasl.PLAIN(login.config["username"], login.secret)
    connection = _Connection(transport, authentication=authentication, virtual_host=server.path[1:] or "/")
    try:
        connection.connect()
        return Session(connection, deadline)
    except Overflow:
        raise errors.NotSent(f"{server.authority} does not speak AMQP 0-9-1.", transient=False) from None
    except AMQPError as error:
        if error.reply_code in _LOGIN_REFUSALS:
            cause = f"The broker refused the login: {error.reply_text}"
            raise errors.AuthenticationRefused(cause, status=error.reply_code) from None
        raise errors.NotSent(f"Could not connect to {server.authority}: {error}") from None


def _failure(error: Exception, opened: Session) -> errors.AdapterError:
    if isinstance(error, AMQPError) and error.reply_code in _REFUSALS and not opened.confirmed:
        return errors.BusinessRefusal(f"The broker refused: {error.reply_text}", status=error.reply_code)
    kind = errors.NoAnswer if opened.sent else errors.NotSent
    if opened.deadline.passed():
        what = "The broker took the request, and no reply came" if opened.confirmed else "The broker did not answer"
        return kind(f"{what} in time.", code="timeout")
    return kind(f"The connection to the broker broke: {servers.cause_of(error)}.")
