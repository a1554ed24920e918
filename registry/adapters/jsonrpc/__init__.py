"""Calls a JSON-RPC 2.0 method."""

from registry.adapters.jsonrpc.adapter import JsonRpcAdapter

ADAPTER = JsonRpcAdapter
