import re
from collections.abc import Iterable, Iterator, Sequence

from reach_base.problems import Problem
from reach_base.schemas import object_schema
from registry.compiled.flows import WORKFLOW
from registry.kinds.base import Document, Kind, Misfit, all_names, no_such
from registry.models import Action, Agent, Capability, Configured, EndUser, Grant, Route, Service

SUBJECT = re.compile(r"\*|(type:)?[A-Za-z_][A-Za-z0-9_-]{0,63}|group:.{1,64}|user:.{1,200}")
SUBJECT_FORMS = "must be an agent's name, type:<agent type>, *, user:<user id> or group:<group>"
# No end user can be in this group.
NOBODY = "group:nobody"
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
        if not SUBJECT.fullmatch(document["subject"]):
            yield Problem("subject", SUBJECT_FORMS)
        if not _RESOURCE.fullmatch(document["resource"]):
            yield Problem("resource", "must be <service>/<capability>, where * matches any text, or label:<label>")

    def replacements(self, deleted: Sequence[Document]) -> Iterator[Document]:
        """Without its last user grant a tool would be open to every user, so a revocation would widen access."""
        rows = [Grant(**document) for document in deleted if document["subject"] != NOBODY]
        revoked = {(row.action, row.resource) for row in rows if row.is_for_users and row.effect == "allow"}
        if revoked:
            revoked -= {(row.action, row.resource) for row in self.rows().filter(effect="allow") if row.is_for_users}
            closing = [Grant(subject=NOBODY, action=action, resource=resource) for action, resource in sorted(revoked)]
            pointless = [misfit.row for misfit in _misfits(closing)]
            yield from (self.document(row) for row in closing if row not in pointless)

    def misfits(self) -> Iterator[Misfit]:
        """A grant goes with what it names, or a newcomer of the same name would inherit it."""
        return _misfits(self.rows())

    def warnings(self) -> Iterator[str]:
        labels = set(Capability.objects.values_list("permission_required", flat=True))
        types = set(Agent.objects.values_list("type", flat=True))
        groups = {group for groups in EndUser.objects.values_list("groups", flat=True).distinct() for group in groups}
        actions = dict(Capability.objects.values_list("name", "action"))
        for grant in self.rows():
            action = actions.get(grant.resource.partition("/")[2], grant.action)
            if grant.subject == NOBODY:
                yield f"grant '{grant}' keeps that closed to end users without a grant; delete it to open it to all"
            elif grant.subject.startswith("group:") and grant.subject.removeprefix("group:") not in groups:
                yield f"grant '{grant}' names a group that no end user is in"
            elif _label(grant) and _label(grant) not in labels:
                yield f"grant '{grant}' has no effect: no capability has that label"
            elif grant.subject.startswith("type:") and grant.subject.removeprefix("type:") not in types:
                yield f"grant '{grant}' has no effect: no agent has that type"
            elif grant.action not in ("*", action):
                yield f"grant '{grant}' has no effect: that capability's action is {action}"


def _misfits(grants: Iterable[Grant]) -> Iterator[Misfit]:
    agents, services, capabilities = all_names(Agent), all_names(Service) | {WORKFLOW}, all_names(Capability)
    routes = set(Route.objects.values_list("service__name", "capability__name"))
    routes |= {(WORKFLOW, name) for name in Capability.objects.exclude(steps=None).values_list("name", flat=True)}
    for grant in grants:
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


def omitted_grant_notes(written: set[Configured]) -> Iterator[str]:
    """A grant has no name, so editing one adds another. Whoever narrowed it must learn that the old one stands."""
    subjects = {row.subject for row in written if isinstance(row, Grant)}
    subjects |= {row.name for row in written if isinstance(row, Agent)}
    for grant in Grant.objects.filter(from_manifest=True):
        if grant.subject in subjects and grant not in written:
            yield f"grant '{grant}' from an earlier manifest is still in force; `reach apply --prune` removes it"


def _label(grant: Grant) -> str:
    return grant.resource.removeprefix("label:") if grant.resource.startswith("label:") else ""
