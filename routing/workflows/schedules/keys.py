"""A schedule calls with a standing key: one that has no secret, so that nobody can present it.

Its calls, their fallbacks and a workflow's steps name that key as any call does, and are checked against it again
before they are sent. Giving the schedule a new one therefore stops all that has not left yet, but for a
workflow's compensations.
"""

import secrets
from collections.abc import Iterator

from registry.snapshot import AgentEntry, KeyEntry
from routing.calls.models import Call
from routing.workflows.schedules.models import Schedule


def new_key_id() -> int:
    """Negative, so that it is no real key's, and random, so that one that was given up does not come back."""
    return -1 - secrets.randbits(40)


def key_id_at_rest(schedule: Schedule) -> int:
    """For one that is paused or disabled. A workflow that has begun keeps the key, so as not to be left half done."""
    calls = Call.objects.filter(pk__in=schedule.runs.filter(ended_at=None).values("task_id"))
    return (
        schedule.key_id if calls.filter(finished_at=None, encrypted_progress__isnull=False).exists() else new_key_id()
    )


def standing_keys(agents: dict[int, AgentEntry]) -> Iterator[KeyEntry]:
    for key_id, agent_id in Schedule.objects.values_list("key_id", "agent_id"):
        if agent_id in agents:
            yield KeyEntry(key_id, f"schedule {key_id}", agents[agent_id], None)
