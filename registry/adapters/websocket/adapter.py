"""The WebSocket adapter. Each attempt has its own connection, so no call can get another's reply."""

import logging
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from http import HTTPStatus
from typing import NoReturn

from websockets import ClientProtocol, CloseCode, Frame, Opcode, PayloadTooBig, Subprotocol, http11
from websockets.protocol import State
from websockets.uri import WebSocketURI

from reach_base import __version__
from reach_base.deadline import Deadline
from reach_base.http.connection import open_stream
from reach_base.http.messages import Origin, Request, Response
from reach_base.http.stream import DeadlineStream
from reach_base.phases import phase
from registry.adapters.base import Attempt, Config, Feed, FeedAdapter, Limits, Login, Reply
from registry.adapters.errors import AdapterError, AuthenticationRefused, NoAnswer, NotSent, sending_params, too_large
from registry.adapters.http import authentication, outcomes
from registry.adapters.http.base import OverHttp
from registry.adapters.http.requests import with_query
from registry.adapters.websocket import settings
from registry.adapters.websocket.settings import LOGIN_MESSAGE, WebSocketSettings, as_http

# More than a TLS record, so that a read leaves nothing behind that `readable` would not see.
READ_BYTES = 64 * 1024
CLOSE_SECONDS = 0.05

# With these the service says that it, and not the request, is the cause.
_TRANSIENT_CLOSES = (
    *(CloseCode.NORMAL_CLOSURE, CloseCode.GOING_AWAY, CloseCode.NO_STATUS_RCVD, CloseCode.INTERNAL_ERROR),
    *(CloseCode.SERVICE_RESTART, CloseCode.TRY_AGAIN_LATER, CloseCode.BAD_GATEWAY),
)

# At debug level the protocol logs the handshake and every message, credential and all.
_logger = logging.getLogger(__name__)
_logger.setLevel(logging.INFO)

# A connection that is silent for this long is pinged, and one that stays so for as long again is dead.
PING_SECONDS = 20
# Readable bytes may be only a part of a TLS record, whose rest is not worth a thread's wait.
READ_SECONDS = 0.05


class Connection:
    def __init__(self, stream: DeadlineStream, origin: Origin, subprotocol: str | None, reply_bytes: int) -> None:
        self.stream = stream
        self._origin = origin
        self._reply_bytes = reply_bytes
        self._protocol = ClientProtocol(
            WebSocketURI(origin.scheme == "https", origin.host, origin.port, "/", ""),
            subprotocols=[Subprotocol(subprotocol)] if subprotocol else None,
            max_size=reply_bytes,
            logger=_logger,
        )
        self._answer: http11.Response | None = None
        self._pieces = bytearray()
        self._messages: deque[bytes] = deque()

    @property
    def is_open(self) -> bool:
        return self._protocol.state is State.OPEN and self._protocol.parser_exc is None

    def handshake(self, request: Request, deadline: Deadline) -> Response | None:
        """Do the handshake, and return the response if it is not an upgrade. Raises `NotSent`."""
        protocol, failed = self._protocol, f"{self._origin.authority} did not complete the WebSocket handshake"
        headers = protocol.connect().headers
        for name, value in [*request.headers.items(), ("User-Agent", f"agent-reach/{__version__}")]:
            headers.setdefault(name, value)
        protocol.send_request(http11.Request(request.target, headers))
        self.stream.begin(deadline)
        try:
            self._flush()
            while self._answer is None and protocol.handshake_exc is None:
                self.read()
        except TimeoutError:
            raise NotSent(f"{failed} in time.", code="timeout") from None
        except OSError:
            raise NotSent(f"{failed}: the connection broke.") from None
        if (answer := self._answer) and answer.status_code != 101:
            named = {name.lower(): value for name, value in answer.headers.raw_items()}
            return Response(answer.status_code, named, bytes(answer.body))
        if protocol.handshake_exc:
            # The cause is dropped, as it quotes header values.
            raise NotSent(f"{failed}.", transient=answer is None)
        return None

    def send(self, message: bytes, deadline: Deadline) -> None:
        if not self.is_open:
            raise NotSent(self.close_reason().message)
        self.stream.begin(deadline)
        self._protocol.send_text(message)
        try:
            self._flush()
        except OSError as error:
            raise self.failure(error, NoAnswer if self.stream.written else NotSent) from None

    def receive(self, deadline: Deadline) -> bytes:
        self.stream.begin(deadline)
        try:
            while not self._messages and self.is_open:
                self.read()
        except OSError as error:
            raise self.failure(error) from None
        if (message := self.take()) is None:
            raise self.close_reason()
        return message

    def take(self) -> bytes | None:
        """Return the next message that has already been read, if any."""
        return self._messages.popleft() if self._messages else None

    def read(self) -> None:
        """Read from the stream once, by its deadline. Raises `OSError`."""
        protocol = self._protocol
        if data := self.stream.read(READ_BYTES):
            protocol.receive_data(data)
        else:
            protocol.receive_eof()
        for event in protocol.events_received():
            if not isinstance(event, Frame):
                assert isinstance(event, http11.Response)
                self._answer = event
            elif event.opcode in (Opcode.TEXT, Opcode.BINARY, Opcode.CONT):
                self._pieces += event.data
                if event.fin:
                    self._messages.append(bytes(self._pieces))
                    self._pieces.clear()
        # A service may answer and hang up at once, and its answer must not be lost over our goodbye.
        with suppress(OSError):
            self._flush()

    def ping(self) -> None:
        self._protocol.send_ping(b"")
        with suppress(OSError):
            self._flush()

    def close_reason(self) -> AdapterError:
        """Return the error that says why the connection is no longer open."""
        protocol, peer = self._protocol, self._origin.authority
        if isinstance(protocol.parser_exc, PayloadTooBig):
            return too_large("A message", self._reply_bytes)
        if close := protocol.close_rcvd:
            message = f"{peer} closed the connection with code {int(close.code)}."
            transient = close.code in _TRANSIENT_CLOSES
            return NoAnswer(message, transient=transient, status=int(close.code), body=close.reason or None)
        hung_up = isinstance(protocol.parser_exc, EOFError)
        return NoAnswer(f"{peer} {'hung up' if hung_up else 'broke the WebSocket protocol'}.", transient=hung_up)

    def failure(self, error: Exception, kind: type[AdapterError] = NoAnswer) -> AdapterError:
        if isinstance(error, TimeoutError):
            return kind(f"{self._origin.authority} did not answer in time.", code="timeout")
        return kind(f"{self._origin.authority} broke the connection.")

    def close(self) -> None:
        """Send a close frame, and close without waiting for the answer."""
        if self.is_open:
            self.stream.begin(Deadline.after(CLOSE_SECONDS))
            self._protocol.send_close(CloseCode.NORMAL_CLOSURE)
            with suppress(OSError):
                self._flush()
        self.stream.close()

    def _flush(self) -> None:
        self.stream.write(b"".join(self._protocol.data_to_send()))


class WebSocketFeed(Feed):
    """A connection that stays open for the messages that the service pushes."""

    def __init__(self, connection: Connection, reply_in: Callable[[bytes], Reply | None]) -> None:
        self._connection = connection
        self._reply_in = reply_in
        self._silent_since = time.monotonic()
        self._pinged = False

    def fileno(self) -> int:
        return self._connection.stream.fileno()

    def poll(self) -> Reply | None:
        if reply := self._next_read():
            return reply
        if self._connection.is_open:
            self._read_or_ping()
        if (reply := self._next_read()) is None and not self._connection.is_open:
            self._end(self._connection.close_reason())
        return reply

    def close(self) -> None:
        self.closed = True
        self._connection.close()

    def _next_read(self) -> Reply | None:
        while (message := self._connection.take()) is not None:
            if reply := self._reply_in(message):
                return reply
        return None

    def _read_or_ping(self) -> None:
        connection, now = self._connection, time.monotonic()
        connection.stream.begin(Deadline.after(READ_SECONDS))
        if connection.stream.readable():
            self._silent_since, self._pinged = now, False
            try:
                connection.read()
            except TimeoutError:
                pass
            except OSError as error:
                self._end(connection.failure(error))
        elif now - self._silent_since >= PING_SECONDS:
            if self._pinged:
                self._end(NoAnswer("The service no longer answers pings."))
            self._silent_since, self._pinged = now, True
            connection.ping()

    def _end(self, error: AdapterError) -> NoReturn:
        """Close and raise. The error is not transient, since a retry would hide that messages may have been missed."""
        self.close()
        error.code = "feed_interrupted" if isinstance(error, NoAnswer) else error.code
        error.transient = False
        raise error


class WebSocketAdapter(WebSocketSettings, OverHttp, FeedAdapter):
    def __init__(self, config: Config, limits: Limits) -> None:
        super().__init__(as_http(config), limits)

    def execute(self, attempt: Attempt) -> Reply:
        with closing(self._send_request(attempt)) as connection, phase("transfer"):
            return _first_reply(connection, self._reader(attempt.endpoint, attempt.login), attempt.deadline)

    def open_feed(self, attempt: Attempt) -> Feed:
        return WebSocketFeed(self._send_request(attempt), self._reader(attempt.endpoint, attempt.login))

    def probe(self, login: Login | None, deadline: Deadline, path: str | None = None) -> None:
        try:
            self._open(Attempt.for_probe(login, deadline), settings.Outgoing(path or "", [], None)).close()
        except AdapterError as error:
            # The URL need not take connections itself, but a health check's path must.
            answered = isinstance(error.status, int) and error.status < HTTPStatus.INTERNAL_SERVER_ERROR
            if path or not answered or isinstance(error, AuthenticationRefused):
                raise

    def connect(self, login: Login | None, deadline: Deadline) -> None:
        """Do nothing, since no connection is kept between calls."""

    def _send_request(self, attempt: Attempt) -> Connection:
        with sending_params():
            outgoing = settings.Outgoing.of(attempt.endpoint, attempt.params)
        return self._open(attempt, outgoing)

    def _open(self, attempt: Attempt, outgoing: settings.Outgoing) -> Connection:
        by_message = attempt.login if attempt.login and attempt.login.type == LOGIN_MESSAGE else None
        attempt = replace(attempt, login=None) if by_message else attempt
        request = self.http.request(attempt, "GET", outgoing.path, {})
        credential = authentication.auth_for(attempt.login)
        request = credential.signed(replace(request, target=with_query(request.target, outgoing.query)))
        with ExitStack() as on_failure:
            with outcomes.translating_errors(), phase("connect"):
                route = self.http.transport.route
                stream = open_stream(route, attempt.deadline.for_connecting(), credential.certificate)
            connection = Connection(stream, route.origin, self.config.get("subprotocol"), self.limits.reply_bytes)
            on_failure.callback(connection.close)
            if refusal := connection.handshake(request, attempt.deadline):
                raise _as_not_sent(outcomes.status_error(refusal))
            if by_message:
                self._authenticate(connection, by_message, attempt.deadline)
            if outgoing.message is not None:
                connection.send(outgoing.message, attempt.deadline)
            on_failure.pop_all()
            return connection

    def _authenticate(self, connection: Connection, login: Login, deadline: Deadline) -> None:
        try:
            connection.send(settings.encoded(login.config["message"], {"secret": login.secret}), deadline)
            answer = _first_reply(connection, self._reader(login.config, login), deadline).value
            if not settings.holds(login.config, "success_when", answer):
                raise AuthenticationRefused("The service did not accept the credential.", body=answer)
        except AdapterError as error:
            if error.code == "no_answer" and error.status and not error.transient:
                raise AuthenticationRefused(error.message, status=error.status, body=error.body) from None
            raise _as_not_sent(error) from None

    def _reader(self, rules: Config, login: Login | None) -> Callable[[bytes], Reply | None]:
        return partial(settings.reply_in, settings=rules, secrets=self.secrets_on_the_wire(login) if login else [])


def _first_reply(connection: Connection, reply_in: Callable[[bytes], Reply | None], deadline: Deadline) -> Reply:
    while (reply := reply_in(connection.receive(deadline))) is None:
        pass
    return reply


def _as_not_sent(error: AdapterError) -> AdapterError:
    """Report a failure that came before the call's own message as `NotSent`."""
    if not error.may_have_acted:
        return error
    code = None if error.transient and error.code != "timeout" else error.code
    return NotSent(error.message, code=code, transient=error.transient, retry_after=error.retry_after, **error.evidence)
