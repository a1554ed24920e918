from reach_base.schemas import object_schema
from registry.kinds.base import DESCRIPTION, NAME, OPTIONAL_NAME, Kind
from registry.kinds.guarding import RATE_LIMIT
from registry.models import Agent

_END_USERS = {"type": "string", "pattern": r"^(\*|user:.{1,200}|group:.{1,64})$"}


class AgentKind(Kind[Agent]):
    section = "agents"
    label = "agent"
    model = Agent
    schema = object_schema(
        {
            "name": NAME,
            "description": DESCRIPTION,
            "type": OPTIONAL_NAME,
            "personal_keys": {"type": "array", "items": _END_USERS, "maxItems": 1000, "default": []},
            "enabled": {"type": "boolean", "default": True},
            "requires_user": {"type": "boolean", "default": False},
            "rate_limit": RATE_LIMIT,
        },
        "name",
    )
    columns = ("name", "description", "type", "enabled", "requires_user", "rate_limit", "personal_keys")
