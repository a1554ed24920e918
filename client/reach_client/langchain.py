"""A gateway's tools as LangChain tools. Needs the `langchain` extra."""

import asyncio
import hashlib
from collections.abc import Sequence

from reach_client import catalogue, own_tools
from reach_client.clients import AsyncReach, Reach
from reach_client.exact import Json
from reach_client.interrupts import pause_if_held
from reach_client.outcome import Outcome
from reach_client.own_tools import Found
from reach_client.steps import Steps
from reach_client.tool_calls import call_for_model, is_error

try:
    from langchain_core.messages import ToolMessage
    from langchain_core.runnables import ensure_config
    from langchain_core.tools import BaseTool
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("Run pip install './client[langchain]' in the Agent-Reach clone.") from error


def langchain_tools(
    reach: Reach, query: str | None = None, *, tags: Sequence[str] = (), wait: float = 0, on_demand: bool = False
) -> list[BaseTool]:
    """Every tool of this key, or those that fit `query`, and one that fetches the rest of a result.

    With `on_demand`, the model instead gets a tool to search them, one to call a read and one to call a write.
    A call that needs approval waits `wait` seconds, and then interrupts the graph if that has a checkpointer.
    """
    return reach.run(_tools(reach, query, tags, wait, on_demand))


async def async_langchain_tools(
    reach: AsyncReach, query: str | None = None, *, tags: Sequence[str] = (), wait: float = 0, on_demand: bool = False
) -> list[BaseTool]:
    """The same, for `ainvoke` alone. These hold no thread while they wait."""
    return await reach.run(_tools(reach, query, tags, wait, on_demand))


def _tools(
    reach: Reach | AsyncReach, query: str | None, tags: Sequence[str], wait: float, on_demand: bool
) -> Steps[list[BaseTool]]:
    if query is not None:
        listed = yield from catalogue.search(reach.gateway, query, "openai", tags=tags)
    else:
        listed = [] if on_demand else (yield from catalogue.tools(reach.gateway, "openai", tags=tags))
    own = own_tools.DEFINITIONS if on_demand else {own_tools.OUTCOME: own_tools.DEFINITIONS[own_tools.OUTCOME]}
    theirs = [tool["function"] for tool in listed if tool["function"]["name"] not in own]

    def fields(each: Json) -> Json:
        described = {"name": each["name"], "description": each["description"], "args_schema": each["parameters"]}
        return described | {"reach": reach, "wait": wait}

    return [
        *(ReachTool(**fields(each)) for each in theirs),
        *(OwnTool(**fields(each), searched_tags=tags) for each in own.values()),
    ]


class ReachTool(BaseTool):
    reach: Reach | AsyncReach
    wait: float = 0

    def _to_args_and_kwargs(self, tool_input: str | Json, tool_call_id: str | None) -> tuple[tuple[()], Json]:
        # As keywords, parameters named `self` or `run_manager` would be taken for LangChain's own.
        return (), {"params": self._parse_input(tool_input, tool_call_id), "call_id": tool_call_id}

    def _run(self, params: Json, call_id: str | None) -> str | ToolMessage:
        if isinstance(self.reach, AsyncReach):
            raise TypeError("This tool was made with an AsyncReach, so use ainvoke.")
        return self.reach.run(self._answer(params, call_id))

    async def _arun(self, params: Json, call_id: str | None) -> str | ToolMessage:
        if isinstance(self.reach, Reach):
            return await asyncio.to_thread(self._run, params, call_id)
        return await self.reach.run(self._answer(params, call_id))

    def _answer(self, params: Json, call_id: str | None) -> Steps[str | ToolMessage]:
        # LangGraph runs a step again when it resumes from a checkpoint, under the same name. No other step has it.
        config = ensure_config()
        step = config.get("metadata", {}).get("langgraph_checkpoint_ns")
        request_id = hashlib.sha256(f"{step} {call_id}".encode()).hexdigest() if step and call_id else None
        answer = yield from self._call(params, request_id)
        if isinstance(answer, Outcome) and request_id and answer.request_id == request_id:
            pause_if_held(answer, config)
        if call_id is None:
            return own_tools.for_model(answer)
        status = "error" if isinstance(answer, Outcome) and is_error(answer) else "success"
        return ToolMessage(own_tools.for_model(answer), tool_call_id=call_id, name=self.name, status=status)

    def _call(self, params: Json, request_id: str | None) -> Steps[Outcome | Found]:
        return call_for_model(self.reach.gateway, self.name, params, self.wait, request_id)


class OwnTool(ReachTool):
    searched_tags: Sequence[str] | str = ()

    def _call(self, params: Json, request_id: str | None) -> Steps[Outcome | Found]:
        options: Json = {"tags": self.searched_tags, "wait": self.wait, "request_id": request_id}
        return own_tools.run(self.reach.gateway, self.name, params, **options)
