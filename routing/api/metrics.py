from django.http import HttpRequest, HttpResponse
from drf_spectacular.utils import extend_schema
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from registry.roles import sees_everything
from routing.api import openapi
from routing.api.base import ReachView
from routing.calls.failures import forbidden
from routing.monitoring.metrics import Metrics
from routing.policy.decision import Decision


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
