"""The settings of the SOAP adapter, and their checks."""

from collections.abc import Iterable, Mapping
from typing import Any

from reach_base.problems import InvalidInput, Problem, invalid
from reach_base.schemas import object_schema
from registry.adapters.base import Config, Login, Target
from registry.adapters.fields import choice, table, text
from registry.adapters.http.config_schemas import service_schema
from registry.adapters.http.settings import HttpServiceSettings
from registry.adapters.placeholders import undeclared
from registry.adapters.rpc import fixed_secrets, names_used, xml_text_problems
from registry.adapters.soap import credentials
from registry.adapters.soap.wsdl import wsdl_of

_DOCUMENT = {"type": "string", "minLength": 1, "maxLength": 32_000_000}
_CODES = {"type": "array", "items": {"type": "string", "minLength": 1}}


class SoapSettings(HttpServiceSettings):
    name = "soap"
    description = "SOAP 1.1 and 1.2 services"
    service_schema = service_schema(
        "SOAP URL",
        "Where envelopes are posted, without ?wsdl.",
        version=choice("SOAP version", "Left out, it is 1.1 if the WSDL offers both.", "1.1", "1.2"),
        wsdl=text("WSDL", "Its text; an import stores it. Left out, it is read from the URL with ?wsdl.") | _DOCUMENT,
        wsdl_parts=table("Imported documents", "The text of what the WSDL imports, by location.", _DOCUMENT),
        refusal_codes=_CODES
        | {"title": "Refusal codes", "description": "Fault codes, or names of faults, that mean nothing was done."},
        login_codes=_CODES | {"title": "Login codes", "description": "Fault codes that mean a refused credential."},
    )
    endpoint_schema = object_schema(
        {
            "operation": text("Operation", "Its name in the WSDL, such as GetOrder."),
            "port_type": text("Port type", "Needed only if several have an operation of this name."),
            "headers": table("SOAP headers", 'By name, each a fixed value or "{name}" for a parameter.', {}),
        },
        "operation",
    )
    credential_schemas = HttpServiceSettings.credential_schemas | credentials.SCHEMAS

    @classmethod
    def target(cls, config: Config, endpoint: Config) -> Target:
        return Target(cls.server(config), (endpoint["operation"].lower(),))

    @classmethod
    def check_service(cls, config: Config) -> Iterable[Problem]:
        try:
            if "wsdl" in config and not wsdl_of(config).ports(config):
                raise invalid(f"has no binding for SOAP {config.get('version', '1.1 or 1.2')} over HTTP")
        except InvalidInput as error:
            return [problem.under("wsdl") for problem in error.problems]
        return super().check_service(config)

    @classmethod
    def check_endpoint(cls, endpoint: Config, input_schema: Config) -> Iterable[Problem]:
        headers = endpoint.get("headers", {})
        unfilled = undeclared({"headers": names_used(headers)}, input_schema)
        return [*unfilled, *xml_text_problems(dict(endpoint)), *fixed_secrets(headers, "headers")]

    @classmethod
    def check_params(cls, endpoint: Config, params: Mapping[str, Any]) -> Iterable[Problem]:
        return list(xml_text_problems(dict(params)))

    @classmethod
    def check_login(cls, login: Login) -> Iterable[Problem]:
        return credentials.login_problems(login) if login.type in credentials.SCHEMAS else super().check_login(login)

    @classmethod
    def secrets_on_the_wire(cls, login: Login) -> list[str]:
        return super().secrets_on_the_wire(login) + (
            credentials.secrets_of(login) if login.type == "soap_header" else []
        )
