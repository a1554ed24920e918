"""Checks that a statement, its input schema and a call's values belong together."""

from collections.abc import Iterator, Mapping
from typing import Any

from reach_base import exact_json
from reach_base.problems import Problem, field_path, printable, suggestion
from reach_base.schemas import declared_names
from registry.adapters.base import Config
from registry.adapters.sql.statement import Statement, list_items
from registry.adapters.sql.values import blob_bytes, is_blob

# SQLite takes 32,766 values in a statement and PostgreSQL 65,535.
MAX_BOUND_VALUES = 30_000


def declaration_problems(statement: Statement, input_schema: Config) -> Iterator[Problem]:
    declared, used = declared_names(input_schema), statement.names
    for name in used:
        if name not in declared:
            cause = f"uses :{printable(name)}, which input_schema does not declare"
            yield Problem("statement", cause + suggestion(name, declared))
    for name in declared:
        if name not in used:
            cause = f"never uses the parameter '{printable(name)}', so its value would be dropped"
            yield Problem("statement", cause)


def value_problems(statement: Statement, params: Mapping[str, Any]) -> Iterator[Problem]:
    yield from exact_json.value_problems(dict(params))
    used = statement.names
    yield from (Problem(printable(name), "is not used by this tool") for name in params if name not in used)
    count = len(statement.binds)
    for bind in statement.binds:
        value = params.get(bind.name)
        if bind.membership and isinstance(value, list):
            count += len(value) - 1
            if count > MAX_BOUND_VALUES:
                yield Problem(bind.name, f"is too long: a statement takes {MAX_BOUND_VALUES:,} values in all")
                return
        for index, item in enumerate(list_items(value)):
            if cause := _item_problem(item, compared=bool(bind.membership)):
                yield Problem(field_path([bind.name, index] if item is not value else [bind.name]), cause)
                break


def _item_problem(item: Any, compared: bool) -> str | None:
    if is_blob(item):
        try:
            blob_bytes(item)
        except ValueError:
            return "has data that is not valid base64"
    elif compared and isinstance(item, dict | list):
        return "must be a single value, not a list or an object"
    return None
