"""The text that stands for a stored file in parameters and results, and how to find it there."""

import re
import secrets
import string
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypedDict

from reach_base import exact_json
from reach_base.deadline import paced
from reach_base.event_loop import will_take
from reach_base.schemas.parts import Path

PREFIX = "reach-file-"
# Only letters, so that no redaction takes a part of one for a phone or card number. This many give 112 bits.
_LETTERS = 24
REFERENCE_LENGTH = len(PREFIX) + _LETTERS
REFERENCE = re.compile(f"{PREFIX}[A-Za-z0-9]*")


class Description(TypedDict):
    """What a result, a rule, an approver and the history are given in place of a file."""

    file: str
    filename: str
    content_type: str
    size: int
    sha256: str


# What an object that stands for a file may have: a result's description, or the form in which base64 is given.
_WRAPPER_FIELDS = {*Description.__annotations__, "uri", "expires_at", "data", "encoding"}


def new_reference() -> str:
    return PREFIX + "".join(secrets.choice(string.ascii_lowercase) for _ in range(_LETTERS))


def references_in(value: Any) -> list[tuple[Path, str]]:
    """Find each text that is meant as a reference, with its path. One that was miscopied counts, to be refused."""
    if f'"{PREFIX}'.encode() not in exact_json.dumps(value):
        return []
    will_take()
    return list(_references(value, ()))


def _references(value: Any, path: Path) -> Iterator[tuple[Path, str]]:
    for step, item in steps_in(value):
        if isinstance(item, dict | list):
            yield from _references(item, (*path, step))
        elif isinstance(item, str) and REFERENCE.fullmatch(item) and step != "filename":
            yield (*path, step), item


def is_wrapped(params: dict[str, Any], path: Path) -> bool:
    """Whether the reference at this path is a field of an object that stands for its file."""
    if len(path) < 2 or path[-1] not in ("file", "data"):
        return False
    names = value_at(params, path[:-1]).keys()
    return bool(names <= _WRAPPER_FIELDS and not {"file", "data"} <= names)


def steps_in(value: Any) -> Iterable[tuple[str | int, Any]]:
    """Yield an object's fields or a list's items, each with the step that leads to it."""
    if isinstance(value, dict):
        return paced(value.items())
    return enumerate(paced(value)) if isinstance(value, list) else ()


def by_content(params: dict[str, Any], files: dict[str, Description]) -> dict[str, Any]:
    """Put each file's digest in place of its reference, so that the same file stored twice looks the same."""
    identities = {
        path: [files[reference][name] for name in ("sha256", "filename")]
        for path, reference in references_in(params)
        if reference in files
    }
    # Beside a reference, a description gives the name under which the file is sent.
    named = {path for path in identities if path[-1] == "file" and "filename" in value_at(params, path[:-1])}
    return with_values(params, {path: each[:1] if path in named else each for path, each in identities.items()})


def value_at(value: Any, path: Path) -> Any:
    for step in path:
        value = value[step]
    return value


def with_values(value: Any, changes: Mapping[Path, Any]) -> Any:
    """Return a copy with other values at these paths. The parts that do not change are shared."""
    parents = {path[:depth] for path in changes for depth in range(len(path))}

    def changed(part: Any, path: Path) -> Any:
        if path in changes or path not in parents:
            return changes.get(path, part)
        if isinstance(part, dict):
            return {name: changed(item, (*path, name)) for name, item in part.items()}
        return [changed(item, (*path, index)) for index, item in enumerate(part)]

    return changed(value, ())
