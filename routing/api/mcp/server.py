"""What the MCP server says of itself, and the methods that it serves."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import mcp_types as types
from mcp.server.caching import CacheableMethod, CacheHint
from mcp.server.lowlevel import Server

from reach_base import __version__
from routing.api.mcp import calling, listing, resources, tasks
from routing.api.mcp.exchange import Exchange, Json
from routing.api.mcp.own_tools import OUTCOME, SEARCH
from routing.search.formats import GROUNDING

INSTRUCTIONS = (
    f"{GROUNDING} If {SEARCH} is listed, the tools that it finds count as listed. "
    f"Some calls wait for a person's approval. Never repeat one: get its outcome from {OUTCOME}."
)
_CACHEABLE: list[CacheableMethod] = ["tools/list", "resources/list", "resources/templates/list", "resources/read"]


class TaskParams(types.RequestParams):
    task_id: str


def _handler(serve: Callable[[Exchange], Awaitable[Json]], frame: Json) -> Callable[[Any, Any], Awaitable[Json]]:
    """Wrap a method for the SDK, which would round numbers, and so is given only the empty frame of the result."""

    async def handle(context: Any, _params: Any) -> Json:
        exchange = context.request
        exchange.exact = await serve(exchange)
        return {"resultType": "task"} if exchange.exact.get("resultType") == "task" else frame

    return handle


async def _list_tools(exchange: Exchange) -> Json:
    return {"tools": await exchange.do(partial(listing.listed_tools, exchange))}


async def _nothing(_exchange: Exchange) -> Json:
    return {}


SERVER: Server[Any] = Server(
    "agent-reach",
    title="Agent-Reach",
    version=__version__,
    instructions=INSTRUCTIONS,
    # A list or a resource is one caller's, and a revocation changes it at once.
    cache_hints=dict.fromkeys(_CACHEABLE, CacheHint(ttl_ms=0, scope="private")),
)
# Its only one makes spans, and ours come from the history, whatever the entrance.
SERVER.middleware.clear()
SERVER.extensions[tasks.EXTENSION] = {}
_COMPLETE = {"resultType": "complete"}
SERVER.add_request_handler("tools/list", types.PaginatedRequestParams, _handler(_list_tools, _COMPLETE | {"tools": []}))
SERVER.add_request_handler(
    "tools/call", types.CallToolRequestParams, _handler(calling.call_tool, _COMPLETE | {"content": []})
)
SERVER.add_request_handler(
    "resources/read", types.ReadResourceRequestParams, _handler(resources.read, _COMPLETE | {"contents": []})
)
for _method, _field in {"resources/list": "resources", "resources/templates/list": "resourceTemplates"}.items():
    SERVER.add_request_handler(_method, types.PaginatedRequestParams, _handler(_nothing, _COMPLETE | {_field: []}))
for _method, _serve in {"tasks/get": tasks.get, "tasks/update": tasks.update, "tasks/cancel": tasks.cancel}.items():
    SERVER.add_request_handler(_method, TaskParams, _handler(_serve, {}))
