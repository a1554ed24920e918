"""The settings of an HTTP service, which other protocols share, and those of a plain HTTP endpoint."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any

from reach_base.http.messages import Origin
from reach_base.http.tls import chain_expiry
from reach_base.problems import Problem
from reach_base.schemas import MAX_PROBLEMS
from registry.adapters import jump_hosts
from registry.adapters.base import AdapterSettings, Config, Issuer, Login, Target
from registry.adapters.http import authentication, checks, config_schemas, tokens
from registry.adapters.http.arguments import Arguments
from registry.adapters.http.endpoint import READ_METHODS, Endpoint, overrides_method, patches, target_of
from registry.adapters.http.pages import rule_problems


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
        return authentication.secret_names(type_, login_config)

    @classmethod
    def issuer(cls, type_: str, login_config: Config) -> Issuer | None:
        return tokens.issuer_of(type_, login_config)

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

    @classmethod
    def default_action(cls, endpoint: Config) -> str:
        return "read" if endpoint.get("method", "GET") in READ_METHODS else "write"

    @classmethod
    def deletes(cls, endpoint: Config) -> bool:
        return endpoint.get("method") == "DELETE"

    @classmethod
    def params_beside_update(cls, endpoint: Config) -> frozenset[str] | None:
        if not patches(endpoint):
            return None
        return frozenset(name for name, to in Endpoint(endpoint).mapped.items() if to.place in ("query", "header"))

    @classmethod
    def only_reads(cls, endpoint: Config) -> bool:
        return super().only_reads(endpoint) and not overrides_method(endpoint)

    @classmethod
    def target(cls, config: Config, endpoint: Config) -> Target:
        return target_of(config["base_url"], endpoint)

    @classmethod
    def header_names(cls, endpoint: Config) -> list[str]:
        mapped = Endpoint(endpoint).mapped.values()
        return [*super().header_names(endpoint), *(to.name for to in mapped if to.place == "header")]

    @classmethod
    def check_endpoint(cls, endpoint: Config, input_schema: Config) -> Iterable[Problem]:
        paging = rule_problems(endpoint["pages"], Endpoint(endpoint)) if "pages" in endpoint else ()
        return [*checks.endpoint_problems(endpoint, input_schema), *(problem.under("pages") for problem in paging)]

    @classmethod
    def check_action(cls, endpoint: Config, action: str) -> Iterable[str]:
        if "pages" in endpoint and action != "read":
            return ["must be read to follow pages, as a write is sent only once"]
        return ()

    @classmethod
    def check_params(cls, endpoint: Config, params: Mapping[str, Any]) -> Iterable[Problem]:
        return Arguments(Endpoint.of(endpoint), params).problems[:MAX_PROBLEMS]
