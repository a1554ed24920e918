"""Ties the parts together: check, build the request, send it, read the outcome."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from http import HTTPStatus
from typing import Any

from reach_base.deadline import Deadline
from reach_base.http.client_certificates import chain_expiry
from reach_base.http.errors import ReplyUnreadable, TransportError
from reach_base.http.messages import Response
from reach_base.http.transport import HttpTransport
from reach_base.problems import Problem
from reach_base.schemas import MAX_PROBLEMS
from registry.adapters.base import Adapter, Attempt, Config, Issuer, Limits, Login, Reply, Token
from registry.adapters.errors import NoToken
from registry.adapters.http import checks, config_schemas, issuers, login_checks, logins, outcomes
from registry.adapters.http.arguments import Arguments
from registry.adapters.http.credential_schemas import CREDENTIALS
from registry.adapters.http.endpoint import READ_METHODS, Endpoint
from registry.adapters.http.redirects import send_read, send_write
from registry.adapters.http.requests import RequestBuilder, checked_credential


class HttpAdapter(Adapter):
    name = "http"
    description = "REST and other HTTP services"
    service_schema = config_schemas.SERVICE
    endpoint_schema = config_schemas.ENDPOINT
    credential_schemas = CREDENTIALS
    keeps_deadline = True

    def __init__(self, config: Config, limits: Limits) -> None:
        super().__init__(config, limits)
        self._requests = RequestBuilder(config)
        self._transport = HttpTransport(
            config["base_url"],
            reply_bytes=limits.reply_bytes,
            max_connections=limits.http_connections,
            ca_cert=config.get("ca_cert"),
            proxy=config.get("proxy"),
        )

    @classmethod
    def addresses(cls, config: Config) -> list[str]:
        return [config[name] for name in ("base_url", "proxy") if name in config]

    @classmethod
    def default_action(cls, endpoint: Config) -> str:
        return "read" if endpoint.get("method", "GET") in READ_METHODS else "write"

    @classmethod
    def deletes(cls, endpoint: Config) -> bool:
        return endpoint.get("method") == "DELETE"

    @classmethod
    def check_service(cls, config: Config) -> Iterable[Problem]:
        return list(checks.service_problems(config))

    @classmethod
    def check_probe_path(cls, path: str) -> Iterable[str]:
        return [problem.message for problem in cls.check_endpoint({"path": path}, {"type": "object"})]

    @classmethod
    def check_endpoint(cls, endpoint: Config, input_schema: Config) -> Iterable[Problem]:
        return list(checks.endpoint_problems(endpoint, input_schema))

    @classmethod
    def check_login(cls, login: Login) -> Iterable[Problem]:
        return list(login_checks.login_problems(login))

    @classmethod
    def check_login_addresses(cls, config: Config, login: Login) -> Iterable[Problem]:
        return list(login_checks.address_problems(config, login))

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
    def check_params(cls, endpoint: Config, params: Mapping[str, Any]) -> Iterable[Problem]:
        return Arguments(Endpoint(endpoint), params).problems[:MAX_PROBLEMS]

    @classmethod
    def secrets_on_the_wire(cls, login: Login) -> list[str]:
        return logins.secrets_on_the_wire(login)

    def fetch_token(self, login: Login, deadline: Deadline) -> Token:
        if problem := next(login_checks.login_problems(login), None):
            raise NoToken(str(problem), transient=False)
        return issuers.fetch_token(self.config, login, deadline)

    def execute(self, attempt: Attempt) -> Reply:
        endpoint = Endpoint(attempt.endpoint)
        credential = checked_credential(attempt.login)
        request = self._requests.call(endpoint, attempt, credential)
        try:
            if attempt.read_only:
                response = send_read(self._transport, request, attempt.deadline, credential)
            else:
                response = send_write(self._transport, request, attempt.deadline, credential)
        except TransportError as error:
            raise outcomes.transport_error(error) from None
        secrets = self.secrets_on_the_wire(attempt.login) if attempt.login else []
        return outcomes.reply_of(response, endpoint.reply, secrets)

    def probe(self, login: Login | None, deadline: Deadline, path: str | None = None) -> None:
        credential = checked_credential(login)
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
            self._transport.open_connection(deadline, checked_credential(login).certificate)
        except TransportError as error:
            raise outcomes.transport_error(error) from None

    def close(self) -> None:
        self._transport.close()
