"""Opens a connection to a service: to checked addresses only, or by way of a proxy or a jump host.

Opening is a step of its own, before any byte of a request, which is how "not sent" is known for sure.
"""

import asyncio
import base64
import os
import re
import socket
import ssl
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from http import HTTPStatus

from reach_base import event_loop
from reach_base.addresses import AddressRefused, Privacy, privacy_of, resolve
from reach_base.deadline import Deadline
from reach_base.http.messages import Origin, RequestNotSent
from reach_base.http.stream import DeadlineStream
from reach_base.http.tls import ClientCertificate, tls_context

# For TCP, tunnel and TLS together. It allows two lost packets, and leaves a call time to try again.
CONNECT_SECONDS = 5
MAX_HEAD_BYTES = 100 * 1024

Dial = Callable[[str, int, Deadline], socket.socket]
# Gives the user name and password for a proxy. It may wait, as for a file, and raises `RequestNotSent`.
ProxyLogin = Callable[[Deadline], tuple[str, str]]

# The loop's timers count whole milliseconds, and must not end a wait before its deadline has passed.
_TIMER_SLACK_SECONDS = 0.002
_CERTIFICATE_ALERT = re.compile("ALERT_(.*CERTIFICATE|UNKNOWN_CA)")
_PROXY_REPLY = re.compile(rb"HTTP/1\.\d (\d{3})\b.*?\n\r?\n", re.DOTALL)


@dataclass(frozen=True)
class Route:
    """Where connections go, and how they are secured."""

    origin: Origin
    proxy: Origin | None
    ca_cert: str | None
    # Makes the connection, where that is not for this machine to do. It blocks, and raises `RequestNotSent`.
    dial: Dial | None = None
    proxy_login: ProxyLogin | None = None
    # For an origin that a redirect named: the privacy of the address that sent the redirect.
    most_private: Privacy | None = None

    def check_privacy(self, *hosts: str) -> None:
        """Raises `AddressRefused`."""
        if self.most_private is not None and max(map(privacy_of, hosts)) > self.most_private:
            raise AddressRefused("its address is more private than the one that sent the redirect")

    async def proxy_headers(self, deadline: Deadline) -> dict[str, str]:
        """The headers for the proxy alone: on the request for a tunnel, or else on each that it forwards."""
        if not (self.proxy and self.proxy_login):
            return {}
        login = await event_loop.inline_or_thread(self.proxy_login, deadline)
        return {"Proxy-Authorization": f"Basic {basic_token(*login)}"}


def fixed_login(username: str, password: str) -> ProxyLogin | None:
    return (lambda _deadline: (username, password)) if username and password else None


def basic_token(username: str, password: str) -> str:
    return base64.b64encode(f"{username}:{password}".encode()).decode()


def proxy_login_problem(text: str, *, is_username: bool = False) -> str | None:
    if is_username and ":" in text:
        return "must not contain a colon, which is what ends it"
    return None if text.isprintable() else "must not contain line breaks or control characters"


def loop_time(deadline: Deadline) -> float:
    """The deadline on the running loop's clock, for `asyncio.timeout_at`. Raises `TimeoutError` if it has passed."""
    if seconds := deadline.remaining():
        return asyncio.get_running_loop().time() + seconds + _TIMER_SLACK_SECONDS
    raise TimeoutError


async def open_socket(route: Route, deadline: Deadline) -> tuple[socket.socket, Deadline]:
    """A socket that is ready for TLS or a request, and the deadline for TLS. Call it inside `connecting`."""
    peer = route.proxy or route.origin
    route.check_privacy(route.origin.host)
    if route.dial:
        connected = await event_loop.in_thread(route.dial, peer.host, peer.port, deadline)
        connected.setblocking(False)
        deadline = deadline.within(CONNECT_SECONDS)
    else:
        addresses = await event_loop.inline_or_thread(resolve, peer.host, peer.port, deadline)
        if not route.proxy:
            route.check_privacy(*addresses)
        deadline = deadline.within(CONNECT_SECONDS)
        connected = await _connect(addresses, peer.port, deadline)
    if route.proxy and route.origin.scheme == "https":
        with ExitStack() as on_failure:
            on_failure.enter_context(connected)
            async with asyncio.timeout_at(loop_time(deadline)):
                await _tunnel(connected, route.origin, await route.proxy_headers(deadline))
            on_failure.pop_all()
    return connected, deadline


def open_stream(route: Route, deadline: Deadline, certificate: ClientCertificate | None) -> DeadlineStream:
    """A blocking connection, for a protocol that only starts as HTTP. Raises `RequestNotSent`."""
    with connecting(route), ExitStack() as on_failure:
        stream = DeadlineStream(*event_loop.run(open_socket(route, deadline)))
        on_failure.callback(stream.close)
        if route.origin.scheme == "https":
            stream.secure(tls_context(route.ca_cert, certificate), route.origin.host)
        on_failure.pop_all()
        return stream


@contextmanager
def connecting(route: Route) -> Iterator[None]:
    """Turns each failure to connect into `RequestNotSent`."""
    failed = f"Could not connect to {route.origin.authority}"
    failed += f" through the proxy {route.proxy.authority}" if route.proxy else ""
    try:
        yield
    except AddressRefused as error:
        raise RequestNotSent(f"{failed}: {error}.", permanent=True) from None
    except TimeoutError:
        raise RequestNotSent(f"{failed} in time.", timed_out=True) from None
    except ssl.SSLCertVerificationError as error:
        cause = f"its certificate is not trusted ({error.verify_message})"
        raise RequestNotSent(f"{failed}: {cause}.", permanent=True) from None
    except OSError as error:
        refused = refuses_certificate(error)
        cause = f"it wants another client certificate ({cause_of(error)})" if refused else cause_of(error)
        raise RequestNotSent(f"{failed}: {cause}.", permanent=refused) from None


def proxy_refusal(status: int) -> RequestNotSent:
    passing = status >= 500 or status in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
    cause = ": its login is missing or wrong" if status == HTTPStatus.PROXY_AUTHENTICATION_REQUIRED else ""
    return RequestNotSent(f"The proxy refused the connection with HTTP {status}{cause}.", permanent=not passing)


def refuses_certificate(error: OSError) -> bool:
    return isinstance(error, ssl.SSLError) and bool(_CERTIFICATE_ALERT.search(cause_of(error)))


def cause_of(error: OSError) -> str:
    if isinstance(error, ssl.SSLError):
        return f"TLS failed: {getattr(error, 'reason', None) or 'connection closed'}"
    if error.errno and error.errno > 0:
        return os.strerror(error.errno)
    return error.strerror or "connection closed"


async def _connect(addresses: list[str], port: int, deadline: Deadline) -> socket.socket:
    address, *others = addresses
    try:
        with ExitStack() as on_failure:
            connected = on_failure.enter_context(socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET))
            connected.setblocking(False)
            connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            # An address that never answers must leave time for the others.
            async with asyncio.timeout_at(loop_time(deadline.within(deadline.remaining() / len(addresses)))):
                await asyncio.get_running_loop().sock_connect(connected, (address, port))
            on_failure.pop_all()
            return connected
    except OSError:
        if not others:
            raise
    return await _connect(others, port, deadline)


async def _tunnel(proxy: socket.socket, origin: Origin, headers: dict[str, str]) -> None:
    loop, target = asyncio.get_running_loop(), origin.host_and_port
    lines = "".join(f"{name}: {value}\r\n" for name, value in {"Host": target, **headers}.items())
    await loop.sock_sendall(proxy, f"CONNECT {target} HTTP/1.1\r\n{lines}\r\n".encode())
    head = b""
    while not (reply := _PROXY_REPLY.match(head)):
        if len(head) > MAX_HEAD_BYTES or not (more := await loop.sock_recv(proxy, MAX_HEAD_BYTES)):
            raise OSError(None, "the proxy gave no valid HTTP reply")
        head += more
    if not 200 <= (status := int(reply[1])) < 300:
        raise proxy_refusal(status)
