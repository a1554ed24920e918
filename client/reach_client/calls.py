"""Making a call and following it to its end."""

import copy
import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import quote
from uuid import uuid4

from reach_client.exact import Json
from reach_client.gateway import Gateway
from reach_client.outcome import CallFailed, Outcome, ReachError
from reach_client.steps import Sleep, Steps

# Short enough for the proxies that drop a connection after 30 silent seconds.
POLL_SECONDS = 25
# For a gateway that answers polls at once, as it does while it shuts down.
MIN_POLL_SECONDS = 0.2


def call(
    gateway: Gateway,
    capability: str,
    params: Mapping[str, Any] | None = None,
    *,
    select: str | None = None,
    request_id: str | None = None,
    wait: float = 0,
    timeout_ms: int | None = None,
    background: bool = False,
    dry_run: bool = False,
    allow_duplicate: bool = False,
) -> Steps[Outcome]:
    """Call a tool. Returns when the call ends, or once it has waited `wait` seconds for a person's approval."""
    flags = {"async": background, "dry_run": dry_run, "allow_duplicate": allow_duplicate}
    body: Json = {"capability": capability, "params": params, "select": select, "timeout_ms": timeout_ms}
    outcome = yield from submit(gateway, "/v1/call", body | {name: True for name in flags if flags[name]}, request_id)
    if not background:
        outcome = yield from follow(gateway, outcome, approval_seconds=wait, select=select)
    return (yield from _with_later_pages(gateway, outcome))


def ask(
    gateway: Gateway,
    query: str,
    params: Mapping[str, Any] | None = None,
    *,
    select: str | None = None,
    tags: Sequence[str] | None = None,
    request_id: str | None = None,
    wait: float = 0,
) -> Steps[Outcome]:
    """Have the gateway choose a tool for these words, fill in its parameters and call it."""
    body = {"query": query, "params": params, "select": select, "tags": tags}
    first = yield from submit(gateway, "/v1/ask", body, request_id)
    last = yield from follow(gateway, first, approval_seconds=wait, select=select)
    return (yield from _with_later_pages(gateway, Outcome(first.envelope | last.envelope)))


def wait(
    gateway: Gateway, task: Outcome | str, timeout: float = math.inf, *, select: str | None = None
) -> Steps[Outcome]:
    """The call's outcome when it ends, or how it stands after `timeout` seconds. With 0, that is one look.

    `select` picks from its stored result, and the service is not called again.
    """
    if isinstance(task, Outcome) and not task.task_id:
        return task
    outcome = yield from look(gateway, task, timeout, select)
    return (yield from _with_later_pages(gateway, outcome))


def cancel(gateway: Gateway, task: Outcome | str) -> Steps[Outcome]:
    """Cancel a call. Raises `Refused` if it has ended, or is a write that was sent."""
    return Outcome((yield from gateway.fetch("POST", f"{_path_of(task)}/cancel")))


def submit(gateway: Gateway, path: str, body: Json, request_id: str | None) -> Steps[Outcome]:
    """Send a call under a request id, which is what makes it safe to send again."""
    named = {"request_id": uuid4().hex if request_id is None else request_id}
    _, envelope = yield from gateway.exchange(
        "POST", path, body | named | {"context": gateway.context, "trace_id": gateway.trace_id}
    )
    # A refusal that comes before the body is read cannot name the call.
    envelope["meta"]["tool_name"] = envelope["meta"].get("tool_name") or body.get("capability")
    return Outcome(envelope | named)


def follow(gateway: Gateway, outcome: Outcome, approval_seconds: float, select: str | None = None) -> Steps[Outcome]:
    """Poll until the call ends, or until it has waited `approval_seconds` and still needs approval."""
    patience = time.monotonic() + approval_seconds
    while not outcome.finished:
        until = patience if outcome.status == "awaiting_approval" else math.inf
        if time.monotonic() >= until:
            break
        outcome = yield from _poll(gateway, outcome, until, select)
    return outcome


def look(
    gateway: Gateway, task: Outcome | str, seconds: float, select: str | None = None, cursor: str = ""
) -> Steps[Outcome]:
    """One page of a call's result: the one that the cursor names, or else the first, waiting `seconds` for it."""
    if cursor:
        query = {"cursor": cursor, "select": select}
        return Outcome((yield from gateway.fetch("GET", f"{_path_of(task)}/result", query=query)))
    until = time.monotonic() + seconds
    outcome = yield from _poll(gateway, task, until, select)
    while not outcome.finished and time.monotonic() < until:
        outcome = yield from _poll(gateway, outcome, until, select)
    return outcome


def _poll(gateway: Gateway, task: Outcome | str, until: float, select: str | None = None) -> Steps[Outcome]:
    started = time.monotonic()
    seconds = max(0, min(until - started, POLL_SECONDS, gateway.timeout / 2))
    query = {"wait": f"{seconds:.3f}", "select": select}
    try:
        outcome = Outcome((yield from gateway.fetch("GET", _path_of(task), query=query)))
    except ReachError as error:
        raise _about(task, error) from None
    if not outcome.finished:
        yield Sleep(max(0, started + min(seconds, MIN_POLL_SECONDS) - time.monotonic()))
    return outcome


def _with_later_pages(gateway: Gateway, outcome: Outcome) -> Steps[Outcome]:
    """Fetch the pages of a result that was trimmed, and put the whole together."""
    if not (link := outcome.meta.get("next")):
        return outcome
    root = [copy.deepcopy(outcome.envelope["result"])]
    while link:
        try:
            page = yield from gateway.fetch("GET", link)
        except ReachError as error:
            raise _about(outcome, error) from None
        place, link = page["meta"]["page"], page["meta"]["next"]
        _add_page(root, [0, *place["path"]], place["offset"], page["result"])
    return replace(outcome, _whole=root[0])


def _add_page(holder: Any, path: list[Any], offset: int, part: Any) -> None:
    *way, last = path
    for key, following in zip(way, path[1:], strict=True):
        holder = _entry(holder, key, [] if isinstance(following, int) else {})
    if isinstance(part, list | str):
        part = _entry(holder, last, part[:0])[:offset] + part
    elif isinstance(part, dict):
        part = _entry(holder, last, {}) | part
    _entry(holder, last, part)
    holder[last] = part


def _entry(holder: Any, key: Any, empty: Any) -> Any:
    if isinstance(holder, dict):
        holder.setdefault(key, None)
    elif key == len(holder):
        holder.append(None)
    if type(holder[key]) is not type(empty):
        holder[key] = empty
    return holder[key]


def _about(task: Outcome | str, error: ReachError) -> ReachError:
    """Restate a failed poll as an unknown outcome, so that it is not taken for the failure of the call."""
    known = task.envelope if isinstance(task, Outcome) else error.outcome.envelope | {"task_id": task}
    cause = (error.outcome.error or {}) | {
        "side_effect": "unknown",
        "hint": "This says nothing of the call itself. Do not repeat it: ask again by its task_id.",
    }
    return type(error)(Outcome(known | {"status": "unknown", "result": None, "error": cause}))


def _path_of(task: Outcome | str) -> str:
    if isinstance(task, str):
        return f"/v1/tasks/{quote(task, safe='')}"
    if not task.task_id:
        raise CallFailed(task)
    return _path_of(task.task_id)
