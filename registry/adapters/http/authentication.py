"""Adds a credential to a request: as a header, a query value, a cookie session or an HMAC signature."""

import base64
import hashlib
import hmac
import re
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from http import HTTPStatus
from secrets import token_hex

from authlib.common.urls import add_params_to_qs
from authlib.oauth2.auth import ClientAuth
from authlib.oauth2.client import DEFAULT_HEADERS
from authlib.oauth2.rfc6749.parameters import prepare_token_request

from reach_base import event_loop, exact_json
from reach_base.deadline import Deadline
from reach_base.files.content import pieces_of
from reach_base.http.connection import basic_token
from reach_base.http.messages import SCANNED_BYTES_A_STEP, Origin, Request, Response, TransportError
from reach_base.http.tls import ClientCertificate
from reach_base.http.transport import HttpTransport
from reach_base.problems import printable
from reach_base.redaction.secrets import DISTINCTIVE_LENGTH
from registry.adapters.base import Config, Login
from registry.adapters.errors import AuthenticationRefused, NotSent
from registry.adapters.http.config_schemas import with_defaults
from registry.adapters.http.endpoint import request_target
from registry.adapters.placeholders import scalar_text

# Sites also keep a language or a time zone in cookies, and masking those would spoil results.
_SECRET_COOKIE = re.compile("(?i)sess|sid|token|auth|[cx]srf")
_SECRET_LENGTH = 20

_SIGNABLE = ("method", "path", "timestamp", "nonce", "body_digest", "body", "key_id")

_SIGNED_PART = re.compile(rb"\{(\w+)\}")

OAUTH_PARAMETERS = ("grant_type", "scope", "client_id", "client_secret", "refresh_token")


@dataclass(frozen=True, repr=False)
class Session:
    """The cookies and CSRF token of a form login. They are stored as the credential's token."""

    # A page that only someone who is logged in gets.
    check_url: str
    cookies: dict[str, str]
    csrf_header: str
    csrf_token: str

    @classmethod
    def of(cls, token: str) -> "Session":
        return cls(**exact_json.loads(token))

    def as_token(self) -> str:
        return exact_json.dumps_text(asdict(self))

    @property
    def headers(self) -> dict[str, str]:
        origin = Origin.of(self.check_url)
        cookie = "; ".join(f"{name}={value}" for name, value in self.cookies.items())
        # CSRF checks also ask where the request comes from.
        headers = {"Cookie": cookie, self.csrf_header: self.csrf_token, "Origin": str(origin), "Referer": f"{origin}/"}
        return {name: value for name, value in headers.items() if value}

    @property
    def secrets(self) -> list[str]:
        return [self.csrf_token] + [
            value.strip('"')
            for name, value in self.cookies.items()
            if len(value) >= (DISTINCTIVE_LENGTH if _SECRET_COOKIE.search(name) else _SECRET_LENGTH)
        ]

    async def confirm(
        self, transport: HttpTransport, deadline: Deadline, certificate: ClientCertificate | None
    ) -> None:
        """Check that the session still works. Raises `AuthenticationRefused`, or `NotSent` if it cannot tell."""
        request = Request("GET", request_target(self.check_url), self.headers)
        try:
            response = await transport.send_async(request, deadline, certificate, read_only=True)
        except TransportError as error:
            code = "timeout" if error.timed_out else None
            raise NotSent(str(error), code=code, transient=not error.permanent) from None
        await event_loop.inline_or_thread(self._judge, response)

    def _judge(self, response: Response) -> None:
        if looks_logged_out(response):
            raise AuthenticationRefused(f"The site no longer knows the session (HTTP {response.status}).")
        if response.status >= 400:
            message = f"The session could not be checked, as check_url answered HTTP {response.status}."
            raise NotSent(message, transient=response.is_passing_failure, retry_after=response.retry_after)


def looks_logged_out(response: Response) -> bool:
    """Whether the response is what a site might give to someone who is not logged in."""
    refused = response.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN) and not response.is_throttling
    return refused or 300 <= response.status < 400


@dataclass(frozen=True, repr=False)
class RequestAuth:
    """What a credential adds to a request."""

    headers: dict[str, str] = field(default_factory=dict)
    query: dict[str, str] = field(default_factory=dict)
    certificate: ClientCertificate | None = None
    # The config and key of an HMAC credential.
    signing: tuple[Config, str] | None = None
    session: Session | None = None
    # The forms in which the secret is sent.
    secrets: list[str] = field(default_factory=list)

    def signed(self, request: Request) -> Request:
        return _signed(request, *self.signing) if self.signing else request


NO_CREDENTIAL = RequestAuth()


def auth_for(login: Login | None) -> RequestAuth:
    if login is None:
        return NO_CREDENTIAL
    config, certificate = login.config, client_certificate(login)
    headers: dict[str, str] = {}
    match login.type:
        case "basic":
            headers = {"Authorization": f"Basic {_basic_token(login)}"}
        case "bearer":
            headers = {"Authorization": f"Bearer {login.secret}"}
        case "oauth2":
            headers = {"Authorization": f"Bearer {login.token}"}
        case "ticket" if "query" in config:
            return RequestAuth(query={config["query"]: config.get("prefix", "") + login.token}, certificate=certificate)
        case "ticket":
            headers = {config["header"]: config.get("prefix", "") + login.token}
        case "cookie":
            session = Session.of(login.token)
            return RequestAuth(session.headers, certificate=certificate, session=session)
        case "api_key":
            headers = {config["name"]: config.get("prefix", "") + login.secret}
            if config.get("location") == "query":
                return RequestAuth(query=headers, certificate=certificate)
        case "hmac":
            config = with_defaults(login.type, config)
            # Empty until the request is signed, but already beyond the reach of parameters.
            headers = dict.fromkeys(signature_headers(config).values(), "")
            return RequestAuth(headers, certificate=certificate, signing=(config, login.secret))
    return RequestAuth(headers, certificate=certificate)


def client_certificate(login: Login) -> ClientCertificate | None:
    key = login.secret if login.type == "mtls" else login.private_key
    return ClientCertificate(login.config["certificate"], key) if "certificate" in login.config else None


def secrets_on_the_wire(login: Login) -> list[str]:
    forms = [login.secret, login.token, login.refresh_token, login.private_key]
    if login.type == "basic":
        forms.append(_basic_token(login))
    if login.type == "oauth2":
        forms.append(_client_basic_token(login))
    if login.type == "cookie" and login.token:
        forms += Session.of(login.token).secrets
    return [form for form in forms if form]


def _basic_token(login: Login) -> str:
    return basic_token(login.config["username"], login.secret)


def _signed(request: Request, config: Config, key: str) -> Request:
    """Sign a request with an HMAC over the bytes that are sent."""
    body = request.body or b""
    event_loop.will_take(len(body) // SCANNED_BYTES_A_STEP)
    algorithm: str = config["algorithm"]
    digest, mac = hashlib.new(algorithm), hmac.new(key.encode(), digestmod=algorithm)
    for piece in pieces_of(body):
        digest.update(piece)
    values = {
        "method": request.method,
        "path": request.target,
        "timestamp": str(int(time.time() * (1000 if config["timestamp_unit"] == "milliseconds" else 1))),
        "nonce": token_hex(16),
        "body_digest": _encoded(digest.digest(), config),
        "key_id": config.get("key_id", ""),
    }
    parts = {name.encode(): value.encode() for name, value in values.items()} | {b"body": body}
    # Literal text and names take turns.
    for index, text in enumerate(_SIGNED_PART.split(config["string_to_sign"].encode())):
        for piece in pieces_of(parts[text] if index % 2 else text):
            mac.update(piece)
    values["signature"] = config.get("prefix", "") + _encoded(mac.digest(), config)
    headers = {name: values[field.removesuffix("_header")] for field, name in signature_headers(config).items()}
    return replace(request, headers={**request.headers, **headers})


def signature_headers(config: Config) -> dict[str, str]:
    """Return the names of the signature's headers, by the config field that sets each."""
    fields = ["signature_header", "timestamp_header", "nonce_header", *(["key_id_header"] * ("key_id" in config))]
    return {field: config[field] for field in fields}


def string_to_sign_problem(config: Config) -> str | None:
    used = [name.decode() for name in _SIGNED_PART.findall(config["string_to_sign"].encode())]
    known = ", ".join(f"{{{name}}}" for name in _SIGNABLE)
    if unknown := [name for name in used if name not in _SIGNABLE]:
        return f"has {{{printable(unknown[0])}}}, which is not one of {known}"
    if "key_id" in used and "key_id" not in config:
        return "has {key_id}, so key_id must be set"
    return None if used else f"must have at least one of {known}"


def _encoded(digest: bytes, config: Config) -> str:
    return digest.hex() if config["encoding"] == "hex" else base64.b64encode(digest).decode()


def token_request(login: Login) -> tuple[dict[str, str], bytes]:
    """Build the headers and body of OAuth's client-credentials or refresh grant, with Authlib."""
    config = with_defaults(login.type, login.config)
    body = prepare_token_request(config["grant_type"], scope=config.get("scope"), refresh_token=login.refresh_token)
    body = add_params_to_qs(body, [(name, scalar_text(value)) for name, value in config.get("params", {}).items()])
    method = config["client_auth"]
    client = ClientAuth(config["client_id"], login.secret, method.removesuffix("_raw"), not method.endswith("_raw"))
    _, headers, body = client.prepare("POST", config["token_url"], dict(DEFAULT_HEADERS), body)
    return dict(headers), body.encode()


def _client_basic_token(login: Login) -> str:
    """Return the client's id and secret as the Authorization header encodes them, if it does."""
    # A followed file may hold what no header can. It is then never sent.
    with suppress(UnicodeEncodeError):
        return token_request(login)[0].get("Authorization", "").removeprefix("Basic ") if login.secret else ""
    return ""
