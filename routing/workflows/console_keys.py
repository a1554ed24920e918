"""What a run that an admin starts in the console calls with: for each agent, a key that nobody can present."""

from collections.abc import Iterator

from registry.compiled import AgentEntry, KeyEntry

# Far from the ids of stored keys, and of those that schedules call with.
_FIRST_ID = -(2**40)


def of_agent(agent: AgentEntry) -> KeyEntry:
    return KeyEntry(_FIRST_ID - agent.id, "", agent, None)


def of_agents(agents: dict[int, AgentEntry]) -> Iterator[KeyEntry]:
    return map(of_agent, agents.values())
