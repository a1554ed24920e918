from collections.abc import Iterator

from django.db.models import QuerySet

from reach_base.problems import Problem
from reach_base.schemas import object_schema
from registry import callbacks
from registry.kinds import agent_callbacks
from registry.kinds.base import DESCRIPTION, NAME, OPTIONAL_NAME, Document, Kind, Writing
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
            **agent_callbacks.FIELDS,
        },
        "name",
    )
    columns = ("name", "description", "type", "enabled", "requires_user", "rate_limit", "personal_keys")

    def rows(self) -> QuerySet[Agent]:
        return Agent.objects.select_related("callbacks")

    def check(self, document: Document) -> Iterator[Problem]:
        return agent_callbacks.problems(document)

    def related_values(self, row: Agent) -> Document:
        return own.config if (own := agent_callbacks.of(row)) else {}

    def state(self, row: Agent) -> Document:
        set_at = own.secret_set_at if (own := agent_callbacks.of(row)) else None
        return self.document(row) | ({"callback_secret_set_at": set_at.isoformat()} if set_at else {})

    def save(self, row: Agent, document: Document, writing: Writing) -> None:
        super().save(row, document, writing)
        agent_callbacks.save(row, document, writing)

    def after_change(self, row: Agent, writing: Writing) -> None:
        if own := agent_callbacks.of(row):
            callbacks.retry_now(own)

    def delete(self, row: Agent) -> None:
        if own := agent_callbacks.of(row):
            callbacks.withdraw(own, own.urls)
        row.delete()

    def warnings(self) -> Iterator[str]:
        for row in self.rows().filter(callbacks__isnull=False):
            if callbacks.read_secret(row.callbacks) is None:
                yield f"agent {row} gets no callbacks until their secret is given again"
