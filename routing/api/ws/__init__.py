"""`/v1/ws`: many calls and subscriptions over one WebSocket."""

from routing.api.ws.entrance import PATH, WebSocketEntrance

__all__ = ["PATH", "WebSocketEntrance"]
