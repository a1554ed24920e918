"""Puts into words who gains or loses access by a change."""

from collections.abc import Iterable, Iterator

from django.utils.html import format_html
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from reach_base import exact_json
from reach_base.pages.display import badge, lines
from reach_site.console.agents.verdicts import rule_text
from registry.admin.diffs import MAX_LISTED, some_of
from registry.admin.previews import Preview
from registry.snapshot import RuleEntry, Snapshot
from routing.calls.access_changes import AccessChange, Transition, Users, access_changes
from routing.calls.gate.predictions import Verdict

MAX_LINES = 20


def preview_access(before: Snapshot, after: Snapshot) -> Preview:
    # Gains first, since those are the ones that nobody will report.
    changes = sorted(access_changes(before, after), key=lambda each: (_rank(each.transition), each.agents, each.tools))
    shown = [(_badge(each.transition), lines(_sentences(each))) for each in changes[:MAX_LINES]]
    facts = [
        [*each.agents, "", *each.tools, repr(each.users), each.transition.before.value, each.transition.after.value]
        for each in changes
    ]
    return Preview(shown, len(changes) - len(shown), changes_digest=exact_json.digest([facts, shown]).hex())


def _rank(transition: Transition) -> int:
    return 0 if transition.before == Verdict.DENIED else 2 if transition.after == Verdict.DENIED else 1


def _badge(transition: Transition) -> str:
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


def _main_clause(transition: Transition) -> str:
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
