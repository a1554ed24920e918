"""The gate's predictions, in the words that every page uses for them."""

from collections.abc import Iterator

from django.utils.html import format_html
from django.utils.translation import gettext as _

from reach_base.pages.display import badge, lines, side_by_side
from registry.snapshot import RuleEntry
from routing.calls.gate.predictions import Prediction, StepPrediction, Verdict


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
    """Why it has its verdict, and what could still change that."""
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
