"""Reads OpenAPI 2.0 (Swagger), 3.0 and 3.1. An operation that cannot be read is skipped, with the reason."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl

from reach_base.problems import printable
from registry.adapters.http.endpoint import READ_METHODS, header_key, path_template
from registry.importers.operations import (
    METHODS,
    Argument,
    Description,
    Operation,
    Unusable,
    api_key_credential,
    as_flag,
    as_list,
    as_mapping,
    as_text,
    bare_type,
    is_json,
    skipped_if_unusable,
)
from registry.importers.prose import describe_operation, one_line
from registry.importers.readers.openapi_arguments import ArgumentReader
from registry.importers.schemas.bundles import Bundler
from registry.importers.schemas.conversion import Converter, References, without
from registry.importers.schemas.omissions import Omissions
from registry.manifests.kinds.base import Document

_STYLES = {"ssv": "spaceDelimited", "pipes": "pipeDelimited", "tsv": "tabDelimited"}
_FORM, _MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"


def read_openapi(document: Document, version: str) -> Description:
    reader = _Reader(document, is_swagger=version.startswith("2"))
    operations = list(reader.operations())
    servers = Counter(operation.server for operation in operations if not operation.skipped)
    return Description(
        format=f"OpenAPI {printable(version, 20)}",
        title=one_line(as_text(as_mapping(document.get("info")).get("title"))),
        base_url=max(servers, key=servers.__getitem__, default=""),
        credential=reader.security.credential(reader.raw_operations),
        operations=operations,
    )


class _Reader:
    def __init__(self, document: Document, is_swagger: bool) -> None:
        self._document = document
        self._is_swagger = is_swagger
        self._references = References(document)
        converter = Converter(self._references)
        self._bundler = Bundler(converter.definition)
        self._arguments = ArgumentReader(converter, self._bundler)
        self._omissions = Omissions(self._references)
        self.security = Security(document)
        self.raw_operations: list[Document] = []

    def operations(self) -> Iterator[Operation]:
        for path, raw_item in as_mapping(self._document.get("paths")).items():
            if path.startswith("x-"):
                continue
            try:
                item = self._references.mapping(raw_item or {}, "a path")
            except Unusable as reason:
                yield Operation("*", path, skipped=str(reason))
                continue
            for method, raw in item.items():
                if method.upper() in (*METHODS, "TRACE", "CONNECT"):
                    with skipped_if_unusable(operation := Operation(method.upper(), path)):
                        self._fill(operation, item, self._references.mapping(raw, "a definition"))
                    yield operation
        for name in as_mapping(self._document.get("webhooks")):
            yield Operation("WEBHOOK", name, skipped="is sent by the service, not to it")

    def _fill(self, operation: Operation, item: Document, raw: Document) -> None:
        self.raw_operations.append(raw)
        operation.identifier = as_text(raw.get("operationId"))
        texts = (as_text(raw.get(name) or item.get(name)) for name in ("summary", "description"))
        operation.description = describe_operation(*texts)
        operation.tags = [
            *map(as_text, as_list(raw.get("tags"))),
            *(["deprecated"] if as_flag(raw.get("deprecated")) else []),
        ]
        if operation.method not in METHODS:
            raise Unusable(f"uses {operation.method}, which is never sent")
        parameters = self._parameters(item, raw)
        if self._is_swagger:
            operation.server = _swagger_server_url(self._document, raw).rstrip("/")
            raw, parameters = _upgrade_swagger(self._document, raw, parameters)
        else:
            operation.server = _server_url(raw.get("servers") or item.get("servers") or self._document.get("servers"))
        _split_query(operation)
        operation.set_arguments([*self._parameter_arguments(operation, parameters), *self._body(operation, raw)])
        operation.input_schema = self._bundler.bundle(operation.input_schema)
        operation.notes += self._omissions.notes(self._schemas_sent(parameters, raw), parameters)
        self._expect_reply(operation, raw)

    def _parameters(self, item: Document, raw: Document) -> list[Document]:
        """List an operation's parameters and its path's. The operation's own win."""
        by_slot = {}
        for owner in (item, raw):
            if not isinstance(listed := owner.get("parameters") or [], list):
                raise Unusable("has parameters that are not a list")
            for parameter in (self._references.mapping(one, "a parameter") for one in listed):
                name, place = as_text(parameter.get("name")), as_text(parameter.get("in"))
                if not name and place != "body":
                    raise Unusable("has a parameter without a name")
                by_slot[place, name.lower() if place == "header" else name] = parameter
        return list(by_slot.values())

    def _parameter_arguments(self, operation: Operation, parameters: list[Document]) -> Iterator[Argument]:
        # Where the path and its parameters disagree, the path is what the service routes by.
        undeclared = list(path_template(operation.path).placeholders)
        for parameter in parameters:
            name, place = as_text(parameter["name"]), parameter.get("in")
            if place not in ("path", "query", "header", "cookie"):
                raise Unusable(f"does not say where '{printable(name)}' goes")
            if place == "path" and name in undeclared:
                undeclared.remove(name)
            elif place == "path":
                operation.leave_out(name, "is not in the path", required=False)
                continue
            required, credential = as_flag(parameter.get("required")), self.security.covers(name, place)
            fixed = place == "query" and name in operation.endpoint.get("query", {})
            if not fixed and operation.takes(name, place, required=required, credential=credential):
                yield from self._arguments.of_parameter(operation, parameter)
        yield from (Argument(name, "path", {"type": ["string", "integer"]}, required=True) for name in undeclared)

    def _body(self, operation: Operation, raw: Document) -> list[Argument]:
        body = self._references.mapping(raw.get("requestBody") or {}, "a request body")
        if body and operation.method in READ_METHODS:
            operation.leave_out("body", f"cannot go with a {operation.method}", required=as_flag(body.get("required")))
            return []
        return self._arguments.of_body(operation, body)

    def _schemas_sent(self, parameters: list[Document], raw: Document) -> Iterator[tuple[str, Any]]:
        body = self._references.mapping(raw.get("requestBody") or {}, "a request body")
        for name, owner in [*((as_text(each["name"]), each) for each in parameters), ("body", body)]:
            for media in as_mapping(owner.get("content")).values() or [owner]:
                yield name, as_mapping(media).get("schema")

    def _expect_reply(self, operation: Operation, raw: Document) -> None:
        """Set the `Accept` header or the reply's format, where successful replies are not plain JSON."""
        types: list[str] = []
        for status, response in as_mapping(raw.get("responses")).items():
            if status.startswith("2"):
                with suppress(Unusable):  # The request does not depend on it.
                    types += as_mapping(as_mapping(self._references.follow(response)).get("content"))
        bare = set(map(bare_type, types))
        if dialects := [name for name in types if is_json(name) and "*" not in name]:
            if "application/json" not in bare:
                operation.fix_header("Accept", dialects[0])
        elif "text/html" in bare:
            operation.endpoint["reply"] = "text"


def _server_url(servers: Any) -> str:
    server = as_mapping(next(iter(as_list(servers)), None))
    variables = as_mapping(server.get("variables"))

    def default(match: re.Match[str]) -> str:
        return as_text(as_mapping(variables.get(match[1])).get("default", match[0]))

    return re.sub(r"\{([^{}]*)\}", default, as_text(server.get("url"))).rstrip("/")


def _split_query(operation: Operation) -> None:
    """Move a query that is written in the path to the endpoint. Descriptions use that for variants at one address."""
    path, _, query = operation.path.partition("#")[0].partition("?")
    if path != operation.path:
        operation.variant = operation.path.removeprefix(path)
    operation.path = path if path.startswith("/") else f"/{path}"
    if fixed := {name: value for name, value in parse_qsl(query, keep_blank_values=True) if "{" not in value}:
        operation.endpoint["query"] = fixed


class Security:
    """The security schemes of a description."""

    def __init__(self, document: Document) -> None:
        schemes = document.get("securityDefinitions") or as_mapping(document.get("components")).get("securitySchemes")
        self._schemes = {name: as_mapping(scheme) for name, scheme in as_mapping(schemes).items()}
        self._default = document.get("security")
        self._places = {
            _parameter_key(as_text(scheme.get("name")), as_text(scheme.get("in"))) for scheme in self._schemes.values()
        }

    def covers(self, name: str, place: str) -> bool:
        return _parameter_key(name, place) in self._places

    def credential(self, operations: Iterable[Document]) -> Document | None:
        """Suggest a credential for the scheme that most operations accept. A token in a header wins a tie."""
        requirements = (one for operation in operations for one in as_list(operation.get("security", self._default)))
        uses = Counter(name for requirement in requirements for name in as_mapping(requirement))
        credentials = {
            name: credential for name, scheme in self._schemes.items() if (credential := _credential(scheme))
        }
        best = min(credentials, key=lambda name: (-uses[name], _rank(credentials[name])), default=None)
        return None if best is None else credentials[best]


def _parameter_key(name: str, place: str) -> tuple[str, str]:
    return place, header_key(name) if place == "header" else name


def _rank(credential: Document) -> int:
    return 2 if credential["config"].get("location") == "query" else 1 if credential["type"] == "basic" else 0


def _credential(scheme: Document) -> Document | None:
    kind = as_text(scheme.get("scheme") or scheme.get("type")).lower()
    if scheme.get("type") == "apiKey":
        sendable = scheme.get("in") in ("header", "query")
        return api_key_credential(as_text(scheme.get("name")), scheme["in"]) if sendable else None
    flow = scheme if scheme.get("flow") == "application" else as_mapping(scheme.get("flows")).get("clientCredentials")
    if token_url := as_text(as_mapping(flow).get("tokenUrl")):
        return {"type": "oauth2", "config": {"token_url": token_url}}
    types = {"basic": "basic", "bearer": "bearer", "oauth2": "bearer", "openidconnect": "bearer", "mutualtls": "mtls"}
    return {"type": types[kind], "config": {}} if kind in types else None


def _swagger_server_url(document: Document, operation: Document) -> str:
    host, path = as_text(document.get("host")), as_text(document.get("basePath")).strip("/")
    schemes = as_list(operation.get("schemes") or document.get("schemes"))
    # Without a scheme, it is that of the URL that the description came from.
    scheme = "" if not schemes or "://" in host else "https:" if "https" in schemes else "http:"
    origin = host if "://" in host or not host else f"{scheme}//{host}"
    return f"{origin.rstrip('/')}/{path}"


def _upgrade_swagger(
    document: Document, operation: Document, parameters: list[Document]
) -> tuple[Document, list[Document]]:
    """Restate a Swagger 2.0 operation as OpenAPI 3 has it. Also returns the parameters that are not in its body."""
    consumes, produces = (
        [as_text(name) for name in as_list(operation.get(field) or document.get(field))]
        for field in ("consumes", "produces")
    )
    result: Document = operation | {"responses": {"200": {"content": {name: {} for name in produces}}}}
    if fields := [_upgrade_parameter(parameter) for parameter in parameters if parameter.get("in") == "formData"]:
        result["requestBody"] = _form_body(fields, consumes)
    for body in (parameter for parameter in parameters if parameter.get("in") == "body"):
        types = [name for name in consumes if bare_type(name) not in (_FORM, _MULTIPART)] or consumes
        result["requestBody"] = body | {"content": dict.fromkeys(types or ["application/json"], body)}
    return result, [_upgrade_parameter(one) for one in parameters if one.get("in") not in ("body", "formData")]


def _upgrade_parameter(parameter: Document) -> Document:
    schema = as_mapping(parameter.get("schema")) or without(parameter, "required")
    if schema.get("type") != "array":
        return parameter | {"schema": schema}
    joining = as_text(parameter.get("collectionFormat"))
    style = {"style": _STYLES[joining]} if joining in _STYLES else {}
    return parameter | {"schema": schema, "explode": joining == "multi", **style}


def _form_body(fields: list[Document], consumes: list[str]) -> Document:
    by_name = {as_text(field.get("name")): field for field in fields}
    schemas = [field["schema"] for field in fields]
    has_file = any("file" in (schema.get("type"), as_mapping(schema.get("items")).get("type")) for schema in schemas)
    types = set(map(bare_type, consumes))
    schema = {
        "type": "object",
        "required": [name for name, field in by_name.items() if as_flag(field.get("required"))],
        "properties": {name: field["schema"] for name, field in by_name.items()},
    }
    multipart = has_file or (_MULTIPART in types and _FORM not in types)
    return {"content": {_MULTIPART if multipart else _FORM: {"schema": schema, "encoding": by_name}}}
