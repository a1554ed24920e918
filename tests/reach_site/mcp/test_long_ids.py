"""An id over 2^53 goes from a reply, through an official client, into the next call."""

import asyncio
import json
import subprocess

import httpx2
import pytest
from jsonschema import Draft202012Validator
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tests.support import flows
from tests.support.cast import configure
from tests.support.http_service import Answer
from tests.support.installation import outside_environment
from tests.support.mcp import NODE_FOLDER, Mcp, find_node

ID, ROUNDED = 1917043659912705297, 1917043659912705300
INTEGER = {"type": "integer"}
TICKET = {"type": "object", "required": ["id"], "properties": {"id": INTEGER | {"minimum": 1}, "size": INTEGER}}
ROUND_TRIP = """
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";

const client = new Client({ name: "test", version: "1" });
const requestInit = { headers: { Authorization: `Bearer ${process.env.KEY}` } };
await client.connect(new StreamableHTTPClientTransport(new URL(`${process.env.URL}/mcp`), { requestInit }));
await client.listTools();
const found = await client.callTool({ name: "find", arguments: {} });
const ids = [found.structuredContent.result.id, JSON.parse(found.content[0].text).result.id, 1917043659912705297];
const reports = [];
for (const [size, id] of ids.entries()) {
  reports.push((await client.callTool({ name: "close", arguments: { id, size } })).structuredContent);
}
console.log(JSON.stringify(reports));
await client.close();
"""


@pytest.fixture
def mcp(gateway, support, shop):
    configure(capabilities=[flows.tool("find", "GET", output_schema=TICKET), flows.tool("close", input_schema=TICKET)])
    shop.on("*", "*", Answer(json={"id": ID, "size": 2}))
    return Mcp(gateway.url, support.key)


def closed_ids(shop):
    return [body["id"] for body in flows.bodies(shop, "close")]


def test_the_typescript_client_passes_an_id_on_whole_and_one_that_it_rounds_is_refused(gateway, mcp, shop):
    environment = outside_environment() | {"URL": gateway.url, "KEY": mcp.api.key, "NO_PROXY": "*"}
    command = [find_node(), "--input-type=module", "-e", ROUND_TRIP]

    done = subprocess.run(command, env=environment, cwd=NODE_FOLDER, capture_output=True, text=True, timeout=60)

    assert (done.stderr, closed_ids(shop)) == ("", [ID, ID])
    refusal = json.loads(done.stdout)[2]["error"]
    assert refusal["code"] == "invalid_params" and "id: may have been rounded" in refusal["message"]


def test_the_python_client_accepts_the_result_and_may_send_the_id_either_way(gateway, mcp, shop):
    async def round_trip():
        http = httpx2.AsyncClient(headers={"Authorization": f"Bearer {mcp.api.key}"}, trust_env=False)
        async with http, Client(streamable_http_client(f"{gateway.url}/mcp", http_client=http)) as client:
            await client.list_tools()
            ticket = (await client.call_tool("find", {})).structured_content["result"]
            await client.call_tool("close", ticket)
            await client.call_tool("close", {"id": int(ticket["id"])})
            return ticket

    assert asyncio.run(round_trip()) == {"id": str(ID), "size": 2}
    assert closed_ids(shop) == [ID, ID]


def test_an_id_that_only_looks_rounded_can_be_sent_as_text_or_over_rest(mcp, support, shop):
    refused = mcp.call("reach_call_tool", {"name": "close", "arguments": {"id": ROUNDED}})
    assert (refused["error"]["code"], closed_ids(shop)) == ("invalid_params", [])

    first = mcp.call("close", {"id": str(ROUNDED)})
    assert mcp.call("reach_repeat_call", {"task_id": first["task_id"]})["status"] == "success"
    assert support.call("close", {"id": ROUNDED, "size": 1}, request_id="r-1")["result"]["id"] == ID
    assert mcp.call("close", {"id": ROUNDED, "size": 1}, request_id="r-1")["status"] == "success"
    assert closed_ids(shop) == [ROUNDED] * 3


def test_an_id_is_text_in_a_fetched_outcome_and_in_an_error(mcp, shop):
    assert mcp.outcome(mcp.call("find"))["result"]["id"] == str(ID)
    shop.on("POST", "/close", Answer(json={"clashes_with": ID}, status=409))

    assert f'"{ID}"' in mcp.result("close", {"id": 1})["content"][0]["text"]


@pytest.mark.parametrize(
    ("rule", "value"),
    [
        (INTEGER, ID),
        ({"type": "array", "items": {"$ref": "#/$defs/id"}}, [ID]),
        ({"anyOf": [INTEGER, {"type": "null"}]}, ID),
        ({"type": ["integer", "string"], "maxLength": 5}, ID),
        ({"type": "integer", "enum": [1, ID]}, ID),
        ({"const": ID}, ID),
    ],
)
def test_the_advertised_output_schema_allows_the_text(mcp, shop, rule, value):
    schema = {"type": "object", "properties": {"ref": rule}, "$defs": {"id": INTEGER}}
    configure(capabilities=[flows.tool("find", "GET", output_schema=schema)])
    shop.on("GET", "/find", Answer(json={"ref": value}))

    report = mcp.call("find")

    assert f'"{ID}"' in json.dumps(report["result"])
    Draft202012Validator(mcp.tools()["find"]["outputSchema"]).validate(report)


def test_a_host_that_checks_arguments_lets_an_id_through_as_text(mcp, shop):
    properties = {
        "id": INTEGER,
        "parentId": {"anyOf": [{"$ref": "#/$defs/id"}, {"type": "null"}]},
        "label_ids": {"type": "array", "items": INTEGER},
        "shelf_id": INTEGER | {"minimum": 0, "maximum": 99},
        "size": INTEGER,
    }
    schema = {"type": "object", "properties": properties, "$defs": {"id": INTEGER}}
    configure(capabilities=[flows.tool("close", input_schema=schema)])
    arguments = {"id": "42", "parentId": str(ID), "label_ids": [str(ID), 7]}

    listed = mcp.tools()["close"]["inputSchema"]

    assert mcp.call("reach_search_tools", {"query": "close"})["result"][0]["inputSchema"] == listed
    assert Draft202012Validator(listed).is_valid(arguments) and not Draft202012Validator(listed).is_valid({"id": "x"})
    assert [listed["properties"][name] for name in ("shelf_id", "size")] == [properties["shelf_id"], INTEGER]
    assert mcp.call("close", arguments)["status"] == "success"
    assert flows.bodies(shop, "close") == [{"id": 42, "parentId": ID, "label_ids": [ID, 7]}]
