"""Judges what a permitted caller is asking for: let it run, hold it for approval, or deny it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from django.conf import settings

from reach_base.expressions import ExpressionError
from reach_base.files.conditions import contents_in
from reach_base.files.references import Description, with_values
from reach_base.problems import InvalidInput
from registry.manifests.kinds.rules import VARIABLES
from registry.models import Sensitivity
from registry.snapshot import CapabilityEntry, RuleEntry, Snapshot, UserEntry
from routing.policy.caller import Caller, Decision

# For each sensitivity: its points, and the level of user that it is meant for.
# With no purposes listed, even restricted data for an unknown user stays under the default thresholds.
_SENSITIVITY: dict[str, tuple[int, int]] = {
    Sensitivity.PUBLIC: (0, 1),
    Sensitivity.INTERNAL: (10, 1),
    Sensitivity.CONFIDENTIAL: (25, 2),
    Sensitivity.FINANCIAL: (25, 2),
    Sensitivity.RESTRICTED: (35, 3),
}
POINTS_PER_MISSING_LEVEL = 10
POINTS_FOR_NO_PURPOSE = 25
POINTS_FOR_WRONG_PURPOSE = 50


@dataclass(frozen=True)
class Risk:
    score: int
    explanation: str


def assess(capability: CapabilityEntry, user: UserEntry | None, purpose: str) -> Risk:
    """Score a call from 0 to 100, by the data's sensitivity, the user's level and the stated purpose."""
    purpose_fits = not capability.purposes or purpose in capability.purposes
    # A call that names no user counts as the lowest level, so that leaving the user out gains nothing.
    return _risk(capability.sensitivity, user.level if user else 1, purpose_fits, bool(purpose))


@lru_cache
def _risk(sensitivity: str, level: int, purpose_fits: bool, has_purpose: bool) -> Risk:
    points, level_needed = _SENSITIVITY[sensitivity]
    parts = {f"{sensitivity} data": points}
    if level < level_needed:
        parts[f"user level {level} of {level_needed}"] = (level_needed - level) * POINTS_PER_MISSING_LEVEL
    if not purpose_fits:
        cause = "the wrong purpose" if has_purpose else "no purpose stated"
        parts[cause] = POINTS_FOR_WRONG_PURPOSE if has_purpose else POINTS_FOR_NO_PURPOSE
    score = min(100, sum(parts.values()))
    return Risk(score, f"risk score {score} ({', '.join(f'{cause} +{value}' for cause, value in parts.items())})")


def judge(
    snapshot: Snapshot,
    caller: Caller,
    capability: CapabilityEntry,
    access: Decision,
    params: dict[str, Any] | None,
    context: Mapping[str, Any],
    files: Mapping[str, Description] | None = None,
) -> Decision:
    """Apply the risk score and the rules to a call that `access` allows.

    `params` is None if they are not known. Rules that need them are then listed in `open_rules`.
    `files` has those that the parameters refer to.
    """
    risk = assess(capability, caller.user, context.get("purpose", ""))
    if risk.score >= settings.REACH_RISK_DENY_AT:
        return Decision([risk.explanation], code="risk_too_high", risk=risk.score)
    holds = [*access.holds, *_own_holds(capability)]
    rules = snapshot.remember(capability, "rules", lambda: snapshot.rules.covering(capability))
    try:
        variables = _variables(caller, capability, params, context, files) if rules else {}
    except InvalidInput as error:
        return Decision([f"the rules could not be checked: the parameters {error}"], code="rule_error", risk=risk.score)
    open_rules = []
    for rule in rules:
        try:
            applies = rule.condition.holds(variables)
        except ExpressionError as error:
            if params is None and "params" in rule.condition.variables:
                open_rules.append(rule)
                continue
            return Decision([f"rule {rule.name} could not be checked: {error}"], code="rule_error", risk=risk.score)
        if applies and rule.denies:
            return Decision([f"denied by {_explained(rule)}"], code="denied_by_rule", risk=risk.score)
        if applies:
            holds.append(_explained(rule))
    if risk.score >= settings.REACH_RISK_APPROVE_AT:
        holds.append(risk.explanation)
    return Decision(access.reasons, access.routes, access.code, tuple(holds), risk.score, tuple(open_rules))


def judge_again(
    snapshot: Snapshot, caller: Caller, capability: CapabilityEntry, access: Decision, request: Mapping[str, Any]
) -> Decision:
    """`judge`, for the stored request of a call that has been accepted."""
    return judge(snapshot, caller, capability, access, request["params"], request["context"], request.get("files"))


def capability_variable(capability: CapabilityEntry) -> dict[str, Any]:
    """Describe a capability as a rule's condition sees it."""
    return {
        "name": capability.name,
        "action": capability.action,
        "sensitivity": capability.sensitivity,
        "tags": capability.tags,
        "label": capability.label,
        "services": [route.service for route in capability.routes],
    }


def _own_holds(capability: CapabilityEntry) -> list[str]:
    """Return the reasons for approval that the capability has by itself, with no rule."""
    if capability.requires_approval:
        return [f"{capability.name} always needs approval"]
    if capability.requires_approval is None and capability.held_by_default:
        return [f"{capability.name} {capability.held_by_default}"]
    return []


def _explained(rule: RuleEntry) -> str:
    """Name a rule in a reason. Its condition is left out, as that would tell a model how to avoid it."""
    return f"rule {rule.name}: {rule.description.rstrip('.')}" if rule.description else f"rule {rule.name}"


def _variables(
    caller: Caller,
    capability: CapabilityEntry,
    params: dict[str, Any] | None,
    context: Mapping[str, Any],
    files: Mapping[str, Description] | None,
) -> dict[str, Any]:
    user = caller.user or UserEntry("")
    variables: dict[str, Any] = {
        "context": {name: context.get(name, "") for name in VARIABLES["context"] or ()},
        "agent": {"name": caller.agent.name, "type": caller.agent.type},
        "user": {"id": user.id, "groups": list(user.groups), "level": user.level},
        "capability": capability_variable(capability),
    }
    if params is not None:
        # A default that is not sent is the service's own, and takes effect all the same.
        variables["params"] = params if capability.send_defaults else capability.with_defaults(params)
        if files:
            variables["params"] = with_values(variables["params"], contents_in(params, files))
    return variables
