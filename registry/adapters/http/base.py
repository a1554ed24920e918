"""The HTTP client of one service, and the base class for adapters whose protocol is carried over HTTP."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from http import HTTPStatus
from typing import Any, ClassVar

from reach_base import event_loop
from reach_base.addresses import Privacy
from reach_base.deadline import Deadline
from reach_base.http.connection import Dial
from reach_base.http.messages import ReplyUnreadable, Request, Response, TransportError
from reach_base.http.transport import HttpTransport
from registry.adapters import errors, jump_hosts
from registry.adapters.base import Adapter, Attempt, Config, Limits, Login, Reply, Token
from registry.adapters.http import outcomes, tokens
from registry.adapters.http.authentication import NO_CREDENTIAL, RequestAuth
from registry.adapters.http.downloads import fetch_elsewhere
from registry.adapters.http.files import with_files
from registry.adapters.http.redirects import read_location, send_read, send_write
from registry.adapters.http.requests import RequestBuilder, checked_credential
from registry.adapters.http.settings import HttpServiceSettings

# A service has a few credentials, but each new token makes another login.
_KEPT_CREDENTIALS = 256


class HttpClient:
    """The connections to one HTTP service, and the requests that carry its fixed headers and its credential."""

    def __init__(self, config: Config, limits: Limits, *, downloads: bool = False) -> None:
        """With `downloads`, a read follows a redirect to another origin, without the credential."""
        self.config, self._limits, self._downloads = config, limits, downloads
        self.requests = RequestBuilder(config)
        self._credentials: dict[tuple[object, ...], tuple[Login, RequestAuth]] = {}
        self.jump = jump_hosts.JumpHost.of(config)
        self._dial = self.jump.connect_for_http if self.jump else None
        self.transport = transport_to(config["base_url"], config, limits, self._dial)

    def fetch_token(self, login: Login, deadline: Deadline) -> Token:
        return tokens.fetch_token(self.config, login, deadline, self._dial, self.transport)

    def request(
        self, attempt: Attempt, method: str, path: str, headers: Mapping[str, str], body: bytes | None = None
    ) -> Request:
        """Build a request for `path` under the base URL, with the fixed headers, trace headers and credential."""
        return self.requests.message(attempt, Request(method, path, headers, body), self.credential(attempt.login))

    def send(self, request: Request, attempt: Attempt) -> Response:
        """Send a request and return its response, whatever the status. Only a read follows redirects."""
        return event_loop.run(self.send_async(request, attempt, self.credential(attempt.login)))

    def exchange(
        self, attempt: Attempt, body: bytes, headers: Mapping[str, str], read: Callable[[Response], Reply]
    ) -> Reply:
        """Post a message and `read` its response. For a write answered 303, the location's response is read."""
        request = self.request(attempt, "POST", "", headers, body)
        return self.read(read, *event_loop.run(self.answer(request, attempt, self.credential(attempt.login))))

    def credential(self, login: Login | None) -> RequestAuth:
        """Return what the credential adds to a request, from a cache. Raises `NotSent` if it is unusable."""
        if login is None:
            return NO_CREDENTIAL
        key = (login.type, id(login.config), login.secret, login.refresh_token, login.private_key, login.token)
        if not (known := self._credentials.get(key)):
            if "certificate" in login.config:
                event_loop.will_take()
            if len(self._credentials) >= _KEPT_CREDENTIALS:
                self._credentials.clear()
            # Keeping the login keeps its config's id from being used again.
            known = self._credentials[key] = login, checked_credential(login)
        return known[1]

    async def send_async(
        self, request: Request, attempt: Attempt, credential: RequestAuth, *, allow_303: bool = False
    ) -> Response:
        if attempt.streamed:
            request = await event_loop.in_thread(with_files, request, attempt.streamed)
        try:
            if attempt.read_only:
                origin, deadline = self.transport.route.origin, attempt.deadline
                elsewhere = partial(fetch_elsewhere, origin, self._transport_elsewhere, deadline, credential)
                return await send_read(
                    self.transport, request, deadline, credential, elsewhere if self._downloads else None
                )
            return await send_write(self.transport, request, attempt.deadline, credential, allow_303=allow_303)
        except TransportError as error:
            raise outcomes.transport_error(error) from None

    def _transport_elsewhere(self, url: str, most_private: Privacy) -> HttpTransport:
        """The way out is the service's own. Its files may be in its own network, under its CA, or in a public cloud."""
        return transport_to(url, self.config, self._limits, self._dial, system_cas=True, most_private=most_private)

    async def answer(self, request: Request, attempt: Attempt, credential: RequestAuth) -> tuple[Response, bool]:
        """Return the response that holds the outcome, and whether it came from the location of a 303."""
        response = await self.send_async(request, attempt, credential, allow_303=True)
        if response.status != HTTPStatus.SEE_OTHER:
            return response, False
        with _after_303():
            outcome = await read_location(self.transport, request, response, attempt.deadline, credential)
        return replace(outcome, headers={"location": response.headers["location"], **outcome.headers}), True

    @staticmethod
    def read(read: Callable[[Response], Reply], response: Response, redirected: bool) -> Reply:
        if not redirected:
            return read(response)
        with _after_303():
            return replace(read(response), redirected=True)

    def probe(self, login: Login | None, deadline: Deadline, path: str | None = None) -> None:
        """Send a GET to the base URL or the health check's path, and judge its status."""
        credential = self.credential(login)
        if credential.session:
            event_loop.run(credential.session.confirm(self.transport, deadline, credential.certificate))
        request = credential.signed(self.requests.probe(credential, path or ""))
        try:
            response = self.transport.send(request, deadline, credential.certificate, read_only=True)
        except TransportError as error:
            if not (isinstance(error, ReplyUnreadable) and error.status):
                raise outcomes.transport_error(error) from None
            response = Response(error.status, {}, b"")  # Only the status matters here.
        # A base URL need not be a page, but a health check's path must be.
        if response.status >= (400 if path else 500) or response.status == HTTPStatus.UNAUTHORIZED:
            raise outcomes.status_error(response)

    def connect(self, login: Login | None, deadline: Deadline) -> None:
        with outcomes.translating_errors():
            self.transport.open_connection(deadline, self.credential(login).certificate)

    def close(self) -> None:
        self.transport.close()
        if self.jump:
            self.jump.close()


def transport_to(url: str, config: Config, limits: Limits, dial: Dial | None = None, **options: Any) -> HttpTransport:
    """Make a transport that uses a service's `ca_cert` and `proxy`, with any further options of `HttpTransport`."""
    return HttpTransport(
        url,
        reply_bytes=limits.reply_bytes,
        max_connections=limits.http_connections,
        ca_cert=config.get("ca_cert"),
        proxy=config.get("proxy"),
        proxy_login=limits.proxy_login,
        dial=dial,
        **options,
    )


@contextmanager
def _after_303() -> Iterator[None]:
    """Report any failure to read a 303's location as one that came after the write had arrived."""
    try:
        yield
    except (errors.AdapterError, TransportError) as error:
        cause = outcomes.transport_error(error) if isinstance(error, TransportError) else error
        raise errors.after_acting(cause, "The write was answered 303, and its outcome could not be read.") from None


class OverHttp(HttpServiceSettings, Adapter):
    """An adapter that sends through an `HttpClient`. A subclass adds its name, description, endpoint and `execute`."""

    keeps_deadline = True
    follows_downloads: ClassVar[bool] = False

    def __init__(self, config: Config, limits: Limits) -> None:
        super().__init__(config, limits)
        self.http = HttpClient(config, limits, downloads=self.follows_downloads)
        self.jump = self.http.jump

    def post(self, attempt: Attempt, body: bytes, headers: Mapping[str, str], path: str = "") -> Response:
        """Post one message and return the response, whatever its status. Raises a subclass of `AdapterError`."""
        return self.http.send(self.http.request(attempt, "POST", path, headers, body), attempt)

    def probe(self, login: Login | None, deadline: Deadline, path: str | None = None) -> None:
        self.http.probe(login, deadline, path)

    def connect(self, login: Login | None, deadline: Deadline) -> None:
        self.http.connect(login, deadline)

    def fetch_token(self, login: Login, deadline: Deadline) -> Token:
        return self.http.fetch_token(login, deadline)

    def close(self) -> None:
        self.http.close()
