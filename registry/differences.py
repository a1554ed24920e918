"""A change to the registry, as lines for a person to read."""

from collections.abc import Iterator
from typing import Any

from reach_base import exact_json
from reach_base.problems import join_path, printable
from registry.changes import Change, Outcome

MAX_VALUE_LENGTH = 200
ABSENT = object()


def describe_outcome(outcome: Outcome) -> str:
    lines = [line for change in outcome.changes for line in describe_change(change)]
    lines += [f"Note: {note}." for note in outcome.notes]
    count = len(outcome.changes)
    return "\n".join([*lines, f"{count or 'No'} change{'' if count == 1 else 's'}."])


def describe_change(change: Change) -> Iterator[str]:
    sign = "+" if change.before is None else "-" if change.after is None else "~"
    yield f"{sign} {change.label} {change.name}"
    if sign == "~":
        yield from (f"    {field}: {old} -> {new}" for field, old, new in changed_fields(change.before, change.after))


def changed_fields(before: Any, after: Any, under: str = "") -> Iterator[tuple[str, str, str]]:
    """The path, old text and new text of each value that differs."""
    return ((path, _text(old, path), _text(new, path)) for path, old, new in changed_values(before, after, under))


def changed_values(before: Any, after: Any, path: str = "") -> Iterator[tuple[str, Any, Any]]:
    """The path and both sides of each value that differs. One side may be `ABSENT`."""
    if isinstance(before, dict) and isinstance(after, dict):
        for name in before | after:
            inner = join_path(path, printable(name, len(name)))
            yield from changed_values(before.get(name, ABSENT), after.get(name, ABSENT), inner)
    elif not exact_json.same(before, after):
        yield path, before, after


def _text(value: Any, path: str) -> str:
    if value is ABSENT:
        return "(not set)"
    text = exact_json.dumps_text(value)
    # Whoever accepts a tool's new definition must be able to read all of it.
    return printable(text, len(text) if path.startswith("endpoint_config.definition") else MAX_VALUE_LENGTH)
