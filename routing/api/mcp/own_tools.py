"""The tools that the gateway itself offers."""

from collections import Counter
from collections.abc import Sequence

from reach_base.schemas import Schema, object_schema
from reach_base.schemas.conversions import Conversion
from registry.snapshot import CapabilityEntry
from registry.snapshot.capabilities import READ_RESOURCE
from routing.api.http import MAX_WAIT_SECONDS
from routing.api.mcp.exchange import Json
from routing.calls import cursors, links
from routing.calls.errors import Refusal, bad_input
from routing.calls.request import ID, SELECT, without_nulls
from routing.search.queries import MAX_QUERY_LENGTH

SEARCH, OUTCOME, REPEAT = "reach_search_tools", "reach_get_outcome", "reach_repeat_call"
READ, WRITE, CALL = "reach_read_tool", "reach_write_tool", "reach_call_tool"
# The tools that call another, and the kind that each takes. The one that takes both is for programs, and is never
# listed: a person who told their client to always allow it for a read would have allowed every write.
CALLING = {READ: "read", WRITE: "write", CALL: ""}
# The listed tools that each stand for many others, and so do not flag those tools' failures as their own.
RELAYS = (READ, WRITE, READ_RESOURCE)
WHICH_TO_USE = f"Call a tool that is marked readOnlyHint through {READ}, and any other through {WRITE}."
TOPICS_NAMED = 30

_READS = {"readOnlyHint": True, "destructiveHint": False, "idempotentHint": True, "openWorldHint": False}
_WRITES = {"readOnlyHint": False, "destructiveHint": True, "idempotentHint": False}
_CALL_INPUT = object_schema(
    {
        "name": ID | {"description": "The tool's name."},
        "arguments": {"type": "object", "description": "As that tool's inputSchema describes them."},
        "select": SELECT,
    },
    "name",
)
_INPUTS = {
    SEARCH: object_schema(
        {
            "query": {
                "type": "string",
                "pattern": r"\S",
                "maxLength": MAX_QUERY_LENGTH,
                "description": "What you need to do, in words, or a tool's name. To count things, ask to list them.",
            },
            "limit": {
                "type": "integer",
                "minimum": 1,
                "maximum": 50,
                "description": "How many tools to describe in full. Leave it out, for a shorter answer.",
            },
        },
        "query",
    ),
    **dict.fromkeys(CALLING, _CALL_INPUT),
    OUTCOME: object_schema(
        {
            "task_id": ID | {"description": "From the result of the call."},
            "wait_seconds": {
                "type": "integer",
                "minimum": 0,
                "maximum": MAX_WAIT_SECONDS,
                "description": "How long to wait for an unfinished call. Leave it out: some clients give up at 5 s.",
            },
            "cursor": {
                "type": "string",
                "maxLength": cursors.MAX_LENGTH,
                "description": "A result's next_cursor, to read on.",
            },
            "select": SELECT,
        },
        "task_id",
    ),
    READ_RESOURCE: links.INPUT_SCHEMA,
    REPEAT: object_schema({"task_id": ID | {"description": "Of the latest call that made this change."}}, "task_id"),
}
_VALIDATORS = {name: Schema(schema) for name, schema in _INPUTS.items()}
_CONVERSIONS = {name: Conversion(schema, _VALIDATORS[name]) for name, schema in _INPUTS.items()}
NAMES = frozenset(_INPUTS)


def outcome_tool() -> Json:
    description = (
        "Get the outcome of an earlier call that was waiting for approval or still running, "
        "or more of a result that was cut, or a selection from its whole result. It never runs the call again."
    )
    return _tool(OUTCOME, description, _READS)


def repeat_tool() -> Json:
    description = (
        "Make an earlier change once more, with the same arguments, so that it happens twice. Use it only when a call "
        "was refused as a duplicate and the user does want it done again. Never use it to retry or to check a call."
    )
    return _tool(REPEAT, description, _WRITES)


def resource_tool() -> Json:
    description = "Read what a resource_link in the result of an earlier call leads to."
    return _tool(READ_RESOURCE, description, _READS | {"openWorldHint": True})


def finding_tools(tools: Sequence[CapabilityEntry]) -> list[Json]:
    """Describe the search tool, and those through which the caller's reads and writes are called."""
    topics = [tag for tag, _ in Counter(tag for tool in tools for tag in tool.tags).most_common(TOPICS_NAMED)]
    search = f"Find the tools for a task among the {len(tools)} that you may use. Gives their names and input schemas."
    listed = [_tool(SEARCH, f"{search} Topics: {', '.join(topics)}." if topics else search, _READS)]
    writes = [tool for tool in tools if not tool.is_read]
    if len(writes) < len(tools):
        description = f"Call a tool that {SEARCH} found and that only reads (readOnlyHint is true)."
        listed.append(_tool(READ, description, _READS | {"openWorldHint": True}))
    if writes:
        description = f"Call a tool that {SEARCH} found and that may change something (readOnlyHint is false)."
        repeatable = all(tool.idempotent for tool in writes)
        listed.append(_tool(WRITE, description, _WRITES | {"idempotentHint": repeatable}))
    return listed


def selecting_tools(tools: Sequence[CapabilityEntry]) -> list[Json]:
    """Describe the read tool for a caller whose tools are listed, if one of those reads a list of many pages.

    A tool's own arguments are all its service's, so this is where a model can give a `select` before the first result.
    """
    if not any(tool.is_read and "pages" in route.endpoint for tool in tools for route in tool.routes):
        return []
    description = "Call a listed tool that only reads, with a select: to count or filter a long list in few tokens."
    return [_tool(READ, description, _READS | {"openWorldHint": True})]


def checked_arguments(name: str, arguments: Json) -> Json:
    """Check the arguments of one of these tools. Raises a `Refusal`."""
    arguments = _CONVERSIONS[name].typed(without_nulls(arguments))
    if problems := _VALIDATORS[name].problems(arguments):
        raise Refusal(422, bad_input("invalid_params", "validation", "Correct them and call again.", problems))
    return arguments


def _tool(name: str, description: str, hints: dict[str, bool]) -> Json:
    return {"name": name, "description": description, "inputSchema": _INPUTS[name], "annotations": hints}
