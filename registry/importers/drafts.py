"""Turns an operation into a manifest entry. On a later import, merges the source's changes with the owner's edits."""

import re
from dataclasses import dataclass
from typing import Any

from reach_base.exact_json import same
from reach_base.problems import Problem, join_path, printable
from registry.adapters import adapter_class
from registry.changes import changed_fields
from registry.importers.formats import FORMATS, Format
from registry.importers.operations import Operation
from registry.importers.prose import MAX_DESCRIPTION_LENGTH, one_line
from registry.manifests.kinds import KINDS
from registry.manifests.kinds.base import Document
from registry.manifests.kinds.capabilities import endpoint_problems

CAPABILITIES = KINDS["capabilities"]
MAX_TAGS = 10
MAX_TAG_LENGTH = 64

# These only make sense together.
_REQUEST = ("input_schema", "endpoint_config", "action")
_UNORDERED = ("required", "tags")
_ABSENT = object()


def draft_of(operation: Operation, service: str, adapter: str) -> Document:
    """Build the fields of an entry that a description decides. All others belong to the owner."""
    request = {"method": operation.method, "path": operation.path} if FORMATS[adapter].has_paths else {}
    endpoint = request | operation.endpoint
    tags = dict.fromkeys(one_line(tag)[:MAX_TAG_LENGTH] for tag in operation.tags)
    return {
        "description": operation.description or _stand_in_description(operation, adapter),
        "tags": list(filter(None, tags))[:MAX_TAGS],
        "action": adapter_class(adapter).default_action(endpoint),
        "input_schema": operation.input_schema,
        "endpoint_config": {"service": service, **endpoint},
    }


def entry_problem(entry: Document, adapter: str) -> Problem | None:
    """Return the first problem that saving the entry would have, as far as can be told without the database."""
    problems = CAPABILITIES.problems(entry)
    if not problems and isinstance(route := entry["endpoint_config"], dict):
        fields = adapter_class(adapter).endpoint_schema["properties"]
        endpoint = {name: value for name, value in route.items() if name in fields}
        problems = endpoint_problems(adapter, endpoint, entry["input_schema"])
    return next(iter(problems), None)


def _stand_in_description(operation: Operation, adapter: str) -> str:
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|[_.-]", " ", operation.identifier).strip().capitalize()
    request = f"{operation.method} {operation.path}"
    text = f"{words} ({request})" if words and FORMATS[adapter].has_paths else words or request
    return one_line(text)[:MAX_DESCRIPTION_LENGTH]


@dataclass(frozen=True)
class Conflict:
    field: str
    kept: str
    source: str


def merge(base: Document | None, current: Document, draft: Document, form: Format) -> tuple[Document, list[Conflict]]:
    """Merge the source's changes since `base` into the current entry. With no base, every difference is a conflict."""
    current = _with_source_fields(current, draft, form)
    ours = {name: current[name] for name in draft}
    if base is None:
        return current, _conflicts(ours, draft)
    base = _with_source_fields(base, draft, form)
    conflicts: list[Conflict] = []
    merged = current | _merged(base, ours, draft, "", conflicts)
    if not any(conflict.field.startswith("endpoint_config") for conflict in conflicts):
        merged |= _consistent_request(merged, current, draft, form)
        if same(merged, current) or not entry_problem(merged, form.adapter):
            return merged, conflicts
    # Half of each side's request might not work, or might send a value to the wrong place.
    kept = {name: current[name] for name in _REQUEST}
    changed = [f"{field}." for field, _, _ in changed_fields(base, draft)]
    held_back = [
        conflict
        for conflict in _conflicts(kept, {name: draft[name] for name in _REQUEST})
        if any(field.startswith(f"{conflict.field}.") or conflict.field.startswith(field) for field in changed)
    ]
    return merged | kept, list(dict.fromkeys([*conflicts, *held_back]))


def _with_source_fields(entry: Document, draft: Document, form: Format) -> Document:
    """Copy in the fields that always follow the source, for each route that is the draft's operation."""
    source, routes = draft["endpoint_config"], entry["endpoint_config"]
    followed = {name: source[name] for name in form.source_fields if name in source}

    def updated(route: Document) -> Document:
        alike = all(route.get(name) == source.get(name) for name in ("service", *form.identity_fields))
        return route | followed if alike else route

    return entry | {"endpoint_config": updated(routes) if isinstance(routes, dict) else list(map(updated, routes))}


def _merged(base: Any, ours: Any, theirs: Any, path: str, conflicts: list[Conflict]) -> Any:
    """Merge one value three ways. Where both sides have changed it, keep ours and add to `conflicts`."""
    if _equal(base, theirs) or _equal(ours, theirs):
        return ours
    if _equal(base, ours):
        return theirs
    if isinstance(ours, dict) and isinstance(theirs, dict):
        earlier = base if isinstance(base, dict) else {}
        fields = {}
        for name in ours | theirs:
            before, mine, new = (side.get(name, _ABSENT) for side in (earlier, ours, theirs))
            fields[name] = _merged(before, mine, new, join_path(path, printable(name)), conflicts)
        return {name: value for name, value in fields.items() if value is not _ABSENT}
    sides: list[Any] = [[] if side is _ABSENT else side for side in (base, ours, theirs)]
    if path.rpartition(".")[2] in _UNORDERED and all(isinstance(side, list) for side in sides):
        before, mine, new = sides
        kept = [item for item in mine if item in new or item not in before]
        return kept + [item for item in new if item not in before and item not in kept]
    # Wrapped, so that a missing value reads as not set.
    kept_value, source_value = ({} if side is _ABSENT else {"": side} for side in (ours, theirs))
    conflicts += _conflicts(kept_value, source_value, path)
    return ours


def _equal(one: Any, other: Any) -> bool:
    return one is other or (one is not _ABSENT and other is not _ABSENT and same(one, other))


def _conflicts(ours: Document, theirs: Document, path: str = "") -> list[Conflict]:
    return [Conflict(*difference) for difference in changed_fields(ours, theirs, path)]


def _consistent_request(merged: Document, current: Document, draft: Document, form: Format) -> Document:
    """Return the endpoint and action, corrected where a field-by-field merge would have left them wrong."""
    route, before = merged["endpoint_config"], current["endpoint_config"]
    if not isinstance(route, dict):
        return {}
    # A parameter that the source dropped and the owner keeps must go where it went before.
    dropped = merged["input_schema"].get("properties", {}).keys() - draft["input_schema"].get("properties", {}).keys()
    places = before.get("params", {}) if form.has_paths else {}
    if kept := {name: place for name, place in places.items() if name in dropped}:
        route = route | {"params": route.get("params", {}) | kept}
    # Someone's word that a POST only reads does not cover the operation that replaces it.
    moved = any(route.get(name) != before.get(name) for name in form.identity_fields)
    unproven = moved and merged["action"] == "read" and adapter_class(form.adapter).default_action(route) != "read"
    return {"endpoint_config": route, "action": "write" if unproven else merged["action"]}
