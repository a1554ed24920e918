"""The call that is measured: one order, from `benchmarks.service` or PostgreSQL. Its requests, and the right answer."""

import json
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple
from uuid import uuid4

from benchmarks.traffic import http_request
from tests.support.databases import run_postgres
from tests.support.mcp import MODERN

SERVICE_TOKEN = "benchmark-service-token"
STORED_ORDERS = 10_000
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


@dataclass(frozen=True)
class SqlTool:
    """Looks up one of the orders by its primary key. Like the service, it repeats the id that was asked for."""

    name = "sqlorder"
    statement = (
        "SELECT CAST(:order_id AS text) AS order_id, status, tracking_number FROM orders"
        f" WHERE id = mod(CAST(substr(:order_id, 2) AS integer), {STORED_ORDERS})"
    )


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
    return {
        "services": [service_entry("shop", port, **service_fields)],
        "credentials": [credential_entry("shop")],
        "capabilities": [capability_entry(tool) for tool in tools],
        "rules": [rule_entry(tool) for tool in tools],
    }


def rule_entry(tool):
    condition = "params.order_id.startsWith('X')"
    return {"name": f"no-x-{tool.name}", "capability": tool.name, "when": condition, "effect": "deny"}


@contextmanager
def running_database():
    """A PostgreSQL server with a table of orders, apart from the gateway's own store."""
    with run_postgres() as postgres:
        with postgres.connect() as connection:
            connection.execute("CREATE TABLE orders (id integer PRIMARY KEY, status text, tracking_number text)")
            connection.execute(
                f"INSERT INTO orders SELECT id, 'shipped', 'SF' || id FROM generate_series(0, {STORED_ORDERS - 1}) id"
            )
            connection.execute("ANALYZE orders")
            connection.execute(f"CREATE ROLE reader LOGIN PASSWORD '{postgres.password}'")
            connection.execute("GRANT SELECT ON orders TO reader")
        yield postgres


def sql_manifest(postgres):
    tool, url = SqlTool(), f"postgresql://127.0.0.1:{postgres.port}/postgres"
    login = {"type": "basic", "secret": postgres.password, "config": {"username": "reader"}}
    endpoint = {"service": "database", "statement": tool.statement}
    return {
        "services": [{"name": "database", "adapter": "sql", "config": {"url": url}}],
        "credentials": [{"name": "database-login", "service": "database", **login}],
        "capabilities": [capability_entry(Tool(0), name=tool.name, action="read", endpoint_config=endpoint)],
        "rules": [rule_entry(tool)],
    }


def is_order(number, found):
    """`found` is the order, or a statement's list of one row."""
    [found] = found if isinstance(found, list) else [found]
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
        params["_meta"][f"{own}/clientInfo"] = {"name": "benchmark", "version": "1"}

    def request(number):
        arguments = {"arguments": {"order_id": f"A{number}"}}
        message = {"jsonrpc": "2.0", "id": number, "method": "tools/call", "params": params | arguments}
        return http_request("POST", path, json.dumps(message).encode(), key, headers)

    def judge(number, status, body):
        reply = json.loads(body)
        sound = status == 200 and reply["id"] == number and not reply["result"].get("isError")
        return sound and is_order(number, order_in(json.loads(reply["result"]["content"][0]["text"])))

    return Traffic(port, request, judge)
