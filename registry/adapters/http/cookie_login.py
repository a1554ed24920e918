"""Logs in as a browser does: fetch the form, post it with its CSRF token, keep the cookies."""

from contextlib import suppress
from html.parser import HTMLParser
from urllib.parse import unquote

import httpx

from reach_base.deadline import Deadline
from reach_base.http.errors import TransportError
from reach_base.http.messages import Origin, Request, Response
from reach_base.http.transport import HttpTransport
from registry.adapters.base import Login, Token
from registry.adapters.errors import NoToken
from registry.adapters.http.content import evidence_of
from registry.adapters.http.credential_schemas import with_defaults
from registry.adapters.http.issuers import login_request
from registry.adapters.http.logins import Presented, client_certificate
from registry.adapters.http.paths import request_target
from registry.adapters.http.redirects import MAX_REDIRECTS, Elsewhere, linked_target
from registry.adapters.http.sessions import Session, turns_away


def log_in(transport: HttpTransport, login: Login, deadline: Deadline) -> Token:
    """Raises `NoToken`, which quotes no page: one may hold secrets that nothing knows to mask."""
    try:
        return Token(_Visit(transport, login, deadline).log_in().as_token())
    except TransportError as error:
        raise NoToken(str(error).removesuffix("."), transient=not error.permanent) from None


class _Visit:
    def __init__(self, transport: HttpTransport, login: Login, deadline: Deadline) -> None:
        self._transport, self._login, self._deadline = transport, login, deadline
        self._config = with_defaults(login.type, login.config)
        self._jar = httpx.Cookies()
        self._token_in_page = ""

    def log_in(self) -> Session:
        config = self._config
        if Origin.of(config["login_url"]) != self._transport.route.origin:
            raise NoToken("login_url is not at the service's origin", transient=False)
        check = Request("GET", request_target(config["check_url"]))
        # Or a wrong password would pass for a login, and calls would be made as a stranger.
        if not turns_away(anonymous := self._send(check)):
            raise _failure("check_url must turn away someone who is not logged in, but answered", anonymous)
        form = self._follow(Request("GET", request_target(config.get("form_url", config["login_url"]))))
        if form.is_passing_failure:
            raise _failure("the login form answered", form)
        fields = {config["username_field"]: config["username"]}
        fields |= {config["csrf_field"]: token} if (token := self._token_in_page or self._token_in_cookie) else {}
        headers, body = login_request(config | {"params": config.get("params", {}) | fields}, self._login.secret)
        posted = self._send(request := Request("POST", request_target(config["login_url"]), headers, body))
        if posted.status >= 400:
            raise _failure("the site refused the login with", posted)
        self._follow(request, posted)
        if (checked := self._send(check)).status >= 300:
            raise _failure("the site did not accept the user name and password: check_url answered", checked)
        return self._session

    @property
    def _cookies(self) -> dict[str, str]:
        return {cookie.name: cookie.value or "" for cookie in self._jar.jar}

    @property
    def _token_in_cookie(self) -> str:
        return unquote(self._cookies.get(self._config["csrf_cookie"], ""))

    @property
    def _session(self) -> Session:
        token = self._token_in_cookie or self._token_in_page
        return Session(self._config["check_url"], self._cookies, self._config["csrf_header"], token)

    def _follow(self, request: Request, response: Response | None = None) -> Response:
        """Cookies may be set at any step. The password is never posted a second time."""
        response = response or self._send(request)
        with suppress(Elsewhere):
            for _ in range(MAX_REDIRECTS):
                if not 300 <= response.status < 400:
                    break
                location, origin = response.headers.get("location", ""), self._transport.route.origin
                request = Request("GET", linked_target(location.encode("latin-1"), request, origin, Presented()))
                response = self._send(request)
        return response

    def _send(self, request: Request) -> Response:
        request = Request(request.method, request.target, {**request.headers, **self._session.headers}, request.body)
        response = self._transport.send(request, self._deadline, client_certificate(self._login))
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


def _failure(words: str, response: Response) -> NoToken:
    message = f"{words} HTTP {response.status}"
    return NoToken(message, transient=response.is_passing_failure, retry_after=response.retry_after)
