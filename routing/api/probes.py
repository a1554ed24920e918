"""Probes for load balancers and orchestrators. They need no key and reveal no names."""

from django.conf import settings
from django.db import Error as DatabaseError
from django.http import HttpRequest, HttpResponse
from drf_spectacular.utils import extend_schema

from registry.snapshot import Snapshot, current_snapshot
from routing.api import openapi
from routing.api.base import JsonReply, ReachView
from routing.calls.room import has_room
from routing.guard.shared import redis_works
from routing.search.indexer import indexer


class HealthView(ReachView):
    @extend_schema(
        operation_id="healthz",
        summary="Whether the process is alive",
        tags=["Probes"],
        auth=openapi.NO_KEY,
        responses={200: openapi.component("Probe")},
    )
    def get(self, request: HttpRequest) -> HttpResponse:
        return JsonReply({"status": "ok"})


class ReadinessView(ReachView):
    @extend_schema(
        operation_id="readyz",
        summary="Whether the process can take calls",
        tags=["Probes"],
        auth=openapi.NO_KEY,
        responses={200: openapi.component("Probe"), 503: openapi.component("Probe")},
    )
    def get(self, request: HttpRequest) -> HttpResponse:
        (snapshot, database), broker = _database(), broker_works()
        # Without the broker, calls whose caller waits still run, so the process is worth keeping in service.
        ready = database == "ok" and (broker or settings.REACH_INLINE)
        report = {
            "status": "unavailable" if not ready else "ok" if broker else "degraded",
            "database": database,
            "broker": "ok" if broker else "down",
            "search": indexer.mode(snapshot).value,
        }
        return JsonReply(report, 200 if ready else 503)


def broker_works() -> bool:
    return not settings.REACH_CLUSTER or redis_works()


def _database() -> tuple[Snapshot | None, str]:
    try:
        return current_snapshot(), "ok" if has_room() else "full"
    except DatabaseError:
        return None, "down"
