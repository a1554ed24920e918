"""Shows what a capability that is not saved yet would make of a reply."""

from dataclasses import dataclass, field
from typing import Any

from reach_base import exact_json
from reach_base.problems import Problem
from reach_base.schemas import Schema
from registry.compiled.shaping import Shaping
from registry.compiled.shown_schema import shown_schema
from registry.kinds.shaping import CAPABILITY_FIELDS, capability_problems
from routing.shaping.errors import InvalidResult
from routing.shaping.results import Result, run_stages

_FIELDS = Schema({"type": "object", "properties": CAPABILITY_FIELDS})


@dataclass
class Preview:
    # What saving would refuse. With any, nothing was run.
    problems: list[Problem] = field(default_factory=list)
    # The value after each stage that is set and has passed, by its manifest field, in order.
    stages: dict[str, Any] = field(default_factory=dict)
    # Why the call would fail with `invalid_result`.
    error: str = ""
    result: Result | None = None
    # What agents would be told to expect.
    output_schema: dict[str, Any] | None = None


def preview(value: Any, document: dict[str, Any]) -> Preview:
    """`document` is a capability's manifest entry, of which only the shaping fields have to be there."""
    if problems := exact_json.value_problems(document) or _FIELDS.problems(document) or capability_problems(document):
        return Preview(problems)
    shaping = Shaping.of(document)
    seen = Preview(output_schema=shown_schema(shaping))
    try:
        seen.result = run_stages(value, shaping, document.get("max_output_size"), seen.stages.__setitem__)
    except InvalidResult as error:
        seen.error = error.message
    return seen
