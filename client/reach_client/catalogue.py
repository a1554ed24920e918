"""Finding tools, and narrowing a key."""

import json
from collections.abc import Sequence
from typing import Any, Literal

from reach_client.exact import Json
from reach_client.gateway import Gateway
from reach_client.steps import Steps

Format = Literal["openai", "openai-responses", "anthropic", "gemini", "mcp"]


def tools(gateway: Gateway, format: Format | None = None, *, tags: Sequence[str] = ()) -> Steps[list[Any]]:
    """Every tool that this key may call, ready for a model's `tools` if a format is named."""
    return (yield from _listing(gateway, format, tags))["tools"]


def search(
    gateway: Gateway, query: str, format: Format | None = None, *, tags: Sequence[str] = (), limit: int | None = None
) -> Steps[list[Any]]:
    """The tools that best fit these words, best first."""
    return (yield from _listing(gateway, format, tags, q=query, limit=limit, trace_id=gateway.trace_id))["tools"]


def prompt(gateway: Gateway, query: str | None = None, *, tags: Sequence[str] = ()) -> Steps[str]:
    """The tools and the rules for using them, as text for a model that has no tool calls."""
    return (yield from _listing(gateway, "prompt", tags, q=query))["prompt"]


def route(gateway: Gateway, query: str, *, tags: Sequence[str] | None = None) -> Steps[Json]:
    """Which tool the gateway would choose for these words, and how sure it is. Nothing is called."""
    body = {"query": query, "tags": tags, "context": gateway.context, "trace_id": gateway.trace_id}
    return (yield from gateway.fetch("POST", "/v1/route", body))


def token(gateway: Gateway, capabilities: Sequence[str] | None = None, *, expires_in: int | None = None) -> Steps[str]:
    """A task token for this client's user and purpose, to hand to code that a model drives."""
    fixed = {name: gateway.context.get(name) for name in ("user_id", "purpose")}
    body = fixed | {"capabilities": capabilities, "expires_in": expires_in}
    return (yield from gateway.fetch("POST", "/v1/tokens", body))["token"]


def _listing(gateway: Gateway, format: str | None, tags: Sequence[str], **query: Any) -> Steps[Json]:
    tag = tags if isinstance(tags, str) else ",".join(tags)
    query |= {"format": format, "tag": tag or None, "user_id": gateway.context.get("user_id")}
    # Definitions go on to a model's library, which can write no Decimal. The gateway enforces the exact bounds.
    return (yield from gateway.fetch("GET", "/v1/tools", query=query, loads=json.loads))
