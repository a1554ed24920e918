"""The settings of an HTTP service, which other protocols share, and those of a plain HTTP endpoint."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any
from urllib.parse import urlsplit

from reach_base.http.messages import Origin
from reach_base.http.tls import chain_expiry
from reach_base.problems import Problem
from reach_base.schemas import MAX_PROBLEMS
from registry.adapters import jump_hosts
from registry.adapters.base import AdapterSettings, Config, Issuer, Login, Params, Target
from registry.adapters.http import authentication, checks, config_schemas, pages, reply_headers, tokens
from registry.adapters.http.endpoint import READ_METHODS, Endpoint, overrides_method, path_steps
from registry.adapters.http.requests import Arguments


class HttpServiceSettings(AdapterSettings):
    """The service settings and credential types of every protocol that is carried over HTTP."""

    service_schema = config_schemas.SERVICE
    credential_schemas = config_schemas.CREDENTIALS | jump_hosts.CREDENTIALS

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
        conditions = checks.condition_problems(login.config, "refused_when")
        return [*checks.login_problems(login), *(problem.under("config") for problem in conditions)]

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
        needed = {
            "secret": login_config.get("client_auth") != "none",
            "refresh_token": login_config.get("grant_type") == "refresh_token",
            "private_key": "certificate" in login_config and type_ != "mtls",
        }
        return [name for name, is_needed in needed.items() if is_needed]

    @classmethod
    def issuer(cls, type_: str, login_config: Config) -> Issuer | None:
        if type_ not in tokens.URL_FIELDS:
            return None
        addresses = [login_config[name] for name in (tokens.URL_FIELDS[type_], "proxy") if name in login_config]
        return Issuer(addresses, float(config_schemas.with_defaults(type_, login_config)["timeout_ms"]) / 1000)

    @classmethod
    def login_expiry(cls, login_config: Config) -> datetime | None:
        return chain_expiry(login_config["certificate"]) if "certificate" in login_config else None

    @classmethod
    def secrets_on_the_wire(cls, login: Login) -> list[str]:
        return authentication.secrets_on_the_wire(login)


class HttpSettings(HttpServiceSettings):
    name = "http"
    description = "REST and other HTTP services"
    endpoint_schema = config_schemas.ENDPOINT
    locates_jobs = True

    @classmethod
    def default_action(cls, endpoint: Config) -> str:
        return "read" if endpoint.get("method", "GET") in (*READ_METHODS, "QUERY") else "write"

    @classmethod
    def deletes(cls, endpoint: Config) -> bool:
        return endpoint.get("method") == "DELETE"

    @classmethod
    def params_beside_update(cls, endpoint: Config) -> frozenset[str] | None:
        """A partial update is a PATCH or OData's MERGE, by its method or by a fixed value that stands in for it."""
        fixed = endpoint.get("query", {}) | endpoint.get("headers", {})
        overrides = [value for name, value in fixed.items() if overrides_method({name: ""})]
        if not any(str(method).upper() in ("PATCH", "MERGE") for method in (endpoint.get("method"), *overrides)):
            return None
        return frozenset(name for name, to in Endpoint(endpoint).mapped.items() if to.place in ("query", "header"))

    @classmethod
    def only_reads(cls, endpoint: Config) -> bool:
        return super().only_reads(endpoint) and not overrides_method(endpoint)

    @classmethod
    def target(cls, config: Config, endpoint: Config) -> Target:
        """Say where an endpoint leads, as a lenient server would read it."""
        steps = path_steps(f"{urlsplit(config['base_url']).path}/{endpoint['path']}")
        method = endpoint.get("method", "GET").replace("HEAD", "GET")
        return Target(f"{method} {cls.server(config)}", tuple(None if "{" in step else step for step in steps))

    @classmethod
    def header_names(cls, endpoint: Config) -> list[str]:
        mapped = Endpoint(endpoint).mapped.values()
        return [*super().header_names(endpoint), *(to.name for to in mapped if to.place == "header")]

    @classmethod
    def check_endpoint(cls, endpoint: Config, input_schema: Config) -> Iterable[Problem]:
        paging = pages.rule_problems(endpoint["pages"], Endpoint(endpoint)) if "pages" in endpoint else ()
        return [
            *checks.endpoint_problems(endpoint, input_schema),
            *reply_headers.name_problems(endpoint.get("reply_headers", ())),
            *(problem.under("pages") for problem in paging),
            *([Problem("download_from", "cannot go with pages")] * ({"download_from", "pages"} <= endpoint.keys())),
        ]

    @classmethod
    def check_action(cls, endpoint: Config, action: str) -> Iterable[str]:
        if "pages" in endpoint and action != "read":
            yield "must be read to follow pages, as a write is sent only once"
        if "download_from" in endpoint and action != "read":
            yield "must be read to follow download_from"

    @classmethod
    def file_params(cls, endpoint: Config) -> Iterable[str]:
        places = ("file", "whole_body") if endpoint.get("body_format") == "binary" else ("file",)
        return [name for name, rule in endpoint.get("params", {}).items() if rule["in"] in places]

    @classmethod
    def streams_file(cls, endpoint: Config, param: str) -> bool:
        parsed = Endpoint.of(endpoint)
        # A form would have to escape the base64.
        return parsed.placement(param).place in ("file", "body", "whole_body") and parsed.body_format != "form"

    @classmethod
    def check_params(cls, endpoint: Config, params: Params) -> Iterable[Problem]:
        return Arguments(Endpoint.of(endpoint), params).problems[:MAX_PROBLEMS]
