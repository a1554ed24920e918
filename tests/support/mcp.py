"""`/mcp` on the wire, with exact numbers, and the Node programs that speak it."""

import itertools
import subprocess

import pytest

from tests.support.api import Api
from tests.support.installation import CHECKOUT
from tests.support.programs import find_program

MODERN, HANDSHAKE = REVISIONS = ("2026-07-28", "2025-11-25")
WITH_TASKS = {"extensions": {"io.modelcontextprotocol/tasks": {}}}
NODE_FOLDER = CHECKOUT / "tests/support/node"


def find_node():
    """Run it in `NODE_FOLDER`."""
    if not (NODE_FOLDER / "node_modules").exists():
        pytest.skip("run `npm ci` in tests/support/node, with Node 22")
    node = find_program("node")
    version = subprocess.run([node, "--version"], capture_output=True, text=True, check=True).stdout.strip()
    if int(version.removeprefix("v").partition(".")[0]) < 22:
        pytest.skip(f"Node 22 is needed, and {node} is {version}")
    return node


class Mcp:
    def __init__(self, url, key, revision=MODERN, capabilities=None, path="/mcp"):
        self.api, self.revision, self.path = Api(url, key), revision, path
        self._capabilities = capabilities or {}
        self._ids = itertools.count(1)

    def send(self, method, meta=None, headers=None, **params):
        """Gives the whole JSON-RPC reply."""
        meta, routing = meta or {}, {"MCP-Protocol-Version": self.revision}
        if self.revision == MODERN:
            meta = meta | {
                "io.modelcontextprotocol/protocolVersion": MODERN,
                "io.modelcontextprotocol/clientCapabilities": self._capabilities,
            }
            routing |= {
                "Mcp-Method": method,
                "Mcp-Name": params.get("name") or params.get("uri") or params.get("taskId", ""),
            }
        message = {"jsonrpc": "2.0", "id": next(self._ids), "method": method, "params": params | {"_meta": meta}}
        return self.api.post(self.path, message, headers=routing | (headers or {}))

    def tools(self, **meta):
        return {tool["name"]: tool for tool in self.send("tools/list", meta)["result"]["tools"]}

    def result(self, name, arguments=None, **meta):
        return self.send("tools/call", meta, name=name, arguments=arguments or {})["result"]

    def call(self, name, arguments=None, **meta):
        return self.result(name, arguments, **meta)["structuredContent"]

    def outcome(self, report, **arguments):
        return self.call("reach_get_outcome", {"task_id": report["task_id"], "wait_seconds": 20, **arguments})
