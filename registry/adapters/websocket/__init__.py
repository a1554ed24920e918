"""WebSocket services: a message and its reply, or a feed that the service pushes."""

from registry.adapters.websocket.adapter import WebSocketAdapter

ADAPTER = WebSocketAdapter
