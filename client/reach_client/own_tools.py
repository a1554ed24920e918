"""The tools that a model gets beside a gateway's: they find and call those, and fetch more of a call's outcome."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from reach_client import calls, catalogue, exact
from reach_client.exact import Json
from reach_client.gateway import Gateway, without_none
from reach_client.outcome import Outcome, ReachError
from reach_client.steps import Steps
from reach_client.tool_calls import call_for_model, unreadable

SEARCH, READ, WRITE, OUTCOME = "reach_search_tools", "reach_read_tool", "reach_write_tool", "reach_get_outcome"
# How long the outcome tool waits for a call that has not ended.
WAIT_SECONDS = 20

_TYPES = {"string": str, "integer": int, "object": dict}
_SELECT = {
    "type": "string",
    "description": "JMESPath, to get only part of the result: length(@), or [?state=='open'].{id: id, by: user.name}",
}
_CALL = {
    "name": {"type": "string", "description": f"A name that {SEARCH} gave."},
    "arguments": {"type": "object", "description": "As that tool's inputSchema describes them."},
    "select": _SELECT,
}
_WHICH_TO_USE = f"Call a tool that is marked readOnlyHint through {READ}, and any other through {WRITE}."
_CUT = (
    f"The result is incomplete. Call {OUTCOME} with the task_id and either a select (JMESPath) to count, filter or "
    "pick from the whole of it, or next_cursor as its cursor to read on."
)
_LATER = f"{OUTCOME} tells how it ends."
_SELECT_AGAIN = f"The result is kept. Call {OUTCOME} with the task_id and a select that fits its shape."
_ERROR_HINTS = {
    "no_such_capability": f"Use a listed tool, or one that {SEARCH} finds if that is listed.",
    "not_a_read": f"Nothing was done. If the user wants this change, call it through {WRITE}.",
    "not_a_write": f"Nothing was done. Call it through {READ}.",
    "select_failed": _SELECT_AGAIN,
}


def _definition(name: str, description: str, properties: Json) -> Json:
    """In OpenAI's format. The first parameter is the one that is required."""
    schema = {"type": "object", "properties": properties, "required": list(properties)[:1]}
    return {"name": name, "description": description, "parameters": schema}


DEFINITIONS = {
    each["name"]: each
    for each in (
        _definition(
            SEARCH,
            "Find the tools for a task among those that you may use. Gives their names and input schemas.",
            {
                "query": {"type": "string", "description": "What you need to do, in words."},
                "limit": {"type": "integer", "minimum": 1, "maximum": 12, "default": 12},
            },
        ),
        _definition(READ, f"Call a tool that {SEARCH} found and that only reads (readOnlyHint is true).", _CALL),
        _definition(WRITE, f"Call a tool that {SEARCH} found and that may change something.", _CALL),
        _definition(
            OUTCOME,
            "Get the outcome of an earlier call that was waiting for approval, or more of a result that was cut. "
            "It never runs the call again.",
            {
                "task_id": {"type": "string", "description": "From the result of the call."},
                "cursor": {"type": "string", "description": "A result's next_cursor, to read on."},
                "select": _SELECT,
            },
        ),
    )
}


@dataclass(frozen=True)
class Found:
    """What the search tool gives."""

    tools: list[Json]


def run(
    gateway: Gateway, name: str, given: Json, *, tags: Sequence[str], wait: float, request_id: str | None
) -> Steps[Outcome | Found]:
    """Run one of these tools. Any error is returned as an outcome, for the model to read."""
    given = without_none(given)
    if problem := _problem(DEFINITIONS[name]["parameters"], given):
        return unreadable(name, problem)
    select = given.get("select") or None
    try:
        if name == SEARCH:
            limit = given.get("limit")
            return Found((yield from catalogue.search(gateway, given["query"], "mcp", tags=tags, limit=limit)))
        if name == OUTCOME:
            seconds = max(wait, WAIT_SECONDS)
            return (yield from calls.look(gateway, given["task_id"], seconds, select, given.get("cursor", "")))
    except ReachError as error:
        return error.outcome
    options = {"only": "read" if name == READ else "write", "select": select}
    return (yield from call_for_model(gateway, given["name"], given.get("arguments", {}), wait, request_id, **options))


def for_model(answer: Outcome | Found) -> str:
    """Like `Outcome.for_model`, with what a model needs to use these tools next."""
    if isinstance(answer, Found):
        return json.dumps({"result": answer.tools, "hint": _WHICH_TO_USE}, ensure_ascii=False, separators=(",", ":"))
    shown, hint = exact.loads(answer.for_model()), ""
    shown |= without_none({"task_id": answer.task_id, "page": answer.meta.get("page")})
    if link := answer.meta.get("next"):
        shown["next_cursor"], hint = link.partition("cursor=")[2], _CUT
    elif answer.error:
        shown["error"]["hint"] = _ERROR_HINTS.get(answer.error["code"], shown["error"]["hint"])
    elif not answer.finished:
        hint = _LATER
    elif answer.meta.get("unmatched") or answer.meta.get("select_error"):
        hint = _SELECT_AGAIN
    return exact.dumps(shown | ({"hint": f"{shown.get('hint', '')} {hint}".strip()} if hint else {}))


def _problem(schema: Json, given: Json) -> str | None:
    for name in schema["required"]:
        if not given.get(name):
            return f"{name} is required"
    for name, value in given.items():
        if not (rule := schema["properties"].get(name)):
            return f"{name} is not one of {', '.join(schema['properties'])}"
        if not isinstance(value, _TYPES[rule["type"]]):
            return f"{name} must be of type {rule['type']}"
    return None
