"""Exchanges a credential's secret for an OAuth token, a ticket or a cookie session."""

import re
from contextlib import closing, suppress
from html.parser import HTMLParser
from typing import Any
from urllib.parse import unquote

import httpx

from reach_base import exact_json
from reach_base.deadline import Deadline
from reach_base.http.connection import Dial, ProxyLogin
from reach_base.http.messages import Origin, Request, Response, TransportError
from reach_base.http.transport import HttpTransport
from reach_base.problems import printable
from reach_base.redaction.secrets import Scrubber, redact
from registry.adapters.base import Config, Login, Token
from registry.adapters.errors import GrantRevoked, NoToken
from registry.adapters.http import authentication, checks, config_schemas
from registry.adapters.http.endpoint import request_target
from registry.adapters.http.outcomes import evidence_of, value_at
from registry.adapters.http.redirects import MAX_REDIRECTS, ForeignLink, linked_target
from registry.adapters.http.requests import url_pair
from registry.adapters.placeholders import scalar_text

# The largest tokens are a few kilobytes, and servers refuse headers not much longer.
REPLY_BYTES = 256 * 1024

# Salesforce also answers invalid_grant when it is asked too often.
_THROTTLING_WORDS = re.compile("(?i)rate.?(limit|exceeded)|too many|already being processed")

URL_FIELDS = {"oauth2": "token_url", "ticket": "login_url", "cookie": "login_url"}


def fetch_token(
    service: Config, login: Login, deadline: Deadline, dial: Dial | None = None, site: HttpTransport | None = None
) -> Token:
    """Get an OAuth token or a ticket from its server, or a cookie session from the `site`. Raises `NoToken`."""
    if problem := next(checks.login_problems(login), None):
        raise NoToken(str(problem), transient=False)
    try:
        if site and login.type == "cookie":
            return Token(_FormLogin(site, login, deadline).log_in().as_token())
        return _ask_token_server(service, login, deadline, dial, site.route.proxy_login if site else None)
    except TransportError as error:
        raise NoToken(str(error).removesuffix("."), transient=not error.permanent) from None


def _ask_token_server(
    service: Config, login: Login, deadline: Deadline, dial: Dial | None, proxy_login: ProxyLogin | None
) -> Token:
    config = config_schemas.with_defaults(login.type, login.config)
    is_oauth = login.type == "oauth2"
    headers, body = authentication.token_request(login) if is_oauth else login_request(config, login.secret)
    request = Request("POST", request_target(url := config[URL_FIELDS[login.type]]), headers, body)
    with closing(_transport_to(url, service, login, dial, proxy_login)) as transport:
        response = transport.send(request, deadline, authentication.client_certificate(login))
    # Token servers often get the content type wrong.
    reply = evidence_of(Response(response.status, {"content-type": "application/json"}, response.body))
    field = "access_token" if is_oauth else config["ticket_field"]
    value = value_at(reply, field)
    refresh_token = _text(value_at(reply, "refresh_token")) if login.refresh_token else ""
    if not 200 <= response.status < 300 or not value:
        issued = [_text(value), _text(value_at(reply, "refresh_token"))]
        scrub = Scrubber([*authentication.secrets_on_the_wire(login), *issued])
        error = _refusal(response, reply if is_oauth else None, field, scrub, refreshing=bool(login.refresh_token))
    elif not (_text(value).isascii() and _text(value).strip() == value):
        error = NoToken(f"the {printable(field)} in the token server's reply cannot go in a header", transient=False)
    else:
        return Token(value, _seconds(value_at(reply, config.get("expires_field", "expires_in"))), refresh_token)
    error.refresh_token = refresh_token
    raise error


def login_request(config: Config, secret: str) -> tuple[dict[str, str], bytes]:
    fields = {**config.get("params", {}), config["secret_field"]: secret}
    if config["body_format"] == "json":
        content_type, body = "application/json", exact_json.dumps(fields)
    else:
        content_type = "application/x-www-form-urlencoded"
        body = "&".join(url_pair(name, scalar_text(value)) for name, value in fields.items()).encode()
    return {"Accept": "application/json", "Content-Type": content_type}, body


def _transport_to(
    url: str, service: Config, login: Login, dial: Dial | None, proxy_login: ProxyLogin | None
) -> HttpTransport:
    # A service's private CA says nothing about a token server elsewhere.
    inherited_ca = service.get("ca_cert") if Origin.of(url) == Origin.of(service["base_url"]) else None
    ca_cert, proxy = login.config.get("ca_cert", inherited_ca), login.config.get("proxy", service.get("proxy"))
    # Nor is the login to the service's proxy for any other.
    route: Config = {
        "proxy": proxy,
        "proxy_login": proxy_login if proxy == service.get("proxy") else None,
        "dial": dial,
    }
    return HttpTransport(url, reply_bytes=REPLY_BYTES, max_connections=1, ca_cert=ca_cert, **route)


def _refusal(response: Response, oauth_reply: Any, field: str, scrub: Scrubber, *, refreshing: bool) -> NoToken:
    """Build the error for a failed token request.

    Only OAuth's two error fields are quoted, since the rest of a reply may hold secrets that cannot be masked.
    """
    status, code = response.status, value_at(oauth_reply, "error")
    details = [text for text in (code, value_at(oauth_reply, "error_description")) if isinstance(text, str)]
    message = f"the token server answered HTTP {status}"
    if details:
        message += f" ({redact(scrub(': '.join(details)))})"
    elif 200 <= status < 300:
        message += f" with no {printable(field)} in a JSON reply"
    transient = response.is_passing_failure
    if code == "invalid_grant" and not transient:
        # Client credentials have no grant that could be used up, so only a refresh token is given up for good.
        if refreshing and not _THROTTLING_WORDS.search(" ".join(details)):
            return GrantRevoked(message)
        transient = True
    return NoToken(message, transient=transient, retry_after=response.retry_after)


def _text(value: Any) -> str:
    return value if isinstance(value, str) and value.isprintable() else ""


def _seconds(value: Any) -> float | None:
    """Read a token's lifetime, which some servers send as text and some leave out."""
    with suppress(ValueError):
        if (seconds := float(str(value))) > 0:
            return seconds
    return None


class _FormLogin:
    """Logs in as a browser does: fetches the form, posts it with its CSRF token, and keeps the cookies.

    Its errors quote no page: one may hold secrets that nothing knows to mask.
    """

    def __init__(self, transport: HttpTransport, login: Login, deadline: Deadline) -> None:
        self._transport, self._login, self._deadline = transport, login, deadline
        self._config = config_schemas.with_defaults(login.type, login.config)
        self._jar = httpx.Cookies()
        self._token_in_page = ""

    def log_in(self) -> authentication.Session:
        config = self._config
        if Origin.of(config["login_url"]) != self._transport.route.origin:
            raise NoToken("login_url is not at the service's origin", transient=False)
        check = Request("GET", request_target(config["check_url"]))
        # Or a wrong password would pass for a login, and calls would be made as a stranger.
        if not authentication.looks_logged_out(anonymous := self._send(check)):
            raise _login_failure("check_url must turn away someone who is not logged in, but answered", anonymous)
        form = self._follow(Request("GET", request_target(config.get("form_url", config["login_url"]))))
        if form.is_passing_failure:
            raise _login_failure("the login form answered", form)
        fields = {config["username_field"]: config["username"]}
        fields |= {config["csrf_field"]: token} if (token := self._token_in_page or self._token_in_cookie) else {}
        headers, body = login_request(config | {"params": config.get("params", {}) | fields}, self._login.secret)
        posted = self._send(request := Request("POST", request_target(config["login_url"]), headers, body))
        if posted.status >= 400:
            raise _login_failure("the site refused the login with", posted)
        self._follow(request, posted)
        if (checked := self._send(check)).status >= 300:
            raise _login_failure("the site did not accept the user name and password: check_url answered", checked)
        return self._session

    @property
    def _cookies(self) -> dict[str, str]:
        return {cookie.name: cookie.value or "" for cookie in self._jar.jar}

    @property
    def _token_in_cookie(self) -> str:
        return unquote(self._cookies.get(self._config["csrf_cookie"], ""))

    @property
    def _session(self) -> authentication.Session:
        token = self._token_in_cookie or self._token_in_page
        return authentication.Session(self._config["check_url"], self._cookies, self._config["csrf_header"], token)

    def _follow(self, request: Request, response: Response | None = None) -> Response:
        """Follow redirects with GET, since cookies may be set at any step. The password is not posted again."""
        response = response or self._send(request)
        with suppress(ForeignLink):
            for _ in range(MAX_REDIRECTS):
                if not 300 <= response.status < 400:
                    break
                location, origin = response.headers.get("location", ""), self._transport.route.origin
                target = linked_target(location.encode("latin-1"), request, origin, authentication.NO_CREDENTIAL)
                request = Request("GET", target)
                response = self._send(request)
        return response

    def _send(self, request: Request) -> Response:
        request = Request(request.method, request.target, {**request.headers, **self._session.headers}, request.body)
        response = self._transport.send(request, self._deadline, authentication.client_certificate(self._login))
        lines = [(b"set-cookie", line.encode("latin-1")) for line in response.cookies]
        asked = httpx.Request("GET", f"{self._transport.route.origin}{request.target}")
        self._jar.extract_cookies(httpx.Response(response.status, headers=lines, request=asked))
        if isinstance(page := evidence_of(response), str):
            self._token_in_page = _Tokens(page).find(self._config["csrf_field"]) or self._token_in_page
        return response


class _Tokens(HTMLParser):
    """The values of a page's inputs and meta tags."""

    def __init__(self, page: str) -> None:
        super().__init__()
        self._values: dict[str | None, str] = {}
        self.feed(page)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag in ("input", "meta"):
            named = dict(attrs)
            self._values.setdefault(named.get("name"), named.get("value") or named.get("content") or "")

    def find(self, field: str) -> str:
        return self._values.get(field) or self._values.get("csrf-token", "")


def _login_failure(words: str, response: Response) -> NoToken:
    message = f"{words} HTTP {response.status}"
    return NoToken(message, transient=response.is_passing_failure, retry_after=response.retry_after)
