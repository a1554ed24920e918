"""The routes for machines that watch the gateway: probes, which need no key and reveal no names, and metrics."""

from django.conf import settings
from django.db import Error as DatabaseError
from django.http import HttpRequest, HttpResponse
from drf_spectacular.utils import extend_schema
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from reach_base.store.disk_space import has_disk_space
from registry.roles import sees_everything
from registry.snapshot import Snapshot, current_snapshot
from routing.api.rest import openapi
from routing.api.rest.base import JsonReply, ReachView
from routing.calls.errors import forbidden
from routing.monitoring.metrics import Metrics
from routing.policy.caller import Decision
from routing.resilience.shared_state import redis_works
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
        return current_snapshot(), "ok" if has_disk_space() else "full"
    except DatabaseError:
        return None, "down"


class MetricsView(ReachView):
    @extend_schema(
        operation_id="metrics",
        summary="Prometheus metrics, for the key of an admin or auditor",
        tags=["Probes"],
        responses={(200, "text/plain"): str, **openapi.envelopes(401, 403, 503)},
    )
    def get(self, request: HttpRequest) -> HttpResponse:
        if not sees_everything(self.authenticate_person()):
            raise forbidden(Decision(["only admins and auditors read metrics"], code="not_permitted"))
        headers = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
        return HttpResponse(generate_latest(Metrics()), content_type=CONTENT_TYPE_PLAIN_0_0_4, headers=headers)
