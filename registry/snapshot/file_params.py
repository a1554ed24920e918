"""Where a tool's parameters take a file, and in which form its service wants it there."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from reach_base.files.references import PREFIX, REFERENCE_LENGTH, Description, is_wrapped, value_at
from reach_base.schemas.parts import Path, applying, declared_types, walk, with_children
from registry.adapters.base import AdapterSettings, Config

Json = dict[str, Any]

NOTE = f"To give a stored file, pass its reference ({PREFIX}...) as it is."

_BASE64 = re.compile(r"(?i)base[ _-]?64")
_URL_SAFE = re.compile(r"(?i)base[ _-]?64[ _-]?url|(url|web)[ _-]?safe")
# Base64 that is not a file's bytes alone.
_NO_FILE = re.compile(r"(?i)cursor|page.?token|\bdata:|data.ur[il]")
_SENT_FIELDS = ("encoding", "data", "filename", "content_type")


@dataclass(frozen=True)
class FilePlace:
    path: Path
    # Whether the adapter knows it for a file, and so takes a name and a type with it whatever the schema says.
    is_declared: bool
    # The fields of the object that carries the content. With none, the value is the content itself.
    fields: tuple[str, ...]
    url_safe: bool
    # The schema's limits on the length of the base64.
    min_length: int
    max_length: int | None

    def value(self, described: Description, data: str) -> Any:
        """Give what the schema describes here, for a file whose content in base64 is `data`."""
        return _labelled(described, data, self.fields) if self.fields else data

    def sent(self, described: Description, data: str) -> Any:
        """Like `value`, for the adapter."""
        return _labelled(described, data, _SENT_FIELDS) if self.is_declared else self.value(described, data)

    def is_streamed(self, adapter: AdapterSettings, endpoint: Config) -> bool:
        return not self.url_safe and adapter.streams_file(endpoint, str(self.path[0]))


def _labelled(described: Description, data: str, fields: tuple[str, ...]) -> Json:
    known: Json = {**described, "encoding": "base64", "data": data}
    return {name: known[name] for name in fields}


class FileParams:
    """`declared` has the parameters that the tool's adapters send as files, whatever the schema says of them."""

    def __init__(self, schema: Json, declared: Collection[str]) -> None:
        self._schema, self._declared = schema, declared

    def place_of(self, params: Json, path: Path) -> FilePlace | None:
        """Find the place that the reference at this path fills, alone or as a field of an object."""
        outer, wrapped = path[:-1], is_wrapped(params, path)
        holder = value_at(params, outer)
        if wrapped and self._is_declared(outer):
            return self._place(outer)
        if self._takes_file(params, path):
            return self._place(path)
        if wrapped and (self._takes_file(params, outer) or ("sha256" in holder and self._is_open(outer))):
            return self._place(outer)
        return None

    @cached_property
    def listed_schema(self) -> Json:
        """The input schema as models are shown it, in which each place of a file also admits a reference."""
        if not (self._declared or any(_is_file(part, str(at[-1]) if at else "") for at, part in walk(self._schema))):
            return self._schema
        listed = _with_notes(self._schema)
        named = listed.get("properties", {})
        files = {name: _each_admitting(named[name]) for name in self._declared if isinstance(named.get(name), dict)}
        return listed | {"properties": named | files} if files else listed

    def _is_declared(self, path: Path) -> bool:
        return path[0] in self._declared and (len(path) == 1 or (len(path) == 2 and isinstance(path[1], int)))

    def _takes_file(self, params: Json, path: Path) -> bool:
        is_labelled = path[-1] == "data" and value_at(params, path[:-1]).get("encoding") == "base64"
        return self._is_declared(path) or is_labelled or any(_is_file(part, str(path[-1])) for part in self._at(path))

    def _is_open(self, path: Path) -> bool:
        """Whether any object fits there, as a database's binary parameter is often declared."""
        parts = self._at(path)
        return not any("properties" in part for part in parts) and "object" in (_types(parts) or ["object"])

    def _place(self, path: Path) -> FilePlace:
        parts = content = self._at(path)
        types, named = (
            _types(parts),
            {name for part in parts for name in (*part.get("properties", ()), *part.get("required", ()))},
        )
        fields: tuple[str, ...] = ()
        if "data" in named or not ("string" in types or (not types and path[-1] == "data")):
            fields = tuple(name for name in _SENT_FIELDS if name in named) if "data" in named else _SENT_FIELDS[:2]
            content = self._at((*path, "data"))
        return FilePlace(
            path,
            self._is_declared(path),
            fields,
            url_safe=not self._is_declared(path) and any(_URL_SAFE.search(_wording(part)) for part in content),
            min_length=max((int(part.get("minLength", 0)) for part in content), default=0),
            max_length=min((int(part["maxLength"]) for part in content if "maxLength" in part), default=None),
        )

    def _at(self, path: Path) -> list[Json]:
        """The schemas that may describe the value at a path."""
        parts = applying(self._schema, [self._schema])
        for step in path:
            parts = applying(self._schema, [_child(part, step) for part in parts])
        return parts


def _child(part: Json, step: str | int) -> Any:
    if isinstance(step, str):
        return part.get("properties", {}).get(step, part.get("additionalProperties"))
    first = part.get("prefixItems", ())
    return first[step] if step < len(first) else part.get("items")


def _types(parts: list[Json]) -> set[str]:
    return {name for part in parts for name in declared_types(part)} - {"null"}


def _wording(part: Json) -> str:
    return " ".join(str(part.get(keyword, "")) for keyword in ("contentEncoding", "format", "description"))


def _is_file(part: Any, name: str = "") -> bool:
    """Whether a schema describes bytes in base64. Many descriptions say so only in words, or in the field's name."""
    if not isinstance(part, dict) or "enum" in part or "const" in part:
        return False
    if {"encoding", "data"} <= part.get("properties", {}).keys():
        return {"encoding", "data"} >= set(part.get("required", ())) and "base64" in str(part["properties"]["encoding"])
    words = f"{name} {_wording(part)}"
    is_base64 = part.get("format") == "byte" or _BASE64.search(words)
    return bool(is_base64) and "string" in _forms(part) and not _NO_FILE.search(words)


def _forms(part: Json) -> set[str]:
    """The types that a schema names, itself or in its alternatives."""
    return _types([each for each in (part, *part.get("anyOf", ()), *part.get("oneOf", ())) if isinstance(each, dict)])


def _with_notes(part: Any) -> Any:
    if not isinstance(part, dict):
        return part
    changed = with_children(part, _with_notes)
    for name, field in part.get("properties", {}).items():
        if _is_file(field, name):
            changed["properties"][name] = _admitting(field)
    return _admitting(part) if _is_file(part) else changed


def _each_admitting(part: Json) -> Json:
    is_list = "array" in declared_types(part) and isinstance(part.get("items"), dict)
    return part | {"items": _admitting(part["items"])} if is_list else _admitting(part)


def _admitting(part: Mapping[str, Any]) -> Json:
    """Widen a schema, so that a client which checks arguments lets a reference through, and say that one fits."""
    listed, text = dict(part), str(part.get("description", ""))
    if text.endswith(NOTE) or part.get("maxLength", REFERENCE_LENGTH) < REFERENCE_LENGTH:
        return listed
    if (types := declared_types(part)) and "string" not in types:
        listed |= {"type": ["string", *types], "pattern": f"^{PREFIX}"}
    elif "pattern" in part:
        listed["pattern"] = f"{part['pattern']}|^{PREFIX}"
    if part.get("minLength", 0) > REFERENCE_LENGTH:
        listed["minLength"] = REFERENCE_LENGTH
    # Validators check this format, but not the encoding.
    if part.get("format") == "byte":
        del listed["format"]
        listed.setdefault("contentEncoding", "base64")
    text += "." if text[-1:].isalnum() else ""
    unsaid = f"In {listed['contentEncoding']}." if "contentEncoding" in listed and not _BASE64.search(text) else ""
    return listed | {"description": " ".join(filter(None, (text, unsaid, NOTE)))}
