"""A real HTTP/1.1 server on loopback that records what it is sent and answers as scripted.

with run_http_service() as service:
    service.on("POST", "/refunds", Answer(status=503), RESET, Answer(json={"id": 7}))
    service.on("GET", "/orders/*", lambda request: Answer(json={"asked": request.path}))
    ...
    assert [request.json() for request in service.requests] == [...]
"""

import itertools
import socket
import struct
import threading
from collections.abc import Iterable
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from email.message import Message
from fnmatch import fnmatchcase
from http.client import parse_headers, responses
from urllib.parse import parse_qs, urlsplit

import aiohttp  # noqa: F401  Or the first request would load it, within a test's short deadline.

from reach_base import exact_json

# Answers that are none: reset the connection, say nothing until the server stops, or close it in good order.
RESET, HANG, CLOSE = "reset", "hang", "close"

_NO_JSON = object()


@dataclass(frozen=True)
class Request:
    method: str
    target: str  # As on the wire. `path` keeps its percent escapes too.
    headers: Message  # Names are looked up in any case; `get_all` shows repeats.
    body: bytes
    connection: int  # Requests that came over one connection share this number.

    @property
    def path(self):
        return self.target.partition("?")[0] if self.target[0] == "/" else urlsplit(self.target).path

    @property
    def query(self):
        """Each name with the list of its values."""
        return parse_qs(self.target.partition("?")[2], keep_blank_values=True)

    def json(self):
        return exact_json.loads(self.body)


@dataclass(frozen=True)
class Answer:
    json: object = _NO_JSON
    status: int = 200
    # These replace the defaults, and None leaves one out. A wrong Content-Length is sent as it is.
    headers: dict = field(default_factory=dict)
    # An iterable of pieces is streamed in chunks, and never held whole.
    body: bytes | str | Iterable[bytes] = b""
    delay: float = 0
    # Seconds before each byte of the body, and of the status line and headers.
    drip: float = 0
    drip_head: float = 0
    # RESET, HANG or CLOSE, once the answer is out.
    then: str | None = None


def serve_on_loopback(handle):
    """Run `handle(connection)` on a thread for each connection. Returns the port and a function to stop."""
    listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
    port = listener.getsockname()[1]
    connections = set()
    stopping = threading.Event()

    def run(connection):
        with connection, suppress(OSError):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            handle(connection)
        connections.discard(connection)

    def accept():
        with listener:
            while True:
                with suppress(ConnectionError):
                    connection, _ = listener.accept()
                    if stopping.is_set():
                        connection.close()
                        return
                    connections.add(connection)
                    threading.Thread(target=run, args=[connection], daemon=True).start()

    def stop():
        if stopping.is_set():
            return
        stopping.set()
        with suppress(OSError):
            socket.create_connection(("127.0.0.1", port)).close()  # Wakes `accept`.
        acceptor.join()
        for connection in list(connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    acceptor = threading.Thread(target=accept, daemon=True)
    acceptor.start()
    return port, stop


class HttpService:
    def __init__(self, tls=None):
        self.requests = []
        self.open_connections = set()
        self._tls = tls
        self._scripts = []
        self._lock = threading.Lock()
        self._numbers = itertools.count(1)
        self._stopped = threading.Event()
        self.port, self._stop = serve_on_loopback(self._serve)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"

    def on(self, method, path, *answers):
        """Script matching requests: each takes the next answer and the last repeats. The latest script wins.

        Method and path are fnmatch patterns. An answer may be a function of the request, and may block.
        """
        with self._lock:
            self._scripts.insert(0, (method, path, list(answers)))

    def stop(self):
        self._stop()
        self._stopped.set()

    def _serve(self, connection):
        number = next(self._numbers)
        self.open_connections.add(number)
        try:
            stream = self._tls.wrap_socket(connection.dup(), server_side=True) if self._tls else connection
            with stream, stream.makefile("rb") as reader:
                while (request := _read_request(reader, number)) and self._respond(stream, request):
                    pass
        finally:
            self.open_connections.discard(number)

    def _record_and_choose(self, request):
        with self._lock:
            self.requests.append(request)
            for method, path, answers in self._scripts:
                if fnmatchcase(request.method, method) and fnmatchcase(request.path, path):
                    return answers.pop(0) if len(answers) > 1 else answers[0]
        return Answer(json={"ok": True})

    def _respond(self, stream, request):
        """Whether the connection stays open."""
        answer = self._record_and_choose(request)
        if callable(answer):
            answer = answer(request)
        ending = answer
        if isinstance(answer, Answer):
            self._stopped.wait(answer.delay)
            head, pieces = _encode(answer)
            self._send(stream, head, answer.drip_head)
            for piece in () if request.method == "HEAD" else pieces:
                self._send(stream, piece, answer.drip)
            ending = answer.then
        if ending == HANG:
            self._stopped.wait()
        elif ending == RESET:
            stream.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        return ending is None and request.headers.get("Connection", "").lower() != "close"

    def _send(self, stream, data, pause):
        if not pause:
            stream.sendall(data)
            return
        for byte in data:
            self._stopped.wait(pause)
            stream.sendall(bytes([byte]))


@contextmanager
def run_http_service(tls=None):
    """Unscripted requests get 200 `{"ok": true}`. `tls` is a server's `ssl.SSLContext`."""
    service = HttpService(tls)
    try:
        yield service
    finally:
        service.stop()


def _read_request(reader, connection):
    words = reader.readline().decode("latin-1").split()
    if len(words) != 3:
        return None
    headers = parse_headers(reader)
    if headers.get("Transfer-Encoding") == "chunked":
        body = b""
        while size := int(reader.readline(), 16):
            body += reader.read(size + 2)[:-2]
        reader.readline()
    else:
        body = reader.read(int(headers.get("Content-Length", 0)))
    return Request(words[0], words[1], headers, body, connection)


def _encode(answer):
    headers, body = {}, answer.body.encode() if isinstance(answer.body, str) else answer.body
    if answer.json is not _NO_JSON:
        headers["content-type"], body = "application/json", exact_json.dumps(answer.json)
    if isinstance(body, bytes):
        headers["content-length"] = None if answer.status in (204, 304) else len(body)
        pieces = [body] if body else []
    else:
        headers["transfer-encoding"] = "chunked"
        chunks = itertools.chain(filter(None, body), [b""])
        pieces = (b"%x\r\n%b\r\n" % (len(chunk), chunk) for chunk in chunks)
    headers |= {name.lower(): value for name, value in answer.headers.items()}
    lines = [f"HTTP/1.1 {answer.status} {responses.get(answer.status, 'Unknown')}"]
    lines += [f"{name}: {value}" for name, value in headers.items() if value is not None]
    return "\r\n".join([*lines, "", ""]).encode("latin-1"), pieces
