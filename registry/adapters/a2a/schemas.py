"""What can be configured. Forms are generated from the titles and descriptions."""

from typing import Any

from reach_base.schemas import object_schema
from registry.adapters.http import config_schemas
from registry.adapters.http.config_schemas import choice, text

POLL_SECONDS = 2
TASK_SECONDS = 3600


def _seconds(title: str, description: str, default: int, maximum: int) -> dict[str, Any]:
    limits = {"type": "integer", "minimum": 1, "maximum": maximum, "default": default}
    return {"title": title, "description": description, **limits}


SERVICE = config_schemas.service_schema(
    "Agent URL",
    "Where the agent takes messages, such as https://agent.example/a2a. It is not the URL of its card.",
    interface=choice(
        "Interface",
        "The binding and version of A2A that the agent's card gives for that URL.",
        *("jsonrpc", "http+json", "jsonrpc-0.3"),
        default="jsonrpc",
    ),
    tenant={"title": "Tenant", "description": "If the card names one for that URL.", "type": "string", "default": ""},
)

ENDPOINT = object_schema(
    {
        "skill": text("Skill", "A skill's id, sent as a hint. The agent chooses its skill by the message."),
        "instruction": text("Instruction", "Fixed text that is sent first, apart from the parameters."),
        "conversation": {
            "title": "Conversation",
            "description": "The agent may ask back, and a caller answers with the parameters task_id and context_id.",
            "type": "boolean",
            "default": False,
        },
        "poll_sec": _seconds("Interval", "Seconds between looks at a task that is under way.", POLL_SECONDS, 3600),
        "task_timeout_sec": _seconds("Task timeout", "For how many seconds it is followed.", TASK_SECONDS, 604_800),
    }
)
