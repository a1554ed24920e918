"""Puts the gate's predictions, and changes to who has access, into the words that every page uses."""

from collections.abc import Iterable, Iterator

from django.utils.html import format_html
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from reach_base import exact_json
from reach_base.pages.display import badge, lines, side_by_side
from registry.admin.base import MAX_LISTED, some_of
from registry.admin.previews import Preview
from registry.snapshot import RuleEntry, Snapshot
from routing.calls.gate.access_changes import AccessChange, Users, VerdictChange, access_changes
from routing.calls.gate.predictions import Prediction, StepPrediction, Verdict

MAX_LINES = 20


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
            yield _("step %(step)s may be denied or held, depending on %(what)s") % {
                "step": step.key,
                "what": _unknowns(step),
            }


def step_text(step: StepPrediction) -> str:
    found = step.prediction
    proviso = ""
    if step.conditional:
        proviso = _("if it is made, which depends on %s") % _unknowns(step)
    elif step.depends_on and not found.failure:
        proviso = _("its parameters depend on %s") % _unknowns(step)
    heading = side_by_side(verdict_badge(found.verdict), format_html("<code>{}</code>", found.capability), proviso)
    return lines(
        [
            heading,
            *(found.reasons if found.failure else found.holds or found.reasons),
            *map(rule_text, found.open_rules),
        ]
    )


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
    shown = [(_badge(each.transition), lines(_sentences(each))) for each in changes[:MAX_LINES]]
    facts = [
        [*each.agents, "", *each.tools, repr(each.users), each.transition.before.value, each.transition.after.value]
        for each in changes
    ]
    return Preview(shown, len(changes) - len(shown), changes_digest=exact_json.digest([facts, shown]).hex())


def _rank(transition: VerdictChange) -> int:
    return 0 if transition.before == Verdict.DENIED else 2 if transition.after == Verdict.DENIED else 1


def _badge(transition: VerdictChange) -> str:
    return badge(*[("warning", _("Gains")), ("changed", _("Changes")), ("denied", _("Loses"))][_rank(transition)])


def _sentences(change: AccessChange) -> Iterator[str]:
    transition, count = change.transition, len(change.tools)
    tools = some_of(change.tools)
    if count > MAX_LISTED:
        tools = _("%(count)s tools (%(names)s)") % {"count": f"{count:,}", "names": tools}
    agents = format_html("<strong>{}</strong>", some_of(change.agents))
    yield format_html(_main_clause(transition) + "{users}.", agents=agents, tools=tools, users=for_users(change.users))
    if transition.code:
        yield _cause(transition.code)
    yield from (format_html(_("From now on, {}"), rule_text(rule)) for rule in _by_name(transition.rules_added))
    yield from (format_html(_("Until now, {}"), rule_text(rule)) for rule in _by_name(transition.rules_removed))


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


def _by_name(rules: Iterable[RuleEntry]) -> list[RuleEntry]:
    return sorted(rules, key=lambda rule: rule.name)
