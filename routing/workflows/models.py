"""A run is an ordinary call. Here are its proxy model for the console, and each agent's internal key."""

from registry.snapshot import AgentEntry, KeyEntry
from routing.calls.models import Call

# Far from the ids of stored keys, and of those that schedules call with.
_FIRST_KEY_ID = -(2**40)


class Run(Call):
    """The call of a workflow or plan, under a name of its own for the console."""

    class Meta:
        proxy = True
        default_permissions = ("view",)


def internal_key_id(agent_id: int) -> int:
    return _FIRST_KEY_ID - agent_id


def internal_key(agent: AgentEntry) -> KeyEntry:
    """A key that nobody can present: for runs started in the console, and for workflows' compensations."""
    return KeyEntry(internal_key_id(agent.id), "", agent, None)
