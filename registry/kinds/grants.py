import re
from collections.abc import Iterator

from reach_base.problems import Problem
from reach_base.schemas import object_schema
from registry.kinds.base import Document, Kind, Misfit, all_names, no_such
from registry.models import Action, Agent, Capability, Configured, Grant, Route, Service

_SUBJECT = re.compile(r"\*|(type:)?[A-Za-z_][A-Za-z0-9_-]{0,63}")
_RESOURCE = re.compile(r"label:[^\s*]{1,100}|[A-Za-z0-9_*-]{1,64}/[A-Za-z0-9_*-]{1,64}")


class GrantKind(Kind[Grant]):
    section = "grants"
    label = "grant"
    model = Grant
    schema = object_schema(
        {
            "subject": {"type": "string"},
            "action": {"enum": [*Action.values, "*"]},
            "resource": {"type": "string"},
            "effect": {"enum": Grant.Effect.values, "default": "allow"},
        },
        *("subject", "action", "resource"),
    )
    columns = identity = ("effect", "subject", "action", "resource")

    def check(self, document: Document) -> Iterator[Problem]:
        if not _SUBJECT.fullmatch(document["subject"]):
            yield Problem("subject", "must be an agent's name, type:<agent type> or *")
        if not _RESOURCE.fullmatch(document["resource"]):
            yield Problem("resource", "must be <service>/<capability>, where * matches any text, or label:<label>")

    def misfits(self) -> Iterator[Misfit]:
        """A grant goes with what it names, or a newcomer of the same name would inherit it."""
        agents, services, capabilities = all_names(Agent), all_names(Service), all_names(Capability)
        routes = set(Route.objects.values_list("service__name", "capability__name"))
        for grant in self.rows():
            service, _, capability = ("*/*" if _label(grant) else grant.resource).partition("/")
            # Dropping the denial of a capability that has only moved could let calls through.
            removable = grant.effect == Grant.Effect.ALLOW or capability not in capabilities
            if grant.subject != "*" and ":" not in grant.subject and grant.subject not in agents:
                yield Misfit(grant, no_such("agent", grant.subject, "subject", agents))
            elif "*" not in service and service not in services:
                yield Misfit(grant, no_such("service", service, "resource", services), removable)
            elif "*" not in capability and capability not in capabilities:
                yield Misfit(grant, no_such("capability", capability, "resource", capabilities))
            elif "*" not in service + capability and (service, capability) not in routes:
                yield Misfit(grant, Problem("resource", f"{capability} has no route to {service}"), removable)

    def warnings(self) -> Iterator[str]:
        labels = set(Capability.objects.values_list("permission_required", flat=True))
        types = set(Agent.objects.values_list("type", flat=True))
        actions = dict(Capability.objects.values_list("name", "action"))
        for grant in self.rows():
            action = actions.get(grant.resource.partition("/")[2], grant.action)
            if _label(grant) and _label(grant) not in labels:
                yield f"grant '{grant}' has no effect: no capability has that label"
            elif grant.subject.startswith("type:") and grant.subject.removeprefix("type:") not in types:
                yield f"grant '{grant}' has no effect: no agent has that type"
            elif grant.action not in ("*", action):
                yield f"grant '{grant}' has no effect: that capability's action is {action}"


def omitted_grant_notes(written: set[Configured]) -> Iterator[str]:
    """A grant has no name, so editing one adds another. Whoever narrowed it must learn that the old one stands."""
    subjects = {row.subject for row in written if isinstance(row, Grant)}
    subjects |= {row.name for row in written if isinstance(row, Agent)}
    for grant in Grant.objects.filter(from_manifest=True):
        if grant.subject in subjects and grant not in written:
            yield f"grant '{grant}' from an earlier manifest is still in force; `reach apply --prune` removes it"


def _label(grant: Grant) -> str:
    return grant.resource.removeprefix("label:") if grant.resource.startswith("label:") else ""
