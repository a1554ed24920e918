"""Agent-Reach beside FastMCP and ContextForge."""
