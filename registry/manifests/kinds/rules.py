"""The `rules` section of a manifest, and the check that a rule's condition can be evaluated for its tools."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Any

from django.db.models import Q

from reach_base.expressions import MAX_LENGTH, Condition, ExpressionError, compiled
from reach_base.expressions.type_errors import ConditionCheck, Fault
from reach_base.problems import Problem, raise_if_any
from reach_base.schemas import closed, object_schema
from registry.manifests.kinds import base
from registry.manifests.kinds.base import NAME, BrokenRow, BulkKind, Document, all_names, no_such
from registry.manifests.kinds.workflows import declared_fields
from registry.models import Capability, Route, Rule
from registry.snapshot.flows import WORKFLOW

# What a condition can read. `routing.policy.rules` gives the values.
VARIABLES: dict[str, Collection[str] | None] = {
    "params": None,
    "context": ("user_id", "purpose", "conversation_id", "inference_id"),
    "agent": ("name", "type"),
    "user": ("id", "groups", "level"),
    "capability": ("name", "action", "sensitivity", "tags", "label", "services"),
}

NAMES_SHOWN = 10
_WRONG_TYPE = (
    'it uses a parameter as a value of another type, as when a number is compared with the text "500"; '
    "write numbers without quotes, and read text as a number with double()"
)
# The columns behind a condition's `capability`.
_COLUMNS = {name: name for name in ("name", "action", "sensitivity", "tags")} | {"label": "permission_required"}


class RuleKind(BulkKind[Rule]):
    section = "rules"
    label = "rule"
    model = Rule
    schema = object_schema(
        {
            "name": NAME,
            "description": base.DESCRIPTION,
            "capability": {"type": "string", "pattern": "^[A-Za-z0-9_*-]{1,64}$", "default": "*"},
            "when": {"type": "string", "minLength": 1, "maxLength": MAX_LENGTH},
            "effect": {"enum": Rule.Effect.values},
        },
        *("name", "when", "effect"),
    )
    columns = ("name", "description", "capability", "when", "effect")

    def check(self, document: Document) -> Iterator[Problem]:
        try:
            yield from (Problem("when", text) for text in Condition(document["when"]).mistakes(VARIABLES))
        except ExpressionError as error:
            yield Problem("when", str(error))

    def affected_by_edits(self, capabilities: Collection[str]) -> Q:
        return Q(capability__in=capabilities) | Q(capability__contains="*")

    def broken_rows(self) -> Iterator[BrokenRow]:
        """Find rules whose capability or parameters are gone. None is deleted, or a renamed tool would escape it."""
        rules = [rule for rule in self.rows() if "*" not in rule.capability]
        covered = Capability.objects.filter(name__in=self.rows().values("capability"))
        schemas = dict(covered.values_list("name", "input_schema"))
        for rule in rules:
            if (schema := schemas.get(rule.capability)) is None:
                yield BrokenRow(rule, no_such("capability", rule.capability, "capability", all_names(Capability)))
            elif (names := declared_fields(closed(schema))) is not None:
                for mistake in compiled(rule.when).mistakes(VARIABLES | {"params": names}):
                    yield BrokenRow(rule, Problem("when", mistake))

    def warnings(self) -> Iterator[str]:
        if patterns := self.rows().filter(capability__contains="*").exclude(capability="*"):
            names = all_names(Capability)
            for rule in patterns:
                if not any(fnmatchcase(name, rule.capability) for name in names):
                    yield f"rule {rule} has no effect: no capability matches {rule.capability}"


def check_conditions(written_rules: Mapping[str, str], written_tools: Collection[str]) -> list[str]:
    """Try these rules at every tool, and every rule at these tools. Returns notes on calls that would get `rule_error`.

    `written_rules` maps each name to the origin of its entry. One of those that uses a parameter as a value of another
    type is a mistake, and raises `InvalidInput`. An older rule never keeps a tool from being saved.
    """
    rules = Rule.objects.filter(when__contains="params")
    if len(written_rules) + len(written_tools) <= base.MAX_IN_VALUES:
        at_tools = Q(capability__in=written_tools) | Q(capability__contains="*") if written_tools else Q()
        rules = rules.filter(Q(name__in=list(written_rules)) | at_tools)
    notes, problems = [], []
    for rule in rules if written_rules or written_tools else ():
        only = None if rule.name in written_rules else written_tools
        check = ConditionCheck(rule.when, "params")
        faults: dict[Fault, list[str]] = defaultdict(list)
        for tool, schema in _covered(rule, only) if check.applies else ():
            if fault := check.fault(schema, {"capability": tool}):
                faults[fault].append(tool["name"])
        for fault, names in faults.items():
            more = len(names) - NAMES_SHOWN
            listed = ", ".join(names[:NAMES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")
            if only is None and not fault.field:
                text = f"cannot be checked for {listed}: {_WRONG_TYPE}"
                problems.append(Problem("when", text).under(written_rules[rule.name]))
            else:
                notes.append(f"rule {rule} cannot be checked for {listed}{_cause(fault)}")
    raise_if_any(problems)
    return notes


def _covered(rule: Rule, only: Collection[str] | None) -> Iterator[tuple[dict[str, Any], Mapping[str, Any]]]:
    """Yield each tool that the rule covers, as its condition sees it, with its input schema."""
    start, wildcard, _ = rule.capability.partition("*")
    rows = Capability.objects.filter(Q(name__startswith=start) if wildcard else Q(name=start)).order_by("name")
    if wildcard and only is not None:
        only = {name for name in only if fnmatchcase(name, rule.capability)}
        rows = rows.filter(name__in=only) if len(only) <= base.MAX_IN_VALUES else rows
    services = defaultdict(list)
    if "services" in rule.when:
        for name, service in Route.objects.filter(capability__in=rows).values_list("capability__name", "service__name"):
            services[name].append(service)
    for schema, name, *rest in rows.values_list("input_schema", *_COLUMNS.values()):
        if fnmatchcase(name, rule.capability) and (only is None or name in only):
            yield dict(zip(_COLUMNS, (name, *rest), strict=True)) | {"services": services.get(name, [WORKFLOW])}, schema


def _cause(fault: Fault) -> str:
    if not fault.field:
        return f", and denies such calls with rule_error: {_WRONG_TYPE}"
    if fault.only_if_left_out:
        return f" when a call leaves out '{fault.field}', and denies it with rule_error; test for that with has()"
    return (
        f", where there is no parameter '{fault.field}', and denies such calls with rule_error; "
        "narrow the rule's capability, or test for the parameter with has()"
    )
