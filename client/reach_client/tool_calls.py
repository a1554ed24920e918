"""Answers the tool calls in a model's reply, in the format that they came in."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from reach_client import calls, exact
from reach_client.exact import Json
from reach_client.gateway import Gateway
from reach_client.outcome import Outcome, ReachError
from reach_client.steps import Steps, Together


@dataclass(frozen=True)
class ToolCall:
    # The item's own type: `function` in OpenAI's chat, `function_call` in its responses, `tool_use` for Anthropic.
    type: str
    id: str
    name: str
    arguments: Any
    cut_short: bool = False


def answer(gateway: Gateway, reply: Any, *, wait: float = 0, request_id: str | None = None) -> Steps[list[Any]]:
    """Run a reply's tool calls in parallel. Returns what to add to the conversation: nothing if it made none.

    With a `request_id` that names this turn, answering the same reply again repeats no call.
    """
    asked = _calls_in(reply)
    runs = [_run(gateway, each, wait, request_id and f"{request_id}:{at}") for at, each in enumerate(asked)]
    outcomes = yield Together(runs)
    answers = list(map(_answer_to, asked, outcomes))
    return [{"role": "user", "content": answers}] if asked and asked[0].type == "tool_use" else answers


def call_for_model(
    gateway: Gateway, name: str, params: Mapping[str, Any], wait: float, request_id: str | None, **options: Any
) -> Steps[Outcome]:
    """Call a tool, and return any error as an outcome, since a model must be told of each call that it made."""
    try:
        body = {"capability": name, "params": params, **options}
        outcome = yield from calls.submit(gateway, "/v1/call", body, request_id)
        return (yield from calls.follow(gateway, outcome, wait, options.get("select")))
    except ReachError as error:
        return error.outcome
    except ValueError as error:
        return unreadable(name, str(error))


def is_error(outcome: Outcome) -> bool:
    return outcome.finished and not outcome.ok


def _run(gateway: Gateway, asked: ToolCall, wait: float, request_id: str | None) -> Steps[Outcome]:
    params = asked.arguments
    if asked.cut_short:
        return unreadable(asked.name, "the reply was cut off before they ended")
    if isinstance(params, str):
        try:
            params = exact.loads(params.strip() or "{}")
        except ValueError as error:
            return unreadable(asked.name, str(error))
    if not isinstance(params, Mapping):
        return unreadable(asked.name, "they are not an object")
    return (yield from call_for_model(gateway, asked.name, params, wait, request_id))


def unreadable(name: str, cause: str) -> Outcome:
    message, hint = f"The arguments cannot be read: {cause}.", "Call the tool again with one JSON object."
    return Outcome.without_answer({"capability": name}, "malformed_request", message, hint)


def _answer_to(asked: ToolCall, outcome: Outcome) -> Json:
    text = outcome.for_model()
    if asked.type == "tool_use":
        return {"type": "tool_result", "tool_use_id": asked.id, "content": text, "is_error": is_error(outcome)}
    if asked.type == "function_call":
        return {"type": "function_call_output", "call_id": asked.id, "output": text}
    return {"role": "tool", "tool_call_id": asked.id, "content": text}


def _calls_in(reply: Any) -> list[ToolCall]:
    match reply.model_dump() if hasattr(reply, "model_dump") else reply:
        case [*items] | {"output": [*items]} | {"tool_calls": [_, *_] as items}:
            return [asked for item in items for asked in _calls_in(item)]
        case {"choices": [{"finish_reason": "length", "message": {"tool_calls": [*earlier, last]}}, *_]} | {
            "stop_reason": "max_tokens",
            "content": [*earlier, last],
        }:
            # What is left of such a call can be valid, and yet lack the parameter that would have narrowed it.
            return _calls_in(earlier) + [replace(asked, cut_short=True) for asked in _calls_in(last)]
        case {"choices": [{"message": message}, *_]}:
            return _calls_in(message)
        case {"type": "tool_use", "id": id_, "name": name, "input": arguments}:
            return [ToolCall("tool_use", id_, name, arguments)]
        case {"type": "function_call", "call_id": id_, "name": name, "arguments": arguments} as item:
            return [ToolCall("function_call", id_, name, arguments, item.get("status") == "incomplete")]
        case {"id": id_, "function": {"name": name, "arguments": arguments}}:
            return [ToolCall("function", id_, name, arguments)]
        case {"role": _, "content": [*blocks]}:
            return _calls_in(blocks)
        case {"type": "tool_call"}:
            raise TypeError("This is a LangChain message. Use reach_client.langchain.langchain_tools.")
        case {"role": _} | {"type": _}:
            return []
    raise TypeError("Expected a reply, a message or a list of tool calls in OpenAI's or Anthropic's format.")
