"""Agent-Reach beside FastMCP, MCP Toolbox, ContextForge and its own last release."""
