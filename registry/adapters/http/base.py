"""What every protocol that rides on HTTP shares: the service's config, its credentials and its connections."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from http import HTTPStatus
from typing import Any

from reach_base import event_loop
from reach_base.deadline import Deadline
from reach_base.http.client_certificates import chain_expiry
from reach_base.http.errors import ReplyUnreadable, TransportError
from reach_base.http.messages import Origin, Request, Response
from reach_base.http.transport import HttpTransport
from reach_base.problems import Problem
from registry.adapters import jump_hosts
from registry.adapters.base import Adapter, Attempt, Config, Issuer, Limits, Login, Reply, Token
from registry.adapters.errors import AdapterError, NoToken, after_acting
from registry.adapters.http import checks, config_schemas, issuers, logins, outcomes
from registry.adapters.http.config_schemas import CREDENTIALS
from registry.adapters.http.logins import NO_CREDENTIAL, Presented
from registry.adapters.http.redirects import read_location, send_read, send_write
from registry.adapters.http.requests import RequestBuilder, checked_credential

# A service has a few credentials, but each new token makes another login.
_KEPT_CREDENTIALS = 256


class OverHttp(Adapter):
    """A subclass adds its name, its description, its endpoint's schema and `execute`."""

    service_schema = config_schemas.SERVICE
    credential_schemas = CREDENTIALS | jump_hosts.CREDENTIALS
    keeps_deadline = True

    def __init__(self, config: Config, limits: Limits) -> None:
        super().__init__(config, limits)
        self._requests = RequestBuilder(config)
        self._credentials: dict[tuple[object, ...], tuple[Login, Presented]] = {}
        self.jump = jump_hosts.JumpHost.of(config)
        self._transport = HttpTransport(
            config["base_url"],
            reply_bytes=limits.reply_bytes,
            max_connections=limits.http_connections,
            ca_cert=config.get("ca_cert"),
            proxy=config.get("proxy"),
            dial=self.jump.connect_for_http if self.jump else None,
        )

    @classmethod
    def addresses(cls, config: Config) -> list[str]:
        return [config[name] for name in ("base_url", "proxy") if name in config] + jump_hosts.addresses(config)

    @classmethod
    def server(cls, config: Config) -> str:
        return str(Origin.of(config["base_url"]))

    @classmethod
    def base_url(cls, config: Config) -> str | None:
        # An import is fetched from here, where the same name may be quite another server.
        return None if "jump_host" in config else config["base_url"]

    @classmethod
    def check_service(cls, config: Config) -> Iterable[Problem]:
        return list(checks.service_problems(config))

    @classmethod
    def check_probe_path(cls, path: str) -> Iterable[str]:
        return [problem.message for problem in checks.endpoint_problems({"path": path}, {"type": "object"})]

    @classmethod
    def check_login(cls, login: Login) -> Iterable[Problem]:
        if login.type == jump_hosts.CREDENTIAL_TYPE:
            return []
        return [*checks.login_problems(login), *checks.condition_problems(login.config)]

    @classmethod
    def check_login_addresses(cls, config: Config, login: Login) -> Iterable[Problem]:
        if login.type == jump_hosts.CREDENTIAL_TYPE:
            return list(jump_hosts.login_problems(config, login))
        return list(checks.login_address_problems(config, login))

    @classmethod
    def secret_schema(cls, type_: str, name: str) -> dict[str, Any]:
        return jump_hosts.SECRET if type_ == jump_hosts.CREDENTIAL_TYPE else {}

    @classmethod
    def secret_names(cls, type_: str, login_config: Config) -> list[str]:
        return logins.secret_names(type_, login_config)

    @classmethod
    def issuer(cls, type_: str, login_config: Config) -> Issuer | None:
        return issuers.issuer_of(type_, login_config)

    @classmethod
    def login_expiry(cls, login_config: Config) -> datetime | None:
        return chain_expiry(login_config["certificate"]) if "certificate" in login_config else None

    @classmethod
    def secrets_on_the_wire(cls, login: Login) -> list[str]:
        return logins.secrets_on_the_wire(login)

    def fetch_token(self, login: Login, deadline: Deadline) -> Token:
        if problem := next(checks.login_problems(login), None):
            raise NoToken(str(problem), transient=False)
        if login.type == "cookie":
            return issuers.log_in(self._transport, login, deadline)
        return issuers.fetch_token(self.config, login, deadline, self.jump.connect_for_http if self.jump else None)

    def post(self, attempt: Attempt, body: bytes, headers: Mapping[str, str], path: str = "") -> Response:
        """`send` for a protocol that posts one message."""
        return self.send(self.request(attempt, "POST", path, headers, body), attempt)

    def request(
        self, attempt: Attempt, method: str, path: str, headers: Mapping[str, str], body: bytes | None = None
    ) -> Request:
        """To the base URL and `path`, with the service's fixed headers, the trace headers and the credential."""
        return self._requests.message(attempt, Request(method, path, headers, body), self._credential(attempt.login))

    def send(self, request: Request, attempt: Attempt) -> Response:
        """The reply, whatever its status. Only a read follows redirects. Raises a subclass of `AdapterError`."""
        return event_loop.run(self._send(request, attempt, self._credential(attempt.login)))

    def exchange(self, request: Request, attempt: Attempt, read: Callable[[Response], Reply]) -> Reply:
        """`send`, then `read`. A write that is answered 303 has its reply read from the location."""
        return self._read(read, *event_loop.run(self._answer(request, attempt, self._credential(attempt.login))))

    def _credential(self, login: Login | None) -> Presented:
        """How the login is presented, worked out once. Raises `NotSent` if it cannot be."""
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

    async def _send(
        self, request: Request, attempt: Attempt, credential: Presented, *, allow_303: bool = False
    ) -> Response:
        try:
            if attempt.read_only:
                return await send_read(self._transport, request, attempt.deadline, credential)
            return await send_write(self._transport, request, attempt.deadline, credential, allow_303=allow_303)
        except TransportError as error:
            raise outcomes.transport_error(error) from None

    async def _answer(self, request: Request, attempt: Attempt, credential: Presented) -> tuple[Response, bool]:
        """The response that holds the outcome, and whether it was read from the location of a 303."""
        response = await self._send(request, attempt, credential, allow_303=True)
        if response.status != HTTPStatus.SEE_OTHER:
            return response, False
        with _after_303():
            return await read_location(self._transport, request, response, attempt.deadline, credential), True

    @staticmethod
    def _read(read: Callable[[Response], Reply], response: Response, redirected: bool) -> Reply:
        if not redirected:
            return read(response)
        with _after_303():
            return replace(read(response), redirected=True)

    def probe(self, login: Login | None, deadline: Deadline, path: str | None = None) -> None:
        credential = self._credential(login)
        if credential.session:
            event_loop.run(credential.session.confirm(self._transport, deadline, credential.certificate))
        request = credential.signed(self._requests.probe(credential, path or ""))
        try:
            response = self._transport.send(request, deadline, credential.certificate, read_only=True)
        except TransportError as error:
            if not (isinstance(error, ReplyUnreadable) and error.status):
                raise outcomes.transport_error(error) from None
            response = Response(error.status, {}, b"")  # Only the status matters here.
        # A base URL need not be a page, but a health check's path must be.
        if response.status >= (400 if path else 500) or response.status == HTTPStatus.UNAUTHORIZED:
            raise outcomes.status_error(response)

    def connect(self, login: Login | None, deadline: Deadline) -> None:
        try:
            self._transport.open_connection(deadline, self._credential(login).certificate)
        except TransportError as error:
            raise outcomes.transport_error(error) from None

    def close(self) -> None:
        self._transport.close()
        if self.jump:
            self.jump.close()


@contextmanager
def _after_303() -> Iterator[None]:
    """Whatever becomes of reading the location, the write itself has arrived."""
    try:
        yield
    except (AdapterError, TransportError) as error:
        cause = outcomes.transport_error(error) if isinstance(error, TransportError) else error
        raise after_acting(cause, "The write was answered 303, and its outcome could not be read.") from None
