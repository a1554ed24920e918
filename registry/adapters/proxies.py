"""The login to a service's outbound proxy. It is a credential of its own, whatever the service's protocol."""

from collections.abc import Iterable
from typing import Any

from reach_base.http.connection import basic_token, proxy_login_problem
from reach_base.problems import Problem
from reach_base.schemas import object_schema
from registry.adapters.base import AdapterSettings, Config, Login
from registry.adapters.fields import text

CREDENTIAL_TYPE = "proxy"


class ProxySettings(AdapterSettings):
    """Answers for a credential of type `proxy` what an adapter answers for its own types."""

    credential_schemas = {
        CREDENTIAL_TYPE: object_schema({"username": text("User name", "The account at the proxy.")}, "username")
    }

    @classmethod
    def addresses(cls, config: Config) -> list[str]:
        return [config["proxy"]]

    @classmethod
    def check_login(cls, login: Login) -> Iterable[Problem]:
        found = {
            "config.username": proxy_login_problem(login.config["username"], is_username=True),
            "secret": proxy_login_problem(login.secret),
        }
        return [Problem(field, problem) for field, problem in found.items() if problem]

    @classmethod
    def check_login_addresses(cls, config: Config, login: Login) -> Iterable[Problem]:
        return [] if "proxy" in config else [Problem("type", "is for a service that has a proxy")]

    @classmethod
    def secret_schema(cls, type_: str, name: str) -> dict[str, Any]:
        return {"title": "Password", "description": "For the proxy."}

    @classmethod
    def secrets_on_the_wire(cls, login: Login) -> list[str]:
        return [login.secret, basic_token(login.config["username"], login.secret)] if login.secret else []


def credential_schemas(adapter: type[AdapterSettings]) -> dict[str, dict[str, Any]]:
    """Give every type of credential that a service of this adapter can have."""
    has_proxy = "proxy" in adapter.service_schema.get("properties", ())
    return adapter.credential_schemas | (ProxySettings.credential_schemas if has_proxy else {})


def settings_for(adapter: type[AdapterSettings], type_: str) -> type[AdapterSettings]:
    """Give the class that knows this type of credential."""
    return ProxySettings if type_ == CREDENTIAL_TYPE else adapter
