"""The MCP entrance. The SDK is slow to import, so only `entrance` and `exchange` load before the first request."""
