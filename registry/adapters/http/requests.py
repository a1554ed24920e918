"""Builds a request from its parameters, the fixed values and the credential, and reports what does not fit."""

import base64
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from fnmatch import fnmatchcase
from secrets import token_hex
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

import httpx

from reach_base import event_loop, exact_json, reply_limits
from reach_base.files.names import UNKNOWN_TYPE, content_type_problem, filename_problem, media_type
from reach_base.http.messages import Request
from reach_base.problems import Problem, printable
from registry.adapters.base import Attempt, Config, Login, Params
from registry.adapters.errors import NotSent, refuse_params
from registry.adapters.http.authentication import NO_CREDENTIAL, RequestAuth, auth_for, secrets_on_the_wire
from registry.adapters.http.checks import login_problems
from registry.adapters.http.endpoint import (
    BODY_METHODS,
    READ_METHODS,
    Endpoint,
    Placement,
    encode_literal,
    header_value_problem,
)
from registry.adapters.placeholders import items_of, scalar_text

_WHERE = {"path": "the path", "query": "the query", "header": "a header", "body": "a form"}
_DELIMITERS = {"comma": ",", "space": " ", "pipe": "|", "tab": "\t"}

_FILE_FIELDS = {"data", "filename", "content_type", "encoding"}

_ACCEPT = {"auto": "application/json, */*;q=0.8", "json": "application/json", "text": "*/*", "binary": "*/*"}


class InvalidValue(Exception):
    """A value cannot be sent in the part of the request that its parameter is mapped to."""


def url_pair(name: str, *texts: str) -> str:
    return f"{quote(name, safe='')}={','.join(quote(text, safe='') for text in texts)}"


def text_of(value: Any, place: str) -> str:
    if value is None or isinstance(value, dict | list):
        lists = ", or a list of those" if place in ("query", "body") else ""
        raise InvalidValue(f"goes in {_WHERE[place]}, so it must be text, a number, true or false{lists}")
    text = scalar_text(value)
    if not text.isascii() and (problems := exact_json.value_problems(text)):
        raise InvalidValue(problems[0].message)
    return text


def pieces_of(placement: Placement, value: Any) -> list[str]:
    """Return the texts that a delimiter will join: only one, unless `explode` is off."""
    if placement.explode:
        return [text_of(value, placement.place)]
    items = [part for pair in value.items() for part in pair] if isinstance(value, dict) else items_of(value)
    return [text_of(item, placement.place) for item in items]


def joined(placement: Placement, value: Any) -> str:
    """Join a list with its delimiter, where the delimiter cannot be escaped inside an item."""
    pieces, delimiter = pieces_of(placement, value), _DELIMITERS[placement.delimiter]
    if isinstance(value, list | dict) and any(delimiter in piece for piece in pieces):
        raise InvalidValue(f"is joined by a {placement.delimiter}, so its items cannot hold one")
    return delimiter.join(pieces)


def fields_of(placement: Placement, value: Any) -> list[tuple[str, str]]:
    """Return the query or form fields for one value, as names and texts."""
    if placement.style == "json":
        return [(placement.name, exact_json.dumps_text(value))]
    if placement.style == "json_items":
        return [
            (placement.name, exact_json.dumps_text(item) if _is_nested(item) else text_of(item, placement.place))
            for item in items_of(value)
        ]
    if placement.style == "brackets":
        return list(_bracketed(placement.name, value, placement.place))
    if not placement.explode:
        return [(placement.name, joined(placement, value))]
    return [(placement.name, text_of(item, placement.place)) for item in items_of(value)]


def _is_nested(value: Any) -> bool:
    return isinstance(value, dict | list)


def url_pairs(placement: Placement, value: Any) -> list[str]:
    if not placement.explode and placement.delimiter == "comma":
        # A URL can tell a comma within an item, which is escaped, from those between items.
        return [url_pair(placement.name, *pieces_of(placement, value))]
    return [url_pair(name, text) for name, text in fields_of(placement, value)]


def _bracketed(name: str, value: Any, place: str) -> Iterator[tuple[str, str]]:
    if value in ([], {}):
        # It would vanish, and a filter that matches nothing would match everything.
        raise InvalidValue(f"goes in {_WHERE[place]}, which cannot carry an empty list or object")
    if isinstance(value, dict):
        for key, item in value.items():
            if not key or "[" in key or "]" in key:
                raise InvalidValue("is sent as name[key], so its keys cannot be empty or hold brackets")
            yield from _bracketed(f"{name}[{text_of(key, place)}]", item, place)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _bracketed(f"{name}[{index if isinstance(item, dict | list) else ''}]", item, place)
    elif value is not None:
        yield name, text_of(value, place)


class Part(NamedTuple):
    """One part of a multipart body, in the order that httpx takes."""

    filename: str | None
    content: bytes
    content_type: str | None


class Arguments:
    """A call's parameters, encoded for each part of the request. They are complete only if `problems` is empty."""

    def __init__(self, endpoint: Endpoint, params: Params) -> None:
        if event_loop.on_loop():
            _weigh(params)
        self.endpoint = endpoint = endpoint.for_params(params)
        self.problems: list[Problem] = []
        self.query: list[str] = []
        self.headers: dict[str, str] = {}
        # A body is in one of these four, by its format. The whole body is the field named "".
        self.json: dict[str, Any] = {}
        self.form: list[str] = []
        self.parts: list[tuple[str, Part]] = []
        self.raw: Part | None = None
        self.path = self._fill_path(params)
        for param, value in params.items():
            placement = endpoint.placement(param)
            try:
                if problem := endpoint.placement_problem(param, placement):
                    raise InvalidValue(problem)
                self._place(placement, value)
            except InvalidValue as unfit:
                self._refuse(param, str(unfit))

    def _refuse(self, param: str, message: str) -> None:
        self.problems.append(Problem(printable(param), message))

    def _fill_path(self, params: Params) -> str:
        path_params = self.endpoint.path_params
        values = {}
        for placeholder, param in path_params.items():
            try:
                values[placeholder] = pieces_of(self.endpoint.placement(param), params.get(param))
            except InvalidValue as unfit:
                self._refuse(param, str(unfit))
        if self.problems:
            return ""
        path, unsafe = self.endpoint.path.fill(values)
        for placeholder in dict.fromkeys(unsafe):
            self._refuse(path_params[placeholder], "goes in the path, where a segment cannot be empty, . or ..")
        return path

    def _place(self, placement: Placement, value: Any) -> None:
        place, name = placement.place, placement.name
        body_format = self.endpoint.body_format
        if place == "whole_body" and body_format == "json":
            self.json[""] = value
        elif place == "body" and body_format == "json":
            self.json[name] = value
        elif (
            place == "body" and value in (None, []) and self.endpoint.without_files and self.endpoint.method == "PATCH"
        ):
            raise InvalidValue("cannot be cleared in a call that sends a file; clear it in a call of its own")
        elif place == "path" or value is None:
            return
        elif place == "whole_body":
            binary = body_format == "binary"
            self.raw = _typed(_file(name, value), self.endpoint.file_types) if binary else _plain_text(value)
        elif place == "header":
            self.headers[name] = joined(placement, value)
            if problem := header_value_problem(self.headers[name]):
                raise InvalidValue(problem)
        elif place == "query":
            pairs = url_pairs(placement, value)
            if value == [] and not pairs and self.endpoint.method not in READ_METHODS:
                # It would vanish from the request, and "delete these none" would read as "delete all".
                raise InvalidValue("goes in the query, which cannot carry an empty list")
            self.query += pairs
        elif place == "file":
            self.parts += [(name, _file(name, item)) for item in items_of(value)]
        elif body_format == "form":
            self.form += url_pairs(placement, value)
        else:
            self.parts += _field_parts(placement, value)


def _field_parts(placement: Placement, value: Any) -> Iterator[tuple[str, Part]]:
    for item in items_of(value) if placement.style == "json_items" else [value]:
        is_json = placement.style == "json" or (placement.style == "json_items" and _is_nested(item))
        for name, text in fields_of(placement, [item] if placement.style == "json_items" else item):
            yield name, Part(None, text.encode(), "application/json" if is_json else None)


def _weigh(params: Params) -> None:
    """Tell `will_take` how much there is to encode, so that a large request is built on a thread."""
    pending: list[Any] = [params]
    while pending:
        if isinstance(value := pending.pop(), str):
            event_loop.will_take(len(value) // reply_limits.BYTES_A_STEP)
        elif isinstance(value, list | Mapping):
            event_loop.will_take(len(value))
            pending += value if isinstance(value, list) else [*value, *value.values()]


def _plain_text(value: Any) -> Part:
    if not isinstance(value, str):
        raise InvalidValue("is the whole body, so it must be text")
    return Part(None, text_of(value, "body").encode(), "text/plain; charset=utf-8")


def _file(name: str, value: Any) -> Part:
    file = value if isinstance(value, dict) else {"data": value}
    well_formed = "data" in file and file.keys() <= _FILE_FIELDS and file.get("encoding", "base64") == "base64"
    filename = file.get("filename") or name
    content_type = file.get("content_type") or UNKNOWN_TYPE
    if not well_formed or not all(isinstance(text, str) for text in (file["data"], filename, content_type)):
        raise InvalidValue(
            "is a file: give base64 text, a reference, or an object with data, filename and content_type"
        )
    if problem := filename_problem(filename) or content_type_problem(content_type):
        raise InvalidValue(problem)
    try:
        # Many encoders break their output into lines.
        return Part(filename, base64.b64decode("".join(file["data"].split()), validate=True), content_type)
    except ValueError:
        raise InvalidValue(
            "is not valid base64; give the file's content as that, or a stored file's reference, not a path or URL"
        ) from None


def _typed(file: Part, types: list[str]) -> Part:
    """Give a file one of the types that the endpoint takes, if it lists any."""
    own = media_type(str(file.content_type))
    if not types or any(fnmatchcase(own, each) for each in types):
        return file
    assumed = (
        UNKNOWN_TYPE if UNKNOWN_TYPE in types else types[0] if own == UNKNOWN_TYPE and "*" not in types[0] else None
    )
    if not assumed:
        raise InvalidValue(f"must have one of these as its content_type: {printable(', '.join(types), 300)}")
    return file._replace(content_type=assumed)


def checked_credential(login: Login | None) -> RequestAuth:
    """Return what the credential adds to a request. Raises `NotSent` if it cannot be sent."""
    if login is None:
        return NO_CREDENTIAL
    if problem := next(login_problems(login), None):
        raise NotSent(f"The credential cannot be sent: {problem}.", code="invalid_credential", transient=False)
    return replace(auth_for(login), secrets=secrets_on_the_wire(login))


class RequestBuilder:
    def __init__(self, service: Config) -> None:
        self._base_path = encode_literal(urlsplit(service["base_url"]).path)
        self._headers: Config = service.get("headers", {})

    def probe(self, credential: RequestAuth, path: str) -> Request:
        headers = _merged({"Accept": "*/*"}, self._headers, credential.headers)
        return Request("GET", self._target(path, credential), headers)

    def message(self, attempt: Attempt, bare: Request, credential: RequestAuth) -> Request:
        """Completes another protocol's request, whose target is a path under the base URL."""
        headers = _merged(self._headers, bare.headers, _attempt_headers(attempt), credential.headers)
        return replace(bare, target=self._target(bare.target, credential), headers=headers)

    def _target(self, path: str, credential: RequestAuth) -> str:
        whole = self._base_path.rstrip("/") + encode_literal(path) if path else self._base_path
        return with_key(whole or "/", credential)

    def call(self, endpoint: Endpoint, attempt: Attempt, credential: RequestAuth) -> Request:
        arguments = Arguments(endpoint, attempt.params)
        refuse_params(arguments.problems or self._shadowing(endpoint, attempt.params, credential))
        endpoint = arguments.endpoint
        body, content_type = _body(endpoint, arguments)
        headers = _merged(
            {"Accept": _ACCEPT[endpoint.reply]},
            # The service's fixed Content-Type may name a JSON dialect, but would be a lie about any other body.
            content_type,
            self._headers,
            content_type if endpoint.body_format != "json" else {},
            endpoint.headers,
            arguments.headers,
            _attempt_headers(attempt),
            credential.headers,
        )
        if not content_type and endpoint.body_required is False and "whole_body" in endpoint.places:
            # A fixed type names the body, which was left out.
            headers = {name: value for name, value in headers.items() if name.lower() != "content-type"}
        query = [*arguments.query, *_pairs({**endpoint.query, **credential.query})]
        return Request(endpoint.method, with_query(self._base_path.rstrip("/") + arguments.path, query), headers, body)

    def _shadowing(self, endpoint: Endpoint, params: Iterable[str], credential: RequestAuth) -> list[Problem]:
        """Report parameters that would replace the credential or one of the service's fixed headers."""
        headers = {**self._headers, **credential.headers}
        return [
            Problem(printable(param), "would replace the credential or a header that the service fixes")
            for param in params
            if endpoint.shadows(endpoint.placement(param), credential.query, headers)
        ]


def with_query(path: str, pairs: list[str]) -> str:
    return f"{path}{'&' if '?' in path else '?'}{'&'.join(pairs)}" if pairs else path


def with_key(target: str, credential: RequestAuth) -> str:
    return with_query(target, _pairs(credential.query))


def _pairs(values: Config) -> list[str]:
    return [url_pair(name, scalar_text(value)) for name, value in values.items()]


def _merged(*layers: Config) -> dict[str, str]:
    """Merge layers of headers. A later layer replaces an earlier one's header, ignoring case."""
    by_key = {name.lower(): (name, scalar_text(value)) for layer in layers for name, value in layer.items()}
    return dict(by_key.values())


def _attempt_headers(attempt: Attempt) -> Config:
    """Return the trace headers, and the idempotency key if there is one."""
    if attempt.idempotency_key is None:
        return attempt.trace_headers
    # The IETF draft makes the value a structured-field string, which is quoted.
    escaped = attempt.idempotency_key.replace("\\", "\\\\").replace('"', '\\"')
    return {**attempt.trace_headers, "Idempotency-Key": f'"{escaped}"'}


def _body(endpoint: Endpoint, arguments: Arguments) -> tuple[bytes | None, Mapping[str, str]]:
    """The body, and its Content-Type header."""
    whole = "whole_body" in endpoint.places
    usual = endpoint.method in BODY_METHODS
    expected = usual if endpoint.body_required is None else endpoint.body_required
    if arguments.raw:
        return arguments.raw.content, {"Content-Type": str(arguments.raw.content_type)}
    if arguments.parts:
        encoded = httpx.Request("POST", "/", files=arguments.parts)
        return encoded.read(), {"Content-Type": encoded.headers["Content-Type"]}
    if endpoint.body_required and endpoint.body_format == "multipart":
        boundary = token_hex(16)
        return f"--{boundary}--\r\n".encode(), {"Content-Type": f"multipart/form-data; boundary={boundary}"}
    if arguments.form or (expected and endpoint.body_format == "form"):
        return "&".join(arguments.form).encode(), {"Content-Type": "application/x-www-form-urlencoded"}
    if arguments.json or (expected and endpoint.body_format == "json" and not whole):
        value = arguments.json[""] if whole else arguments.json
        return exact_json.dumps(value), {"Content-Type": "application/json"}
    return b"" if usual else None, {}
