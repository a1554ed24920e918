"""Renames, checks, picks and counts the fields of a result."""

import re
from typing import Any

from reach_base.deadline import paced
from reach_base.problems import Problem, printable
from reach_base.redaction.secrets import MASK, in_words
from reach_base.schemas import MAX_REPLY_STEPS
from reach_base.text.field_paths import Path, Tree, path_text
from registry.adapters.errors import ServiceFault
from registry.snapshot.shaping import Shaping

# Many services give an object's id in place of the object.
_ID = re.compile(r"[\w.-]*")
_LIST_NAMES = {"items", "rows", "results", "records", "entries", "data", "value", "list"}
_ABOUT_A_LIST = re.compile(
    r"(total|count|size|limit|offset|skip|start|ok|success|object|meta|links|paging|pagination|truncated)"
    r"|total_(count|size|items|results|records|rows)|(.*_)?(pages?|cursor|next|prev|previous|more)(_.*)?"
)


class InvalidResult(ServiceFault):
    """The service's answer is not what the capability promises. The message and body need no masking."""

    code = "invalid_result"
    transient = False


def rename_fields(value: Any, renames: dict[Path, str]) -> Any:
    """Return a copy with the fields at these paths renamed. Raises `InvalidResult` if two would get one name."""
    parents = {old[:depth] for old in renames for depth in range(len(old))}

    def rename(part: Any, path: Path) -> Any:
        if path not in parents or not isinstance(part, (dict, list)):
            return part
        if isinstance(part, list):
            return [rename(item, path) for item in paced(part)]
        fields = {}
        for old, item in paced(part.items()):
            name = renames.get((*path, old), str(old))
            if name in fields:
                taken = printable(path_text((*path, name)))
                raise InvalidResult(f"The reply cannot be renamed, as two of its fields would be '{taken}'.")
            fields[name] = rename(item, (*path, old))
        return fields

    return rename(value, ())


def validate(value: Any, shaping: Shaping) -> None:
    """Raise `InvalidResult` if the value does not fit the output schema."""
    if not (problems := shaping.validator.problems(value, MAX_REPLY_STEPS)):
        return
    if shaping.masks:
        problems = [_without_data(problem, shaping.declared_names) for problem in problems]
    # In a reply of the wrong shape, paths cannot be trusted to find what must not be shown.
    body = None if shaping.masks or shaping.kept else value
    raise InvalidResult(f"The reply does not fit output_schema: {'; '.join(map(str, problems))}.", body=body)


def pick_fields(value: Any, kept: Tree, path: Path = ()) -> Any:
    """Keep only the fields in `kept`.

    Raises `InvalidResult` for text in place of an object, which would bring along all the fields written in it.
    """
    if not kept:
        return value
    if isinstance(value, str) and value not in ("", MASK) and not (path and _ID.fullmatch(value)):
        place = f"'{printable(path_text(path))}' in the reply" if path else "The reply"
        raise InvalidResult(f"{place} is text, from which summary_fields cannot pick fields.")
    if isinstance(value, list):
        return [pick_fields(item, kept, path) for item in paced(value)]
    if isinstance(value, dict):
        return {name: pick_fields(item, kept[name], (*path, name)) for name, item in value.items() if name in kept}
    return value


def record_count(shown: Any, whole: Any) -> int:
    """Count the records shown. `whole` still has the fields that tell a list's wrapper from a record."""
    if isinstance(whole, dict) and (name := _wrapped_list(whole)) is not None:
        return len(shown.get(name, ()))
    return len(shown) if isinstance(shown, list) else int(shown is not None)


def _wrapped_list(fields: dict[str, Any]) -> str | None:
    """Return the name of the list that this object only wraps. An order has `items` too, but is no wrapper."""
    lists = [name for name, value in fields.items() if isinstance(value, list)]
    if len(lists) != 1:
        return None
    name = lists[0]
    holds_records = name.lower() in _LIST_NAMES or all(isinstance(item, dict) for item in fields[name])
    alone = all(other == name or _ABOUT_A_LIST.fullmatch(in_words(other[:64]).lstrip("_")) for other in fields)
    return name if holds_records and alone else None


def _without_data(problem: Problem, declared: frozenset[str]) -> Problem:
    """Cut a problem's path at the first key that the schema does not name, as that may be data."""
    steps = []
    for step in problem.field.split(".") if problem.field else ():
        if (name := re.sub(r"(\[\d{1,7}\])+$", "", step)) and name not in declared:
            steps.append("(a field)")
            break
        steps.append(step)
    return Problem(".".join(steps), problem.message)
