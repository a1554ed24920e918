"""Applying a manifest and refreshing the snapshot, for a person's key."""

from dataclasses import asdict
from typing import Any

from django.http import HttpRequest, HttpResponse
from drf_spectacular.utils import OpenApiParameter, OpenApiResponse, extend_schema

from reach_base.problems import InvalidInput, Problem
from reach_base.schemas import Schema, object_schema
from registry.author import Author, NotPermitted
from registry.changes import apply_changes
from registry.kinds import KINDS
from registry.manifests import items_of
from registry.roles import Role, is_admin, roles_of, sees_everything
from registry.snapshot import Snapshot, current_snapshot, refresh_everywhere
from routing.api import openapi
from routing.api.base import JsonReply, ReachView
from routing.calls.failures import Refusal, bad_input, forbidden
from routing.calls.request import malformed
from routing.policy.decision import Decision

_APPLY_QUERY = Schema(object_schema({"dry_run": {"enum": ["true", "false"]}}))
_TEXT, _FLAG, _COUNT = {"type": "string"}, {"type": "boolean"}, {"type": "integer"}
_ENTRY = {"type": ["object", "null"]}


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
