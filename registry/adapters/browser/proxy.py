"""The proxy that is Chromium's only way out. It terminates TLS, so our own transport sends every request."""

import selectors
import socket
import ssl
import threading
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from functools import cache
from http.server import BaseHTTPRequestHandler
from urllib.parse import urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from reach_base.addresses import url_problem
from reach_base.http.messages import Origin, Request, Response
from reach_base.http.tls import ClientCertificate
from registry.adapters.browser.traffic import Traffic

# They describe one connection, or a body that the transport has since decoded.
_NOT_PASSED_ON = {
    *("host", "connection", "proxy-connection", "keep-alive", "transfer-encoding", "content-length", "alt-svc"),
    *("accept-encoding", "content-encoding", "set-cookie"),
}
_TLS_HANDSHAKE = b"\x16"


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
    key, name, now = (
        ec.generate_private_key(ec.SECP256R1()),
        x509.Name.from_rfc4514_string("CN=reach"),
        datetime.now(UTC),
    )
    builder = x509.CertificateBuilder(
        name, name, key.public_key(), x509.random_serial_number(), now, now + timedelta(1)
    )
    chain = builder.sign(key, hashes.SHA256()).public_bytes(Encoding.PEM).decode()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    pem = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()
    ClientCertificate(chain, pem).load_into(context)
    return context
