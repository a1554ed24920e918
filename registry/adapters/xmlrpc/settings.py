"""The settings of the XML-RPC adapter, and their checks."""

from collections.abc import Iterable

from reach_base.problems import Problem
from reach_base.schemas import object_schema
from registry.adapters.base import Config, Params
from registry.adapters.fields import table
from registry.adapters.placeholders import problems_of
from registry.adapters.rpc import ARGUMENTS, METHOD, RpcSettings, service_schema, xml_text_problems
from registry.adapters.xmlrpc import messages

_ENDPOINT = {
    "method": METHOD | {"pattern": r"^[\w.:/-]+$"},
    "arguments": ARGUMENTS,
    "types": table(
        "Types",
        "For parameters, or fields inside them, whose type JSON lacks: {due: dateTime, scan: base64}.",
        {"type": "string", "enum": list(messages.TYPES)},
    ),
}


class XmlRpcSettings(RpcSettings):
    name = "xmlrpc"
    description = "XML-RPC services"
    service_schema = service_schema("XML-RPC")
    endpoint_schema = object_schema(_ENDPOINT, "method")

    @classmethod
    def check_endpoint(cls, endpoint: Config, input_schema: Config) -> Iterable[Problem]:
        unfit = problems_of(messages.typed, dict(endpoint), {})
        return [*super().check_endpoint(endpoint, input_schema), *unfit, *xml_text_problems(dict(endpoint))]

    @classmethod
    def file_params(cls, endpoint: Config) -> Iterable[str]:
        return [name for name, kind in endpoint.get("types", {}).items() if kind == "base64"]

    @classmethod
    def check_params(cls, endpoint: Config, params: Params) -> Iterable[Problem]:
        unfit = problems_of(messages.typed, dict(params), endpoint.get("types", {}))
        return [*super().check_params(endpoint, params), *unfit, *xml_text_problems(dict(params))]
