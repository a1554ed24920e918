"""One line about a result. The template is parsed beforehand, so nothing in the data is read as a part of it."""

from itertools import islice
from typing import Any

from reach_base import exact_json
from reach_base.field_paths import Placeholder, values_at
from reach_base.problems import printable
from reach_base.trimming import ELLIPSIS

MAX_LENGTH = 500
# So that one long value leaves room for the rest of the line.
MAX_VALUE_LENGTH = 120
MAX_LISTED = 5
MISSING = "?"


def summary_of(value: Any, template: list[str | Placeholder]) -> str:
    line = "".join(piece if isinstance(piece, str) else _filled(piece, value) for piece in template)
    return printable(" ".join(line.split()), MAX_LENGTH)


def _filled(placeholder: Placeholder, value: Any) -> str:
    path = placeholder.path
    found = (part for part in values_at(value, path) if part is not None)
    if placeholder.counts:
        # A field that is missing is not the same as one with no items.
        parents = list(values_at(value, path[:-1]))
        present = not path or any(isinstance(parent, dict) and path[-1] in parent for parent in parents)
        return str(sum(1 for _ in found)) if present else MISSING
    texts = [_text(part) for part in islice(found, MAX_LISTED + 1)]
    return ", ".join([*texts[:MAX_LISTED], ELLIPSIS] if len(texts) > MAX_LISTED else texts) if texts else MISSING


def _text(value: Any) -> str:
    text = exact_json.as_text(value)
    return text[:MAX_VALUE_LENGTH] + ELLIPSIS if len(text) > MAX_VALUE_LENGTH else text
