"""The admin routes, for a person's key: applying a manifest, refreshing the snapshot, and listing entries."""

import time
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from typing import Any

from django.db.models import QuerySet
from django.urls import URLPattern, path
from drf_spectacular.utils import OpenApiResponse, extend_schema
from rest_framework.exceptions import PermissionDenied
from rest_framework.request import Request
from rest_framework.response import Response

from reach_base.problems import InvalidInput, Problem
from reach_base.schemas import object_schema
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
from routing.api.rest.base import PersonView, permission
from routing.api.rest.openapi import COUNT, FLAG, TEXT, component, list_of, record
from routing.calls.errors import Refusal, bad_input
from routing.calls.request import malformed
from routing.resilience.health import HEALTHY_ABOVE, monitor_of
from routing.workflows.schedules.models import Schedule
from routing.workflows.schedules.status import status_of

_ENTRY = {"type": ["object", "null"]}

PAGE_SIZE = 100

Rows = Callable[[Person], QuerySet[Any]]

_MANIFEST = object_schema({"dry_run": FLAG, **{section: list_of(kind.schema) for section, kind in KINDS.items()}})
_CHANGE = {"label": TEXT, "name": TEXT, "before": _ENTRY, "after": _ENTRY}
_PROPOSAL = _CHANGE | {"id": {"type": ["integer", "null"]}, "secrets": list_of(TEXT), "fresh": FLAG}
_CHANGES = {"changes": list_of(record(_CHANGE)), "proposals": list_of(record(_PROPOSAL))}
_OUTCOME = record({"dry_run": FLAG, **_CHANGES, "notes": list_of(TEXT)})
_SNAPSHOT = record({"version": COUNT, "size": {"type": "object", "additionalProperties": COUNT}})

_MayReadSnapshot = permission(sees_everything, "only admins and auditors read the snapshot")
_MayRefresh = permission(is_admin, "only admins refresh the snapshot")


def _is_admin_or_owner(person: Person) -> bool:
    return not roles_of(person).isdisjoint((Role.ADMIN, Role.OWNER))


class ApplyView(PersonView):
    tag = "Admin"
    permission_classes = [permission(_is_admin_or_owner, "only admins and owners apply manifests")]
    query_schemas = {"dry_run": FLAG | {"description": "The same as `dry_run` in the body"}}

    @extend_schema(
        operation_id="apply_manifest",
        request={"application/json": _MANIFEST},
        responses={200: _OUTCOME, 422: component("Envelope", "The manifest is not valid. `error.fields` says where.")},
    )
    def post(self, request: Request) -> Response:
        """Apply a manifest.

        All or nothing, and harmless to repeat. Most of what an owner's key sends waits in `proposals`.
        """
        manifest = self.read_body()
        in_body = manifest.pop("dry_run", False) if isinstance(manifest, dict) else False
        if not isinstance(in_body, bool):
            raise malformed(Problem("dry_run", "must be true or false"))
        dry_run = self.read_query().get("dry_run") or in_body
        try:
            outcome = asdict(apply_changes(Author.of(self.person), list(items_of(manifest)), dry_run=dry_run))
        except NotPermitted as error:
            raise PermissionDenied(str(error), "not_permitted") from None
        except InvalidInput as error:
            failure = bad_input("invalid_manifest", "request", "Nothing was changed.", error.problems)
            raise Refusal(422, failure) from None
        del outcome["drafts"]  # Only the console saves drafts.
        if dry_run:
            outcome["proposals"] = [each | {"id": None} for each in outcome["proposals"]]
        return Response({"dry_run": dry_run, **outcome})


class SnapshotView(PersonView):
    tag = "Admin"

    def get_permissions(self) -> list[Any]:
        return [_MayRefresh() if self.request.method == "POST" else _MayReadSnapshot()]

    @extend_schema(operation_id="get_snapshot", responses=OpenApiResponse(_SNAPSHOT, "The snapshot"))
    def get(self, request: Request) -> Response:
        """The version and size of the registry as this process holds it.

        Needs the key of an admin or auditor.
        """
        return Response(_described(current_snapshot()))

    @extend_schema(operation_id="refresh_snapshot", responses=OpenApiResponse(_SNAPSHOT, "The new snapshot"))
    def post(self, request: Request) -> Response:
        """Have every process load the registry again.

        Needs an admin's key. Changes made through Agent-Reach need no refresh.
        """
        refresh_everywhere(self.person.username)
        return Response(_described(current_snapshot()))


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


def listing_routes() -> list[URLPattern]:
    """A route for each kind of manifest entry, and one for proposals."""
    own = [_listing(name, kind.open_to_owners, kind.visible_to, partial(_entry, kind)) for name, kind in KINDS.items()]
    return [*own, _listing("proposals", True, visible_proposals, _proposal)]


def _listing(name: str, for_owners: bool, rows_for: Rows, describe: Callable[[Any], Document]) -> URLPattern:
    owners = ", or of an owner, who gets their teams' own" if for_owners else ""

    def may_list(person: Person) -> bool:
        return sees_everything(person) or (for_owners and Role.OWNER in roles_of(person))

    class ListView(PersonView):
        tag = "Admin"
        permission_classes = [permission(may_list, f"your roles do not let you list {name}")]
        query_schemas = {"offset": openapi.OFFSET, "limit": openapi.page_size(PAGE_SIZE, 1000)}

        @extend_schema(
            operation_id=f"list_{name}",
            summary=f"List {name.replace('_', ' ')}",
            description=f"No secret is included. Needs the key of an admin or auditor{owners}.",
            responses={200: record({name: list_of({"type": "object"}), "total": COUNT})},
        )
        def get(self, request: Request) -> Response:
            query, rows = self.read_query(), rows_for(self.person)
            start = query.get("offset", 0)
            page = rows[start : start + query.get("limit", PAGE_SIZE)]
            return Response({name: [describe(row) for row in page], "total": rows.count()})

    return path(f"v1/admin/{name}", ListView.as_view())


def _entry(kind: Kind[Any], row: Any) -> Document:
    """A row's manifest entry, with what is known of its present state."""
    entry = kind.with_defaults(kind.document(row))
    if isinstance(row, Service):
        return entry | {"health": _health(row)}
    if isinstance(row, Schedule):
        return entry | status_of(row)
    if isinstance(row, Credential):
        set_at = row.secret_set_at and timestamp(row.secret_set_at)
        return entry | {"secret_set_at": set_at, "stale": secrets.is_stale(row)}
    return entry | {"version": row.version} if isinstance(row, Capability) else entry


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
    # A resubmitted proposal keeps its last decision for the reviewer, which the API leaves out.
    is_pending = row.status == Proposal.Status.PENDING
    return {
        "id": row.pk,
        **{name: getattr(row, name) for name in ("label", "name", "authors")},
        "status": Proposal.Status.DECLINED if row.status == Proposal.Status.CHANGES_REQUESTED else row.status,
        "stage": STAGE_OF_STATUS.get(row.status),
        **{name: "" if is_pending else getattr(row, name) for name in ("decided_by", "reason")},
        "before": row.base,
        "after": row.document,
        "proposed_at": timestamp(row.proposed_at),
    }
