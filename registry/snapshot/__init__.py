"""An immutable in-process copy of the registry, so that a call costs one small query instead of a dozen."""

import hashlib
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property, partial
from itertools import chain
from typing import Any, TypeVar

from django.db.models import F

from audit.history.entries import record_change
from reach_base import event_loop, exact_json
from reach_base.store.keyring import keyring
from reach_base.wiring import not_wired
from registry import models
from registry.snapshot.access import AgentEntry, GrantEntry, Grants, KeyEntry, RuleEntry, Rules, UserEntry
from registry.snapshot.capabilities import CapabilityEntry, RouteEntry
from registry.snapshot.services import CredentialEntry, ServiceEntry
from registry.version import acurrent_version, changing_registry, current_version, read_unlocked

__all__ = [
    "AgentEntry",
    "CapabilityEntry",
    "CredentialEntry",
    "GrantEntry",
    "KeyEntry",
    "RouteEntry",
    "RuleEntry",
    "ServiceEntry",
    "UserEntry",
]

# SQLite allows only so many values in one `IN`.
_BATCH = 500
# Some megabytes. Past this many results, `Snapshot.remember` starts again.
MAX_REMEMBERED = 20_000

T = TypeVar("T")


@dataclass(frozen=True)
class Snapshot:
    """The whole registry at one version."""

    version: int = -1
    refreshes: int = 0
    capability_edits: int = 0
    # The id and time of the newest version of any capability.
    last_edit: tuple[int, datetime] | None = None
    services: dict[str, ServiceEntry] = field(default_factory=dict)
    capabilities: dict[str, CapabilityEntry] = field(default_factory=dict)
    keys_by_digest: dict[str, KeyEntry] = field(default_factory=dict)
    keys_by_id: dict[int, KeyEntry] = field(default_factory=dict)
    grants_by_subject: dict[str, Grants] = field(default_factory=dict)
    # The grants that allow an end user or group. What they cover is closed to everyone else.
    user_grants: Grants = field(default_factory=Grants)
    agents: dict[str, AgentEntry] = field(default_factory=dict)
    users: dict[str, UserEntry] = field(default_factory=dict)
    rules: Rules = field(default_factory=Rules)
    # The scope and name of each emergency stop.
    pauses: frozenset[tuple[str, str]] = frozenset()

    def user(self, user_id: str) -> UserEntry | None:
        return (self.users.get(user_id) or UserEntry(user_id)) if user_id else None

    def known_subjects(self, user: UserEntry | None) -> tuple[str, ...] | None:
        """Return the user's subjects that a grant or a credential names. Users with the same ones have the same access.

        As a cache key this is bounded by the registry, whatever user ids callers send.
        """
        return None if user is None else tuple(filter(self._named_subjects.__contains__, user.subjects))

    def remember(self, capability: CapabilityEntry, key: Hashable, work: Callable[[], T]) -> T:
        """Return `work()`, which must depend only on this snapshot, the capability and the key, and keep it for reuse.

        Nothing is kept for a capability that is not this snapshot's own, such as a draft in a console test.
        """
        if self.capabilities.get(capability.name) is not capability:
            return work()
        if (result := self._remembered.get((capability.name, key))) is None:
            if len(self._remembered) >= MAX_REMEMBERED:
                self._remembered.clear()
            result = self._remembered[capability.name, key] = work()
        return result

    # These are not fields, so that a copy made with `replace` starts without them.
    @cached_property
    def _remembered(self) -> dict[Hashable, Any]:
        return {}

    @cached_property
    def _named_subjects(self) -> set[str]:
        return set(self.grants_by_subject).union(*(service.credentials_of for service in self.services.values()))


# Given the agents by id, yields the keys that the gateway itself calls with. Set in `reach_site.wiring`.
internal_keys: Callable[[dict[int, AgentEntry]], Iterable[KeyEntry]] = not_wired

_latest = Snapshot()
_rebuilding = threading.Lock()


def current_snapshot() -> Snapshot:
    """Return the registry as it is now: anything committed before this call, by any process, is in it."""
    global _latest
    version = current_version()
    if _latest.version != version:
        event_loop.will_block()
        with _rebuilding:
            previous = _latest
            # Building takes several queries, and a change between two of them would leave a mixture.
            while _latest.version != (version := current_version()):
                built = read_unlocked(partial(_build, version, previous))
                if current_version() == version:
                    _latest = built
            close_replaced(previous, _latest)
    return _latest


async def acurrent_snapshot() -> Snapshot:
    """`current_snapshot` for the event loop."""
    version = await acurrent_version()
    return _latest if _latest.version == version else await event_loop.in_thread(current_snapshot)


def uncommitted_snapshot(committed: Snapshot) -> Snapshot:
    """Return the registry as the open transaction has changed it. It is not for calls, and is not kept."""
    return _build(current_version(), committed)


def refresh_everywhere(actor: str) -> None:
    """Make every process reload the registry at its next request, after a change made directly in the database."""
    with changing_registry():
        models.RegistryVersion.objects.update(refreshes=F("refreshes") + 1)
        version = current_version()
        record_change(actor, "snapshot", {"version": version - 1}, {"version": version})


def _build(version: int, previous: Snapshot) -> Snapshot:
    """Load the registry, reusing what has not changed since the previous snapshot."""
    keyring.refresh()
    refreshes, edits = models.RegistryVersion.objects.values_list("refreshes", "capability_edits").first() or (0, 0)
    kept = previous if previous.refreshes == refreshes else Snapshot()
    only_capabilities = 0 <= kept.version < version and version - kept.version == edits - kept.capability_edits
    return replace(
        kept if only_capabilities else _all_but_capabilities(previous),
        version=version,
        refreshes=refreshes,
        capability_edits=edits,
        last_edit=models.CapabilityVersion.objects.order_by("-pk").values_list("pk", "created_at").first(),
        capabilities=_edited_capabilities(kept) or _compared_capabilities(kept),
    )


def _all_but_capabilities(previous: Snapshot) -> Snapshot:
    agents = {agent.pk: AgentEntry.of(agent) for agent in models.Agent.objects.all()}
    keys = _keys(agents)
    grants: dict[str, list[GrantEntry]] = {}
    user_grants: dict[tuple[str, str], GrantEntry] = {}
    for row in models.Grant.objects.all():
        grants.setdefault(row.subject, []).append(grant := GrantEntry.of(row))
        if grant.allows and row.is_for_users:
            user_grants[row.action, row.resource] = grant
    return Snapshot(
        services={
            service.name: ServiceEntry(service, previous.services.get(service.name))
            for service in models.Service.objects.prefetch_related("credentials")
        },
        keys_by_digest={key.digest: key for key in keys},
        keys_by_id={key.id: key for key in chain(keys, internal_keys(agents))},
        grants_by_subject={subject: Grants(entries) for subject, entries in grants.items()},
        user_grants=Grants(user_grants.values()),
        agents={agent.name: agent for agent in agents.values()},
        users={user.user_id: UserEntry.of(user) for user in models.EndUser.objects.select_related("person")},
        rules=Rules(map(RuleEntry.of, models.Rule.objects.all())),
        pauses=frozenset(models.Pause.objects.values_list("scope", "name")),
    )


def _keys(agents: dict[int, AgentEntry]) -> list[KeyEntry]:
    live = models.Key.objects.filter(revoked_at=None).select_related("agent", "person", "end_user")
    return [
        KeyEntry(key.pk, key.digest, agents[key.agent_id], key.expires_at, key.end_user.user_id if key.end_user else "")
        for key in live
        if key.agent_id in agents and not key.suspended
    ]


def _edited_capabilities(previous: Snapshot) -> dict[str, CapabilityEntry] | None:
    """Reload only the capabilities that have a new version row. None if that is not enough, as after a deletion."""
    if previous.last_edit is None:
        return None
    since = models.CapabilityVersion.objects.filter(pk__gte=previous.last_edit[0]).order_by("pk")
    versions = list(since.values_list("pk", "created_at", "capability"))
    if not versions or versions[0][:2] != previous.last_edit:
        return None
    edited = _compiled(list({capability for *_, capability in versions[1:]}))
    entries = previous.capabilities | {entry.name: entry for entry in edited}
    if len(entries) != models.Capability.objects.count():
        return None
    return entries if len(entries) == len(previous.capabilities) else _by_name(entries.values())


def _compared_capabilities(previous: Snapshot) -> dict[str, CapabilityEntry]:
    """Compare every capability's version with the previous snapshot's, and reload those that differ."""
    known = {(entry.id, entry.version): entry for entry in previous.capabilities.values()}
    current = list(models.Capability.objects.order_by().values_list("pk", "version"))
    entries = [known[key] for key in current if key in known]
    return _by_name(chain(entries, _compiled([pk for pk, version in current if (pk, version) not in known])))


def _compiled(ids: list[int]) -> Iterator[CapabilityEntry]:
    for start in range(0, len(ids), _BATCH):
        rows = models.Capability.objects.filter(pk__in=ids[start : start + _BATCH])
        yield from map(CapabilityEntry.of, rows.prefetch_related("routes__service"))


def _by_name(entries: Iterable[CapabilityEntry]) -> dict[str, CapabilityEntry]:
    return {entry.name: entry for entry in sorted(entries, key=lambda entry: entry.name)}


def close_replaced(previous: Snapshot, latest: Snapshot) -> None:
    """Close the adapters that the latest snapshot no longer uses."""
    for name, service in previous.services.items():
        if name not in latest.services or latest.services[name].adapter is not service.adapter:
            service.adapter.close()


def definition_digest(snapshot: Snapshot, capability: CapabilityEntry) -> str:
    """Return a digest that changes whenever the same parameters could do something else. Approvals are bound to it."""
    return snapshot.remember(capability, "digest", lambda: _definition_digest(snapshot, capability))


def _definition_digest(snapshot: Snapshot, capability: CapabilityEntry) -> str:
    if capability.flow:
        return exact_json.digest(capability.flow.definition).hex()
    destinations = (snapshot.services[route.service].destination for route in capability.routes)
    return hashlib.sha256(b"".join([capability.meaning, *destinations])).hexdigest()


def writes_of(snapshot: Snapshot, capability: CapabilityEntry) -> list[CapabilityEntry]:
    """List the writes that calling a capability may make: itself, or a workflow's steps at any depth."""
    called = reached_by(snapshot, capability) if capability.flow else [capability]
    return [each for each in called if not (each.is_read or each.flow)]


def reached_by(snapshot: Snapshot, workflow: CapabilityEntry) -> list[CapabilityEntry]:
    """List the capabilities that a workflow calls, at any depth."""
    found: dict[str, CapabilityEntry] = {}
    pending = [workflow]
    while pending:
        flow = pending.pop().flow
        for name in (flow.capabilities - found.keys()) if flow else ():
            if called := snapshot.capabilities.get(name):
                found[name] = called
                pending.append(called)
    return list(found.values())
