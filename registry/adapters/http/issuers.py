"""Trades a credential's secret for an OAuth token or a ticket."""

import re
from contextlib import closing, suppress
from typing import Any

from reach_base import exact_json
from reach_base.deadline import Deadline
from reach_base.http.connection import Dial
from reach_base.http.errors import TransportError
from reach_base.http.messages import Origin, Request, Response
from reach_base.http.transport import HttpTransport
from reach_base.problems import printable
from reach_base.redaction import Scrubber, redact
from registry.adapters.base import Config, Issuer, Login, Token
from registry.adapters.errors import GrantRevoked, NoToken
from registry.adapters.http import oauth
from registry.adapters.http.content import evidence_of
from registry.adapters.http.credential_schemas import with_defaults
from registry.adapters.http.logins import client_certificate, secrets_on_the_wire
from registry.adapters.http.paths import request_target
from registry.adapters.http.values import scalar_text, url_pair

# The largest tokens are a few kilobytes, and servers refuse headers not much longer.
REPLY_BYTES = 256 * 1024

# Salesforce also answers invalid_grant when it is asked too often.
_THROTTLING_WORDS = re.compile("(?i)rate.?(limit|exceeded)|too many|already being processed")

_URL_FIELDS = {"oauth2": "token_url", "ticket": "login_url", "cookie": "login_url"}


def issuer_of(type_: str, config: Config) -> Issuer | None:
    if type_ not in _URL_FIELDS:
        return None
    addresses = [config[name] for name in (_URL_FIELDS[type_], "proxy") if name in config]
    return Issuer(addresses, float(with_defaults(type_, config)["timeout_ms"]) / 1000)


def fetch_token(service: Config, login: Login, deadline: Deadline, dial: Dial | None = None) -> Token:
    config = with_defaults(login.type, login.config)
    is_oauth = login.type == "oauth2"
    headers, body = oauth.token_request(login) if is_oauth else login_request(config, login.secret)
    response = _post(service, login, headers, body, deadline, dial)
    reply = _json_of(response)
    field = "access_token" if is_oauth else config["ticket_field"]
    value = _at(reply, field)
    refresh_token = _text(_at(reply, "refresh_token")) if login.refresh_token else ""
    if not 200 <= response.status < 300 or not value:
        scrub = Scrubber([*secrets_on_the_wire(login), _text(value), _text(_at(reply, "refresh_token"))])
        error = _refusal(response, reply if is_oauth else None, field, scrub, refreshing=bool(login.refresh_token))
    elif not (_text(value).isascii() and _text(value).strip() == value):
        error = NoToken(f"the {printable(field)} in the token server's reply cannot go in a header", transient=False)
    else:
        return Token(value, _seconds(_at(reply, config.get("expires_field", "expires_in"))), refresh_token)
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


def _post(
    service: Config, login: Login, headers: dict[str, str], body: bytes, deadline: Deadline, dial: Dial | None
) -> Response:
    url = login.config[_URL_FIELDS[login.type]]
    # A service's private CA says nothing about a token server elsewhere.
    inherited_ca = service.get("ca_cert") if Origin.of(url) == Origin.of(service["base_url"]) else None
    transport = HttpTransport(
        url,
        reply_bytes=REPLY_BYTES,
        max_connections=1,
        ca_cert=login.config.get("ca_cert", inherited_ca),
        proxy=login.config.get("proxy", service.get("proxy")),
        dial=dial,
    )
    try:
        with closing(transport):
            return transport.send(
                Request("POST", request_target(url), headers, body), deadline, client_certificate(login)
            )
    except TransportError as error:
        raise NoToken(str(error).removesuffix("."), transient=not error.permanent) from None


def _refusal(response: Response, oauth_reply: Any, field: str, scrub: Scrubber, *, refreshing: bool) -> NoToken:
    """Only OAuth's two error fields are quoted: the rest of a reply may hold secrets that nothing knows to mask."""
    status, code = response.status, _at(oauth_reply, "error")
    said = [text for text in (code, _at(oauth_reply, "error_description")) if isinstance(text, str)]
    message = f"the token server answered HTTP {status}"
    if said:
        message += f" ({redact(scrub(': '.join(said)))})"
    elif 200 <= status < 300:
        message += f" with no {printable(field)} in a JSON reply"
    passing = response.is_passing_failure
    if code == "invalid_grant" and not passing:
        # Client credentials have no grant that could be used up, so only a refresh token is given up for good.
        if refreshing and not _THROTTLING_WORDS.search(" ".join(said)):
            return GrantRevoked(message)
        passing = True
    return NoToken(message, transient=passing, retry_after=response.retry_after)


def _json_of(response: Response) -> Any:
    """Whatever the content type says, as login endpoints often label JSON wrongly."""
    return evidence_of(Response(response.status, {"content-type": "application/json"}, response.body))


def _at(value: Any, path: str) -> Any:
    for name in path.split("."):
        value = value.get(name) if isinstance(value, dict) else None
    return value


def _text(value: Any) -> str:
    return value if isinstance(value, str) and value.isprintable() else ""


def _seconds(value: Any) -> float | None:
    """Some servers send the number as text, and some send none."""
    with suppress(ValueError):
        if (seconds := float(str(value))) > 0:
            return seconds
    return None
