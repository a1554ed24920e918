"""Turns an OpenAPI operation's parameters and request body into arguments, each with the way that it is written."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from reach_base.problems import printable
from registry.adapters.http.endpoint import BODY_METHODS, READ_METHODS
from registry.importers.operations import FILE, Argument, Operation, Unusable
from registry.importers.prose import describe_field
from registry.importers.schemas.bundles import Bundler
from registry.importers.schemas.conversion import ANNOTATIONS, Converter, types_of, without
from registry.importers.schemas.narrowing import SCALARS, Carrier, Narrower
from registry.importers.sources import as_flag, as_mapping, as_text, bare_type, is_json
from registry.manifests.kinds.base import Document

FORM, MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"
_FORMS = {FORM: "form", MULTIPART: "multipart"}
_MERGE_PATCH, _JSON_PATCH = "application/merge-patch+json", "application/json-patch+json"
_ANY_JSON = ("*/*", "application/*", "application/*+json")
_TEXTUAL = re.compile(r"text/.*|.*(xml|yaml|ndjson|jsonl|jsonlines|json-seq|graphql|sql)")
_DELIMITERS = {"spaceDelimited": "space", "pipeDelimited": "pipe", "tabDelimited": "tab"}
# An object with any other keyword has a rule that its fields could not keep as separate arguments.
_SEPARABLE = ("type", "properties", "required", *ANNOTATIONS)

_ABOUT_MERGE_PATCH = "Only the fields to change. A null removes a field, and a list replaces the whole list."
_JSON_PATCH_STEPS = {
    "type": "array",
    "items": {
        "type": "object",
        "required": ["op", "path"],
        "properties": {
            "op": {"enum": ["add", "remove", "replace", "move", "copy", "test"]},
            "path": {"type": "string", "description": "A JSON Pointer, such as /items/0/name."},
            "from": {"type": "string"},
            "value": {},
        },
    },
}

_SCALAR = Carrier()
_SEGMENT = Carrier(not_empty=("string",))
_NOT_NULL = Carrier((*SCALARS, "array", "object"))


class ArgumentReader:
    def __init__(self, converter: Converter, bundler: Bundler) -> None:
        self._convert = converter.convert
        self._flat = bundler.flat
        self._narrowed = Narrower(bundler.flat).narrowed

    def of_parameter(self, operation: Operation, parameter: Document) -> Iterator[Argument]:
        name, place = as_text(parameter["name"]), parameter["in"]
        required = place == "path" or as_flag(parameter.get("required"))
        media_type, media = next(iter(as_mapping(parameter.get("content")).items()), ("", parameter))
        schema = _described(self._convert(as_mapping(media).get("schema", {"type": "string"})), parameter)
        argument, style = Argument(name, place, schema, required), as_text(parameter.get("style"))
        if place == "querystring":
            yield from self._query_string(operation, argument, bare_type(media_type), as_mapping(media))
        elif place == "query":
            encoding = {"style": style or "form", "explode": parameter.get("explode"), "contentType": media_type}
            yield from self._field(operation, argument, encoding)
        elif style not in ("", "simple", "form") or is_json(media_type) or self._kinds(schema) == {"object"}:
            how = f"in the {printable(style)} style" if style not in ("", "simple") else "as an object"
            operation.leave_out(name, f"goes in the {place} {how}", required=required)
        else:
            item, is_list = _SEGMENT if place == "path" else _SCALAR, "array" in self._kinds(schema)
            carrier = Carrier((*SCALARS, *["array"] * is_list), (*item.not_empty, "array"), item)
            yield from self._carried(operation, argument, carrier, {"explode": False} if is_list else {})

    def _query_string(
        self, operation: Operation, whole: Argument, media_type: str, media: Document
    ) -> Iterator[Argument]:
        """Read OpenAPI 3.2's one parameter for the whole query."""
        if media_type != FORM or not (fields := _fields(self._flat(whole.schema), "query", required=whole.required)):
            operation.leave_out(whole.name, "is a whole query whose names are not listed", required=whole.required)
            return
        for field in fields:
            if operation.takes(field.name, "query", required=field.required):
                yield from self._field(operation, field, as_mapping(as_mapping(media.get("encoding")).get(field.name)))

    def _field(self, operation: Operation, field: Argument, encoding: Document) -> Iterator[Argument]:
        """Read a field of a query or form. With no style in its encoding, an object is written as JSON."""
        kinds, style = self._kinds(field.schema), as_text(encoding.get("style"))
        styled = bool(style) or encoding.get("explode") is not None
        holds_objects = bool(self._item_kinds(field.schema) & {"array", "object"})
        # An empty list leaves no trace: a required field would be missing, and a write's filter would match everything.
        unfiltered = field.place == "query" and operation.method not in READ_METHODS
        not_empty = ("array",) if field.required or unfiltered else ()
        if is_json(as_text(encoding.get("contentType"))) or (kinds == {"object"} and not styled):
            yield from self._carried(operation, field, _NOT_NULL, {"style": "json"})
        elif style == "deepObject":
            carrier = _NOT_NULL._replace(not_empty=("array", "object"))
            yield from self._carried(operation, field, carrier, {"style": "brackets"})
        elif holds_objects or (not styled and (not kinds or "object" in kinds)):
            carrier = _NOT_NULL._replace(not_empty=not_empty, items=_NOT_NULL)
            yield from self._carried(operation, field, carrier, {"style": "json_items"})
        elif kinds & {"array", "object"} and not as_flag(encoding.get("explode"), style not in _DELIMITERS):
            options = {"explode": False} | ({"delimiter": _DELIMITERS[style]} if style in _DELIMITERS else {})
            yield from self._carried(operation, field, _NOT_NULL._replace(items=_SCALAR, fields=_SCALAR), options)
        elif kinds == {"object"}:
            # Each field is a name of its own, and a caller may not make those up.
            if not (inner := _fields(self._flat(field.schema), field.place, required=field.required)):
                operation.leave_out(field.name, "stands for names that are not listed", required=field.required)
            for each in inner:
                yield from self._field(operation, each, {})
        else:
            yield from self._carried(operation, field, Carrier((*SCALARS, "array"), not_empty, _SCALAR), {})

    def _carried(
        self, operation: Operation, argument: Argument, carrier: Carrier, options: Document
    ) -> Iterator[Argument]:
        # Null leaves a parameter out, which is all that it can mean for an optional one. In a body it means more.
        if not argument.required and argument.place != "body":
            carrier = carrier._replace(types=(*carrier.types, "null"))
        if schema := self._narrowed(argument.schema, carrier):
            yield Argument(argument.name, argument.place, schema, argument.required, options)
        else:
            reason = f"has no value that the {argument.place} can carry"
            operation.leave_out(argument.name, reason, required=argument.required)

    def of_body(self, operation: Operation, body: Document) -> list[Argument]:
        """Give each field of the body an argument, or the whole body one if its fields cannot be separated."""
        if not (content := {name: as_mapping(media) for name, media in as_mapping(body.get("content")).items()}):
            operation.without_body()
            return []
        arguments = self._body_fields(operation, body, content)
        may_be_empty = not any(each.required or each.place == "whole_body" for each in arguments)
        sent_anyway = operation.method in BODY_METHODS and operation.endpoint.get("body_format") != "multipart"
        if as_flag(body.get("required")) and may_be_empty and not sent_anyway:
            operation.endpoint["body_required"] = True
        return arguments

    def _body_fields(self, operation: Operation, body: Document, content: dict[str, Document]) -> list[Argument]:
        schemas = {name: self._convert(media.get("schema")) for name, media in content.items()}
        media_type = min(content, key=lambda name: self._preference(bare_type(name), self._flat(schemas[name])))
        schema, bare, required = schemas[media_type], bare_type(media_type), as_flag(body.get("required"))
        if bare in _FORMS:
            operation.endpoint["body_format"] = _FORMS[bare]
            arguments = self._form_fields(operation, self._flat(schema), content[media_type], required)
            as_json = bare == MULTIPART and schemas.get("application/json") == schema
            return self._json_without_files(operation, arguments, schema) if as_json else arguments
        if bare.startswith("multipart/"):
            raise Unusable(f"has a {printable(bare)} body")
        if not is_json(bare) and (bare not in _ANY_JSON or self._flat(schema).get("format") == "binary"):
            binary = not _TEXTUAL.fullmatch(bare)
            others = [name for name in map(bare_type, content) if binary and _is_bytes(name)]
            return [operation.raw_body(media_type, binary=binary, required=required, choices=others)]
        if bare not in _ANY_JSON and not re.fullmatch(r"(?i)application/json *(; *charset=[^;]*)?", media_type):
            operation.fix_content_type(media_type)
        return self._json_fields(schema, bare, body)

    def _preference(self, bare: str, flat: Document) -> int:
        """Rank a media type, the best first."""
        if bare in _FORMS:
            fields = self._offered(flat).values()
            if bare == MULTIPART and any(map(self._file_schema, fields)):
                return 0
            return 10 if not fields else 5 if bare == FORM else 6
        # One schema often stands for both kinds of patch, as in Kubernetes. Only a JSON Patch is a list.
        if bare in (_MERGE_PATCH, _JSON_PATCH):
            return 4 if ("array" in types_of(flat)) != (bare == _JSON_PATCH) else 2 if bare == _MERGE_PATCH else 3
        if is_json(bare):
            return 1 if bare == "application/json" else 7 if "*" in bare else 3
        return 7 if bare in _ANY_JSON else 11 if bare.startswith("multipart/") else 8

    def _json_fields(self, schema: Document, bare: str, body: Document) -> list[Argument]:
        flat = self._flat(schema)
        closed = without(flat, "additionalProperties") if flat.get("additionalProperties") is False else flat
        if "properties" in flat and not without(closed, *_SEPARABLE):
            return _fields(flat, "body")
        says_nothing = without(flat, *ANNOTATIONS) in ({}, {"type": "object"})
        if says_nothing and bare == _JSON_PATCH:
            schema = _JSON_PATCH_STEPS
        elif says_nothing and bare == _MERGE_PATCH:
            schema = {"type": "object", "description": _ABOUT_MERGE_PATCH}
        return [Argument("body", "whole_body", _described(schema, body), as_flag(body.get("required")))]

    def _offered(self, flat: Document) -> Document:
        """A form is sent field by field, so the fields of every alternative are offered."""
        branches = map(self._flat, [*flat.get("oneOf", ()), *flat.get("anyOf", ()), *flat.get("allOf", ())])
        return {name: part for branch in (*branches, flat) for name, part in branch.get("properties", {}).items()}

    def _form_fields(self, operation: Operation, flat: Document, media: Document, required: bool) -> list[Argument]:
        multipart, offered = operation.endpoint["body_format"] == "multipart", self._offered(flat)
        if not offered and required and flat.get("additionalProperties") is not False:
            raise Unusable("has a form whose fields are not listed")
        arguments = []
        for field in _fields(flat | {"properties": offered}, "body"):
            if multipart and (file := self._file_schema(field.schema)):
                arguments.append(Argument(field.name, "file", file, field.required))
            else:
                arguments += self._field(
                    operation, field, as_mapping(as_mapping(media.get("encoding")).get(field.name))
                )
        return arguments

    def _json_without_files(self, operation: Operation, arguments: list[Argument], schema: Document) -> list[Argument]:
        """Where JSON is offered too, use it for calls with no file, as a form has no null and no empty list."""
        fields = self._flat(schema).get("properties", {})
        if any(each.name not in fields or (each.place == "file" and each.required) for each in arguments):
            return arguments
        operation.endpoint["body_format"] = "json_or_multipart"
        return [each if each.place == "file" else replace(each, schema=fields[each.name]) for each in arguments]

    def _file_schema(self, schema: Document) -> Document | None:
        for choice in map(self._flat, [schema, *schema.get("anyOf", ())]):
            sentences = choice.get("description", "").rstrip(". "), str(FILE["description"])
            described = {"description": ". ".join(filter(None, sentences))}
            if choice.get("format") == "binary":
                return FILE | described
            if self._flat(as_mapping(choice.get("items"))).get("format") == "binary":
                return {"type": "array", "items": FILE | described}
        return None

    def _choices(self, schema: Document) -> list[Document]:
        flat = self._flat(schema)
        return [flat, *map(self._flat, [*flat.get("anyOf", ()), *flat.get("oneOf", ())])]

    def _kinds(self, schema: Document) -> set[str]:
        """Return the types that a value may have, as far as the top of the schema and its alternatives tell."""
        choices = self._choices(schema)
        implied = {"object" for choice in choices if "properties" in choice}
        return implied.union(*map(types_of, choices)) - {"null"}

    def _item_kinds(self, schema: Document) -> set[str]:
        return set().union(
            *(self._kinds(as_mapping(each["items"])) for each in self._choices(schema) if "items" in each)
        )


def _is_bytes(bare: str) -> bool:
    return not (is_json(bare) or _TEXTUAL.fullmatch(bare) or bare in _FORMS or bare.startswith("multipart/"))


def _described(schema: Document, owner: Any) -> Document:
    description = describe_field(as_text(owner.get("description")))
    return schema | {"description": description} if description else schema


def _fields(schema: Document, place: str, *, required: bool = True) -> list[Argument]:
    needed = dict.fromkeys(schema.get("required", ()))
    properties = schema.get("properties", {})
    unlisted: Document = {name: {} for name in needed if name not in properties}
    return [Argument(name, place, part, required and name in needed) for name, part in (properties | unlisted).items()]
