from reach_base.schemas import object_schema
from registry.kinds.base import DESCRIPTION, NAME, OPTIONAL_NAME, Kind
from registry.models import Agent


class AgentKind(Kind[Agent]):
    section = "agents"
    label = "agent"
    model = Agent
    schema = object_schema(
        {
            "name": NAME,
            "description": DESCRIPTION,
            "type": OPTIONAL_NAME,
            "enabled": {"type": "boolean", "default": True},
            "requires_user": {"type": "boolean", "default": False},
        },
        "name",
    )
    columns = ("name", "description", "type", "enabled", "requires_user")
    unsupported = ("rate_limit",)
