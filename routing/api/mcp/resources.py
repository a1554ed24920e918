"""`resources/read`: what a link in a result leads to. A link belongs to whoever got it, so none is listed."""

import base64
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any
from urllib.parse import quote, unquote

import mcp_types as types
from mcp.shared.exceptions import MCPError

from reach_base import exact_json
from reach_base.deadline import paced
from registry.snapshot.capabilities import READ_RESOURCE
from routing.api.mcp.exchange import REFUSED, Exchange, Json, call_request
from routing.calls import gate
from routing.calls.envelope import call_envelope
from routing.calls.models import Call
from routing.calls.states import Status
from routing.calls.visibility import calls_of, find_call
from routing.files.models import Owner
from routing.files.reading import find_files, open_file

MAX_LINK_BLOCKS = 100

# A service's own URI says neither which service it is from, nor who was given it.
_LINK = re.compile(r"reach://tasks/(?P<task_id>[0-9a-f]{32})/links/(?P<uri>.+)")
# A client of an earlier revision would refuse the whole result over such a block.
_FIRST_WITH_LINKS = "2025-06-18"
_HINT = f"To read a resource_link, call {READ_RESOURCE} with its uri and this task_id."
_NOT_OURS = (
    "There is no such resource. Give the uri of a resource_link block, which starts with reach://, "
    f"or call {READ_RESOURCE} with a service's own uri and the task_id."
)


def with_links(exchange: Exchange, result: Json) -> Json:
    """Add to a tool result a block for each link that it shows, and tell the model how to read one."""
    if "structuredContent" not in result or '"resource_link"' not in result["content"][0]["text"]:
        return result
    report = result["structuredContent"]
    links = {link["uri"]: link for link in _links_in(report.get("result", report.get("partial_result")))}
    if not (links and "task_id" in report):
        return result
    report = report | {"hint": f"{report.get('hint', '')} {_HINT}".strip()}
    known = exchange.headers.get("mcp-protocol-version", "") >= _FIRST_WITH_LINKS
    blocks = [_block(link, report["task_id"]) for link in islice(links.values(), MAX_LINK_BLOCKS if known else 0)]
    content = [{"type": "text", "text": exact_json.dumps_text(report)}, *result["content"][1:], *blocks]
    return result | {"structuredContent": report, "content": content}


def _block(link: Json, task_id: str) -> Json:
    uri = f"reach://tasks/{task_id}/links/{quote(link['uri'], safe='', errors='replace')}"
    said = {name: link[name] for name in ("name", "title", "description", "mimeType") if type(link.get(name)) is str}
    return {"type": "resource_link", "uri": uri, "name": link["uri"]} | said


def _links_in(value: Any) -> Iterator[Json]:
    match value:
        case {"type": "resource_link", "uri": str()}:
            yield value
        case dict() | list():
            for part in paced(value.values() if isinstance(value, dict) else value):
                yield from _links_in(part)


async def read(exchange: Exchange) -> Json:
    uri = exchange.message["params"]["uri"]
    if not (link := _LINK.fullmatch(uri)):
        raise MCPError(types.INVALID_PARAMS, _NOT_OURS, {"uri": uri})
    arguments = {"task_id": link["task_id"], "uri": unquote(link["uri"])}
    request = await exchange.do_quickly(call_request, exchange, READ_RESOURCE, arguments)
    answer = await exchange.recording(gate.asubmit(exchange.snapshot, exchange.caller, request))
    if answer.worth_waiting_for:
        await exchange.waiters.wait(answer.envelope["task_id"], answer.wait_seconds)

    def contents() -> Json:
        return {"contents": _contents(find_call(calls_of(exchange.caller), answer.envelope["task_id"] or ""), uri)}

    return await exchange.do(contents)


def _contents(call: Call, uri: str) -> list[Json]:
    """Give the whole resource, uncut: it is the application that asks, and it decides what its model sees."""
    if call.status != Status.SUCCESS:
        envelope = call_envelope(call)
        message = envelope["error"]["message"] if envelope["error"] else f"The read is {envelope['status']}."
        raise MCPError(REFUSED, message, envelope)
    result = call.full_result
    return [{"uri": uri} | _content(call, part) for part in (result if isinstance(result, list) else [result]) if part]


def _content(call: Call, part: Any) -> Json:
    match part:
        case {"text": str(text)}:
            return {"text": text} | ({"mimeType": kind} if isinstance(kind := part.get("mimeType"), str) else {})
        case {"file": str(reference)} if row := find_files(Owner(call.agent_id, call.user), [reference]).get(reference):
            file = open_file(row)
            return {"mimeType": file.content_type, "blob": base64.b64encode(b"".join(file.pieces())).decode()}
    return {"mimeType": "application/json", "text": exact_json.dumps_text(part)}
