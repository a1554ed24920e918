"""A capability's rules for routing: words, or a pattern, that send a request straight to it."""

from collections.abc import Iterator

import regex

from reach_base.problems import Problem, suggestion
from reach_base.schemas import declared_names, object_schema
from reach_base.triggers import compile_trigger
from registry.kinds.base import Document

_WORD = {"type": "string", "pattern": r"\S", "maxLength": 64}
_TRIGGER = object_schema(
    {
        "keywords": {"type": "array", "items": _WORD, "minItems": 1, "maxItems": 10},
        "pattern": {"type": "string", "minLength": 1, "maxLength": 500},
    }
)
FIELD = {"type": "array", "items": _TRIGGER | {"minProperties": 1}, "maxItems": 20, "default": []}


def problems(document: Document) -> Iterator[Problem]:
    for index, trigger in enumerate(document["triggers"]):
        if "pattern" in trigger:
            field = f"triggers[{index}].pattern"
            yield from (Problem(field, text) for text in _pattern_problems(trigger, document["input_schema"]))


def _pattern_problems(trigger: Document, schema: Document) -> Iterator[str]:
    try:
        pattern = compile_trigger(trigger["pattern"])
    except (regex.error, OverflowError, RecursionError) as error:
        yield f"is not a valid regular expression: {error}"
        return
    if "keywords" not in trigger and pattern.search(""):
        yield "would match every request"
    declared = declared_names(schema)
    for name in pattern.groupindex:
        if name not in declared:
            yield f"its group '{name}' is not a parameter{suggestion(name, declared)}"
