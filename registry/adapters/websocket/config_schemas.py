"""What can be configured. Forms are generated from the titles and descriptions."""

from typing import Any

from reach_base.schemas import object_schema
from registry.adapters.http.config_schemas import SCALAR, choice, service_schema, table, text


def _message(title: str, description: str) -> dict[str, Any]:
    return {"title": title, "description": description, "type": ["object", "array"]}


SERVICE = service_schema(
    "WebSocket URL",
    "What every path is added to, such as wss://prices.example/stream.",
    subprotocol=text("Subprotocol", "Asked for in the handshake, such as v2.json."),
)

ENDPOINT = object_schema(
    {
        "path": text("Path", "Added to the URL, with parameters in braces: /rooms/{room}."),
        "query": table("Query values", "Sent in the handshake. A value may hold parameters in braces.", SCALAR),
        "message": _message("Message", 'The JSON to send once connected. A value "{sku}" is that parameter.'),
        "reply": choice(
            "Expected reply", "How the service's messages are read.", "json", "text", "binary", default="json"
        ),
        "reply_when": text(
            "Counts as a reply when", "CEL over result. Other messages, such as greetings, are skipped."
        ),
        "feed": {
            "title": "Pushed feed",
            "description": "The service keeps sending. Subscribers get every message, and a plain call gets the first.",
            "type": "boolean",
            "default": False,
        },
    }
)

LOGIN_MESSAGE = object_schema(
    {
        "message": _message("Login message", 'The JSON to send first, with "{secret}" where the secret goes.'),
        "reply_when": text("Counts as the answer when", "CEL over result. Left out, it is the first message."),
        "success_when": text("Accepted when", "CEL over result, such as result.type == 'auth_ok'."),
    },
    *("message", "success_when"),
)
