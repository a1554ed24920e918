"""The `grants` section of a manifest."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence

from django.db.models import Q, QuerySet

from reach_base.problems import Problem
from reach_base.schemas import object_schema
from registry.manifests.kinds.base import MAX_IN_VALUES, BrokenRow, BulkKind, Document, all_names, no_such
from registry.models import Action, Agent, Capability, Configured, EndUser, Grant, Service
from registry.snapshot.flows import WORKFLOW

SUBJECT = re.compile(r"\*|(type:)?[A-Za-z_][A-Za-z0-9_-]{0,63}|group:.{1,64}|user:.{1,200}")
SUBJECT_FORMS = "must be an agent's name, type:<agent type>, *, user:<user id> or group:<group>"
# No end user can be in this group.
NOBODY = "group:nobody"
_RESOURCE = re.compile(r"label:[^\s*]{1,100}|[A-Za-z0-9_*-]{1,64}/[A-Za-z0-9_*-]{1,64}")


class GrantKind(BulkKind[Grant]):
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
        """Replace a tool's last user grant with one to nobody, since without any it would be open to every user."""
        rows = [Grant(**document) for document in deleted if document["subject"] != NOBODY]
        revoked = {(row.action, row.resource) for row in rows if row.is_for_users and row.effect == "allow"}
        if revoked:
            revoked -= {(row.action, row.resource) for row in self.rows().filter(effect="allow") if row.is_for_users}
            closing = [Grant(subject=NOBODY, action=action, resource=resource) for action, resource in sorted(revoked)]
            pointless = [broken.row for broken in _broken_grants(closing)]
            yield from (self.document(row) for row in closing if row not in pointless)

    def affected_by_edits(self, capabilities: Collection[str]) -> Q:
        naming = (Q(resource__endswith=f"/{name}") for name in capabilities)
        return Q(Q(resource__startswith="label:"), *naming, _connector=Q.OR)

    def broken_rows(self) -> Iterator[BrokenRow]:
        """Find grants that name something missing. They are deleted, or a new thing of that name would inherit them."""
        return _broken_grants(list(self.rows()))

    def warnings(self) -> Iterator[str]:
        grants = list(self.rows())
        labelled = _capabilities_with("permission_required", map(_label, grants))
        labels = set(labelled.values_list("permission_required", flat=True))
        types = set(Agent.objects.values_list("type", flat=True))
        groups = {group for groups in EndUser.objects.values_list("groups", flat=True).distinct() for group in groups}
        actions = dict(_capabilities_with("name", map(_capability, grants)).values_list("name", "action"))
        for grant in grants:
            action = actions.get(_capability(grant), grant.action)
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


def _broken_grants(grants: list[Grant]) -> Iterator[BrokenRow]:
    agents, services = all_names(Agent), all_names(Service) | {WORKFLOW}
    named = _capabilities_with("name", map(_capability, grants))
    # Only a workflow has no route.
    routes = {(service or WORKFLOW, name) for service, name in named.values_list("routes__service__name", "name")}
    capabilities = {name for _, name in routes}
    for grant in grants:
        service, _, capability = ("*/*" if _label(grant) else grant.resource).partition("/")
        # Dropping the denial of a capability that has only moved could let calls through.
        removable = grant.effect == Grant.Effect.ALLOW or capability not in capabilities
        if grant.subject != "*" and ":" not in grant.subject and grant.subject not in agents:
            yield BrokenRow(grant, no_such("agent", grant.subject, "subject", agents), removable=True)
        elif "*" not in service and service not in services:
            yield BrokenRow(grant, no_such("service", service, "resource", services), removable)
        elif "*" not in capability and capability not in capabilities:
            yield BrokenRow(grant, no_such("capability", capability, "resource", all_names(Capability)), removable=True)
        elif "*" not in service + capability and (service, capability) not in routes:
            yield BrokenRow(grant, Problem("resource", f"{capability} has no route to {service}"), removable)


def omitted_grant_notes(written: set[Configured]) -> Iterator[str]:
    """Name older grants that a manifest leaves in force. A grant has no name, so narrowing one only adds another."""
    subjects = {row.subject for row in written if isinstance(row, Grant)}
    subjects |= {row.name for row in written if isinstance(row, Agent)}
    for grant in Grant.objects.filter(from_manifest=True) if subjects else ():
        if grant.subject in subjects and grant not in written:
            yield f"grant '{grant}' from an earlier manifest is still in force; `reach apply --prune` removes it"


def _capabilities_with(column: str, values: Iterable[str]) -> QuerySet[Capability]:
    """Select at least the capabilities with these values, without reading thousands of others under the lock."""
    wanted, rows = set(values) - {""}, Capability.objects.order_by()
    return rows.filter(**{f"{column}__in": wanted}) if len(wanted) <= MAX_IN_VALUES else rows


def _capability(grant: Grant) -> str:
    return grant.resource.partition("/")[2]


def _label(grant: Grant) -> str:
    return grant.resource.removeprefix("label:") if grant.resource.startswith("label:") else ""
