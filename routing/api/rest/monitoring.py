"""The routes for machines that watch the gateway: probes, which need no key and reveal no names, and metrics."""

from django.conf import settings
from django.db import Error as DatabaseError
from django.http import HttpResponse
from drf_spectacular.utils import extend_schema
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from rest_framework.request import Request
from rest_framework.response import Response

from reach_base.store.disk_space import has_disk_space
from registry.roles import sees_everything
from registry.snapshot import Snapshot, current_snapshot
from routing.api.rest.base import PersonView, ReachView, permission
from routing.api.rest.openapi import component
from routing.monitoring.metrics import Metrics
from routing.resilience.shared_state import redis_works
from routing.search.ranking.index import indexer


class HealthView(ReachView):
    tag = "Probes"

    @extend_schema(operation_id="healthz", responses=component("Probe"))
    def get(self, request: Request) -> Response:
        """Whether the process is alive."""
        return Response({"status": "ok"})


class ReadinessView(ReachView):
    tag = "Probes"

    @extend_schema(operation_id="readyz", responses=dict.fromkeys((200, 503), component("Probe")))
    def get(self, request: Request) -> Response:
        """Whether the process can take calls."""
        (snapshot, database), broker = _database(), broker_works()
        # Without the broker, calls whose caller waits still run, so the process is worth keeping in service.
        ready = database == "ok" and (broker or settings.REACH_INLINE)
        report = {
            "status": "unavailable" if not ready else "ok" if broker else "degraded",
            "database": database,
            "broker": "ok" if broker else "down",
            "search": indexer.mode(snapshot).value,
        }
        return Response(report, 200 if ready else 503)


def broker_works() -> bool:
    return not settings.REACH_CLUSTER or redis_works()


def _database() -> tuple[Snapshot | None, str]:
    """The snapshot, if it can be read, and the database's state in a word."""
    try:
        return current_snapshot(), "ok" if has_disk_space() else "full"
    except DatabaseError:
        return None, "down"


class MetricsView(PersonView):
    tag = "Probes"
    permission_classes = [permission(sees_everything, "only admins and auditors read metrics")]

    @extend_schema(operation_id="metrics", responses={(200, "text/plain"): str})
    def get(self, request: Request) -> HttpResponse:
        """Prometheus metrics, for the key of an admin or auditor."""
        return HttpResponse(generate_latest(Metrics()), content_type=CONTENT_TYPE_PLAIN_0_0_4)
