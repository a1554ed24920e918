"""A gateway's tools as LangChain tools. Needs the `langchain` extra."""

import asyncio
import hashlib
from collections.abc import Sequence

from reach_client.clients import AsyncReach, Reach
from reach_client.exact import Json
from reach_client.outcome import Outcome
from reach_client.steps import Steps
from reach_client.tool_calls import call_for_model, is_error

try:
    from langchain_core.messages import ToolMessage
    from langchain_core.runnables import ensure_config
    from langchain_core.tools import BaseTool
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("Run pip install './client[langchain]' in the Agent-Reach clone.") from error


def langchain_tools(
    reach: Reach, query: str | None = None, *, tags: Sequence[str] = (), wait: float = 0
) -> list[BaseTool]:
    """Every tool of this key, or those that fit `query`. Each waits `wait` seconds for an approval."""
    listed = reach.tools("openai", tags=tags) if query is None else reach.search(query, "openai", tags=tags)
    return _tools(reach, listed, wait)


async def async_langchain_tools(
    reach: AsyncReach, query: str | None = None, *, tags: Sequence[str] = (), wait: float = 0
) -> list[BaseTool]:
    """The same, for `ainvoke` alone. These hold no thread while they wait."""
    listed = await (reach.tools("openai", tags=tags) if query is None else reach.search(query, "openai", tags=tags))
    return _tools(reach, listed, wait)


def _tools(reach: Reach | AsyncReach, listed: list[Json], wait: float) -> list[BaseTool]:
    return [
        ReachTool(
            name=each["name"], description=each["description"], args_schema=each["parameters"], reach=reach, wait=wait
        )
        for each in (tool["function"] for tool in listed)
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
        return self._message(self.reach.run(self._call(params, call_id)), call_id)

    async def _arun(self, params: Json, call_id: str | None) -> str | ToolMessage:
        if isinstance(self.reach, Reach):
            return await asyncio.to_thread(self._run, params, call_id)
        return self._message(await self.reach.run(self._call(params, call_id)), call_id)

    def _call(self, params: Json, call_id: str | None) -> Steps[Outcome]:
        # LangGraph runs a step again when it resumes from a checkpoint, under the same name. No other step has it.
        step = ensure_config().get("metadata", {}).get("langgraph_checkpoint_ns")
        request_id = hashlib.sha256(f"{step} {call_id}".encode()).hexdigest() if step and call_id else None
        return call_for_model(self.reach.gateway, self.name, params, self.wait, request_id)

    def _message(self, outcome: Outcome, call_id: str | None) -> str | ToolMessage:
        if call_id is None:
            return outcome.for_model()
        status = "error" if is_error(outcome) else "success"
        return ToolMessage(outcome.for_model(), tool_call_id=call_id, name=self.name, status=status)
