"""The admin routes, for a person's key: applying a manifest, refreshing the snapshot, and listing entries."""

import time
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern, path
from drf_spectacular.utils import OpenApiParameter, OpenApiResponse, extend_schema

from reach_base.problems import InvalidInput, Problem
from reach_base.schemas import Schema, object_schema
from reach_base.times import timestamp
from registry.changes import apply_changes
from registry.credentials import secrets
from registry.lifecycle.stages import STAGE_OF_STATUS
from registry.manifests.files import items_of
from registry.manifests.kinds import KINDS
from registry.manifests.kinds.base import Document, Kind
from registry.models import Capability, Credential, Person, Proposal, Service
from registry.proposals.scope import visible_proposals
from registry.roles import Author, NotPermitted, Role, is_admin, roles_of, sees_everything
from registry.snapshot import Snapshot, current_snapshot, refresh_everywhere
from routing.api.rest import openapi
from routing.api.rest.base import JsonReply, ReachView
from routing.calls.errors import Refusal, bad_input, forbidden
from routing.calls.request import malformed
from routing.policy.caller import Decision
from routing.resilience.health import HEALTHY_ABOVE
from routing.resilience.monitors import monitor_of
from routing.workflows.schedules.models import Schedule
from routing.workflows.schedules.status import status_of

_APPLY_QUERY = Schema(object_schema({"dry_run": {"enum": ["true", "false"]}}))
_TEXT, _FLAG, _COUNT = {"type": "string"}, {"type": "boolean"}, {"type": "integer"}
_ENTRY = {"type": ["object", "null"]}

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


def record(**properties: Any) -> dict[str, Any]:
    return {"type": "object", "required": list(properties), "properties": properties}


def list_of(item: dict[str, Any]) -> dict[str, Any]:
    return {"type": "array", "items": item}


def not_permitted(reason: str) -> Refusal:
    return forbidden(Decision([reason], code="not_permitted"))


_MANIFEST = object_schema({"dry_run": _FLAG, **{section: list_of(kind.schema) for section, kind in KINDS.items()}})
_CHANGE = {"label": _TEXT, "name": _TEXT, "before": _ENTRY, "after": _ENTRY}
_OUTCOME = record(
    dry_run=_FLAG,
    changes=list_of(record(**_CHANGE)),
    proposals=list_of(record(**_CHANGE, id={"type": ["integer", "null"]}, secrets=list_of(_TEXT), fresh=_FLAG)),
    notes=list_of(_TEXT),
)
_SNAPSHOT = record(version=_COUNT, size={"type": "object", "additionalProperties": _COUNT})


class ApplyView(ReachView):
    @extend_schema(
        operation_id="apply_manifest",
        summary="Apply a manifest",
        description="All or nothing, and harmless to repeat. Most of what an owner's key sends waits in `proposals`.",
        tags=["Admin"],
        parameters=[OpenApiParameter("dry_run", bool, description="The same as `dry_run` in the body")],
        request={"application/json": _MANIFEST},
        responses={
            200: _OUTCOME,
            **openapi.envelopes(400, 401, 403, 413, 503),
            422: openapi.component("Envelope", "The manifest is not valid. `error.fields` says where."),
        },
    )
    def post(self, request: HttpRequest) -> HttpResponse:
        person = self.authenticate_person()
        if roles_of(person).isdisjoint((Role.ADMIN, Role.OWNER)):
            raise not_permitted("only admins and owners apply manifests")
        manifest = self.json_body()
        in_body = manifest.pop("dry_run", False) if isinstance(manifest, dict) else False
        if not isinstance(in_body, bool):
            raise malformed(Problem("dry_run", "must be true or false"))
        dry_run = self.query(_APPLY_QUERY).get("dry_run") == "true" or in_body
        try:
            outcome = asdict(apply_changes(Author.of(person), list(items_of(manifest)), dry_run=dry_run))
        except NotPermitted as error:
            raise not_permitted(str(error)) from None
        except InvalidInput as error:
            raise Refusal(
                422, bad_input("invalid_manifest", "request", "Nothing was changed.", error.problems)
            ) from None
        del outcome["drafts"]  # An entry that comes this way is always sent.
        if dry_run:
            outcome["proposals"] = [each | {"id": None} for each in outcome["proposals"]]
        return JsonReply({"dry_run": dry_run, **outcome})


class SnapshotView(ReachView):
    @extend_schema(
        operation_id="get_snapshot",
        summary="The version and size of the registry as this process holds it",
        description="Needs the key of an admin or auditor.",
        tags=["Admin"],
        responses={200: OpenApiResponse(_SNAPSHOT, "The snapshot"), **openapi.envelopes(401, 403, 503)},
    )
    def get(self, request: HttpRequest) -> HttpResponse:
        if not sees_everything(self.authenticate_person()):
            raise not_permitted("only admins and auditors read the snapshot")
        return JsonReply(_described(current_snapshot()))

    @extend_schema(
        operation_id="refresh_snapshot",
        summary="Have every process load the registry again",
        description="Needs an admin's key. Changes made through Agent-Reach need no refresh.",
        tags=["Admin"],
        request=None,
        responses={200: OpenApiResponse(_SNAPSHOT, "The new snapshot"), **openapi.envelopes(401, 403, 503)},
    )
    def post(self, request: HttpRequest) -> HttpResponse:
        if not is_admin(person := self.authenticate_person()):
            raise not_permitted("only admins refresh the snapshot")
        refresh_everywhere(person.username)
        return JsonReply(_described(current_snapshot()))


def _described(snapshot: Snapshot) -> dict[str, Any]:
    size = {
        "services": len(snapshot.services),
        "credentials": sum(len(service.credentials) for service in snapshot.services.values()),
        "capabilities": len(snapshot.capabilities),
        "agents": len(snapshot.agents),
        "keys": len(snapshot.keys_by_id),
        "end_users": len(snapshot.users),
        "grants": sum(map(len, snapshot.grants_by_subject.values())),
        "rules": len(snapshot.rules),
    }
    return {"version": snapshot.version, "size": size}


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
        return status_of(row)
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
