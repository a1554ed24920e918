"""The settings of the gRPC adapter, and their checks."""

import re
from collections.abc import Iterable
from urllib.parse import urlsplit

from reach_base.problems import InvalidInput, Problem, field_path
from reach_base.schemas import object_schema
from registry.adapters.base import Config, Login, Target
from registry.adapters.fields import CA_CERT, FIXED_HEADERS, text
from registry.adapters.grpc import messages
from registry.adapters.http.config_schemas import CREDENTIALS
from registry.adapters.http.settings import HttpServiceSettings
from registry.adapters.placeholders import scalar_text

_METADATA_NAME = re.compile(r"(?!grpc-|content-type$)[a-z0-9_.-]+(?<!-bin)", re.IGNORECASE)
_NOT_METADATA = "must be ASCII text, under a name that neither starts with grpc- nor ends with -bin"

_SERVICE = {
    "base_url": text("Address", "https://host:port with TLS, or http://host:port without."),
    "descriptor_set": text(
        "Descriptor set", "In base64; an import stores it. Left out, reflection is used.", maxLength=16_000_000
    ),
    "headers": FIXED_HEADERS | {"title": "Fixed metadata"},
    "ca_cert": CA_CERT,
}

_ENDPOINT = {"method": text("Method", "Its full name, such as shop.v1.Orders/GetOrder.", pattern=r"^[\w.]+/\w+$")}


class GrpcSettings(HttpServiceSettings):
    name = "grpc"
    description = "gRPC services, by unary calls"
    service_schema = object_schema(_SERVICE, "base_url")
    endpoint_schema = object_schema(_ENDPOINT, "method")
    credential_schemas = {name: CREDENTIALS[name] for name in ("api_key", "bearer", "basic", "oauth2", "mtls")}

    @classmethod
    def target(cls, config: Config, endpoint: Config) -> Target:
        return Target(cls.server(config), (endpoint["method"],))

    @classmethod
    def check_service(cls, config: Config) -> Iterable[Problem]:
        problems = list(super().check_service(config))
        if not problems and urlsplit(config["base_url"]).path.strip("/"):
            problems.append(Problem("base_url", "must have no path"))
        for name, value in config.get("headers", {}).items():
            if not (_METADATA_NAME.fullmatch(name) and re.fullmatch("[ -~]*", scalar_text(value))):
                problems.append(Problem(field_path(["headers", name]), _NOT_METADATA))
        try:
            if "descriptor_set" in config:
                messages.pool_of(messages.files_in(config["descriptor_set"]))
        except InvalidInput as error:
            problems += [problem.under("descriptor_set") for problem in error.problems]
        return problems

    @classmethod
    def check_probe_path(cls, path: str) -> Iterable[str]:
        return ["is not used by this adapter, which asks gRPC's health service"]

    @classmethod
    def check_login(cls, login: Login) -> Iterable[Problem]:
        if login.config.get("location") == "query":
            return [Problem("config.location", "must be header, as gRPC has no query")]
        if login.type == "api_key" and not _METADATA_NAME.fullmatch(login.config["name"]):
            return [Problem("config.name", "is not a name for text metadata")]
        return super().check_login(login)
