"""Secrets that a manifest names by their environment variable."""

import os
from collections.abc import Callable

from reach_base.exact_json import value_problems
from reach_base.problems import InvalidInput, Problem, raise_if_any
from registry.kinds.base import Document, Writing

VARIABLE = {"type": "string", "pattern": "^([A-Za-z_][A-Za-z0-9_]{0,199})?$", "default": ""}
SECRET = {"type": "string", "minLength": 1, "maxLength": 2000, "writeOnly": True}


def from_environment(
    label: str, document: Document, name: str, writing: Writing, can_keep: bool, check: Callable[[str], str | None]
) -> str | None:
    """The value of the variable in the field `<name>_env`. None if there is none, or the stored one is to be kept."""
    field = f"{name}_env"
    if not (variable := document[field]):
        return None
    if not writing.author.on_host:
        if can_keep:
            return None
        raise InvalidInput(Problem(field, "reads the host's environment, so only `reach apply` may use it"))
    if value := os.environ.get(variable, "").strip("\r\n"):
        raise_if_any(problem.under(field) for problem in value_problems(value))
        if problem := check(value):
            raise InvalidInput(Problem(field, f"the value of {variable} {problem}"))
        return value
    if not can_keep:
        raise InvalidInput(Problem(field, f"the environment variable {variable} is not set"))
    writing.notes.append(f"{variable} is not set, so {label} {document['name']} keeps its stored {name}")
    return None
