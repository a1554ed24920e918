"""What the gate would say to an agent about each tool, before it has seen any parameters."""

from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

from django.utils.translation import gettext as _

from registry.compiled import CapabilityEntry, RuleEntry
from registry.compiled.lookup import Rules
from registry.models import Capability
from registry.snapshot import Snapshot
from routing.calls.targets import Stopped, with_credentials
from routing.guard.pauses import Paused, open_routes
from routing.policy.access import decide
from routing.policy.caller import Caller
from routing.policy.decision import Decision
from routing.policy.rules import judge


class Verdict(StrEnum):
    ALLOWED = "allow"
    HELD = "awaiting_approval"
    SHADOWED = "shadow"
    DENIED = "denied"


@dataclass(frozen=True)
class Ability:
    tool: CapabilityEntry
    verdict: Verdict
    reasons: list[str]
    # Those that may still stop or hold a call.
    rules: list[RuleEntry]


def before_rules(snapshot: Snapshot, caller: Caller, tool: CapabilityEntry, context: dict[str, Any]) -> Decision:
    access = decide(snapshot, caller, tool)
    return judge(replace(snapshot, rules=Rules()), caller, tool, access, {}, context) if access.routes else access


def ability(snapshot: Snapshot, caller: Caller, tool: CapabilityEntry, context: dict[str, Any]) -> Ability:
    decision = before_rules(snapshot, caller, tool, context)
    if not decision.routes:
        return Ability(tool, Verdict.DENIED, list(decision.reasons), [])
    rules = snapshot.rules.covering(tool)
    try:
        routes = open_routes(snapshot, caller.agent.name, not tool.is_read, decision.routes)
        if tool.state == Capability.State.SHADOW:
            return Ability(tool, Verdict.SHADOWED, [_("its calls are recorded, but not sent")], rules)
        with_credentials(snapshot, caller, tool, routes)
    except Paused as what:
        return Ability(tool, Verdict.DENIED, [_("paused: %(what)s") % {"what": what}], [])
    except Stopped as stop:
        return Ability(tool, Verdict.DENIED, [stop.failure.message], [])
    verdict = Verdict.HELD if decision.holds else Verdict.ALLOWED
    return Ability(tool, verdict, [*decision.holds, *decision.reasons], rules)
