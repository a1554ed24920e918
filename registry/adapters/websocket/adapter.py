"""The WebSocket adapter. Each attempt has its own connection, so no call can get another's reply."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from http import HTTPStatus

from reach_base.deadline import Deadline
from reach_base.http.connection import open_stream
from reach_base.phases import phase
from registry.adapters.base import Attempt, Config, Limits, Login, Reply
from registry.adapters.errors import AdapterError, AuthenticationRefused, NotSent, sending_params
from registry.adapters.feeds import Feed, FeedAdapter
from registry.adapters.http import authentication, outcomes
from registry.adapters.http.base import OverHttp
from registry.adapters.http.requests import with_query
from registry.adapters.websocket import messages
from registry.adapters.websocket.connection import Connection, WebSocketFeed
from registry.adapters.websocket.settings import LOGIN_MESSAGE, WebSocketSettings, as_http


class WebSocketAdapter(WebSocketSettings, OverHttp, FeedAdapter):
    def __init__(self, config: Config, limits: Limits) -> None:
        super().__init__(as_http(config), limits)

    @classmethod
    def is_feed(cls, endpoint: Config) -> bool:
        return endpoint.get("feed", False)

    def execute(self, attempt: Attempt) -> Reply:
        with closing(self._send_request(attempt)) as connection, phase("transfer"):
            return _first_reply(connection, self._reader(attempt.endpoint, attempt.login), attempt.deadline)

    def open_feed(self, attempt: Attempt) -> Feed:
        return WebSocketFeed(self._send_request(attempt), self._reader(attempt.endpoint, attempt.login))

    def probe(self, login: Login | None, deadline: Deadline, path: str | None = None) -> None:
        try:
            self._open(Attempt.for_probe(login, deadline), messages.Outgoing(path or "", [], None)).close()
        except AdapterError as error:
            # The URL need not take connections itself, but a health check's path must.
            answered = isinstance(error.status, int) and error.status < HTTPStatus.INTERNAL_SERVER_ERROR
            if path or not answered or isinstance(error, AuthenticationRefused):
                raise

    def connect(self, login: Login | None, deadline: Deadline) -> None:
        """Do nothing, since no connection is kept between calls."""

    def _send_request(self, attempt: Attempt) -> Connection:
        with sending_params():
            outgoing = messages.Outgoing.of(attempt.endpoint, attempt.params)
        return self._open(attempt, outgoing)

    def _open(self, attempt: Attempt, outgoing: messages.Outgoing) -> Connection:
        by_message = attempt.login if attempt.login and attempt.login.type == LOGIN_MESSAGE else None
        attempt = replace(attempt, login=None) if by_message else attempt
        request, credential = (
            self.http.request(attempt, "GET", outgoing.path, {}),
            authentication.auth_for(attempt.login),
        )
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
            connection.send(messages.encoded(login.config["message"], {"secret": login.secret}), deadline)
            answer = _first_reply(connection, self._reader(login.config, login), deadline).value
            if not messages.holds(login.config, "success_when", answer):
                raise AuthenticationRefused("The service did not accept the credential.", body=answer)
        except AdapterError as error:
            if error.code == "no_answer" and error.status and not error.transient:
                raise AuthenticationRefused(error.message, status=error.status, body=error.body) from None
            raise _as_not_sent(error) from None

    def _reader(self, settings: Config, login: Login | None) -> Callable[[bytes], Reply | None]:
        return partial(messages.reply_in, settings=settings, secrets=self.secrets_on_the_wire(login) if login else [])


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
