"""Walks a collection's folders. Each request becomes an operation."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from reach_base.problems import printable
from registry.adapters.http.config_schemas import SCALAR
from registry.adapters.http.endpoint import READ_METHODS, header_key, path_template
from registry.importers.operations import (
    FILE,
    METHODS,
    Argument,
    Description,
    Operation,
    Unusable,
    api_key_login,
    as_list,
    as_mapping,
    as_text,
    bare_type,
    is_credential,
    is_json,
)
from registry.importers.postman.examples import schema_of_json
from registry.importers.postman.secrets import Secrets, login_of
from registry.importers.postman.urls import split_url
from registry.importers.prose import describe_field, describe_operation, one_line
from registry.manifests.kinds.base import Document

# Examples show no types outside JSON, and all of these are sent as text.
_RAW_TYPES = {"json": "application/json", "xml": "application/xml", "html": "text/html"}
_MEDIA_TYPE = re.compile(r"[\w.+-]+/[\w.+-]+", re.ASCII)


def read_postman(collection: Document) -> Description:
    reader = _Reader(Secrets(collection))
    operations = list(reader.operations(collection, [], None))
    servers = Counter(operation.server for operation in operations if not operation.skipped)
    return Description(
        format="Postman collection",
        title=one_line(reader.text(as_mapping(collection["info"]).get("name"))),
        base_url=max(servers, key=servers.__getitem__, default=""),
        login=next(iter(reader.logins), None),
        operations=operations,
    )


class _Reader:
    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self.logins: list[Document] = []

    def text(self, value: Any) -> str:
        return self._secrets.masked(as_text(as_mapping(value).get("content", value)))

    def operations(self, folder: Document, tags: list[str], login: Document | None) -> Iterator[Operation]:
        login = login_of(folder.get("auth")) or login
        for item in map(as_mapping, as_list(folder.get("item"))):
            name = one_line(self.text(item.get("name")))
            if "item" in item:
                yield from self.operations(item, [*tags, name], login)
                continue
            request = as_mapping(item.get("request")) or {"url": item.get("request")}
            operation = Operation(
                method=self.text(request.get("method")).upper() or "GET",
                path="",
                identifier=re.sub("['’]", "", name.lower()).replace("-", " "),
                variant=name,
                description=describe_operation(name, self.text(request.get("description") or item.get("description"))),
                tags=tags,
            )
            try:
                self._fill(operation, request, login_of(request.get("auth")) or login)
            except Unusable as reason:
                operation.skipped = str(reason)
            yield operation

    def _fill(self, operation: Operation, request: Document, login: Document | None) -> None:
        operation.server, operation.path, query = split_url(request.get("url"), self._secrets)
        if operation.method not in METHODS:
            raise Unusable(f"uses {printable(operation.method)}, which is never sent")
        self.logins += [login] if login else []
        headers = _headers(request.get("header"))
        variables = _by_name(as_list(as_mapping(request.get("url")).get("variable")))
        arguments = [
            Argument(name, "path", self._field(variables.get(name, [])), required=True)
            for name in path_template(operation.path).placeholders
        ]
        for place, entries in (("query", _by_name(query)), ("header", headers)):
            for name, same_name in entries.items():
                if not self._is_name(operation, name):
                    continue
                if is_credential(name, place):
                    self.logins.append(_login_by_hand(name, place, same_name[0]))
                credential = login == api_key_login(name, place)
                if operation.takes(name, place, required=False, credential=credential):
                    arguments.append(Argument(name, place, self._field(same_name, repeats=place == "query")))
        if "json" in (accept := _media_type(headers, "accept")) and accept != "application/json":
            operation.fix_header("Accept", accept)
        body = as_mapping(request.get("body"))
        if not body.get("disabled"):
            arguments += self._body(operation, body, _media_type(headers, "content-type"))
        operation.set_arguments(arguments)

    def _is_name(self, operation: Operation, name: str) -> bool:
        if unfit := "{{" in name or self._secrets.may_be_in(name):
            operation.leave_out(self.text(name), "looks like a value, not a name", required=False)
        return not unfit

    def _field(self, entries: list[Document], *, repeats: bool = False) -> Document:
        schema: Document = {"type": "array", "items": SCALAR} if repeats and len(entries) > 1 else SCALAR
        description = describe_field(self.text(entries[0].get("description"))) if entries else ""
        return schema | {"description": description} if description else schema

    def _body(self, operation: Operation, body: Document, media_type: str) -> list[Argument]:
        mode = as_text(body.get("mode"))
        if not (content := body.get(mode)) or (mode == "raw" and as_text(content).strip() in ("", "{}")):
            return []
        if operation.method in READ_METHODS:
            operation.leave_out("body", f"cannot go with a {operation.method}", required=False)
            return []
        if mode in ("urlencoded", "formdata"):
            operation.endpoint["body_format"] = "form" if mode == "urlencoded" else "multipart"
            return [
                Argument(name, "file", FILE)
                if mode == "formdata" and entries[0].get("type") == "file"
                else Argument(name, "body", self._field(entries, repeats=True))
                for name, entries in _by_name(as_list(content)).items()
                if self._is_name(operation, name)
            ]
        if mode == "file":
            return [operation.raw_body(media_type or "*/*", binary=True, required=True)]
        if mode != "raw":
            raise Unusable(f"has a {printable(mode)} body")
        language = as_text(as_mapping(as_mapping(body.get("options")).get("raw")).get("language"))
        by_look = "application/json" if as_text(content).lstrip()[:1] in "{[" else "text/plain"
        return self._raw_body(operation, as_text(content), media_type or _RAW_TYPES.get(language, by_look))

    def _raw_body(self, operation: Operation, example: str, media_type: str) -> list[Argument]:
        if not is_json(media_type):
            return [operation.raw_body(media_type, binary=False, required=True)]
        if media_type != "application/json":
            operation.fix_header("Content-Type", media_type)
        schema = schema_of_json(example, self._secrets)
        if "properties" in schema:
            return [Argument(name, "body", field) for name, field in schema["properties"].items()]
        return [Argument("body", "whole_body", schema, required=True)]


def _by_name(entries: list[Any]) -> dict[str, list[Document]]:
    grouped: dict[str, list[Document]] = {}
    for entry in map(as_mapping, entries):
        if name := as_text(entry.get("key") or entry.get("id")).strip():
            grouped.setdefault(name, []).append(entry)
    return grouped


def _headers(given: Any) -> dict[str, list[Document]]:
    """They may be a list, or one text with a header on each line."""
    lines = (line.partition(":") for line in as_text(given).splitlines())
    entries = as_list(given) or [{"key": name, "value": value.strip()} for name, colon, value in lines if colon]
    return dict({header_key(name): (name, same) for name, same in _by_name(entries).items()}.values())


def _media_type(headers: dict[str, list[Document]], header: str) -> str:
    entries = (entry for name, same in headers.items() if name.lower() == header for entry in same)
    types = (bare_type(as_text(entry.get("value"))) for entry in entries if not entry.get("disabled"))
    return next(filter(_MEDIA_TYPE.fullmatch, types), "")


def _login_by_hand(name: str, place: str, entry: Document) -> Document:
    scheme = as_text(entry.get("value")).partition(" ")[0].lower()
    if name.lower() == "authorization" and scheme in ("bearer", "basic"):
        return {"type": scheme, "config": {}}
    return api_key_login(name, place)
