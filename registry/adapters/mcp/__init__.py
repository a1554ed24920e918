"""The tools of MCP servers, over HTTP or stdio."""

from registry.adapters.mcp.adapter import McpAdapter

ADAPTER = McpAdapter
