"""`/v1/ws`: many calls and subscriptions over one WebSocket."""
