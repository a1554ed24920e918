"""Reads OpenAPI 2.0 (Swagger), 3.0 and 3.1. An operation that cannot be read is skipped, with the reason."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl

from reach_base.problems import printable
from registry.adapters.http.endpoint import READ_METHODS, path_template
from registry.importers.file_links import download_of
from registry.importers.operations import FILE, METHODS, Argument, Description, Operation, Unusable
from registry.importers.paging import add_paging, described_reply
from registry.importers.prose import describe_field, describe_operation, one_line
from registry.importers.readers.security import Security
from registry.importers.schemas.bundles import Bundler
from registry.importers.schemas.conversion import ANNOTATIONS, Converter, References, types_of, without
from registry.importers.schemas.omissions import Omissions
from registry.importers.sources import as_flag, as_list, as_mapping, as_text, bare_type, is_json
from registry.manifests.kinds.base import Document

_STYLES = {"ssv": "spaceDelimited", "pipes": "pipeDelimited", "tsv": "tabDelimited"}
_FORM, _MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"
_DELIMITERS = {"spaceDelimited": "space", "pipeDelimited": "pipe", "tabDelimited": "tab"}
_FORMS = {_FORM: "form", _MULTIPART: "multipart"}
# An object with any other keyword has a rule that its fields could not keep as separate arguments.
_SEPARABLE = ("type", "properties", "required", *ANNOTATIONS)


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
        self._arguments = _ArgumentReader(converter, self._bundler)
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
                    operation = Operation(method.upper(), path)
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
        body = self._references.mapping(raw.get("requestBody") or {}, "a request body")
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


class _ArgumentReader:
    """Turns an operation's parameters and request body into arguments."""

    def __init__(self, converter: Converter, bundler: Bundler) -> None:
        self._convert = converter.convert
        self._flat = bundler.flat

    def of_parameter(self, operation: Operation, parameter: Document) -> Iterator[Argument]:
        name, place = as_text(parameter["name"]), parameter["in"]
        required = place == "path" or as_flag(parameter.get("required"))
        media_type, media = next(iter(as_mapping(parameter.get("content")).items()), ("", parameter))
        schema = _described(self._convert(as_mapping(media).get("schema", {"type": "string"})), parameter)
        kinds, style = self._kinds(schema), as_text(parameter.get("style"))
        explode = as_flag(parameter.get("explode"), style in ("", "form"))
        if place == "query" and is_json(media_type):
            yield Argument(name, place, schema, required, {"style": "json"})
        elif place == "query" and kinds == {"object"} and explode and style != "deepObject":
            # Each field is a query name of its own, and a caller may not make those up.
            if not (fields := _fields(self._flat(schema), "query", required=required)):
                operation.leave_out(name, "stands for query names that are not listed", required=required)
            yield from fields
        elif place == "query":
            yield Argument(name, place, schema, required, _query_options(parameter, kinds))
        elif style not in ("", "simple", "form") or is_json(media_type) or kinds == {"object"}:
            how = f"in the {printable(style)} style" if style not in ("", "simple") else "as an object"
            operation.leave_out(name, f"goes in the {place} {how}", required=required)
        else:
            yield Argument(name, place, schema, required, {"explode": False} if "array" in kinds else {})

    def of_body(self, operation: Operation, body: Document) -> list[Argument]:
        """Give each field of the body an argument, or the whole body one if its fields cannot be separated."""
        content = {name: as_mapping(media) for name, media in as_mapping(body.get("content")).items()}
        if not content:
            return []
        media_type = min(content, key=lambda name: self._preference(name, content[name]))
        schema, required = self._convert(content[media_type].get("schema")), as_flag(body.get("required"))
        flat, bare = self._flat(schema), bare_type(media_type)
        if bare in _FORMS:
            operation.endpoint["body_format"] = _FORMS[bare]
            return self._form_fields(operation, flat, content[media_type], required)
        if bare.startswith("multipart/"):
            raise Unusable(f"has a {printable(bare)} body")
        if not is_json(bare) and ("*" not in bare or flat.get("format") == "binary"):
            textual = bare.startswith("text/") or bare.endswith(("xml", "yaml", "ndjson", "graphql", "sql"))
            return [operation.raw_body(media_type, binary=not textual, required=required)]
        if bare != "application/json" and "*" not in bare:
            operation.fix_header("Content-Type", media_type)
        closed = without(flat, "additionalProperties") if flat.get("additionalProperties") is False else flat
        if "properties" in flat and not without(closed, *_SEPARABLE):
            return _fields(flat, "body")
        return [Argument("body", "whole_body", _described(schema, body), required)]

    def _preference(self, media_type: str, media: Document) -> int:
        bare = bare_type(media_type)
        if bare == _MULTIPART:
            fields = self._flat(self._convert(media.get("schema"))).get("properties", {})
            return 0 if any(map(self._file_schema, fields.values())) else 4
        return 1 if bare == "application/json" else 2 if is_json(bare) else 3 if bare in _FORMS else 5

    def _form_fields(self, operation: Operation, flat: Document, media: Document, required: bool) -> list[Argument]:
        multipart = operation.endpoint["body_format"] == "multipart"
        # A form is sent field by field, so the fields of every alternative are offered.
        branches = map(self._flat, [*flat.get("oneOf", ()), *flat.get("anyOf", ()), *flat.get("allOf", ())])
        offered = {name: part for branch in (*branches, flat) for name, part in branch.get("properties", {}).items()}
        if not offered and required and flat.get("additionalProperties") is not False:
            raise Unusable("has a form whose fields are not listed")
        arguments = []
        for field in _fields(flat | {"properties": offered}, "body"):
            encoding = as_mapping(as_mapping(media.get("encoding")).get(field.name))
            kinds = self._kinds(field.schema)
            if multipart and (file := self._file_schema(field.schema)):
                arguments.append(Argument(field.name, "file", file, field.required))
                continue
            options = _query_options(encoding, kinds)
            nested = "object" in kinds | self._kinds(as_mapping(self._flat(field.schema).get("items")))
            if "style" not in options and (nested or is_json(as_text(encoding.get("contentType")))):
                options = {"style": "json"}
            arguments.append(Argument(field.name, "body", field.schema, field.required, options))
        return arguments

    def _file_schema(self, schema: Document) -> Document | None:
        for choice in map(self._flat, [schema, *schema.get("anyOf", ())]):
            described = {"description": f"{choice.get('description', '')} {FILE['description']}".strip()}
            if choice.get("format") == "binary":
                return FILE | described
            if self._flat(as_mapping(choice.get("items"))).get("format") == "binary":
                return {"type": "array", "items": FILE | described}
        return None

    def _kinds(self, schema: Document) -> set[str]:
        """Return the types that a value may have, as far as the top of the schema and its alternatives tell."""
        flat = self._flat(schema)
        choices = [flat, *map(self._flat, [*flat.get("anyOf", ()), *flat.get("oneOf", ())])]
        implied = {"object" for choice in choices if "properties" in choice}
        return implied.union(*map(types_of, choices)) - {"null"}


def _described(schema: Document, owner: Any) -> Document:
    description = describe_field(as_text(owner.get("description")))
    return schema | {"description": description} if description else schema


def _fields(schema: Document, place: str, *, required: bool = True) -> list[Argument]:
    needed = dict.fromkeys(schema.get("required", ()))
    properties = schema.get("properties", {})
    unlisted: Document = {name: {} for name in needed if name not in properties}
    return [Argument(name, place, part, required and name in needed) for name, part in (properties | unlisted).items()]


def _query_options(encoding: Document, kinds: set[str]) -> Document:
    style = as_text(encoding.get("style"))
    if style == "deepObject":
        return {"style": "brackets"}
    if not kinds & {"array", "object"} or as_flag(encoding.get("explode"), style not in _DELIMITERS):
        return {}
    return {"explode": False} | ({"delimiter": _DELIMITERS[style]} if style in _DELIMITERS else {})
