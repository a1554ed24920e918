from reach_base.schemas import object_schema
from registry.kinds.base import DESCRIPTION, NAME, OPTIONAL_NAME, Kind
from registry.kinds.guarding import RATE_LIMIT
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
            "rate_limit": RATE_LIMIT,
        },
        "name",
    )
    columns = ("name", "description", "type", "enabled", "requires_user", "rate_limit")
