"""Puts a call's parameters into the path, query, headers and body, and reports values that do not fit there."""

import base64
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple
from urllib.parse import quote

from reach_base import exact_json
from reach_base.event_loop import on_loop, will_take
from reach_base.problems import Problem, printable
from reach_base.reply_limits import BYTES_A_STEP
from registry.adapters.http.endpoint import READ_METHODS, Endpoint, Placement, header_value_problem
from registry.adapters.placeholders import scalar_text

_WHERE = {"path": "the path", "query": "the query", "header": "a header", "body": "a form"}
_DELIMITERS = {"comma": ",", "space": " ", "pipe": "|", "tab": "\t"}

_MEDIA_TYPE = re.compile(r"[\w.+-]+/[\w.+-]+( *;[ -~]*)?", re.ASCII)
# The same fields as a binary reply has, so that one call's download can be another's upload.
_FILE_FIELDS = {"data", "filename", "content_type", "encoding"}


class InvalidValue(Exception):
    """A value cannot be sent in the part of the request that its parameter is mapped to."""


def url_pair(name: str, *texts: str) -> str:
    return f"{quote(name, safe='')}={','.join(quote(text, safe='') for text in texts)}"


def items_of(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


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
    if placement.style == "brackets":
        return list(_bracketed(placement.name, value, placement.place))
    if not placement.explode:
        return [(placement.name, joined(placement, value))]
    return [(placement.name, text_of(item, placement.place)) for item in items_of(value)]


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

    def __init__(self, endpoint: Endpoint, params: Mapping[str, Any]) -> None:
        if on_loop():
            _weigh(params)
        self._endpoint = endpoint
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

    def _fill_path(self, params: Mapping[str, Any]) -> str:
        path_params = self._endpoint.path_params
        values = {}
        for placeholder, param in path_params.items():
            try:
                values[placeholder] = pieces_of(self._endpoint.placement(param), params.get(param))
            except InvalidValue as unfit:
                self._refuse(param, str(unfit))
        if self.problems:
            return ""
        path, unsafe = self._endpoint.path.fill(values)
        for placeholder in dict.fromkeys(unsafe):
            self._refuse(path_params[placeholder], "goes in the path, where a segment cannot be empty, . or ..")
        return path

    def _place(self, placement: Placement, value: Any) -> None:
        place, name = placement.place, placement.name
        body_format = self._endpoint.body_format
        if place == "whole_body" and body_format == "json":
            self.json[""] = value
        elif place == "body" and body_format == "json":
            self.json[name] = value
        elif place == "path" or value is None:
            return
        elif place == "whole_body":
            self.raw = _file(name, value) if body_format == "binary" else _plain_text(value)
        elif place == "header":
            self.headers[name] = joined(placement, value)
            if problem := header_value_problem(self.headers[name]):
                raise InvalidValue(problem)
        elif place == "query":
            pairs = url_pairs(placement, value)
            if value == [] and not pairs and self._endpoint.method not in READ_METHODS:
                # It would vanish from the request, and "delete these none" would read as "delete all".
                raise InvalidValue("goes in the query, which cannot carry an empty list")
            self.query += pairs
        elif place == "file":
            self.parts += [(name, _file(name, item)) for item in items_of(value)]
        elif body_format == "form":
            self.form += url_pairs(placement, value)
        else:
            content_type = "application/json" if placement.style == "json" else None
            self.parts += [(to, Part(None, text.encode(), content_type)) for to, text in fields_of(placement, value)]


def _weigh(params: Mapping[str, Any]) -> None:
    """Tell `will_take` how much there is to encode, so that a large request is built on a thread."""
    pending: list[Any] = [params]
    while pending:
        if isinstance(value := pending.pop(), str):
            will_take(len(value) // BYTES_A_STEP)
        elif isinstance(value, list | Mapping):
            will_take(len(value))
            pending += value if isinstance(value, list) else [*value, *value.values()]


def _plain_text(value: Any) -> Part:
    if not isinstance(value, str):
        raise InvalidValue("is the whole body, so it must be text")
    return Part(None, text_of(value, "body").encode(), "text/plain; charset=utf-8")


def _file(name: str, value: Any) -> Part:
    file = value if isinstance(value, dict) else {"data": value}
    well_formed = "data" in file and file.keys() <= _FILE_FIELDS and file.get("encoding", "base64") == "base64"
    filename = file.get("filename") or name
    content_type = file.get("content_type") or "application/octet-stream"
    if not well_formed or not all(isinstance(text, str) for text in (file["data"], filename, content_type)):
        raise InvalidValue("is a file: give base64 text, or an object with data (base64), filename and content_type")
    if re.search(r"[/\\\x00-\x1f]", filename) or filename in (".", ".."):
        raise InvalidValue("must have a filename with no folder and no control characters")
    if not _MEDIA_TYPE.fullmatch(content_type):
        raise InvalidValue("must have a content_type such as application/pdf")
    try:
        # Many encoders break their output into lines.
        return Part(filename, base64.b64decode("".join(file["data"].split()), validate=True), content_type)
    except ValueError:
        raise InvalidValue("is a file whose data is not valid base64") from None
