"""Builds the request for an attempt from its parameters, the fixed values and the credential."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from urllib.parse import urlsplit

import httpx

from reach_base import exact_json
from reach_base.http.messages import Request
from reach_base.problems import Problem, printable
from registry.adapters.base import Attempt, Config, Login
from registry.adapters.errors import NotSent, refuse_params
from registry.adapters.http.arguments import Arguments, url_pair
from registry.adapters.http.authentication import NO_CREDENTIAL, RequestAuth, auth_for, secrets_on_the_wire
from registry.adapters.http.checks import login_problems
from registry.adapters.http.endpoint import Endpoint, encode_literal
from registry.adapters.placeholders import scalar_text

_ACCEPT = {"auto": "application/json, */*;q=0.8", "json": "application/json", "text": "*/*", "binary": "*/*"}
_METHODS_WITH_BODY = ("POST", "PUT", "PATCH")


def checked_credential(login: Login | None) -> RequestAuth:
    """Return what the credential adds to a request. Raises `NotSent` if it cannot be sent."""
    if login is None:
        return NO_CREDENTIAL
    if problem := next(login_problems(login), None):
        raise NotSent(f"The credential cannot be sent: {problem}.", code="invalid_credential", transient=False)
    return replace(auth_for(login), secrets=secrets_on_the_wire(login))


class RequestBuilder:
    def __init__(self, service: Config) -> None:
        self._base_path = encode_literal(urlsplit(service["base_url"]).path)
        self._headers: Config = service.get("headers", {})

    def probe(self, credential: RequestAuth, path: str) -> Request:
        headers = _merged({"Accept": "*/*"}, self._headers, credential.headers)
        return Request("GET", self._target(path, credential), headers)

    def message(self, attempt: Attempt, bare: Request, credential: RequestAuth) -> Request:
        """Completes another protocol's request, whose target is a path under the base URL."""
        idempotency = _idempotency_header(attempt.idempotency_key)
        headers = _merged(self._headers, bare.headers, attempt.trace_headers, idempotency, credential.headers)
        return replace(bare, target=self._target(bare.target, credential), headers=headers)

    def _target(self, path: str, credential: RequestAuth) -> str:
        whole = self._base_path.rstrip("/") + encode_literal(path) if path else self._base_path
        return with_query(whole or "/", _pairs(credential.query))

    def call(self, endpoint: Endpoint, attempt: Attempt, credential: RequestAuth) -> Request:
        arguments = Arguments(endpoint, attempt.params)
        refuse_params(arguments.problems or self._shadowing(endpoint, attempt.params, credential))
        body, content_type = _body(endpoint, arguments)
        headers = _merged(
            {"Accept": _ACCEPT[endpoint.reply]},
            # The service's fixed Content-Type may name a JSON dialect, but would be a lie about any other body.
            content_type,
            self._headers,
            content_type if endpoint.body_format != "json" else {},
            endpoint.headers,
            arguments.headers,
            attempt.trace_headers,
            _idempotency_header(attempt.idempotency_key),
            credential.headers,
        )
        query = [*arguments.query, *_pairs({**endpoint.query, **credential.query})]
        return Request(endpoint.method, with_query(self._base_path.rstrip("/") + arguments.path, query), headers, body)

    def _shadowing(self, endpoint: Endpoint, params: Iterable[str], credential: RequestAuth) -> list[Problem]:
        """Report parameters that would replace the credential or one of the service's fixed headers."""
        headers = {**self._headers, **credential.headers}
        return [
            Problem(printable(param), "would replace the credential or a header that the service fixes")
            for param in params
            if endpoint.shadows(endpoint.placement(param), credential.query, headers)
        ]


def with_query(path: str, pairs: list[str]) -> str:
    return f"{path}{'&' if '?' in path else '?'}{'&'.join(pairs)}" if pairs else path


def _pairs(values: Config) -> list[str]:
    return [url_pair(name, scalar_text(value)) for name, value in values.items()]


def _merged(*layers: Config) -> dict[str, str]:
    """Merge layers of headers. A later layer replaces an earlier one's header, ignoring case."""
    by_key = {name.lower(): (name, scalar_text(value)) for layer in layers for name, value in layer.items()}
    return dict(by_key.values())


def _idempotency_header(key: str | None) -> dict[str, str]:
    if key is None:
        return {}
    # The IETF draft makes the value a structured-field string, which is quoted.
    escaped = key.replace("\\", "\\\\").replace('"', '\\"')
    return {"Idempotency-Key": f'"{escaped}"'}


def _body(endpoint: Endpoint, arguments: Arguments) -> tuple[bytes | None, Mapping[str, str]]:
    """The body, and its Content-Type header."""
    whole = "whole_body" in endpoint.places
    expected = endpoint.method in _METHODS_WITH_BODY
    if arguments.raw:
        return arguments.raw.content, {"Content-Type": str(arguments.raw.content_type)}
    if arguments.parts:
        encoded = httpx.Request("POST", "/", files=arguments.parts)
        return encoded.read(), {"Content-Type": encoded.headers["Content-Type"]}
    if arguments.form or (expected and endpoint.body_format == "form"):
        return "&".join(arguments.form).encode(), {"Content-Type": "application/x-www-form-urlencoded"}
    if arguments.json or (expected and endpoint.body_format == "json" and not whole):
        value = arguments.json[""] if whole else arguments.json
        return exact_json.dumps(value), {"Content-Type": "application/json"}
    return b"" if expected else None, {}
