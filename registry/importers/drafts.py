"""An operation as a manifest entry, and whether an entry could be saved."""

import re
from functools import cache, lru_cache

from reach_base import exact_json
from reach_base.problems import Problem
from reach_base.schemas import Schema
from reach_base.schemas.check import schema_problems
from registry.adapters import adapter_class
from registry.importers.formats import formats
from registry.importers.operations import Operation
from registry.importers.prose import MAX_DESCRIPTION_LENGTH, one_line
from registry.manifests.kinds import KINDS
from registry.manifests.kinds.base import Document

CAPABILITIES = KINDS["capabilities"]
MAX_TAGS = 10
MAX_TAG_LENGTH = 64


def draft_of(operation: Operation, service: str, adapter: str) -> Document:
    """The fields that a description decides. All others belong to the owner."""
    request = {"method": operation.method, "path": operation.path} if formats()[adapter].has_paths else {}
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
    """The checks of the real write that need no database. Of several routes, that write checks each."""
    problems = exact_json.value_problems(entry) or (
        CAPABILITIES.problems(_without_sound_parameters(entry)) and CAPABILITIES.problems(entry)
    )
    if not problems and isinstance(route := entry["endpoint_config"], dict):
        kind = adapter_class(adapter)
        endpoint = {name: value for name, value in route.items() if name in kind.endpoint_schema["properties"]}
        problems = _endpoint(adapter).problems(endpoint) or list(kind.check_endpoint(endpoint, entry["input_schema"]))
    return next(iter(problems), None)


@cache
def _endpoint(adapter: str) -> Schema:
    return Schema(adapter_class(adapter).endpoint_schema)


def _without_sound_parameters(entry: Document) -> Document:
    """Checking schemas is most of a preview's cost, and a large API has the same parameters again and again."""
    schema = entry["input_schema"]
    properties = schema.get("properties", {})
    unproven = {name: part for name, part in properties.items() if not _is_sound(exact_json.dumps(part))}
    required = [name for name in schema.get("required", ()) if name in unproven or name not in properties]
    return entry | {"input_schema": schema | {"properties": unproven, "required": required}}


@lru_cache(maxsize=4096)
def _is_sound(schema: bytes) -> bool:
    return b'"$ref"' not in schema and not schema_problems(exact_json.loads(schema))


def _stand_in_description(operation: Operation, adapter: str) -> str:
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|[_.-]", " ", operation.identifier).strip().capitalize()
    request = f"{operation.method} {operation.path}"
    text = f"{words} ({request})" if words and formats()[adapter].has_paths else words or request
    return one_line(text)[:MAX_DESCRIPTION_LENGTH]
