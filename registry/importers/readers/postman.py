"""Reads a Postman collection. Each request becomes an operation.

Collections hold example data and live secrets, so only names and types are kept.
"""

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any
from urllib.parse import unquote, unquote_plus

from reach_base import exact_json
from reach_base.problems import InvalidInput, printable
from reach_base.redaction.secrets import DISTINCTIVE_LENGTH, looks_secret, redact
from registry.adapters.fields import SCALAR
from registry.adapters.http.endpoint import READ_METHODS, header_key, path_template
from registry.importers.operations import FILE, METHODS, Argument, Description, Operation, Unusable, is_credential
from registry.importers.paging import add_paging, saved_reply
from registry.importers.prose import describe_field, describe_operation, one_line
from registry.importers.readers.openapi import usual_server
from registry.importers.readers.security import api_key_credential
from registry.importers.sources import as_list, as_mapping, as_text, bare_type, is_json
from registry.manifests.kinds.base import Document

VARIABLE = re.compile(r"\{\{([^{}]+)\}\}")
# Long and random, as are the keys in webhook URLs, and the ids of examples.
_TOKEN = re.compile(r"(?<![A-Za-z0-9])(?=[A-Za-z0-9]{16})(?:[A-Za-z]*+\d){3}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_WORD = re.compile(r"[\w+/=.~:@!$%^*-]+")
# The word before a key. An unknown one counts only before a variable, as it could be a part of the secret.
_SCHEME = re.compile(r"(?i)(bearer|basic|token|api-?key|key|jwt|ssws|bot)(?= |$)|[a-z][a-z-]{1,23}(?= \{\{[^{}]+\}\}$)")
_PUBLIC_AUTH_FIELDS = {"key", "in", "username", "grant_type", "addTokenTo", "tokenType", "accessTokenUrl", "scope"}

_RAW_TYPES = {"json": "application/json", "xml": "application/xml", "html": "text/html"}
_MEDIA_TYPE = re.compile(r"[\w.+-]+/[\w.+-]+", re.ASCII)
_URL = re.compile(r"(?:([^/?#]*)://)?(?:[^/?#]*@)?([^/?#]*)([^?#]*)(?:\?([^#]*))?")

# Deeper values are accepted as they come.
MAX_DEPTH = 10
# Postman allows comments, and variables outside quotes.
_NOT_JSON = re.compile(r'("(?:[^"\\]|\\.)*+"?)|(\{\{[^{}]+\}\})|//[^\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)
# One example cannot show that a number is always whole.
_TYPES = {str: "string", bool: "boolean", int: "number", Decimal: "number", dict: "object", list: "array"}
# Collections made from OpenAPI hold such placeholders.
_GENERATED = {"integer": "integer", "long": "integer", "number": "number", "double": "number", "boolean": "boolean"}


class Secrets:
    """Finds a collection's secrets, so that they can be kept out of the few texts that are imported."""

    def __init__(self, collection: Document) -> None:
        self.variables = {
            as_text(entry.get("key") or entry.get("id")): as_text(entry.get("value"))
            for entry in map(as_mapping, as_list(collection.get("variable")))
        }
        written = set(_secret_values(collection))
        values = written | {self.variables.get(name, "") for text in written for name in VARIABLE.findall(text)}
        # `Bearer abc` is quoted as `abc`. A plain word, such as the example password "password", gives nothing away.
        words = {word for value in values for word in _WORD.findall(VARIABLE.sub(" ", value))}
        known = {word for word in words if len(word) >= DISTINCTIVE_LENGTH and not re.fullmatch("[a-z]{,15}", word)}
        # Looked up by their start, since a large collection has many secrets and many texts.
        self._by_start: dict[str, list[str]] = {}
        for secret in sorted(known, key=len, reverse=True):
            self._by_start.setdefault(secret[:DISTINCTIVE_LENGTH], []).append(secret)

    def masked(self, text: str) -> str:
        for secret in self.known_in(text):
            text = text.replace(secret, "…")
        return _WORD.sub(lambda word: "…" if _TOKEN.search(word[0]) else word[0], redact(text))

    def known_in(self, text: str) -> list[str]:
        starts = dict.fromkeys(text[at : at + DISTINCTIVE_LENGTH] for at in range(len(text)))
        return [secret for start in starts for secret in self._by_start.get(start, ()) if secret in text]

    def may_be_in(self, text: str) -> bool:
        return self.masked(text) != text


def _credential_of(auth: Any) -> Document | None:
    kind, fields = as_text(as_mapping(auth).get("type")), _auth_fields(auth)
    if kind == "apikey":
        place = "query" if fields.get("in") == "query" else "header"
        return _key_credential(fields.get("key", ""), place, fields.get("value", ""))
    if kind == "oauth2" and fields.get("grant_type") == "client_credentials":
        return {"type": "oauth2", "config": {}}
    types = {"basic": "basic", "bearer": "bearer", "oauth2": "bearer", "jwt": "bearer"}
    return {"type": types[kind], "config": {}} if kind in types else None


def _auth_fields(auth: Any) -> dict[str, str]:
    """Read the fields of an `auth`, which version 2.0 has as a mapping and 2.1 as a list."""
    fields = as_mapping(auth).get(as_text(as_mapping(auth).get("type")))
    listed = {as_text(entry.get("key")): entry.get("value") for entry in map(as_mapping, as_list(fields))}
    return {name: as_text(value) for name, value in (listed or as_mapping(fields)).items()}


def _secret_values(node: Any) -> Iterator[str]:
    if isinstance(node, dict):
        name = as_text(node.get("key"))
        if node.get("type") == "secret" or is_credential(name, "header") or is_credential(name, "query"):
            yield as_text(node.get("value"))
        yield from (value for name, value in _auth_fields(node.get("auth")).items() if name not in _PUBLIC_AUTH_FIELDS)
        pairs = re.findall(r'"([^"\n]{1,64})"\s*:\s*"([^"\n]*)"', as_text(node.get("raw")))
        yield from (value for name, value in pairs if looks_secret(name))
    for child in node.values() if isinstance(node, dict) else as_list(node):
        yield from _secret_values(child)


def read_postman(collection: Document) -> Description:
    reader = _Reader(Secrets(collection))
    operations = list(reader.operations(collection, [], None))
    title = one_line(reader.text(as_mapping(collection["info"]).get("name")))
    credential = next(iter(reader.credentials), None)
    return Description("Postman collection", title, usual_server(operations), credential, operations)


class _Reader:
    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self.credentials: list[Document] = []

    def text(self, value: Any) -> str:
        return self._secrets.masked(as_text(as_mapping(value).get("content", value)))

    def operations(self, folder: Document, tags: list[str], credential: Document | None) -> Iterator[Operation]:
        credential = _credential_of(folder.get("auth")) or credential
        for item in map(as_mapping, as_list(folder.get("item"))):
            name = one_line(self.text(item.get("name")))
            if "item" in item:
                yield from self.operations(item, [*tags, name], credential)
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
            with operation.skipped_if_unusable():
                self._fill(operation, request, _credential_of(request.get("auth")) or credential)
                add_paging(operation, *saved_reply(item.get("response"), self._secrets.may_be_in))
            yield operation

    def _fill(self, operation: Operation, request: Document, credential: Document | None) -> None:
        operation.server, operation.path, query = split_url(request.get("url"), self._secrets)
        if operation.method not in METHODS:
            raise Unusable(f"uses {printable(operation.method)}, which is never sent")
        self.credentials += [credential] if credential else []
        headers = _headers(request.get("header"))
        variables = _by_name(as_list(as_mapping(request.get("url")).get("variable")))
        arguments = [
            Argument(name, "path", self._field(variables.get(name, [])) | {"minLength": 1}, required=True)
            for name in path_template(operation.path).placeholders
        ]
        for place, entries in (("query", _by_name(query)), ("header", headers)):
            for name, same_name in entries.items():
                if not self._is_name(operation, name):
                    continue
                if is_credential(name, place):
                    self.credentials.append(_key_credential(name, place, as_text(same_name[0].get("value"))))
                is_key = bool(credential and credential["config"].items() >= {"location": place, "name": name}.items())
                if operation.takes(name, place, required=False, credential=is_key):
                    arguments.append(Argument(name, place, self._field(same_name, repeats=place == "query")))
        if "json" in (accept := _media_type(headers, "accept")) and accept != "application/json":
            operation.fix_header("Accept", accept)
        body = as_mapping(request.get("body"))
        arguments += self._body(operation, {} if body.get("disabled") else body, _media_type(headers, "content-type"))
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
            if as_text(content).strip() != "{}":
                operation.without_body()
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
        try:
            parsed = exact_json.loads(_NOT_JSON.sub(lambda match: match[1] or ("null" if match[2] else ""), example))
        except InvalidInput:
            raise Unusable("has an example body that is not valid JSON") from None
        schema = _schema([parsed], self._secrets, 0)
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
    """Group headers by name. They come as a list, or as one text with a header on each line."""
    lines = (line.partition(":") for line in as_text(given).splitlines())
    entries = as_list(given) or [{"key": name, "value": value.strip()} for name, colon, value in lines if colon]
    return dict({header_key(name): (name, same) for name, same in _by_name(entries).items()}.values())


def _media_type(headers: dict[str, list[Document]], header: str) -> str:
    entries = (entry for name, same in headers.items() if name.lower() == header for entry in same)
    types = (bare_type(as_text(entry.get("value"))) for entry in entries if not entry.get("disabled"))
    return next(filter(_MEDIA_TYPE.fullmatch, types), "")


def _key_credential(name: str, place: str, value: str) -> Document:
    scheme = _SCHEME.match(value) if place == "header" else None
    return api_key_credential(name, place, scheme[0] if scheme else "")


def split_url(url: Any, secrets: Secrets) -> tuple[str, str, list[Document]]:
    """Split a URL into server, path template and query. The server loses any password, and keeps unknown variables."""
    parts = as_mapping(url)
    text = _assembled(parts) if "host" in parts or "path" in parts else as_text(parts.get("raw", url))
    match = _URL.match(text.strip())
    if not (match and text.strip()):
        raise Unusable("has no URL")
    scheme, host, path, query = match.groups("")
    in_text = [{"key": unquote_plus(pair.partition("=")[0])} for pair in query.split("&") if pair]
    listed = [as_mapping(entry) for entry in as_list(parts.get("query"))]
    return _server(f"{scheme}://{host}" if scheme else host, secrets), _template(path, secrets), listed or in_text


def _assembled(parts: Document) -> str:
    def joined(name: str, separator: str) -> str:
        pieces = as_list(parts.get(name)) or [parts.get(name)]
        return separator.join(as_text(as_mapping(piece).get("value", piece)) for piece in pieces)

    scheme, port = as_text(parts.get("protocol")), as_text(parts.get("port"))
    query = as_text(parts.get("raw")).partition("?")[2]
    origin = (scheme and f"{scheme}://") + joined("host", ".") + (port and f":{port}")
    return f"{origin}/{joined('path', '/').lstrip('/')}?{query}"


def _server(written: str, secrets: Secrets) -> str:
    text = written
    for _ in range(3):  # A variable may be made of others.
        text = VARIABLE.sub(lambda match: secrets.variables.get(match[1]) or match[0], text)[:2000]
    scheme, host, path, _ = match.groups("") if (match := _URL.match(text)) else ("",) * 4
    if not host or "{{" in host + path or "@" in path or secrets.may_be_in(path) or secrets.known_in(host):
        return written
    # Postman's default.
    return f"{scheme or 'http'}://{host}{path}".rstrip("/")


def _template(path: str, secrets: Secrets) -> str:
    segments, hidden = [], 0
    for segment in path.split("/"):
        if secrets.may_be_in(unquote(VARIABLE.sub("", segment))) and not segment.startswith(":"):
            hidden += 1
            segment = f"{{segment_{hidden}}}"
        segments.append(re.sub(r"^:([\w-]+)", r"{\1}", VARIABLE.sub(r"{\1}", segment)))
    return "/".join(segments) or "/"


def _schema(examples: list[Any], secrets: Secrets, depth: int) -> Document:
    """Infer a schema that all the examples fit, from their names and types alone. A null stands for any type."""
    types = {_type(example) for example in examples}
    if len(types) != 1 or None in types or depth > MAX_DEPTH:
        return {}
    schema: Document = {"type": types.pop()}
    if schema["type"] == "array" and (items := _schema([item for one in examples for item in one], secrets, depth + 1)):
        schema["items"] = items
    if schema["type"] == "object":
        fields: dict[str, list[Any]] = {}
        for name, value in (pair for example in examples for pair in example.items()):
            fields.setdefault(name, []).append(value)
        # A key can be data too.
        if names := [name for name in fields if "{{" not in name and not secrets.may_be_in(name)]:
            schema["properties"] = {name: _schema(fields[name], secrets, depth + 1) for name in names}
    return schema


def _type(example: Any) -> str | None:
    placeholder = isinstance(example, str) and re.fullmatch(r"<(\w+)>", example)
    return (placeholder and _GENERATED.get(placeholder[1])) or _TYPES.get(type(example))
