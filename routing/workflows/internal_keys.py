"""For each agent, a key that nobody can present: for runs started in the console, and for workflows' compensations."""

from registry.snapshot import AgentEntry, KeyEntry

# Far from the ids of stored keys, and of those that schedules call with.
_FIRST_ID = -(2**40)


def id_of(agent_id: int) -> int:
    return _FIRST_ID - agent_id


def of_agent(agent: AgentEntry) -> KeyEntry:
    return KeyEntry(id_of(agent.id), "", agent, None)
