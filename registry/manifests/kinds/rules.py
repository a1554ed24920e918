from collections.abc import Collection, Iterator
from fnmatch import fnmatchcase

from django.db.models import Q

from reach_base.expressions.conditions import MAX_LENGTH, Condition, ConditionError, compiled
from reach_base.problems import Problem
from reach_base.schemas import closed, declared_names, object_schema
from registry.manifests.kinds.base import DESCRIPTION, NAME, Document, Kind, Misfit, all_names, no_such
from registry.models import Capability, Rule

# What a condition can read. `routing.policy.rules` gives the values.
VARIABLES: dict[str, Collection[str] | None] = {
    "params": None,
    "context": ("user_id", "purpose", "conversation_id", "inference_id"),
    "agent": ("name", "type"),
    "user": ("id", "groups", "level"),
    "capability": ("name", "action", "sensitivity", "tags", "label", "services"),
}


class RuleKind(Kind[Rule]):
    section = "rules"
    label = "rule"
    model = Rule
    schema = object_schema(
        {
            "name": NAME,
            "description": DESCRIPTION,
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
        except ConditionError as error:
            yield Problem("when", str(error))

    def bearing_on(self, capabilities: Collection[str]) -> Q:
        return Q(capability__in=capabilities) | Q(capability__contains="*")

    def misfits(self) -> Iterator[Misfit]:
        """A rule is never dropped for you: a capability that is renamed would otherwise lose its limits."""
        rules = [rule for rule in self.rows() if "*" not in rule.capability]
        guarded = Capability.objects.filter(name__in=self.rows().values("capability"))
        schemas = dict(guarded.values_list("name", "input_schema"))
        for rule in rules:
            if (schema := schemas.get(rule.capability)) is None:
                yield Misfit(rule, no_such("capability", rule.capability, "capability", all_names(Capability)), False)
            elif _takes_only_declared(schema):
                for mistake in compiled(rule.when).mistakes(VARIABLES | {"params": declared_names(schema)}):
                    yield Misfit(rule, Problem("when", mistake), removable=False)

    def warnings(self) -> Iterator[str]:
        if patterns := self.rows().filter(capability__contains="*").exclude(capability="*"):
            names = all_names(Capability)
            for rule in patterns:
                if not any(fnmatchcase(name, rule.capability) for name in names):
                    yield f"rule {rule} has no effect: no capability matches {rule.capability}"


def _takes_only_declared(schema: Document) -> bool:
    limits = closed(schema)
    return False in (limits.get("additionalProperties"), limits.get("unevaluatedProperties"))
