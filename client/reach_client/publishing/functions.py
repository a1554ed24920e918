"""A Python function as a capability."""

import inspect
import re
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, get_type_hints

from reach_client.exact import Json
from reach_client.publishing.shapes import Shapes

_ARGS_SECTION = re.compile(r"^Args:\n((?:[ \t]+.*\n?|\n)*)", re.MULTILINE)


class Refuse(Exception):
    """Raise it to say no, having changed nothing. The model reads the message."""


@dataclass(frozen=True)
class CallInfo:
    trace_id: str | None
    # The same on each try of a write that is marked `idempotent`.
    idempotency_key: str | None


CURRENT: ContextVar[CallInfo] = ContextVar("reach_call")


def current_call() -> CallInfo:
    """What the gateway said of the call that this function is running for."""
    return CURRENT.get(CallInfo(None, None))


@dataclass(frozen=True)
class Published:
    function: Callable[..., Any]
    # From a request's JSON to the function's keyword arguments. Raises `ValueError`.
    read: Callable[[Any], Json]
    entry: Json

    @classmethod
    def of(cls, function: Callable[..., Any]) -> "Published":
        try:
            return cls._of(function)
        except TypeError as error:
            raise TypeError(f"{function.__name__} cannot be published: {error}.") from None

    @classmethod
    def _of(cls, function: Callable[..., Any]) -> "Published":
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("it must return its result, not yield it")
        hints, parameters = get_type_hints(function, include_extras=True), inspect.signature(function).parameters
        for name, parameter in parameters.items():
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY) or name not in hints:
                raise TypeError(f"{name} must be a named parameter with a type hint")
        required = [name for name, parameter in parameters.items() if parameter.default is parameter.empty]
        inputs, outputs = Shapes(), Shapes(of_result=True)
        shape = inputs.fields({name: hints[name] for name in parameters}, required)
        description, notes = _documented(inspect.getdoc(function) or "")
        properties = shape.schema["properties"]
        for name, parameter in parameters.items():
            noted = {"description": notes[name]} if name in notes else {}
            default = {} if name in required or parameter.default is None else {"default": parameter.default}
            properties[name] = noted | default | properties[name]
        entry = {"name": function.__name__, "description": description, "input_schema": inputs.whole(shape)}
        if output_schema := outputs.whole(outputs.of(hints.get("return", Any))):
            entry["output_schema"] = output_schema
        return cls(function, shape.read, entry)


def _documented(docstring: str) -> tuple[str, dict[str, str]]:
    """The description, and what an `Args:` section says of each parameter."""
    if not (section := _ARGS_SECTION.search(docstring)):
        return docstring, {}
    entries = re.findall(r"^(\w+)(?: \(.*?\))?:(.*(?:\n[ \t].*)*)", inspect.cleandoc("\n" + section[1]), re.MULTILINE)
    return docstring.replace(section[0], "").strip(), {name: " ".join(text.split()) for name, text in entries}
