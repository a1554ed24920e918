"""Pauses a LangGraph graph while a call waits for approval. LangGraph is imported only inside one of its graphs."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from reach_client.gateway import without_none
from reach_client.outcome import Outcome


def pause_if_held(outcome: Outcome, config: Mapping[str, Any]) -> None:
    """Interrupt the graph if the call still waits for a person, and the graph has a checkpointer to resume from.

    Resuming runs the tool again, so the call must have a request id that is the same each time. Only the gateway says
    whether it was approved: the value that the graph is resumed with means nothing.
    """
    held = outcome.status == "awaiting_approval"
    was_held = "approval" in outcome.meta or any(step.get("held") for step in outcome.meta.get("steps", ()))
    if not (held or was_held):
        return
    from langgraph.constants import CONFIG_KEY_CHECKPOINTER
    from langgraph.errors import GraphInterrupt
    from langgraph.types import Interrupt, interrupt

    # A thread id would not tell: a graph may be given one and have no checkpointer.
    settings = config["configurable"]
    if not settings.get(CONFIG_KEY_CHECKPOINTER):
        return
    waiting = {"task_id": outcome.task_id, "tool_name": outcome.meta["tool_name"], **outcome.meta.get("approval", {})}
    waiting |= without_none({"waiting_for": outcome.meta.get("waiting_for")})
    if held:
        # Not `interrupt`, which would return if the graph was resumed too early.
        raise GraphInterrupt([Interrupt.from_ns(waiting, settings["checkpoint_ns"])])
    # Use up the value that the graph was resumed with, if any. It would answer the node's next interrupt.
    with suppress(GraphInterrupt):
        interrupt(waiting)
