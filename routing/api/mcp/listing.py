"""The tools that an MCP client is shown."""

from itertools import accumulate
from typing import NamedTuple
from urllib.parse import parse_qsl
from weakref import WeakKeyDictionary

from django.utils import timezone

from reach_base import exact_json
from reach_base.problems import Problem
from reach_base.schemas import closed
from reach_base.schemas.portable import with_objects_for_schemas
from reach_base.times import timestamp
from registry.snapshot import CapabilityEntry, writes_of
from routing.api.mcp import own_tools
from routing.api.mcp.exchange import Exchange, Json, call_request
from routing.api.mcp.schemas import output_schema, with_ids_as_text
from routing.calls.gate.authentication import in_context
from routing.calls.request import malformed
from routing.search.findings import MAX_RESULTS
from routing.search.formats import mcp_tool, once_per_tool
from routing.search.listing import Permitted, permitted
from routing.search.queries import Query, search_tools

# Past this many, a list crowds a model's context, and some clients drop the rest.
MAX_LISTED = 40
# Schemas are most of a search's answer, and a model goes on to use one or two. Some frameworks show it all twice.
SEARCH_BYTES_IN_FULL = 4500


class _Overview(NamedTuple):
    """What the gateway's own tools need to know of all of a caller's, which takes long to see among thousands."""

    finding_tools: list[Json]
    any_writes: bool
    any_links: bool


_overviews: WeakKeyDictionary[Permitted, _Overview] = WeakKeyDictionary()


def listed_tools(exchange: Exchange) -> list[Json]:
    """Serve `tools/list`: the caller's tools or, if those are many, the gateway's tools for finding them."""
    options = dict(parse_qsl(exchange.environ["QUERY_STRING"]))
    if (mode := options.get("tools")) not in (None, "all", "search"):
        raise malformed(Problem("tools", "in the URL must be all or search"))
    if options.get("schemas") not in (None, "exact"):
        raise malformed(Problem("schemas", "in the URL must be exact"))
    describe = _described_exactly if "schemas" in options else _described
    caller, _ = in_context(exchange.snapshot, exchange.caller, call_request(exchange, "tools/list").context)
    usable = permitted(exchange.snapshot, caller)
    tools, overview = usable.tools, _overview(usable)
    short = mode == "search" or (mode is None and len(tools) > MAX_LISTED)
    # A capability that has the name of one of ours is reached through the read or the write tool.
    listed = [] if short else [describe(tool) for tool in tools if tool.name not in own_tools.NAMES]
    finding = overview.finding_tools if len(listed) < len(tools) else own_tools.selecting_tools(tools)
    repeating = [own_tools.repeat_tool()] if overview.any_writes else []
    reading = [own_tools.resource_tool()] if overview.any_links else []
    return [*listed, *finding, own_tools.outcome_tool(), *repeating, *reading]


def search_report(exchange: Exchange, arguments: Json) -> Json:
    request = call_request(exchange, own_tools.SEARCH)
    caller, context = in_context(exchange.snapshot, exchange.caller, request.context)
    limit = int(arguments.get("limit", MAX_RESULTS))
    query = Query(arguments["query"], limit=limit, trace_id=request.trace_id, context=context)
    found = list(map(_with_input_schema, search_tools(exchange.snapshot, caller, query)))
    in_full = len(found) if "limit" in arguments else _count_in_full(found, query.text)
    more = " For a missing inputSchema, search for that tool's name." if in_full < len(found) else ""
    return {
        "tool_name": own_tools.SEARCH,
        "status": "success",
        "retrieved_at": timestamp(timezone.now()),
        "record_count": len(found),
        "result": [*found[:in_full], *map(_without_schema, found[in_full:])],
        "hint": f"{own_tools.WHICH_TO_USE}{more} If none fits, try other words, or tell the user.",
    }


def _count_in_full(found: list[Json], query: str) -> int:
    """Count the tools to give with their schemas: the one that the query names, or the best as far as there is room."""
    if found and found[0]["name"] == query.strip():
        return 1
    sizes = accumulate(len(exact_json.dumps(tool)) for tool in found)
    return max(1, sum(size <= SEARCH_BYTES_IN_FULL for size in sizes))


def _without_schema(tool: Json) -> Json:
    hints = {"readOnlyHint": tool["annotations"]["readOnlyHint"]}
    return {"name": tool["name"], "description": tool["description"], "annotations": hints}


def _overview(usable: Permitted) -> _Overview:
    if usable not in _overviews:
        any_writes = any(writes_of(usable.snapshot, tool) for tool in usable.tools)
        linking = {name for name, service in usable.snapshot.services.items() if service.adapter.reads_links}
        any_links = any(route.service in linking for tool in usable.tools for route in tool.routes)
        _overviews[usable] = _Overview(own_tools.finding_tools(usable.tools), any_writes, any_links)
    return _overviews[usable]


def _with_input_schema(tool: CapabilityEntry) -> Json:
    described = mcp_tool(tool)
    return described | {"inputSchema": with_ids_as_text(described["inputSchema"])}


@once_per_tool
def _described(tool: CapabilityEntry) -> Json:
    described = _with_input_schema(tool)
    return described if tool.shown_schema is None else described | {"outputSchema": output_schema(tool.shown_schema)}


@once_per_tool
def _described_exactly(tool: CapabilityEntry) -> Json:
    """Describe a tool with every keyword of its schema, as the specification asks and many clients refuse."""
    schema = with_ids_as_text(closed(tool.aliases.schema() if tool.aliases.by_name else tool.listed_schema))
    return _described(tool) | {
        "inputSchema": with_objects_for_schemas({"properties": {}} | schema | {"type": "object"})
    }
