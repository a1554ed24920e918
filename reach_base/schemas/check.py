"""Checks a JSON Schema that someone wrote, so that validating against it later cannot fail or fetch."""

from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from typing import Any
from urllib.parse import unquote

import jsonschema_rs
import regex
from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match

from reach_base.problems import Problem, field_path, printable, suggestion
from reach_base.schemas import compile_pattern
from reach_base.schemas.messages import explain
from reach_base.schemas.parts import IN_PLACE, ONE_SCHEMA, SCHEMA_MAPS, Path, anchors, children, walk

_ANNOTATIONS = {
    *("title", "description", "default", "examples", "example", "deprecated", "readOnly", "writeOnly"),
    *("$anchor", "$comment", "contentEncoding", "contentMediaType"),
}
_KEYWORDS = (
    {*Draft202012Validator.VALIDATORS, "minContains", "maxContains"} - {"$dynamicRef"}
    | ONE_SCHEMA
    | SCHEMA_MAPS
    | _ANNOTATIONS
)
_ROOT_KEYWORDS = {"$schema", "$id"}
_meta_validator = Draft202012Validator(Draft202012Validator.META_SCHEMA)
# Far faster, so it accepts a schema. The other says why one is refused.
_native_meta_validator = jsonschema_rs.Draft202012Validator(Draft202012Validator.META_SCHEMA, validate_formats=False)


def schema_problems(schema: Any) -> list[Problem]:
    """Return what is wrong with a schema: bad or unknown keywords, broken references and endless loops."""
    if not _surely_valid(schema) and (error := best_match(_meta_validator.iter_errors(schema))):
        return list(explain(error))
    subschemas = dict(walk(schema))
    by_pointer = {_pointer(path): path for path in subschemas}
    for name, path, _ in anchors(schema):
        if by_pointer.setdefault(name, path) != path:
            return [Problem(field_path([*path, "$anchor"]), "is already the name of another part")]
    problems = [problem for path, part in subschemas.items() for problem in _problems(part, path, by_pointer)]
    return problems or _endless_references(subschemas, by_pointer)


def _surely_valid(schema: Any) -> bool:
    try:
        return _native_meta_validator.is_valid(schema)
    except ValueError:  # Half a surrogate pair, say.
        return False


def _pointer(path: Path) -> str:
    return "#" + "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in path)


def _problems(schema: Any, path: Path, by_pointer: dict[str, Path]) -> Iterator[Problem]:
    for keyword, value in schema.items() if isinstance(schema, dict) else ():
        if message := _keyword_problem(keyword, value, not path, by_pointer):
            yield Problem(field_path([*path, keyword]), message)


def _keyword_problem(keyword: str, value: Any, at_root: bool, by_pointer: dict[str, Path]) -> str | None:
    if keyword == "patternProperties":  # jsonschema matches these with no time limit, holding the whole process.
        return "is not supported; use propertyNames with a pattern, and additionalProperties for the values"
    # A misspelt `maximum` would otherwise be a limit that silently does not exist.
    if not (keyword in _KEYWORDS or keyword.startswith("x-") or (at_root and keyword in _ROOT_KEYWORDS)):
        hint = suggestion(keyword, _KEYWORDS, cutoff=0.75) or "; names of your own must start with 'x-'"
        return f"is not a supported JSON Schema 2020-12 keyword{hint}"
    if keyword == "$ref" and not value.startswith("#"):
        return "points outside this schema, and nothing is fetched; use a reference such as '#/$defs/Name'"
    if keyword == "$ref" and (unquote(value) if value.startswith("#/") else value) not in by_pointer:
        return f"'{printable(value)}' is not a part of this schema"
    try:
        if keyword == "pattern":
            compile_pattern(value)
    except (regex.error, OverflowError, RecursionError) as error:
        return f"is not a valid regular expression: {error}"
    return None


def _endless_references(subschemas: dict[Path, Any], by_pointer: dict[str, Path]) -> list[Problem]:
    leads_to = {
        path: {path + steps for steps, _ in children(schema) if steps[0] in IN_PLACE}
        | ({by_pointer[unquote(schema["$ref"])]} if isinstance(schema, dict) and "$ref" in schema else set())
        for path, schema in subschemas.items()
    }
    try:
        TopologicalSorter(leads_to).prepare()
    except CycleError as error:
        start = next(path for path in error.args[1] if "$ref" in subschemas[path])
        return [Problem(field_path([*start, "$ref"]), "leads back to itself without describing any value")]
    return []
