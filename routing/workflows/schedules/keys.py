"""A schedule calls with a standing key: one that has no secret, so that nobody can present it.

Its calls, their fallbacks and a workflow's steps name that key as any call does, and are checked against it again
before they are sent. Giving the schedule a new one therefore stops all that has not left yet.
"""

import secrets
from collections.abc import Iterator

from registry.compiled import AgentEntry, KeyEntry
from routing.workflows.schedules.models import Schedule


def new_key_id() -> int:
    """Negative, so that it is no real key's, and random, so that one that was given up does not come back."""
    return -1 - secrets.randbits(40)


def standing_keys(agents: dict[int, AgentEntry]) -> Iterator[KeyEntry]:
    for key_id, agent_id in Schedule.objects.values_list("key_id", "agent_id"):
        if agent_id in agents:
            yield KeyEntry(key_id, f"schedule {key_id}", agents[agent_id], None)
