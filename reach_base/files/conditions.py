"""How a condition sees the files in a call's parameters, which it may take for the base64 that they stand for."""

from collections.abc import Mapping
from typing import Any

from reach_base.expressions.values import FileContent
from reach_base.files.content import base64_length
from reach_base.files.references import Description, is_wrapped, references_in, value_at
from reach_base.schemas.parts import Path


def contents_in(params: dict[str, Any], files: Mapping[str, Description]) -> dict[Path, FileContent]:
    """Give the value to put in place of each of these files. Only its name and type are the caller's to choose."""
    contents = {}
    for path, reference in references_in(params):
        if stored := files.get(reference):
            wrapper = value_at(params, path[:-1]) if is_wrapped(params, path) else {}
            chosen = {name: wrapper[name] for name in ("filename", "content_type") if wrapper.get(name)}
            about = {**wrapper, **stored, **chosen}
            text = FileContent(base64_length(stored["size"]), about)
            # A condition may have been written for the base64 itself, or for an object that carries it.
            fields = about | {"encoding": "base64", "data": text, "file": text}
            contents[path[:-1] if wrapper else path] = FileContent(text.length, fields)
    return contents
