"""The call that is measured: one order from `benchmarks.service`, asked for by each way in, and its right answer."""

import json
from dataclasses import dataclass
from typing import NamedTuple
from uuid import uuid4

from benchmarks.traffic import http_request
from tests.support.mcp import MODERN

SERVICE_TOKEN = "benchmark-service-token"
SCHEMA = {"type": "object", "required": ["order_id"], "properties": {"order_id": {"type": "string"}}}


@dataclass(frozen=True)
class Tool:
    delay_ms: int
    method: str = "GET"

    @property
    def name(self):
        # ContextForge would rename one with an underscore.
        return f"{self.method.lower()}order{self.delay_ms}"

    @property
    def path(self):
        return f"/{self.delay_ms}/{{order_id}}"


class Traffic(NamedTuple):
    """The first arguments of a load generator."""

    port: int
    make_request: object
    judge: object


def service_entry(name, port, **fields):
    return {"name": name, "adapter": "http", "config": {"base_url": f"http://127.0.0.1:{port}"}, **fields}


def credential_entry(service):
    return {"name": f"{service}-token", "service": service, "type": "bearer", "secret": SERVICE_TOKEN}


def capability_entry(tool, service="shop", **fields):
    return {
        "name": tool.name,
        "description": "The status and tracking number of one order.",
        "input_schema": SCHEMA,
        "endpoint_config": {"service": service, "method": tool.method, "path": tool.path},
        **fields,
    }


def manifest(port, tools, **service_fields):
    rule = {"when": "params.order_id.startsWith('X')", "effect": "deny"}
    return {
        "services": [service_entry("shop", port, **service_fields)],
        "credentials": [credential_entry("shop")],
        "capabilities": [capability_entry(tool) for tool in tools],
        "rules": [{"name": f"no-x-{tool.name}", "capability": tool.name, **rule} for tool in tools],
    }


def is_order(number, found):
    return found["order_id"] == f"A{number}" and found["status"] == "shipped"


def direct(port, tool):
    def request(number):
        return http_request(tool.method, tool.path.format(order_id=f"A{number}"), key=SERVICE_TOKEN)

    return Traffic(port, request, lambda number, status, body: status == 200 and is_order(number, json.loads(body)))


def over_rest(port, key, tool):
    def request(number):
        call = {"capability": tool.name, "params": {"order_id": f"A{number}"}, "request_id": uuid4().hex}
        return http_request("POST", "/v1/call", json.dumps(call).encode(), key)

    def judge(number, status, body):
        envelope = json.loads(body)
        return status == 200 and envelope["status"] == "success" and is_order(number, envelope["result"])

    return Traffic(port, request, judge)


def over_mcp(port, key, tool, revision=MODERN, path="/mcp", order_in=lambda shown: shown["result"]):
    """`order_in` finds the order in the JSON that the result shows as text."""
    headers = ["Accept: application/json, text/event-stream", f"MCP-Protocol-Version: {revision}"]
    params = {"name": tool.name}
    if revision == MODERN:
        headers += ["Mcp-Method: tools/call", f"Mcp-Name: {tool.name}"]
        own = "io.modelcontextprotocol"
        params["_meta"] = {f"{own}/protocolVersion": revision, f"{own}/clientCapabilities": {}}

    def request(number):
        arguments = {"arguments": {"order_id": f"A{number}"}}
        message = {"jsonrpc": "2.0", "id": number, "method": "tools/call", "params": params | arguments}
        return http_request("POST", path, json.dumps(message).encode(), key, headers)

    def judge(number, status, body):
        reply = json.loads(body)
        sound = status == 200 and reply["id"] == number and not reply["result"].get("isError")
        return sound and is_order(number, order_in(json.loads(reply["result"]["content"][0]["text"])))

    return Traffic(port, request, judge)
