"""The settings of the SOAP adapter, and their checks."""

from collections.abc import Iterable

from reach_base.problems import InvalidInput, Problem, invalid
from reach_base.schemas import object_schema
from registry.adapters import placeholders, rpc
from registry.adapters.base import Config, Login, Params, Target
from registry.adapters.fields import choice, list_of, table, text
from registry.adapters.http.config_schemas import service_schema
from registry.adapters.http.settings import HttpServiceSettings
from registry.adapters.soap import credentials
from registry.adapters.soap.wsdl import wsdl_of

_DOCUMENT = {"type": "string", "minLength": 1, "maxLength": 32_000_000}
_CODE = {"type": "string", "minLength": 1}

_ENDPOINT = {
    "operation": text("Operation", "Its name in the WSDL, such as GetOrder."),
    "port_type": text("Port type", "Needed only if several have an operation of this name."),
    "headers": table("SOAP headers", 'By name, each a fixed value or "{name}" for a parameter.', {}),
}


class SoapSettings(HttpServiceSettings):
    name = "soap"
    description = "SOAP 1.1 and 1.2 services"
    service_schema = service_schema(
        "SOAP URL",
        "Where envelopes are posted, without ?wsdl.",
        version=choice("SOAP version", "Left out, it is 1.1 if the WSDL offers both.", "1.1", "1.2"),
        wsdl=text("WSDL", "Its text; an import stores it. Left out, it is read from the URL with ?wsdl.") | _DOCUMENT,
        wsdl_parts=table("Imported documents", "The text of what the WSDL imports, by location.", _DOCUMENT),
        refusal_codes=list_of("Refusal codes", "Fault codes, or names of faults, that mean nothing was done.", _CODE),
        login_codes=list_of("Login codes", "Fault codes that mean a refused credential.", _CODE),
    )
    endpoint_schema = object_schema(_ENDPOINT, "operation")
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
        unfilled = placeholders.undeclared({"headers": rpc.names_used(headers)}, input_schema)
        return [*unfilled, *rpc.xml_text_problems(dict(endpoint)), *rpc.fixed_secrets(headers, "headers")]

    @classmethod
    def streams_file(cls, endpoint: Config, param: str) -> bool:
        return True

    @classmethod
    def check_params(cls, endpoint: Config, params: Params) -> Iterable[Problem]:
        return list(rpc.xml_text_problems(dict(params)))

    @classmethod
    def check_login(cls, login: Login) -> Iterable[Problem]:
        return credentials.login_problems(login) if login.type in credentials.SCHEMAS else super().check_login(login)

    @classmethod
    def secrets_on_the_wire(cls, login: Login) -> list[str]:
        words = credentials.secrets_of(login) if login.type == "soap_header" else []
        return super().secrets_on_the_wire(login) + words
