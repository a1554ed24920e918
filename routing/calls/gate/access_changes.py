"""Who gains and who loses what between two states of the registry, by the gate's predictions.

Asking about every agent, end user and tool would take hours. So those that the gate cannot tell apart are grouped, and
one of each group is asked about. Emergency stops are left out, as they pass.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache
from typing import Any

from registry.manifests.kinds.rules import VARIABLES
from registry.models import Capability
from registry.snapshot import CapabilityEntry, GrantEntry, RuleEntry, Snapshot, reached_by
from registry.snapshot.access import Grants
from routing.calls.gate.predictions import Verdict, predict
from routing.calls.request import CallRequest
from routing.policy.caller import Caller
from routing.policy.rules import capability_variable

NO_USER = ""
# Stands for every end user who is named nowhere. No subject is this long.
UNLISTED_USER = "?" * 300
_USER_ID = frozenset({"user.id", "context.user_id"})
_QUOTED = re.compile(r"""(["'])(.*?)\1""")


@dataclass(frozen=True)
class VerdictChange:
    before: Verdict
    after: Verdict
    # Why access is lost, if it is.
    code: str = ""
    # The rules that read parameters, and so may deny or hold some calls.
    rules_added: frozenset[RuleEntry] = frozenset()
    rules_removed: frozenset[RuleEntry] = frozenset()


@dataclass(frozen=True)
class Users:
    """Either all end users but those in `ids`, or only those."""

    all_but: bool
    ids: tuple[str, ...]
    # Whether it also holds for a call that names no user.
    unnamed: bool


@dataclass(frozen=True)
class AccessChange:
    transition: VerdictChange
    agents: tuple[str, ...]
    users: Users
    tools: tuple[str, ...]


@dataclass(frozen=True)
class _Access:
    verdict: Verdict
    code: str = ""
    rules: frozenset[RuleEntry] = frozenset()


def access_changes(before: Snapshot, after: Snapshot) -> list[AccessChange]:
    comparison = _Comparison(before, after)
    tool_groups = comparison.tool_groups()
    # For each thing that happens to some users: by agent, the groups of tools at which it does.
    found: dict[tuple[VerdictChange, Users], dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for number, (tools, changed) in enumerate(tool_groups):
        for transition, users, agents in comparison.at(tools[0], changed):
            for agent in agents:
                found[transition, users][agent].append(number)
    changes = []
    for (transition, users), by_agent in found.items():
        agents_at = defaultdict(list)
        for agent, numbers in sorted(by_agent.items()):
            agents_at[tuple(numbers)].append(agent)
        for at, agents in agents_at.items():
            tools = sorted(tool for number in at for tool in tool_groups[number][0])
            changes.append(AccessChange(transition, tuple(agents), users, tuple(tools)))
    return changes


class _Comparison:
    def __init__(self, before: Snapshot, after: Snapshot) -> None:
        numbers: dict[Hashable, int] = {}
        self._sides = self._old, self._new = _Side(before, numbers), _Side(after, numbers)
        self._changed_agents = _differing(before.agents, after.agents)
        self._changed_users = _differing(before.users, after.users)
        self._user_groups = cache(self._group_users)

    def tool_groups(self) -> list[tuple[list[str], bool]]:
        """Those that the change may concern, each with whether anything about the tools themselves has changed."""
        old, new = self._sides
        before, after = old.snapshot.capabilities, new.snapshot.capabilities
        names: Iterable[str] = before | after
        callers_changed = self._changed_agents or self._changed_users
        if not callers_changed and old.policy == new.policy:
            names = (name for name in names if before.get(name) is not after.get(name) or after[name].steps)
        groups: dict[tuple[Hashable, Hashable], list[str]] = defaultdict(list)
        for name in names:
            groups[old.tool_facts(name), new.tool_facts(name)].append(name)
        return [(tools, was != now) for (was, now), tools in groups.items() if callers_changed or was != now]

    def at(self, tool: str, tool_changed: bool) -> Iterator[tuple[VerdictChange, Users, list[str]]]:
        """What changes at one tool, for which users of which agents."""
        subjects = frozenset().union(*(side.subjects_at(tool) for side in self._sides))
        rules = {rule for side in self._sides for rule in side.rules_at(tool)}
        read = {field for rule in rules for field in _fields_read(rule)}
        if _USER_ID & read:
            # A rule may name an end user who is not registered.
            subjects |= {f"user:{text}" for rule in rules for _, text in _QUOTED.findall(rule.when) if text}
        # A call is taken to state the purpose that the tool was meant for.
        entry = self._old.published(tool) or self._new.published(tool)
        purpose = entry.purposes[0] if entry and entry.purposes else ""

        def agent_facts(name: str) -> Hashable:
            return name in self._changed_agents, *(side.agent_facts(name, subjects, read) for side in self._sides)

        granted = self._old.granted_agents(tool) | self._new.granted_agents(tool)
        if not (tool_changed or self._changed_users):
            granted &= self._changed_agents
        for agents in _grouped(sorted(granted), agent_facts):
            groups = self._user_groups(
                frozenset(each for each in subjects if each.startswith(("user:", "group:"))),
                frozenset(each for each in read if each.startswith(("user.", "context."))),
                tool_changed or agents[0] in self._changed_agents,
            )
            accesses = [[side.access(agents[0], ids[0], tool, purpose) for side in self._sides] for ids in groups]
            yield from ((*each, agents) for each in self._by_transition(groups, accesses))

    def _group_users(self, subjects: frozenset[str], read: frozenset[str], everyone: bool) -> list[list[str]]:
        """With `everyone`, the first two groups are the call that names no user, and the unlisted users."""

        def facts(user_id: str) -> Hashable:
            return tuple(side.user_facts(user_id, subjects, read) for side in self._sides)

        if not everyone:
            return _grouped(sorted(self._changed_users), facts)
        named = {each.removeprefix("user:") for each in subjects if each.startswith("user:")}
        listed = sorted(named.union(self._old.snapshot.users, self._new.snapshot.users))
        return [[NO_USER], *_grouped([UNLISTED_USER, *listed], facts)]

    def _by_transition(
        self, groups: list[list[str]], accesses: list[list[_Access]]
    ) -> Iterator[tuple[VerdictChange, Users]]:
        transitions = [_transition(*pair) for pair in accesses]
        for transition in filter(None, dict.fromkeys(transitions)):
            concerned = [ids for ids, each in zip(groups, transitions, strict=True) if each == transition]
            if all_but := any(ids[0] == UNLISTED_USER for ids in concerned):
                # The exceptions are those who end up otherwise. Nobody expects a disabled user to be included.
                rows = zip(groups, accesses, strict=True)
                named = [
                    ids for ids, (_, now) in rows if now.code != "user_disabled" and _transition(accesses[1][1], now)
                ]
            else:
                named = concerned
            ids = sorted(user_id for each in named for user_id in each if user_id != NO_USER)
            yield transition, Users(all_but, tuple(ids), [NO_USER] in concerned)


class _Side:
    """One of the two registries. Its `…_facts` hold all that the gate reads of something, so far as it matters here."""

    def __init__(self, snapshot: Snapshot, numbers: dict[Hashable, int]) -> None:
        self.snapshot = replace(snapshot, pauses=frozenset())
        self._subject_of = {grant: subject for subject, held in snapshot.grants_by_subject.items() for grant in held}
        # Most grants cover a whole service or label, and so need not be tried on each tool.
        self._wide = Grants(grant for grant in self._subject_of if _is_wide(grant))
        self._narrow = Grants(grant for grant in self._subject_of if not _is_wide(grant))
        self._wide_by_kind: dict[tuple[str, str, str], frozenset[tuple[str, bool]]] = {}
        # A service may have thousands of credentials, so its facts are numbered, alike on both sides.
        self._services: dict[str, int] = {}
        for name, service in snapshot.services.items():
            credentials = tuple((each.access, each.mapped_to, bool(each.problem)) for each in service.credentials)
            facts = service.enabled, service.credentials_by, credentials
            self._services[name] = numbers.setdefault(facts, len(numbers))
        self.policy = self._subject_of, self._services, snapshot.rules

    def published(self, name: str) -> CapabilityEntry | None:
        tool = self.snapshot.capabilities.get(name)
        return tool if tool and tool.state != Capability.State.DRAFT else None

    def access(self, agent: str, user_id: str, tool: str, purpose: str) -> _Access:
        if agent not in self.snapshot.agents or not self.published(tool):
            return _Access(Verdict.DENIED, "no_such_capability" if agent in self.snapshot.agents else "no_such_agent")
        request = CallRequest(tool, {}, {"user_id": user_id, "purpose": purpose}, trace_id="")
        found = predict(self.snapshot, Caller(self.snapshot.agents[agent]), request, params_known=False)
        asked = (found, *(step.prediction for step in found.all_steps()))
        rules = frozenset(replace(rule, description="") for each in asked for rule in each.open_rules)
        return _Access(found.verdict, found.code, rules)

    def tool_facts(self, name: str) -> Hashable:
        if not (tool := self.published(name)):
            return None
        if not tool.steps:
            return self._own_facts(tool)
        return tuple((each.name, each.version, self._own_facts(each)) for each in self._involved(name))

    def agent_facts(self, name: str, subjects: frozenset[str], read: set[str]) -> Hashable:
        if not (agent := self.snapshot.agents.get(name)):
            return None
        for_rules = "agent.name" in read and name, "agent.type" in read and agent.type
        return agent.enabled, agent.requires_user, subjects.intersection(agent.subjects), for_rules

    def user_facts(self, user_id: str, subjects: frozenset[str], read: frozenset[str]) -> Hashable:
        user = self.snapshot.user(user_id)
        assert user
        for_rules = bool(_USER_ID & read) and user_id, "user.groups" in read and user.groups
        return user.enabled, user.level, subjects.intersection(user.subjects), for_rules

    def granted_agents(self, name: str) -> set[str]:
        tool = self.published(name)
        grants = (grant for route in tool.routes for grant in self._grants(route.service, tool)) if tool else ()
        return {agent for subject, allows in grants if allows for agent in self._agents_by_subject.get(subject, ())}

    def subjects_at(self, name: str) -> Iterator[str]:
        """Those that a grant or a credential of the tool names."""
        for tool in self._involved(name):
            for route in tool.routes:
                yield from (subject for subject, _ in self._grants(route.service, tool))
                for credential in () if tool.steps else self.snapshot.services[route.service].credentials:
                    yield from credential.mapped_to

    def rules_at(self, name: str) -> Iterator[RuleEntry]:
        return (rule for tool in self._involved(name) for rule in self.snapshot.rules.covering(tool))

    def _involved(self, name: str) -> list[CapabilityEntry]:
        return [tool, *reached_by(self.snapshot, tool)] if (tool := self.published(name)) else []

    def _own_facts(self, tool: CapabilityEntry) -> Hashable:
        routes = tuple((self._grants(each.service, tool), self._services.get(each.service)) for each in tool.routes)
        rules = tuple(self.snapshot.rules.covering(tool))
        read = [field for rule in rules for field in _fields_read(rule) if field.startswith("capability.")]
        values = capability_variable(tool) if read else {}
        for_rules = tuple(repr(values[field.removeprefix("capability.")]) for field in read)
        holding = tool.requires_approval, bool(tool.held_by_default), tool.sensitivity, tuple(tool.purposes)
        return tool.state, tool.is_read, holding, routes, rules, for_rules

    def _grants(self, service: str, tool: CapabilityEntry) -> frozenset[tuple[str, bool]]:
        """The subject of each grant that covers the tool, and whether it allows."""
        if (wide := self._wide_by_kind.get(kind := (service, tool.action, tool.label))) is None:
            wide = self._wide_by_kind[kind] = self._described(self._wide.covering(service, tool))
        narrow = self._narrow and self._narrow.covering(service, tool)
        return wide | self._described(narrow) if narrow else wide

    def _described(self, grants: Iterable[GrantEntry]) -> frozenset[tuple[str, bool]]:
        return frozenset((self._subject_of[grant], grant.allows) for grant in grants)

    @cached_property
    def _agents_by_subject(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for agent in self.snapshot.agents.values():
            for subject in agent.subjects:
                found[subject].append(agent.name)
        return found


def _transition(old: _Access, new: _Access) -> VerdictChange | None:
    if Verdict.DENIED in (old.verdict, new.verdict):
        return None if old.verdict == new.verdict else VerdictChange(old.verdict, new.verdict, new.code)
    return (
        None
        if old == new
        else VerdictChange(old.verdict, new.verdict, "", new.rules - old.rules, old.rules - new.rules)
    )


@lru_cache(maxsize=4096)
def _fields_read(rule: RuleEntry) -> tuple[str, ...]:
    """Such as `user.level`, leaving out the parameters. A variable that is used as a whole counts with all it has."""
    found: list[str] = []
    for variable, fields in VARIABLES.items():
        named = [field for each, field in rule.condition.fields if each == variable]
        if fields and variable in rule.condition.variables:
            only_named = len(named) == len(re.findall(rf"\b{variable}\b", rule.when))
            found += (f"{variable}.{field}" for field in (named if only_named else fields))
    return tuple(found)


def _is_wide(grant: GrantEntry) -> bool:
    return grant.resource.startswith("label:") or grant.resource.endswith("/*")


def _differing(before: dict[str, Any], after: dict[str, Any]) -> set[str]:
    return set() if before is after else {name for name in before | after if before.get(name) != after.get(name)}


def _grouped(names: Iterable[str], facts: Callable[[str], Hashable]) -> list[list[str]]:
    groups = defaultdict(list)
    for name in names:
        groups[facts(name)].append(name)
    return list(groups.values())
