"""Registration checks for HTTP services, endpoints and credentials, beyond what their schemas say."""

from collections.abc import Iterator
from functools import partial
from urllib.parse import parse_qs, urlsplit

from reach_base.addresses import url_problem
from reach_base.expressions import ExpressionError, compiled
from reach_base.http.messages import Origin
from reach_base.http.tls import ca_cert_problem, chain_problem, key_problem
from reach_base.problems import Problem, field_path, printable, suggestion
from reach_base.redaction.secrets import looks_secret
from reach_base.schemas import declared_names
from registry.adapters import jump_hosts
from registry.adapters.base import Config, Login
from registry.adapters.http import authentication, config_schemas
from registry.adapters.http.endpoint import (
    FORM_FORMATS,
    READ_METHODS,
    Endpoint,
    Placement,
    header_name_problem,
    header_value_problem,
    shadows_header,
    template_problems,
)
from registry.adapters.placeholders import field_problems, scalar_text

_USE_A_CREDENTIAL = "looks like a secret; put it in a credential, which is stored encrypted and never shown"

_SEVERAL_LINES = ("certificate", "ca_cert", "string_to_sign", "refused_when")
_LOGIN_FIELDS = ("secret_field", "username_field", "csrf_field")
_SHOWN = "looks like a secret, and config is shown to people"


def service_problems(config: Config) -> Iterator[Problem]:
    yield from field_problems(config, base_url=_base_url_problem, proxy=proxy_problem, ca_cert=ca_cert_problem)
    if "ca_cert" in config and config["base_url"].lower().startswith("http:"):
        yield Problem("ca_cert", "has no effect, as base_url does not start with https://")
    yield from _fixed_header_problems(config.get("headers", {}))
    yield from jump_hosts.service_problems(config)


def endpoint_problems(config: Config, input_schema: Config) -> Iterator[Problem]:
    endpoint = Endpoint(config)
    declared = declared_names(input_schema)
    yield from (Problem("path", problem) for problem in template_problems(config["path"]))
    yield from _placeholder_problems(endpoint, declared, _required(input_schema))
    yield from _fixed_header_problems(endpoint.headers)
    yield from (Problem("file_types", text) for text in map(header_value_problem, endpoint.file_types) if text)
    for name in filter(looks_secret, endpoint.query):
        yield Problem(field_path(["query", name]), _USE_A_CREDENTIAL)
    if endpoint.body_format in FORM_FORMATS and shadows_header("Content-Type", endpoint.headers):
        yield Problem("headers", f"cannot set Content-Type for a {endpoint.body_format} body")
    if endpoint.body_required and endpoint.method in READ_METHODS:
        yield Problem("body_required", f"asks for a body, which a {endpoint.method} request does not have")
    if endpoint.file_types and (endpoint.body_format != "binary" or shadows_header("Content-Type", endpoint.headers)):
        yield Problem("file_types", "needs body_format binary, and no fixed Content-Type")
    for param in dict.fromkeys([*endpoint.mapped, *declared]):
        placement = endpoint.placement(param)
        if param not in declared:
            problem: str | None = f"is not a parameter in input_schema{suggestion(param, declared)}"
        else:
            problem = endpoint.placement_problem(param, placement) or _mapping_problem(endpoint, placement)
        if problem:
            yield Problem(field_path(["params", param]), problem)


def _base_url_problem(url: str) -> str | None:
    if "?" in url or "#" in url:
        return "must not contain ? or #; an endpoint's `query` holds fixed values, and a credential holds a key"
    if problem := url_problem(url):
        return problem
    return "cannot hold placeholders; they go in an endpoint's path" if "{" in url else None


def proxy_problem(url: str) -> str | None:
    if "@" in url:
        return "must not contain a user name or password, as it is shown to people; give the proxy's login separately"
    if problem := url_problem(url):
        return problem
    parts = urlsplit(url)
    if parts.scheme != "http" or parts.path.strip("/") or parts.query or parts.fragment:
        return "must be http://host:port and nothing more"
    return None


def _fixed_header_problems(headers: Config) -> Iterator[Problem]:
    earlier: list[str] = []
    for name, value in headers.items():
        problem = _USE_A_CREDENTIAL if looks_secret(name) else header_name_problem(name)
        problem = problem or header_value_problem(scalar_text(value))
        if problem or shadows_header(name, earlier):
            yield Problem(field_path(["headers", name]), problem or "is given twice")
        earlier.append(name)


def _placeholder_problems(endpoint: Endpoint, declared: list[str], required: set[str]) -> Iterator[Problem]:
    for placeholder in endpoint.path.placeholders:
        param = endpoint.path_params[placeholder]
        shown = f"{{{printable(placeholder)}}}"
        if param not in declared:
            yield Problem("path", f"{shown} is not a parameter in input_schema{suggestion(param, declared)}")
        elif param not in required:
            yield Problem("path", f"{shown} needs a value, so input_schema must require '{printable(param)}'")


def _mapping_problem(endpoint: Endpoint, placement: Placement) -> str | None:
    place = placement.place
    if place == "path" and placement.name not in endpoint.path.placeholders:
        return f"goes to the path, which has no {{{printable(placement.name)}}}"
    if place in ("body", "file", "whole_body") and endpoint.method in READ_METHODS:
        return f"goes to the body, which a {endpoint.method} request does not have"
    if place == "file" and endpoint.body_format != "multipart":
        return "is a file, which needs body_format multipart"
    if place == "whole_body" and endpoint.body_format in FORM_FORMATS:
        return "is the whole body, which needs body_format json, text or binary"
    if place == "whole_body" and sum(other.place == place for other in endpoint.mapped.values()) > 1:
        return "is not the only parameter that is the whole body"
    return _spelling_problem(placement, place == "query" or (place == "body" and endpoint.body_format in FORM_FORMATS))


def _spelling_problem(placement: Placement, is_field: bool) -> str | None:
    if not placement.explode and not (is_field or placement.place in ("path", "header")):
        return "sets explode, which applies only in a path, a query, a header or a form"
    if placement.delimiter != "comma" and (placement.explode or not is_field):
        return "sets delimiter, which applies only in a query or a form, with explode off"
    if placement.style != "plain" and not (placement.explode and is_field):
        return "sets style, which applies only in a query or a form, with explode on"
    return None


def _required(schema: Config) -> set[str]:
    branches = (branch for branch in schema.get("allOf", ()) if isinstance(branch, dict))
    return set(schema.get("required", ())).union(*map(_required, branches))


def login_problems(login: Login) -> Iterator[Problem]:
    """Check that a credential can be sent as it is configured."""
    config = config_schemas.with_defaults(login.type, login.config)
    yield from _text_problems(login, config)
    yield from _header_name_problems(login.type, config)
    yield from _certificate_problems(login)
    if login.type == "basic" and ":" in config["username"]:
        yield Problem("config.username", "must not contain a colon, which is what ends it")
    if login.type == "ticket" and ("header" in config) == ("query" in config):
        yield Problem("config.header", "or else query must say where the ticket goes, and not both")
    if login.type == "hmac" and (problem := authentication.string_to_sign_problem(config)):
        yield Problem("config.string_to_sign", problem)
    if config.get("client_auth") == "none" and config["grant_type"] != "refresh_token":
        yield Problem("config.client_auth", "can be none only with grant_type refresh_token")


def condition_problems(config: Config, *fields: str) -> Iterator[Problem]:
    """Check the fields that hold a CEL condition over `result`."""
    for field in filter(config.__contains__, fields):
        try:
            yield from (Problem(field, mistake) for mistake in compiled(config[field]).mistakes({"result": None}))
        except ExpressionError as error:
            yield Problem(field, str(error))


def login_address_problems(service: Config, login: Login) -> Iterator[Problem]:
    """Check the URLs and extra parameters of a credential against its service."""
    config = config_schemas.with_defaults(login.type, login.config)
    if "certificate" in config and urlsplit(service["base_url"]).scheme != "https":
        yield Problem("config.certificate", "needs a service whose base_url starts with https://")
    on_site = partial(_off_site_problem, service) if login.type == "cookie" else _url_problem
    checks = {"token_url": _url_problem, "proxy": proxy_problem, "ca_cert": ca_cert_problem}
    for each in field_problems(config, login_url=on_site, form_url=on_site, check_url=on_site, **checks):
        yield each.under("config")
    taken = authentication.OAUTH_PARAMETERS if login.type == "oauth2" else [config.get(name) for name in _LOGIN_FIELDS]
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
    names = authentication.signature_headers(config) if type_ == "hmac" else {}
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
    if not (certificate := authentication.client_certificate(login)):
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
