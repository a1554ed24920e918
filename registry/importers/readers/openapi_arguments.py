"""Turns an OpenAPI operation's parameters and request body into arguments."""

from collections.abc import Iterator
from typing import Any

from reach_base.problems import printable
from registry.importers.operations import (
    FILE,
    Argument,
    Operation,
    Unusable,
    as_flag,
    as_mapping,
    as_text,
    bare_type,
    is_json,
)
from registry.importers.prose import describe_field
from registry.importers.schemas.bundles import Bundler
from registry.importers.schemas.conversion import ANNOTATIONS, Converter, types_of, without
from registry.manifests.kinds.base import Document

_DELIMITERS = {"spaceDelimited": "space", "pipeDelimited": "pipe", "tabDelimited": "tab"}
_FORMS = {"application/x-www-form-urlencoded": "form", "multipart/form-data": "multipart"}
# An object with any other keyword has a rule that its fields could not keep as separate arguments.
_SEPARABLE = ("type", "properties", "required", *ANNOTATIONS)


class ArgumentReader:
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
        if bare == "multipart/form-data":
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
