"""A description's bytes, what they hold if they are JSON or YAML, and lenient ways to read the values in it."""

import codecs
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from django.conf import settings

from reach_base import exact_json, exact_yaml
from reach_base.problems import InvalidInput, Problem, invalid, printable, raise_if_any
from registry.adapters.placeholders import scalar_text
from registry.manifests.kinds.base import Document

_LOOKS = {
    "an HTML page, such as a login or the documentation's viewer": rb"(?is)\s*(?=<).*<(!doctype html|html|body|head)",
    "an XML file": rb"\s*<[?!\w]",
    "a compressed archive or an Office file": rb"PK\x03\x04|\x1f\x8b",
    "a PDF file": rb"%PDF",
    "a RAML file": rb"#%RAML",
}
_TELLING_FIELDS = {
    "asyncapi": "an AsyncAPI description",
    "swaggerVersion": "Swagger 1",
    "requests": "a Postman 1 collection, to be exported again as 2.1",
    "_postman_variable_scope": "a Postman environment",
    "__export_format": "an Insomnia export",
    "log": "a HAR recording",
    "capabilities": "a manifest, which is for `reach apply`",
    "services": "a manifest, which is for `reach apply`",
}


@dataclass(frozen=True)
class Source:
    data: bytes = field(repr=False)
    # A file's name, or a URL without its query.
    name: str
    fetched: bool = False
    # Gets another part of the description by its relative path or URL. An upload has none.
    part: Callable[[str], bytes] | None = field(default=None, compare=False)

    @property
    def document(self) -> Document:
        """The parsed content, which is empty unless it is a JSON or YAML object."""
        return as_mapping(self._parsed)

    @property
    def finding(self) -> Problem:
        """The problem to report if no format recognises the file."""
        if isinstance(self._parsed, InvalidInput):
            return self._parsed.problems[0]
        what = next((what for name, what in _TELLING_FIELDS.items() if name in self.document), None)
        return Problem("", f"looks like {what}" if what else "is not an API description")

    @cached_property
    def _parsed(self) -> Any:
        try:
            return _parse(self.data, self.name)
        except InvalidInput as error:
            return error


def read_file(path: Path) -> Source:
    return Source(_content(path), str(path), part=partial(_file_beside, path))


def _content(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(settings.REACH_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InvalidInput(Problem(str(path), f"cannot be read: {error.strerror}")) from None


def _file_beside(path: Path, location: str) -> bytes:
    """Read a file that the description refers to. It may be a stranger's, so nothing outside its folder is read."""
    folder = path.parent.resolve()
    named = (folder / unquote(location).replace("\x00", "")).resolve()
    if re.match(r"\w+:", location) or not named.is_relative_to(folder):
        raise InvalidInput(Problem(printable(location, 300), "is outside the folder of the imported file"))
    return _content(named)


def _parse(data: bytes, name: str) -> Any:
    start = data[:4096].removeprefix(codecs.BOM_UTF8)
    for what, pattern in _LOOKS.items():
        if re.match(pattern, start):
            raise invalid(f"looks like {what}")
    if start.lstrip().startswith((b"{", b"[", b"//", b"/*")) and not name.lower().endswith((".yaml", ".yml")):
        return exact_json.loads_strict(data, exact_yaml.MAX_DEPTH)
    documents = [document for document in exact_yaml.load_all(data) if document is not None]
    if len(documents) != 1:
        raise invalid("holds several YAML documents; import one at a time" if documents else "is empty")
    # Aliases can nest deeper than the text does.
    raise_if_any(exact_json.value_problems(documents[0], exact_yaml.MAX_DEPTH))
    return documents[0]


# Descriptions in the wild put anything anywhere. These are for parts whose absence does no harm.


def as_mapping(value: Any) -> Document:
    return value if isinstance(value, dict) else {}


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def as_flag(value: Any, default: bool = False) -> bool:
    """Read a boolean. YAML's `yes` and `no` arrive as text, as does a quoted "true"."""
    return default if value is None else as_text(value).lower() in ("true", "yes", "on")


def as_text(value: Any) -> str:
    """Read a scalar as text, since unquoted YAML turns a name such as 200 into a number. Anything else gives ""."""
    return "" if value is None or isinstance(value, dict | list) else scalar_text(value)


def is_json(media_type: str) -> bool:
    return bool(re.fullmatch(r"(application|text)/(.+\+|x-)?json", bare_type(media_type)))


def bare_type(media_type: str) -> str:
    return media_type.partition(";")[0].strip().lower()
