"""Filters and sends the requests of one visit, and tracks whether any of them may have changed something.

A proxy is Chromium's only way out. It terminates TLS, so our own transport sends every request.
"""

import selectors
import socket
import ssl
import threading
from collections.abc import Mapping
from concurrent.futures import Future, InvalidStateError
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from fnmatch import fnmatchcase
from functools import cache
from html.parser import HTMLParser
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from urllib.parse import urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from reach_base.addresses import url_problem
from reach_base.http.connection import open_stream
from reach_base.http.messages import Origin, Request, Response, TransportError
from reach_base.http.stream import DeadlineStream
from reach_base.http.tls import ClientCertificate
from reach_base.http.transport import HttpTransport
from reach_base.problems import printable
from registry.adapters.base import Attempt
from registry.adapters.browser.settings import ACTING, kind_of
from registry.adapters.errors import AdapterError, NoAnswer, NotSent, ServiceFault, too_large
from registry.adapters.http import outcomes

SAFE_METHODS = ("GET", "HEAD", "OPTIONS")

_STOPPED = Response(HTTPStatus.BAD_GATEWAY, {}, b"")
# After these a browser sends the same request again, body and all.
_REPEATING = (HTTPStatus.TEMPORARY_REDIRECT, HTTPStatus.PERMANENT_REDIRECT)

# They describe one connection, or a body that the transport has since decoded.
_NOT_PASSED_ON = {
    *("host", "connection", "proxy-connection", "keep-alive", "transfer-encoding", "content-length", "alt-svc"),
    *("accept-encoding", "content-encoding", "set-cookie"),
}
_TLS_HANDSHAKE = b"\x16"


@dataclass
class Effects:
    """What a visit may have done so far, which decides the class of its error."""

    read_only: bool
    # A write with no click or key press is made by opening a page or entering a value.
    acts_by_looking: bool = False
    # Requests with an unsafe method, and those of them that are not known to only read.
    posts: int = 0
    submissions: int = 0
    # Something was done that a site may act on without any such request, as through a link.
    touched: bool = False
    # A request has left since then.
    followed: bool = False
    # The steps have gone on past something that may have acted, so no later refusal can be about that.
    moved_on: bool = False

    def note_request(self, posting: bool, submits: bool) -> None:
        self.posts += posting
        self.submissions += submits
        self.touched |= self.acts_by_looking
        self.followed |= self.touched

    def move_on(self) -> None:
        """Note that the steps go on, so a later refusal cannot be about what was sent before."""
        self.moved_on |= bool(self.submissions) or self.followed

    def undo_last(self, submits: bool = True) -> None:
        """Note that the site refused the last thing that was sent."""
        self.posts = max(0, self.posts - 1)
        if submits:
            self.submissions = max(0, self.submissions - 1)
            self.touched = self.followed = False

    def classify(self, error: AdapterError) -> AdapterError:
        """Turn the error of one request or step into the error of the whole visit."""
        if self.read_only:
            if not (self.posts or self.touched):
                return error
            # Neither a retry nor a new login may send the form again.
            final = not error.transient and error.code != "service_auth_failed"
            return error if final else _as(ServiceFault, error, transient=False)
        if not (self.submissions or self.touched or self.moved_on):
            return _as(NotSent, error, error.transient) if error.may_have_acted else error
        if error.may_have_acted:
            return error
        return _as(NoAnswer if isinstance(error, NotSent) else ServiceFault, error, transient=False)


class Traffic:
    """The requests of one visit, used from the proxy's threads. After `end` nothing is sent, so `effects` are final."""

    def __init__(self, transports: Mapping[Origin, HttpTransport], reply_bytes: int, attempt: Attempt) -> None:
        self.deadline, self.reply_bytes = attempt.deadline, reply_bytes
        steps = attempt.endpoint.get("steps", ())
        looks_only = bool(steps) and not any(kind_of(step) in ACTING for step in steps)
        self.effects = Effects(attempt.read_only, looks_only and not attempt.read_only)
        self.origins = list(transports)
        self.failure: Future[AdapterError] = Future()
        self.ended = False
        # The hosts that pages asked for, and were not allowed.
        self.blocked: dict[str, None] = {}
        # Requests with an unsafe method: those that have come, and those that are still out.
        self.posts = self.unanswered = 0
        # Each Set-Cookie line that has come.
        self.cookies: list[str] = []
        self._transports = transports
        self._reading_paths = [path.split("/") for path in attempt.endpoint.get("reading_paths", ())]
        self._login_type = attempt.login.type if attempt.login else None
        self._frame_bytes = 0
        self._lock = threading.RLock()

    def end(self) -> None:
        with self._lock:
            self.ended = True

    def fail(self, error: AdapterError) -> None:
        """End the visit with this error, unless it has ended already."""
        with self._lock, suppress(InvalidStateError):
            if not self.ended:
                self.ended = True
                self.failure.set_result(error)

    def refuse(self, place: str) -> Response:
        self.blocked[printable(place)] = None
        return _STOPPED

    def send(self, origin: Origin, request: Request) -> Response:
        posting = request.method not in SAFE_METHODS
        with self._lock:
            if not self._admits(origin, request, posting):
                return _STOPPED
            self.posts += posting
            self.unanswered += posting
        try:
            response = self._transports[origin].send(request, self.deadline, read_only=not posting)
            error = self._error_in(request, response, posting)
        except TransportError as cause:
            response, error = _STOPPED, outcomes.transport_error(cause)
        with self._lock:
            self.cookies += response.cookies
            challenged = self._is_challenge(origin, request, response)
            if error and posting and not (error.may_have_acted or self.ended):
                self.effects.undo_last(self._submits(request))
            # An image that fails does not spoil the page.
            if error and not challenged and (posting or not request.headers.get("Accept", "").startswith("image/")):
                self.fail(error)
            self.unanswered -= posting
        return _STOPPED if self.ended else response

    def open_socket(self, origin: Origin, request: Request) -> DeadlineStream | None:
        """Connect for a WebSocket. That counts as posting, since its messages are not inspected."""
        with self._lock:
            if not self._admits(origin, request, posting=True):
                return None
        try:
            stream = open_stream(self._transports[origin].route, self.deadline, None)
        except TransportError as error:
            self.fail(outcomes.transport_error(error))
            return None
        stream.begin(self.deadline)
        return stream

    def passes_frames(self, size: int) -> bool:
        with self._lock:
            self._frame_bytes += size
            if self._frame_bytes > self.reply_bytes:
                self.fail(too_large("What the page's WebSockets carried", self.reply_bytes))
            return not self.ended

    def _admits(self, origin: Origin, request: Request, posting: bool) -> bool:
        if origin not in self._transports:
            self.refuse(str(origin))
            return False
        submits = posting and self._submits(request)
        if submits and self.effects.read_only:
            what = "opened a WebSocket to" if request.method == "GET" else f"sent a {request.method} to"
            message = (
                f"The page {what} {_path(request)}, which a read may not do. "
                "If that changes nothing, list the path in reading_paths; otherwise make the capability a write."
            )
            self.fail(NotSent(message, code="read_only_violation", transient=False))
        if not self.ended:
            self.effects.note_request(posting, submits)
        return not self.ended

    def _submits(self, request: Request) -> bool:
        path = _path(request).split("/")
        return not any(len(path) == len(each) and all(map(fnmatchcase, path, each)) for each in self._reading_paths)

    def _is_challenge(self, origin: Origin, request: Request, response: Response) -> bool:
        """Whether the response asks for the Basic password, which Chromium sends only when asked."""
        offers_basic = "basic" in response.headers.get("www-authenticate", "").lower()
        asks = response.status == HTTPStatus.UNAUTHORIZED and offers_basic and "Authorization" not in request.headers
        return asks and self._login_type == "basic" and origin == self.origins[0]

    def _error_in(self, request: Request, response: Response, posting: bool) -> AdapterError | None:
        status = response.status
        if status in _REPEATING and posting and self._submits(request):
            message = f"The service redirected with HTTP {status}, and a submission is not sent twice."
            return ServiceFault(message, code="redirect_not_followed", transient=False, status=status)
        # A script may well ask for what is not there, and go on.
        expected = status in (HTTPStatus.NOT_FOUND, HTTPStatus.GONE) and not (posting or _is_page(request))
        # A login page's script may ask who is logged in.
        expected |= status == HTTPStatus.UNAUTHORIZED and not (posting or _is_page(request) or self._login_type)
        if status < 400 or expected:
            return None
        error = outcomes.status_error(response)
        if "html" in (error.content_type or "") and isinstance(error.body, str):
            error.body = page_text(error.body)
        return error


def _path(request: Request) -> str:
    return request.target.partition("?")[0]


def _is_page(request: Request) -> bool:
    return "Upgrade-Insecure-Requests" in request.headers


def _as(kind: type[AdapterError], error: AdapterError, transient: bool) -> AdapterError:
    return kind(error.message, code=error.code, transient=transient, **error.evidence)


class _Words(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.words: list[str] = []

    def handle_data(self, data: str) -> None:
        if self.cdata_elem not in ("script", "style"):
            self.words += data.split()


def page_text(html: str) -> str:
    """Extract the text of an error page. Its markup would fill the excerpt that a model sees, and may hold tokens."""
    parser = _Words()
    parser.feed(html)
    parser.close()
    return " ".join(parser.words)


class Proxy:
    """Serves one visit, on a loopback port of its own."""

    def __init__(self, traffic: Traffic) -> None:
        self._traffic = traffic
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, name="browser-proxy", daemon=True).start()

    def close(self) -> None:
        self._traffic.end()
        with suppress(OSError):
            socket.create_connection(self._listener.getsockname()).close()  # Wakes `accept`.

    def _accept(self) -> None:
        with self._listener:
            while not self._traffic.ended:
                with suppress(ConnectionError):
                    connection, _ = self._listener.accept()
                    threading.Thread(target=self._serve, args=[connection], name="browser-proxy", daemon=True).start()

    def _serve(self, connection: socket.socket) -> None:
        with connection, suppress(OSError, ValueError):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection.settimeout(self._traffic.deadline.remaining())
            _Exchange(connection, self._traffic)


class _Exchange(BaseHTTPRequestHandler):
    """Handles one request on a connection. It always answers, as Chromium resends a request whose connection drops."""

    def __init__(self, connection: socket.socket, traffic: Traffic, tunnel: str = "") -> None:
        self._traffic, self._tunnel = traffic, tunnel
        super().__init__(connection, ("", 0), None)  # type: ignore[arg-type]

    def do_CONNECT(self) -> None:
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        # A plain WebSocket is tunnelled too.
        if self.connection.recv(1, socket.MSG_PEEK) == _TLS_HANDSHAKE:
            with _tls_context().wrap_socket(self.connection, server_side=True) as secured:
                _Exchange(secured, self._traffic, f"https://{self.path}")
        else:
            _Exchange(self.connection, self._traffic, f"http://{self.path}")

    def _pass_on(self) -> None:
        # `self.path` has lost any doubled slash at its start.
        url = self._tunnel + self.requestline.split()[1]
        start = "/".join(url.split("/", 3)[:3])
        length = int(self.headers.get("Content-Length", 0))
        if url_problem(start) or length > self._traffic.reply_bytes:
            self._answer(self._traffic.refuse(urlsplit(start).netloc))
            return
        headers = {name: value for name, value in self.headers.items() if name.lower() not in _NOT_PASSED_ON}
        body = self.rfile.read(length) if "Content-Length" in self.headers else None
        if len(body or b"") < length:
            return
        origin, request = Origin.of(start), Request(self.command, url.removeprefix(start), headers, body)
        if self.headers.get("Upgrade", "").lower() == "websocket":
            self._relay(origin, request)
        else:
            self._answer(self._traffic.send(origin, request))

    do_GET = do_HEAD = do_OPTIONS = do_POST = do_PUT = do_PATCH = do_DELETE = _pass_on

    def _answer(self, response: Response) -> None:
        headers = [(name, value) for name, value in response.headers.items() if name not in _NOT_PASSED_ON]
        headers += [("set-cookie", cookie) for cookie in response.cookies]
        headers += [("content-length", str(len(response.body))), ("connection", "close")]
        self.wfile.write(_head(f"HTTP/1.1 {response.status} ", headers) + response.body)

    def _relay(self, origin: Origin, request: Request) -> None:
        if not (service := self._traffic.open_socket(origin, request)):
            return
        headers = [("Host", origin.authority), ("Connection", "Upgrade"), *request.headers.items()]
        with closing(service), selectors.DefaultSelector() as selector:
            selector.register(service, selectors.EVENT_READ, (service.read, self.connection.sendall))
            selector.register(self.connection, selectors.EVENT_READ, (self.connection.recv, service.write))
            service.write(_head(f"GET {request.target} HTTP/1.1", headers))
            while ready := selector.select(self._traffic.deadline.remaining()):
                read, write = ready[0][0].data
                # More than a TLS record, so that nothing is left where the selector cannot see it.
                if not (data := read(65536)) or not self._traffic.passes_frames(len(data)):
                    return
                write(data)

    def log_message(self, *_: object) -> None:
        """Log nothing, since a request line may hold a secret."""


def _head(line: str, headers: list[tuple[str, str]]) -> bytes:
    return "\r\n".join([line, *(f"{name}: {value}" for name, value in headers), "", ""]).encode("latin-1")


@cache
def _tls_context() -> ssl.SSLContext:
    """Make the self-signed certificate that Chromium is told to accept. The transport checks the service's own."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name, serial = x509.Name.from_rfc4514_string("CN=reach"), x509.random_serial_number()
    builder = x509.CertificateBuilder(name, name, key.public_key(), serial, now, now + timedelta(1))
    chain = builder.sign(key, hashes.SHA256()).public_bytes(Encoding.PEM).decode()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    pem = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()
    ClientCertificate(chain, pem).load_into(context)
    return context
