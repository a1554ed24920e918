"""What the config schemas cannot say about a credential."""

from collections.abc import Callable, Iterator
from functools import partial
from urllib.parse import parse_qs, urlsplit

from reach_base.addresses import url_problem
from reach_base.conditions import ConditionError, compiled
from reach_base.http.client_certificates import chain_problem, key_problem
from reach_base.http.messages import Origin
from reach_base.http.tls import ca_cert_problem
from reach_base.problems import Problem, field_path
from reach_base.redaction import looks_secret
from registry.adapters.base import Config, Login
from registry.adapters.http import oauth, signatures
from registry.adapters.http.checks import proxy_problem
from registry.adapters.http.credential_schemas import with_defaults
from registry.adapters.http.logins import client_certificate
from registry.adapters.http.names import header_name_problem, shadows_header

_SEVERAL_LINES = ("certificate", "ca_cert", "string_to_sign", "refused_when")
_LOGIN_FIELDS = ("secret_field", "username_field", "csrf_field")
_SHOWN = "looks like a secret, and config is shown to people"


def login_problems(login: Login) -> Iterator[Problem]:
    config = with_defaults(login.type, login.config)
    yield from _text_problems(login, config)
    yield from _header_name_problems(login.type, config)
    yield from _certificate_problems(login)
    if login.type == "basic" and ":" in config["username"]:
        yield Problem("config.username", "must not contain a colon, which is what ends it")
    if login.type == "ticket" and ("header" in config) == ("query" in config):
        yield Problem("config.header", "or else query must say where the ticket goes, and not both")
    if login.type == "hmac" and (problem := signatures.template_problem(config)):
        yield Problem("config.string_to_sign", problem)
    if config.get("client_auth") == "none" and config["grant_type"] != "refresh_token":
        yield Problem("config.client_auth", "can be none only with grant_type refresh_token")


def condition_problems(config: Config) -> Iterator[Problem]:
    try:
        if "refused_when" in config:
            mistakes = compiled(config["refused_when"]).mistakes({"result": None})
            yield from (Problem("config.refused_when", text) for text in mistakes)
    except ConditionError as error:
        yield Problem("config.refused_when", str(error))


def address_problems(service: Config, login: Login) -> Iterator[Problem]:
    config = with_defaults(login.type, login.config)
    if "certificate" in config and urlsplit(service["base_url"]).scheme != "https":
        yield Problem("config.certificate", "needs a service whose base_url starts with https://")
    on_site = partial(_off_site_problem, service) if login.type == "cookie" else _url_problem
    checks: dict[str, Callable[[str], str | None]] = dict.fromkeys(("login_url", "form_url", "check_url"), on_site)
    checks |= {"token_url": _url_problem, "proxy": proxy_problem, "ca_cert": ca_cert_problem}
    for name, check in checks.items():
        if name in config and (problem := check(config[name])):
            yield Problem(f"config.{name}", problem)
    taken = oauth.OWN_PARAMETERS if login.type == "oauth2" else [config.get(name) for name in _LOGIN_FIELDS]
    for name in config.get("params", {}):
        if name in taken or looks_secret(name):
            problem = "is set by another field of the credential" if name in taken else _SHOWN
            yield Problem(field_path(["config", "params", name]), problem)


def _text_problems(login: Login, config: Config) -> Iterator[Problem]:
    texts = {"secret": "" if login.type == "mtls" else login.secret, "refresh_token": login.refresh_token}
    texts |= {f"config.{name}": text for name, text in config.items() if name not in _SEVERAL_LINES}
    in_headers = _in_headers(login.type, config)
    for name, text in texts.items():
        if not isinstance(text, str):
            continue
        if not text.isprintable():
            yield Problem(name, "must not contain line breaks or control characters")
        elif name in in_headers and not text.isascii():
            yield Problem(name, "goes in a header, so it can hold only ASCII text")
        elif name in in_headers and name == "config.prefix":
            if text.startswith(" "):
                yield Problem(name, "goes in a header, so it cannot start with a space")
        elif name in in_headers and (not text or text != text.strip(" ")):
            yield Problem(name, "goes in a header, so it cannot be empty, or start or end with a space")


def _in_headers(type_: str, config: Config) -> tuple[str, ...]:
    if type_ == "bearer" or config.get("location") == "header":
        return ("secret", "config.prefix")
    if config.get("client_auth") == "client_secret_basic_raw":
        return ("secret", "config.client_id")
    return () if type_ == "api_key" else ("config.prefix", "config.key_id")


def _header_name_problems(type_: str, config: Config) -> Iterator[Problem]:
    names = signatures.header_names(config) if type_ == "hmac" else {}
    if type_ == "ticket" and "header" in config:
        names["header"] = config["header"]
    if type_ == "cookie":
        names["csrf_header"] = config["csrf_header"]
    if config.get("location") == "header":
        names["name"] = config["name"]
    earlier: list[str] = []
    for field, name in names.items():
        if (problem := header_name_problem(name)) or shadows_header(name, earlier):
            yield Problem(f"config.{field}", problem or "names a header that already carries something else")
        earlier.append(name)


def _certificate_problems(login: Login) -> Iterator[Problem]:
    if not (certificate := client_certificate(login)):
        return
    if problem := chain_problem(certificate.chain):
        yield Problem("config.certificate", problem)
    elif problem := key_problem(certificate):
        yield Problem("secret" if login.type == "mtls" else "private_key", problem)


def _off_site_problem(service: Config, url: str) -> str | None:
    if problem := _url_problem(url):
        return problem
    origin = Origin.of(service["base_url"])
    return None if Origin.of(url) == origin else f"must be at {origin}, as cookies go only to the site that set them"


def _url_problem(url: str) -> str | None:
    if problem := url_problem(url):
        return problem
    if "#" in url:
        return "must not contain #"
    return f"has a query value that {_SHOWN}" if any(map(looks_secret, parse_qs(urlsplit(url).query))) else None
