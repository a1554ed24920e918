"""The registry's entries and proposals, a page at a time, for a person's key."""

import time
from collections.abc import Callable
from typing import Any

from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern, path
from drf_spectacular.utils import extend_schema

from reach_base.schemas import Schema, object_schema
from reach_base.timestamps import timestamp
from registry import secrets
from registry.kinds import KINDS
from registry.kinds.base import Document, Kind
from registry.models import Capability, Credential, Person, Proposal, Service
from registry.proposals.scope import visible_proposals
from registry.proposals.stages import STAGE_OF_STATUS
from registry.roles import Role, roles_of, sees_everything
from registry.snapshot import current_snapshot
from routing.api import openapi
from routing.api.admin import list_of, not_permitted, record
from routing.api.base import JsonReply, ReachView
from routing.guard.health import HEALTHY_ABOVE
from routing.guard.monitors import monitor_of
from routing.workflows.schedules.models import Schedule
from routing.workflows.schedules.standing import standing

PAGE_SIZE = 100

_QUERY = Schema(
    object_schema(
        {
            "offset": {"type": "string", "pattern": "^[0-9]{1,9}$"},
            "limit": {"type": "string", "pattern": "^([1-9][0-9]{0,2}|1000)$"},
        }
    )
)
Rows = Callable[[Person], QuerySet[Any]]


def routes() -> list[URLPattern]:
    listings = [_route(kind.section, kind.open_to_owners, *_of_kind(kind)) for kind in KINDS.values()]
    return [*listings, _route("proposals", True, visible_proposals, _proposal)]


def _route(name: str, for_owners: bool, rows_for: Rows, describe: Callable[[Any], Document]) -> URLPattern:
    owners = ", or of an owner, who gets their teams' own" if for_owners else ""

    class ListView(ReachView):
        @extend_schema(
            operation_id=f"list_{name}",
            summary=f"List {name.replace('_', ' ')}",
            description=f"No secret is included. Needs the key of an admin or auditor{owners}.",
            tags=["Admin"],
            parameters=[openapi.OFFSET, openapi.page_size(PAGE_SIZE, 1000)],
            responses={
                200: record(**{name: list_of({"type": "object"})}, total={"type": "integer"}),
                **openapi.envelopes(400, 401, 403, 503),
            },
        )
        def get(self, request: HttpRequest) -> HttpResponse:
            person = self.authenticate_person()
            if not (sees_everything(person) or (for_owners and Role.OWNER in roles_of(person))):
                raise not_permitted(f"your roles do not let you list {name}")
            query, rows = self.query(_QUERY), rows_for(person)
            start = int(query.get("offset", 0))
            page = rows[start : start + int(query.get("limit", PAGE_SIZE))]
            return JsonReply({name: [describe(row) for row in page], "total": rows.count()})

    return path(f"v1/admin/{name}", ListView.as_view())


def _of_kind(kind: Kind[Any]) -> tuple[Rows, Callable[[Any], Document]]:
    return kind.visible_to, lambda row: kind.with_defaults(kind.document(row)) | _standing(row)


def _standing(row: Any) -> Document:
    """What is known of a row besides its manifest entry."""
    if isinstance(row, Service):
        return {"health": _health(row)}
    if isinstance(row, Schedule):
        return standing(row)
    if isinstance(row, Credential):
        return {"secret_set_at": row.secret_set_at and timestamp(row.secret_set_at), "stale": secrets.is_stale(row)}
    return {"version": row.version} if isinstance(row, Capability) else {}


def _health(row: Service) -> Document | None:
    if (service := current_snapshot().services.get(row.name)) is None:
        return None  # Deleted a moment ago.
    health, now = monitor_of(service).health, time.time()
    return {
        "healthy": health.score(now) > HEALTHY_ABOVE,
        "score": health.score(now),
        "breaker": health.breaker(now),
        "latency_ms": round(health.latency * 1000) if health.seen_at else None,
        "failure_percent": round(health.failure_rate_at(now) * 100) if health.seen_at else None,
    }


def _proposal(row: Proposal) -> Document:
    return {
        "id": row.pk,
        **{name: getattr(row, name) for name in ("label", "name", "authors")},
        "status": Proposal.Status.DECLINED if row.status == Proposal.Status.CHANGES_REQUESTED else row.status,
        "stage": STAGE_OF_STATUS.get(row.status),
        # One that was sent again keeps the last decision, for its reviewer.
        **{
            name: "" if row.status == Proposal.Status.PENDING else getattr(row, name)
            for name in ("decided_by", "reason")
        },
        "before": row.base,
        "after": row.document,
        "proposed_at": timestamp(row.proposed_at),
    }
