"""Walks an OpenAPI description's paths. An operation that cannot be read is skipped, with the reason."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any
from urllib.parse import parse_qsl

from reach_base.problems import printable
from registry.adapters.http.endpoint import READ_METHODS, path_template
from registry.importers.openapi import swagger
from registry.importers.openapi.arguments import ArgumentReader
from registry.importers.openapi.bundles import Bundler
from registry.importers.openapi.omissions import Omissions
from registry.importers.openapi.references import References
from registry.importers.openapi.schemas import Converter
from registry.importers.openapi.security import Security
from registry.importers.operations import (
    METHODS,
    Argument,
    Description,
    Operation,
    Unusable,
    as_flag,
    as_list,
    as_mapping,
    as_text,
    bare_type,
    is_json,
)
from registry.importers.prose import describe_operation, one_line
from registry.importers.typed_schemas import skipped_if_unusable
from registry.manifests.kinds.base import Document


def read_openapi(document: Document, version: str) -> Description:
    reader = _Reader(document, is_swagger=version.startswith("2"))
    operations = list(reader.operations())
    servers = Counter(operation.server for operation in operations if not operation.skipped)
    return Description(
        format=f"OpenAPI {printable(version, 20)}",
        title=one_line(as_text(as_mapping(document.get("info")).get("title"))),
        base_url=max(servers, key=servers.__getitem__, default=""),
        login=reader.security.login(reader.raw_operations),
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
                    yield self._operation(Operation(method.upper(), path), item, raw)
        for name in as_mapping(self._document.get("webhooks")):
            yield Operation("WEBHOOK", name, skipped="is sent by the service, not to it")

    def _operation(self, operation: Operation, item: Document, raw: Any) -> Operation:
        with skipped_if_unusable(operation):
            self._fill(operation, item, self._references.mapping(raw, "a definition"))
        return operation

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
            operation.server = swagger.server_url(self._document, raw).rstrip("/")
            raw, parameters = swagger.upgraded(self._document, raw, parameters)
        else:
            operation.server = _server_url(raw.get("servers") or item.get("servers") or self._document.get("servers"))
        _split_query(operation)
        operation.set_arguments([*self._parameter_arguments(operation, parameters), *self._body(operation, raw)])
        operation.input_schema = self._bundler.bundle(operation.input_schema)
        operation.notes += self._omissions.notes(self._schemas_sent(parameters, raw), parameters)
        self._expect_reply(operation, raw)

    def _parameters(self, item: Document, raw: Document) -> list[Document]:
        """An operation's own replace those of its path."""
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
        types: list[str] = []
        for status, response in as_mapping(raw.get("responses")).items():
            try:
                types += (
                    as_mapping(as_mapping(self._references.follow(response)).get("content"))
                    if status[:1] == "2"
                    else ()
                )
            except Unusable:
                continue  # The request does not depend on it.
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
    """Some descriptions put a query in the path, to list several operations at one address."""
    path, _, query = operation.path.partition("#")[0].partition("?")
    if path != operation.path:
        operation.variant = operation.path.removeprefix(path)
    operation.path = path if path.startswith("/") else f"/{path}"
    if fixed := {name: value for name, value in parse_qsl(query, keep_blank_values=True) if "{" not in value}:
        operation.endpoint["query"] = fixed
