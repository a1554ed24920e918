"""Works out, with the gate's own code, who may call a tool, and puts that into the words that every page uses."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

from django.utils.html import format_html
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from reach_base import exact_json
from reach_base.pages.display import badge, lines, side_by_side
from registry.admin.base import MAX_LISTED, Preview, some_of
from registry.manifests.kinds.grants import NOBODY
from registry.models import Agent, Capability, Service
from registry.snapshot import AgentEntry, CapabilityEntry, RuleEntry, Snapshot, UserEntry, current_snapshot, reached_by
from registry.snapshot.access import Grants, Rules
from routing.calls.gate.access_changes import NO_USER, UNLISTED_USER, AccessChange, Users, VerdictChange, access_changes
from routing.calls.gate.predictions import Prediction, StepPrediction, Verdict, predict
from routing.calls.request import CallRequest
from routing.policy.access import is_granted
from routing.policy.caller import Caller, Decision
from routing.policy.rules import judge

_CALLABLE = (Capability.State.ACTIVE, Capability.State.SHADOW)

MAX_LINES = 20


@dataclass(frozen=True)
class Access:
    agent: str
    # The end users for whom the prediction holds. None if the agent is granted the tool but can call it for nobody.
    users: Users | None
    prediction: Prediction


def callers_of(snapshot: Snapshot, tool: CapabilityEntry) -> Iterator[Access]:
    """Yield each agent that is granted the tool, by name, once for each answer that its end users can get.

    A call is taken to state the tool's first purpose.
    """
    steps = {each.name: each for each in reached_by(snapshot, tool)}
    # Its callers are those who would gain access if it were added to a registry without it.
    without = replace(_narrowed_to(snapshot, [tool, *steps.values()]), capabilities=steps)
    gains = access_changes(without, replace(without, capabilities=steps | {tool.name: tool}))
    users_of: dict[str, list[Users | None]] = {}
    for gain in gains:
        for name in gain.agents:
            users_of.setdefault(name, []).append(gain.users)
    for name, agent in sorted(snapshot.agents.items()):
        for users in users_of.get(name) or ([None] if is_granted(snapshot, agent, tool) else []):
            sample = UNLISTED_USER if users is None or users.all_but else next(iter(users.ids), NO_USER)
            context = {"user_id": sample, "purpose": next(iter(tool.purposes), "")}
            request = CallRequest(tool.name, {}, context, trace_id="")
            yield Access(name, users, predict(snapshot, Caller(agent), request, params_known=False))


def _narrowed_to(snapshot: Snapshot, tools: list[CapabilityEntry]) -> Snapshot:
    """Return the snapshot with only these tools' services and grants, which makes comparing it quick."""
    routes = [(route.service, tool) for tool in tools for route in tool.routes]
    services = {service: snapshot.services[service] for service, tool in routes if not tool.steps}
    return replace(snapshot, services=services, grants_by_subject=_grants_for(snapshot, routes))


def _grants_for(snapshot: Snapshot, routes: list[tuple[str, CapabilityEntry]]) -> dict[str, Grants]:
    """Return, by subject, the grants that cover any of these pairs of a service and a tool."""
    return {
        subject: Grants(covering)
        for subject, held in snapshot.grants_by_subject.items()
        if (covering := dict.fromkeys(grant for route in routes for grant in held.covering(*route)))
    }


@dataclass(frozen=True)
class Impact:
    """What publishing a tool would do: the agents that gain, keep or lose it, and what would check their calls."""

    gain: list[str]
    keep: list[str]
    lose: list[str]
    # Those that would gain it when it is switched on.
    later: list[str]
    rules: list[RuleEntry]
    holds: tuple[str, ...]


def impact_of(snapshot: Snapshot, name: str, proposed: CapabilityEntry | None) -> Impact:
    """Compare the live tool of this name with `proposed`, which is None for a deletion."""
    live = snapshot.capabilities.get(name)
    before = _granted_agents(snapshot, live) if live and live.state in _CALLABLE else []
    granted = _granted_agents(snapshot, proposed) if proposed else []
    after = granted if proposed and proposed.state in _CALLABLE else []
    return Impact(
        gain=[agent for agent in after if agent not in before],
        keep=[agent for agent in after if agent in before],
        lose=[agent for agent in before if agent not in after],
        later=[agent for agent in granted if agent not in after],
        rules=[rule for rule in snapshot.rules if proposed and rule.covers(proposed)],
        holds=_holds(snapshot, proposed) if proposed else (),
    )


def why_still_refused(agents: Collection[str], tools: Iterable[str]) -> Iterator[str]:
    """Yield why a newly granted agent still cannot call a tool: a denial wins, or one of the two is disabled."""
    snapshot = current_snapshot()
    for tool in filter(None, map(snapshot.capabilities.get, tools)):
        for agent in filter(None, map(snapshot.agents.get, agents)):
            request = CallRequest(tool.name, {}, {"user_id": UNLISTED_USER, "purpose": next(iter(tool.purposes), "")})
            found = predict(snapshot, Caller(agent), request, params_known=False)
            names = {"agent": agent.name, "tool": tool.name}
            if found.code == "user_not_granted":
                yield _("agent %(agent)s can call %(tool)s only for certain end users") % names
            elif found.failure:
                text = _("agent %(agent)s still cannot call %(tool)s: %(why)s")
                yield text % (names | {"why": "; ".join(found.reasons).rstrip(".")})


def _granted_agents(snapshot: Snapshot, capability: CapabilityEntry) -> list[str]:
    """Return the agents that the present grants would let call the tool.

    Its services may still be in review, so each is taken to be enabled and to have a credential, and each group to have
    a member.
    """
    services = [route.service for route in capability.routes]
    ready: Any = SimpleNamespace(
        name="", enabled=True, credentials_by=Service.CredentialsBy.SHARED, credentials=[], credentials_of={}
    )
    grants = _grants_for(snapshot, [(service, capability) for service in services])
    groups = (each for each in grants if each.startswith("group:") and each != NOBODY)
    without = Snapshot(
        services=dict.fromkeys(services, ready),
        grants_by_subject=grants,
        user_grants=snapshot.user_grants,
        agents=snapshot.agents,
        users={group: UserEntry(group, (group.removeprefix("group:"),)) for group in groups},
    )
    active = replace(capability, state=Capability.State.ACTIVE)
    gains = access_changes(without, replace(without, capabilities={active.name: active}))
    for_anyone = {agent for gain in gains if gain.users.all_but for agent in gain.agents}
    return [
        agent if agent in for_anyone else _("%(agent)s (for certain end users)") % {"agent": agent}
        for agent in sorted({agent for gain in gains for agent in gain.agents})
    ]


def _holds(snapshot: Snapshot, capability: CapabilityEntry) -> tuple[str, ...]:
    """Return why every call of the tool would need approval, even with no rules."""
    caller = Caller(AgentEntry.of(Agent(pk=0, name="")))
    return judge(replace(snapshot, rules=Rules()), caller, capability, Decision([]), {}, {}).holds


def verdict_badge(verdict: Verdict) -> str:
    tones_and_labels = {
        Verdict.ALLOWED: ("allow", _("Allowed")),
        Verdict.HELD: ("awaiting_approval", _("Needs approval")),
        Verdict.SHADOWED: ("shadow", _("Shadowed")),
        Verdict.PAUSED: ("critical", _("Stopped")),
        Verdict.DENIED: ("denied", _("Denied")),
        Verdict.SKIPPED: ("", _("Skipped")),
        Verdict.NOT_RUN: ("", _("Not reached")),
    }
    return badge(*tones_and_labels[verdict])


def explanation(found: Prediction, with_rules: bool = True) -> Iterator[str]:
    """Yield why a prediction has its verdict, and what could still change that."""
    if found.verdict == Verdict.SHADOWED:
        yield _("its calls are recorded, but not sent")
    yield from () if found.failure else found.holds
    yield from found.reasons
    if with_rules:
        yield from map(rule_text, found.open_rules)
    elif found.open_rules:
        yield _("a rule may deny or hold a call, depending on its parameters")
    for step in () if found.failure else found.all_steps():
        if step.may_interfere and not step.prediction.steps:
            text = _("step %(step)s may be denied or held, depending on %(what)s")
            yield text % {"step": step.key, "what": _unknowns(step)}


def step_text(step: StepPrediction) -> str:
    found = step.prediction
    proviso = ""
    if step.conditional:
        proviso = _("if it is made, which depends on %s") % _unknowns(step)
    elif step.depends_on and not found.failure:
        proviso = _("its parameters depend on %s") % _unknowns(step)
    heading = side_by_side(verdict_badge(found.verdict), format_html("<code>{}</code>", found.capability), proviso)
    reasons = found.reasons if found.failure else found.holds or found.reasons
    return lines([heading, *reasons, *map(rule_text, found.open_rules)])


def rule_text(rule: RuleEntry) -> str:
    text = _("rule {name} denies it when {when}") if rule.denies else _("rule {name} asks for approval when {when}")
    return format_html(text, name=rule.name, when=format_html("<code>{}</code>", rule.when))


def _unknowns(step: StepPrediction) -> str:
    own = {"input": _("the input"), "item": _("the item")}
    return ", ".join(own.get(name) or _("the result of %s") % name for name in step.depends_on) or _("earlier results")


def preview_access(before: Snapshot, after: Snapshot) -> Preview:
    """Describe who gains or loses access between two snapshots of the registry."""
    # Gains first, since those are the ones that nobody will report.
    changes = sorted(access_changes(before, after), key=lambda each: (_rank(each.transition), each.agents, each.tools))
    badges = [badge("warning", _("Gains")), badge("changed", _("Changes")), badge("denied", _("Loses"))]
    shown = [(badges[_rank(each.transition)], lines(_sentences(each))) for each in changes[:MAX_LINES]]
    facts = [
        [*each.agents, "", *each.tools, repr(each.users), each.transition.before.value, each.transition.after.value]
        for each in changes
    ]
    return Preview(shown, len(changes) - len(shown), changes_digest=exact_json.digest([facts, shown]).hex())


def _rank(transition: VerdictChange) -> int:
    return 0 if transition.before == Verdict.DENIED else 2 if transition.after == Verdict.DENIED else 1


def _sentences(change: AccessChange) -> Iterator[str]:
    transition, count = change.transition, len(change.tools)
    tools = some_of(change.tools)
    if count > MAX_LISTED:
        tools = _("%(count)s tools (%(names)s)") % {"count": f"{count:,}", "names": tools}
    agents = format_html("<strong>{}</strong>", some_of(change.agents))
    yield format_html(_main_clause(transition) + "{users}.", agents=agents, tools=tools, users=for_users(change.users))
    if transition.code:
        yield _cause(transition.code)
    for text, rules in ((_("From now on, {}"), transition.rules_added), (_("Until now, {}"), transition.rules_removed)):
        yield from (format_html(text, rule_text(rule)) for rule in sorted(rules, key=lambda rule: rule.name))


def _main_clause(transition: VerdictChange) -> str:
    if transition.after == Verdict.DENIED:
        return _("{agents} can no longer call {tools}")
    if transition.before == transition.after:
        return _("Other rules apply when {agents} calls {tools}")
    if transition.after == Verdict.SHADOWED:
        return _("Calls by {agents} to {tools} are recorded, but not sent")
    if transition.after == Verdict.HELD:
        return _("{agents} can call {tools} with a person's approval")
    if transition.before == Verdict.HELD:
        return _("{agents} can call {tools} without approval")
    return _("{agents} can call {tools}")


def for_users(users: Users) -> str:
    """Return the end of a sentence that says for which end users it holds."""
    ids = some_of(users.ids)
    if users.all_but and users.unnamed:
        return _(", except for %s") % ids if ids else ""
    if users.all_but:
        return _(", for every end user but %s") % ids if ids else _(", for every end user")
    if not ids:
        return _(", when it names no end user")
    named = ngettext(", for end user %s", ", for end users %s", len(users.ids)) % ids
    return _("%s, and when it names none") % named if users.unnamed else named


def _cause(code: str) -> str:
    causes = {
        "not_granted": _("No grant allows it, or one denies it."),
        "user_not_granted": _("No grant allows it to the end user, or one denies it."),
        "user_required": _("The call must name an end user who may."),
        "no_credential": _("There is no credential that can be used."),
        "agent_disabled": _("The agent is disabled."),
        "user_disabled": _("The end user is disabled."),
        "capability_disabled": _("The tool, or one that it needs, is disabled."),
        "service_disabled": _("The service is disabled."),
        "no_such_capability": _("The tool is deleted, or a draft."),
        "no_such_agent": _("The agent is deleted."),
        "denied_by_rule": _("A rule denies every such call."),
        "rule_error": _("A rule cannot be checked, which denies."),
        "risk_too_high": _("The risk score is too high."),
    }
    return causes.get(code) or _("Calls fail with %s.") % code
