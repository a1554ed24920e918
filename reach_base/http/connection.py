"""One connection. Opening and exchanging are separate steps, which is how "not sent" is known for sure."""

import re
import socket
import ssl
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from http import HTTPStatus

import h11

from reach_base import __version__
from reach_base.addresses import AddressRefused, resolve
from reach_base.deadline import Deadline
from reach_base.http.bodies import read_body
from reach_base.http.client_certificates import ClientCertificate
from reach_base.http.errors import ReplyMissing, RequestNotSent, TransportError
from reach_base.http.messages import Origin, Request, Response
from reach_base.http.stream import DeadlineStream
from reach_base.http.tls import tls_context
from reach_base.http.wire import Wire
from reach_base.phases import phase

# For TCP, tunnel and TLS together. It allows two lost packets, and leaves a call time to try again.
CONNECT_SECONDS = 5

Dial = Callable[[str, int, Deadline], socket.socket]

_DEFAULT_HEADERS = {"User-Agent": f"agent-reach/{__version__}", "Accept-Encoding": "gzip"}
_CERTIFICATE_ALERT = re.compile("ALERT_(.*CERTIFICATE|UNKNOWN_CA)")


@dataclass(frozen=True)
class Route:
    """Where connections go, and how they are secured."""

    origin: Origin
    proxy: Origin | None
    ca_cert: str | None
    # Makes the connection, where that is not for this machine to do. Raises `RequestNotSent`.
    dial: Dial | None = None


class Connection:
    def __init__(self, route: Route, deadline: Deadline, certificate: ClientCertificate | None) -> None:
        """Connect, or raise `RequestNotSent`."""
        origin = route.origin
        self._stream = open_stream(route, deadline, certificate)
        self._wire = Wire(self._stream)
        self._authority = origin.authority
        # A proxy that forwards, and does not tunnel, is given the whole URL.
        self._forward_to = str(origin) if route.proxy and origin.scheme == "http" else ""
        self._used = False
        self._last_used = time.monotonic()

    def exchange(self, request: Request, deadline: Deadline, reply_bytes: int) -> Response:
        self._stream.begin(deadline)
        self._used = True
        status = None
        try:
            head = self._wire.ask(
                request.method, self._forward_to + request.target, self._headers(request), request.body
            )
            status = head.status_code
            if self._forward_to and status == HTTPStatus.PROXY_AUTHENTICATION_REQUIRED:
                raise _proxy_refusal(status)
            lines = [(name.decode().lower(), value.decode("latin-1")) for name, value in head.headers.raw_items()]
            headers = dict(lines)
            # A Link header may be split over lines, and means what they do together.
            if "link" in headers:
                headers["link"] = ", ".join(value for name, value in lines if name == "link")
            with phase("transfer"):
                body = read_body(self._wire.body(), status, headers, reply_bytes, request.enough)
            return Response(status, headers, body, tuple(value for name, value in lines if name == "set-cookie"))
        except (OSError, ValueError, h11.ProtocolError) as error:
            # The cause is dropped, as the parser's messages quote header values.
            raise self._failure(error, status) from None
        finally:
            self._last_used = time.monotonic()

    def finished_cleanly(self) -> bool:
        return not self._used or self._wire.can_ask_again()

    def idle_seconds(self) -> float:
        return time.monotonic() - self._last_used

    def hung_up(self) -> bool:
        """Between exchanges, all there can be to read is the peer's goodbye."""
        return self._stream.readable()

    def close(self) -> None:
        self._stream.close()

    def _headers(self, request: Request) -> dict[str, str]:
        given = {name.lower() for name in request.headers}
        headers = {"Host": self._authority}
        headers |= {name: value for name, value in _DEFAULT_HEADERS.items() if name.lower() not in given}
        headers |= request.headers
        if request.body is not None:
            headers["Content-Length"] = str(len(request.body))
        return headers

    def _failure(self, error: Exception, status: int | None) -> TransportError:
        timed_out = isinstance(error, TimeoutError)
        if not self._stream.written:
            if timed_out:
                return RequestNotSent("The time ran out before the request was sent.", timed_out=True)
            return RequestNotSent("The request's path or headers are not valid HTTP.", permanent=True)
        # In TLS 1.3 a client has begun to send before it hears that the handshake was refused.
        if not status and isinstance(error, OSError) and _refuses_certificate(error):
            return RequestNotSent(
                f"{self._authority} wants another client certificate ({_cause(error)}).", permanent=True
            )
        if timed_out:
            what = "did not finish its reply in time" if status else "did not answer in time"
        elif isinstance(error, OSError):
            what = f"broke the connection ({_cause(error)})"
        else:
            what = "sent an incomplete reply" if status else "gave no valid HTTP reply"
        return ReplyMissing(f"{self._authority} {what}.", timed_out=timed_out, status=status)


def open_stream(route: Route, deadline: Deadline, certificate: ClientCertificate | None) -> DeadlineStream:
    peer = route.proxy or route.origin
    failed = f"Could not connect to {route.origin.authority}"
    failed += f" through the proxy {peer.authority}" if route.proxy else ""
    try:
        with ExitStack() as on_failure:
            if route.dial:
                stream = DeadlineStream(route.dial(peer.host, peer.port, deadline), deadline.within(CONNECT_SECONDS))
            else:
                addresses = resolve(peer.host, peer.port, deadline)
                stream = DeadlineStream.connect(addresses, peer.port, deadline.within(CONNECT_SECONDS))
            on_failure.callback(stream.close)
            if route.origin.scheme == "https":
                if route.proxy:
                    _tunnel(stream, route.origin)
                stream.secure(tls_context(route.ca_cert, certificate), route.origin.host)
            on_failure.pop_all()
            return stream
    except AddressRefused as error:
        raise RequestNotSent(f"{failed}: {error}.", permanent=True) from None
    except TimeoutError:
        raise RequestNotSent(f"{failed} in time.", timed_out=True) from None
    except ssl.SSLCertVerificationError as error:
        cause = f"its certificate is not trusted ({error.verify_message})"
        raise RequestNotSent(f"{failed}: {cause}.", permanent=True) from None
    except OSError as error:
        raise RequestNotSent(f"{failed}: {_cause(error)}.", permanent=_refuses_certificate(error)) from None
    except h11.ProtocolError:
        raise RequestNotSent(f"{failed}: the proxy gave no valid HTTP reply.") from None


def _tunnel(stream: DeadlineStream, origin: Origin) -> None:
    target = origin.host_and_port
    status = Wire(stream).ask("CONNECT", target, {"Host": target}).status_code
    if not 200 <= status < 300:
        raise _proxy_refusal(status)


def _proxy_refusal(status: int) -> RequestNotSent:
    passing = status >= 500 or status in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
    return RequestNotSent(f"The proxy refused the connection with HTTP {status}.", permanent=not passing)


def _refuses_certificate(error: OSError) -> bool:
    return isinstance(error, ssl.SSLError) and bool(_CERTIFICATE_ALERT.search(_cause(error)))


def _cause(error: OSError) -> str:
    if isinstance(error, ssl.SSLError):
        return f"TLS failed: {getattr(error, 'reason', None) or 'connection closed'}"
    return error.strerror or type(error).__name__
