"""Puts a call's parameters in their places, as data, and reports those that a place cannot carry."""

import base64
import re
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import quote

from reach_base import exact_json
from reach_base.problems import Problem, printable
from registry.adapters.http.endpoint import READ_METHODS, Endpoint, Placement
from registry.adapters.http.names import header_value_problem

_MEDIA_TYPE = re.compile(r"[\w.+-]+/[\w.+-]+( *;[ -~]*)?", re.ASCII)
# The same fields as a binary reply has, so that one call's download can be another's upload.
_FILE_FIELDS = {"data", "filename", "content_type", "encoding"}
_WHERE = {"path": "the path", "query": "the query", "header": "a header", "body": "a form"}


class Unfit(Exception):
    """A value cannot go in its place."""


class Part(NamedTuple):
    """One part of a multipart body, in the order that httpx takes."""

    filename: str | None
    content: bytes
    content_type: str | None


def scalar_text(value: Any) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    return value if isinstance(value, str) else exact_json.number_text(value)


def url_pair(name: str, *texts: str) -> str:
    return f"{quote(name, safe='')}={','.join(quote(text, safe='') for text in texts)}"


class Arguments:
    """The pieces of a request. They are complete only if `problems` is empty."""

    def __init__(self, endpoint: Endpoint, params: Mapping[str, Any]) -> None:
        self._endpoint = endpoint
        self.problems: list[Problem] = []
        self.query: list[str] = []
        self.headers: dict[str, str] = {}
        # A body is in one of these three, by its format. The whole body is the field named "".
        self.json: dict[str, Any] = {}
        self.form: list[str] = []
        self.parts: list[tuple[str, Part]] = []
        self.path = self._fill_path(params)
        for param, value in params.items():
            placement = endpoint.placement(param)
            try:
                if problem := endpoint.placement_problem(param, placement):
                    raise Unfit(problem)
                self._place(placement, value)
            except Unfit as unfit:
                self._refuse(param, str(unfit))

    def _refuse(self, param: str, message: str) -> None:
        self.problems.append(Problem(printable(param), message))

    def _fill_path(self, params: Mapping[str, Any]) -> str:
        path_params = self._endpoint.path_params
        values = {}
        for placeholder, param in path_params.items():
            try:
                values[placeholder] = _text(params.get(param), "path")
            except Unfit as unfit:
                self._refuse(param, str(unfit))
        if self.problems:
            return ""
        path, astray = self._endpoint.path.fill(values)
        for placeholder in dict.fromkeys(astray):
            self._refuse(path_params[placeholder], "goes in the path, where a segment cannot be empty, . or ..")
        return path

    def _place(self, placement: Placement, value: Any) -> None:
        place, name, _ = placement
        body_format = self._endpoint.body_format
        if place == "whole_body":
            self.json[""] = value
        elif place == "body" and body_format == "json":
            self.json[name] = value
        elif place == "path" or value is None:
            return
        elif place == "header":
            self.headers[name] = _text(value, place)
            if problem := header_value_problem(self.headers[name]):
                raise Unfit(problem)
        elif place == "query":
            if value == [] and placement.explode and self._endpoint.method not in READ_METHODS:
                # It would vanish from the request, and "delete these none" would read as "delete all".
                raise Unfit("goes in the query, which cannot carry an empty list")
            self.query += _pairs(placement, value)
        elif place == "file":
            self.parts += [(name, _file(name, item)) for item in _items(value)]
        elif body_format == "form":
            self.form += _pairs(placement, value)
        else:
            self.parts += [(name, Part(None, _text(item, place).encode(), None)) for item in _items(value)]


def _items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _text(value: Any, place: str) -> str:
    if value is None or isinstance(value, dict | list):
        lists = ", or a list of those" if place in ("query", "body") else ""
        raise Unfit(f"goes in {_WHERE[place]}, so it must be text, a number, true or false{lists}")
    text = scalar_text(value)
    if not text.isascii() and (problems := exact_json.value_problems(text)):
        raise Unfit(problems[0].message)
    return text


def _pairs(placement: Placement, value: Any) -> list[str]:
    texts = [_text(item, placement.place) for item in _items(value)]
    if placement.explode:
        return [url_pair(placement.name, text) for text in texts]
    return [url_pair(placement.name, *texts)]


def _file(name: str, value: Any) -> Part:
    file = value if isinstance(value, dict) else {"data": value}
    well_formed = "data" in file and file.keys() <= _FILE_FIELDS and file.get("encoding", "base64") == "base64"
    filename = file.get("filename") or name
    content_type = file.get("content_type") or "application/octet-stream"
    if not well_formed or not all(isinstance(text, str) for text in (file["data"], filename, content_type)):
        raise Unfit("is a file: give base64 text, or an object with data (base64), filename and content_type")
    if re.search(r"[/\\\x00-\x1f]", filename) or filename in (".", ".."):
        raise Unfit("must have a filename with no folder and no control characters")
    if not _MEDIA_TYPE.fullmatch(content_type):
        raise Unfit("must have a content_type such as application/pdf")
    try:
        # Many encoders break their output into lines.
        return Part(filename, base64.b64decode("".join(file["data"].split()), validate=True), content_type)
    except ValueError:
        raise Unfit("is a file whose data is not valid base64") from None
