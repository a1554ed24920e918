"""The manifest fields that say what a model is shown of a result."""

from collections.abc import Callable, Iterator
from typing import Any

import regex

from reach_base.problems import Problem, field_path, printable, suggestion
from reach_base.redaction.presets import PRESETS
from reach_base.schemas import compile_pattern, object_schema
from reach_base.schemas.check import schema_problems
from reach_base.schemas.parts import referred
from reach_base.text.field_paths import Path, PathError, Placeholder, overlaps, parse_path, parse_template, path_text
from registry.manifests.kinds.base import Document
from registry.snapshot.shaping import Shaping

_TEXT = {"type": "string", "minLength": 1, "maxLength": 500}
_MASK = object_schema({"field": _TEXT, "pattern": _TEXT, "preset": {"enum": list(PRESETS)}}) | {"minProperties": 1}

CAPABILITY_FIELDS = {
    "rename": {"type": "object", "propertyNames": _TEXT, "additionalProperties": _TEXT, "maxProperties": 200},
    "output_schema": {"type": "object"},
    "mask": {"type": "array", "items": {"anyOf": [_TEXT, _MASK]}, "maxItems": 100},
    "summary_fields": {"type": "array", "items": _TEXT, "maxItems": 200, "default": []},
    "summary_template": {"type": "string", "maxLength": 500, "default": ""},
    "max_output_size": {"type": "integer", "minimum": 256, "maximum": 2**31 - 1},
}


def capability_problems(document: Document) -> list[Problem]:
    """Check the syntax of these fields, and then that their paths agree with each other and with `output_schema`."""
    return list(_syntax_problems(document)) or list(_path_problems(document, Shaping.of(document)))


def _syntax_problems(document: Document) -> Iterator[Problem]:
    for old, new in document.get("rename", {}).items():
        field = field_path(["rename", old])
        yield from _unparsed(field, parse_path, old) or _unparsed(field, _parse_name, new)
    if "output_schema" in document:
        yield from (problem.under("output_schema") for problem in schema_problems(document["output_schema"]))
    for index, entry in enumerate(document.get("mask", ())):
        yield from (problem.under(f"mask[{index}]") for problem in _mask_problems(entry))
    for index, text in enumerate(document.get("summary_fields", ())):
        yield from _unparsed(f"summary_fields[{index}]", parse_path, text)
    yield from _unparsed("summary_template", parse_template, document.get("summary_template", ""))


def _unparsed(field: str, parse: Callable[[str], Any], text: str) -> list[Problem]:
    try:
        parse(text)
    except PathError as error:
        return [Problem(field, str(error))]
    return []


def _parse_name(text: str) -> None:
    if len(path := parse_path(text)) > 1:
        raise PathError(f"a field stays where it is, so give its new name alone, such as '{_quoted(path[-1:])}'")


def _mask_problems(entry: str | dict[str, str]) -> Iterator[Problem]:
    if isinstance(entry, str):
        if entry in PRESETS:
            yield Problem("", f"could mean two things; write {{preset: {entry}}} or {{field: {entry}}}")
        yield from _unparsed("", parse_path, entry)
        return
    if "field" in entry:
        yield from _unparsed("field", parse_path, entry["field"])
    if "pattern" in entry and "preset" in entry:
        yield Problem("", "takes a pattern or a preset, not both; list them one after the other")
    try:
        compile_pattern(entry.get("pattern", ""))
    except (regex.error, OverflowError, RecursionError) as error:
        yield Problem("pattern", f"is not a valid regular expression: {error}")


def _path_problems(document: Document, shaping: Shaping) -> Iterator[Problem]:
    # Two routes may each have their own name for one field.
    if not isinstance(document.get("endpoint_config"), list):
        taken: dict[Path, Path] = {}
        for old, name in shaping.renames.items():
            if (first := taken.setdefault((*old[:-1], name), old)) != old:
                yield Problem(f"rename.{_quoted(old)}", f"would overwrite '{_quoted(first)}', which gets the same name")
    placeholders = [piece.path for piece in shaping.template if isinstance(piece, Placeholder)]
    paths = [
        *((f"mask[{index}]", mask.path) for index, mask in enumerate(shaping.masks)),
        *((f"summary_fields[{at}]", parse_path(text)) for at, text in enumerate(document.get("summary_fields", ()))),
        *(("summary_template", path) for path in placeholders),
    ]
    for field, path in paths:
        if message := _old_name(path, shaping) or _not_in_schema(path, shaping.output_schema or {}):
            yield Problem(field, message)
    for path in placeholders:
        if not overlaps(path, shaping.kept):
            yield Problem("summary_template", f"'{_quoted(path)}' is left out by summary_fields; add it there")
    if "value" in (fallback := document.get("fallback") or {}):
        for problem in shaping.validator.problems(fallback["value"]):
            yield Problem(problem.field, f"{problem.message}, to fit output_schema").under("fallback.value")


def _old_name(path: Path, shaping: Shaping) -> str | None:
    """Report a path that uses a field's name from before `rename`, and so would match nothing."""
    new_paths = {old: shaping.new_path(old) for old in shaping.renames}
    for old, new in new_paths.items():
        start = path[: len(old)]
        if start == (*new[:-1], old[-1]) and start not in new_paths.values():
            return f"'{_quoted(start)}' is renamed first; use its new name, '{_quoted(new)}'"
    return None


def _not_in_schema(path: Path, root: Document) -> str | None:
    """Report a path that `output_schema` lacks. If the schema allows other fields, only a near miss counts."""
    schemas = [root]
    for name in path:
        objects = list(_objects(root, schemas))
        known = {field for schema in objects for field in schema["properties"]}
        if name not in known:
            closed = objects and all(schema.get("additionalProperties") is False for schema in objects)
            hint = suggestion(name, known, cutoff=0.8)
            return f"'{printable(name)}' is not declared in output_schema{hint}" if closed or hint else None
        schemas = [schema["properties"].get(name) for schema in objects]
    return None


def _objects(root: Document, schemas: list[Any]) -> Iterator[Document]:
    """Yield the schemas that list fields for this place, or for the items of a list there."""
    pending, seen = list(schemas), set()
    while pending:
        if isinstance(schema := pending.pop(), dict) and id(schema) not in seen:
            seen.add(id(schema))
            if "properties" in schema:
                yield schema
            pending += [part for name in ("allOf", "anyOf", "oneOf", "prefixItems") for part in schema.get(name, ())]
            pending += map(schema.get, ("items", "then", "else"))
            if "$ref" in schema:
                pending.append(referred(root, schema["$ref"]))


def _quoted(path: Path) -> str:
    return printable(path_text(path))
