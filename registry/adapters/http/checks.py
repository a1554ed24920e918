"""What the config schemas cannot say about a service or an endpoint."""

from collections.abc import Iterator
from urllib.parse import urlsplit

from reach_base.addresses import url_problem
from reach_base.http.tls import ca_cert_problem
from reach_base.problems import Problem, field_path, printable, suggestion
from reach_base.redaction import looks_secret
from reach_base.schemas import declared_names
from registry.adapters import jump_hosts
from registry.adapters.base import Config
from registry.adapters.http.endpoint import FORM_FORMATS, READ_METHODS, Endpoint, Placement
from registry.adapters.http.names import header_name_problem, header_value_problem, shadows_header
from registry.adapters.http.paths import template_problems
from registry.adapters.http.values import scalar_text

_USE_A_CREDENTIAL = "looks like a secret; put it in a credential, which is stored encrypted and never shown"


def service_problems(config: Config) -> Iterator[Problem]:
    checks = {"base_url": _base_url_problem, "proxy": proxy_problem, "ca_cert": ca_cert_problem}
    for name, check in checks.items():
        if name in config and (problem := check(config[name])):
            yield Problem(name, problem)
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
    for name in filter(looks_secret, endpoint.query):
        yield Problem(field_path(["query", name]), _USE_A_CREDENTIAL)
    if endpoint.body_format in FORM_FORMATS and shadows_header("Content-Type", endpoint.headers):
        yield Problem("headers", f"cannot set Content-Type for a {endpoint.body_format} body")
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
