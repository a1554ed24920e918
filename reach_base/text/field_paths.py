r"""Names a part of a result: `customer.phone`. A path reaches through lists, and `\` escapes the next character."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

Path = tuple[str, ...]
# The fields below one place. An empty tree stands for everything below it.
Tree = dict[str, "Tree"]

_STEP = re.compile(r"(?:\\.|[^\\.])*", re.DOTALL)
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
_SPECIAL = re.compile(r"[\\.\[\]*{}]|^[$# ]| $")
_TEMPLATE_PIECE = re.compile(r"\{\{|\}\}|\{((?:\\.|[^\\{}])*)\}|[{}]|[^{}]+")


class PathError(ValueError):
    pass


@dataclass(frozen=True)
class Placeholder:
    path: Path
    counts: bool


def parse_path(text: str) -> Path:
    steps, position = [], 0
    while position <= len(text):
        step = _STEP.match(text, position)
        assert step
        if text[step.end() : step.end() + 1] == "\\":
            raise PathError(r"ends in a backslash; write \\ for one in a name")
        steps.append(_name(step[0]))
        position = step.end() + 1
    return tuple(steps)


def path_text(path: Path) -> str:
    return ".".join(_SPECIAL.sub(r"\\\g<0>", name) for name in path)


def parse_template(text: str) -> list[str | Placeholder]:
    """`{path}` stands for a value, `{#path}` for how many there are, and a doubled brace for itself."""
    pieces: list[str | Placeholder] = []
    for piece in _TEMPLATE_PIECE.finditer(text):
        if piece[0] in ("{", "}"):
            raise PathError(f"has a lone {piece[0]}; write {{path}} for a field, or double the brace to show it")
        if piece[1] is None:
            pieces.append(piece[0][0] if piece[0] in ("{{", "}}") else piece[0])
        else:
            path = () if piece[1] == "#" else parse_path(piece[1].removeprefix("#"))
            pieces.append(Placeholder(path, piece[1].startswith("#")))
    return pieces


def tree_of(paths: Iterable[Path]) -> Tree:
    """Merge paths into a tree. A path that ends takes in everything below it."""
    below: dict[str, list[Path]] = {}
    for path in paths:
        if not path:
            return {}
        below.setdefault(path[0], []).append(path[1:])
    return {name: tree_of(rest) for name, rest in below.items()}


def overlaps(path: Path, tree: Tree) -> bool:
    """Whether the path leads to, or into, something that the tree holds."""
    return not (path and tree) or (path[0] in tree and overlaps(path[1:], tree[path[0]]))


def values_at(value: Any, path: Path) -> Iterator[Any]:
    if isinstance(value, list):
        for item in value:
            yield from values_at(item, path)
    elif not path:
        yield value
    elif isinstance(value, dict) and path[0] in value:
        yield from values_at(value[path[0]], path[1:])


def _name(step: str) -> str:
    """Unescape one step. Other tools' spellings are refused, as they would make a path that matches nothing."""
    bare = _ESCAPE.sub("_", step)
    if not bare:
        raise PathError(r"has an empty name; write a path as customer.phone, and a dot inside a name as \.")
    if bare == "$" or set(bare) & set("[]*"):
        raise PathError(
            "takes no $, * or [ ]: a path reaches through lists by itself, as in items.sku; "
            "put a backslash before such a character in a name"
        )
    if bare != bare.strip():
        raise PathError("has a space around a name; remove it, or put a backslash before it")
    return _ESCAPE.sub(r"\1", step)
