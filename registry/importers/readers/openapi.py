"""Reads OpenAPI 2.0 (Swagger), 3.0, 3.1 and 3.2. An operation that cannot be read is skipped, with the reason."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl

from reach_base.problems import printable
from registry.adapters.http.endpoint import READ_METHODS, path_template
from registry.importers.file_links import download_of
from registry.importers.operations import METHODS, Argument, Description, Operation, Unusable
from registry.importers.paging import add_paging, described_reply
from registry.importers.prose import describe_operation, one_line
from registry.importers.readers.openapi_arguments import FORM, MULTIPART, ArgumentReader
from registry.importers.readers.security import Security
from registry.importers.schemas.bundles import Bundler
from registry.importers.schemas.conversion import Converter, References, without
from registry.importers.schemas.omissions import Omissions
from registry.importers.sources import as_flag, as_list, as_mapping, as_text, bare_type, is_json
from registry.manifests.kinds.base import Document

_ANY_SEGMENT = {"type": ["string", "integer"], "minLength": 1}
_STYLES = {"ssv": "spaceDelimited", "pipes": "pipeDelimited", "tsv": "tabDelimited"}


def read_openapi(document: Document, version: str) -> Description:
    reader = _Reader(document, is_swagger=version.startswith("2"))
    operations = list(reader.operations())
    title = one_line(as_text(as_mapping(document.get("info")).get("title")))
    credential = reader.security.credential(reader.raw_operations)
    return Description(f"OpenAPI {printable(version, 20)}", title, usual_server(operations), credential, operations)


def usual_server(operations: list[Operation]) -> str:
    """Return the server that most of the usable operations are on."""
    servers = Counter(operation.server for operation in operations if not operation.skipped)
    return max(servers, key=servers.__getitem__, default="")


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
            usual = {name.upper(): raw for name, raw in item.items() if name.upper() in (*METHODS, "TRACE", "CONNECT")}
            for method, raw in (as_mapping(item.get("additionalOperations")) | usual).items():
                operation = Operation(printable(method, 40), path)
                with operation.skipped_if_unusable():
                    self._fill(operation, item, self._references.mapping(raw, "a definition"))
                yield operation
                if download := download_of(operation, as_mapping(raw).get("responses"), self._references):
                    yield download
        for name in as_mapping(self._document.get("webhooks")):
            yield Operation("WEBHOOK", name, skipped="is sent by the service, not to it")

    def _fill(self, operation: Operation, item: Document, raw: Document) -> None:
        self.raw_operations.append(raw)
        operation.identifier = as_text(raw.get("operationId"))
        texts = (as_text(raw.get(name) or item.get(name)) for name in ("summary", "description"))
        operation.description = describe_operation(*texts)
        operation.tags = list(map(as_text, as_list(raw.get("tags"))))
        operation.tags += ["deprecated"] if as_flag(raw.get("deprecated")) else []
        if operation.method not in METHODS:
            raise Unusable(f"uses {operation.method}, which is never sent")
        parameters, responses = self._parameters(item, raw), raw.get("responses")
        if self._is_swagger:
            operation.server = _swagger_server_url(self._document, raw).rstrip("/")
            raw, parameters = _upgrade_swagger(self._document, raw, parameters)
        else:
            operation.server = _server_url(raw.get("servers") or item.get("servers") or self._document.get("servers"))
        _split_query(operation)
        arguments = list(self._parameter_arguments(operation, parameters))
        body = self._with_content(self._references.mapping(raw.get("requestBody") or {}, "a request body"))
        if body and operation.method in READ_METHODS:
            operation.leave_out("body", f"cannot go with a {operation.method}", required=as_flag(body.get("required")))
        else:
            arguments += self._arguments.of_body(operation, body)
        operation.set_arguments(arguments)
        operation.input_schema = self._bundler.bundle(operation.input_schema)
        operation.notes += self._omissions.notes(self._schemas_sent(parameters, body), parameters)
        self._expect_reply(operation, raw)
        if operation.method == "GET":
            add_paging(operation, *described_reply(responses, self._references))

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
                by_slot[place, name.lower() if place == "header" else name] = self._with_content(parameter)
        return list(by_slot.values())

    def _with_content(self, owner: Document) -> Document:
        """Follow the references that may stand for its media types."""
        content = {name: self._references.follow(media) for name, media in as_mapping(owner.get("content")).items()}
        return owner | {"content": content} if content else owner

    def _parameter_arguments(self, operation: Operation, parameters: list[Document]) -> Iterator[Argument]:
        # Where the path and its parameters disagree, the path is what the service routes by.
        undeclared = list(path_template(operation.path).placeholders)
        for parameter in parameters:
            name, place = as_text(parameter["name"]), parameter.get("in")
            if place not in ("path", "query", "querystring", "header", "cookie"):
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
        yield from (Argument(name, "path", _ANY_SEGMENT, required=True) for name in undeclared)

    def _schemas_sent(self, parameters: list[Document], body: Document) -> Iterator[tuple[str, Any]]:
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
        types = [name for name in consumes if bare_type(name) not in (FORM, MULTIPART)] or consumes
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
    multipart = has_file or (MULTIPART in types and FORM not in types)
    return {"content": {MULTIPART if multipart else FORM: {"schema": schema, "encoding": by_name}}}
