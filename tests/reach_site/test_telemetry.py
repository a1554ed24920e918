import json
from importlib import metadata

import pytest
from django.core.exceptions import ImproperlyConfigured
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from routing.monitoring import telemetry
from tests.support import cast
from tests.support.api import Api
from tests.support.http_service import Answer, run_http_service
from tests.support.programs import wait_until


def spans_at(collector):
    batches = [ExportTraceServiceRequest.FromString(request.body) for request in collector.requests]
    return [span for batch in batches for each in batch.resource_spans for span in each.scope_spans[0].spans]


def test_each_call_is_one_span_and_a_dead_collector_harms_nothing(installation):
    with run_http_service() as shop:
        installation.apply(cast.shop_manifest(shop.url))
        shop.on("POST", "/refunds", Answer(status=422))
        with run_http_service() as collector:
            collector.on("POST", "/v1/traces", Answer(body=""))
            installation.variables |= {
                "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url,
                "OTEL_EXPORTER_OTLP_HEADERS": "x-team=care",
                "OTEL_BSP_SCHEDULE_DELAY": "50",
                "REACH_LOG_FORMAT": "json",
            }
            support = Api(installation.url, installation.key("support"))
            installation.start()
            read = support.call("query_order", {"order_id": "private-order"}, trace_id="chat:7")
            support.call("refund_order", cast.REFUND, context={"user_id": "private-user"})
            wait_until(lambda: len(spans_at(collector)) == 2, what="both spans")
            good, bad = sorted(spans_at(collector), key=lambda span: span.name)
            collector.on("POST", "/v1/traces", Answer(status=503))
            assert support.call("query_order", cast.ORDER)["status"] == "success"
            wait_until(lambda: len(spans_at(collector)) > 2, what="an export that fails")
            assert support.call("query_order", cast.ORDER)["status"] == "success"
            counted = "SELECT SUM(calls) FROM audit_tally WHERE span = 0"
            wait_until(lambda: installation.rows(counted) == [(4,)], what="the statistics to go on")
            server = installation.programs["server"]
            server.stop()
    assert server.process.returncode == 0
    assert (good.name, good.kind, good.status.code) == ("execute_tool query_order", good.SPAN_KIND_INTERNAL, 0)
    assert good.trace_id.hex() == shop.requests[0].headers["traceparent"].split("-")[1]
    assert good.span_id.hex() == read["task_id"][-16:]
    assert good.end_time_unix_nano - good.start_time_unix_nano == read["meta"]["latency_ms"] * 1_000_000
    attributes = {each.key: each.value.string_value for each in bad.attributes}
    assert (attributes["gen_ai.operation.name"], attributes["gen_ai.tool.name"]) == ("execute_tool", "refund_order")
    assert attributes["error.type"] and bad.status.code == bad.status.STATUS_CODE_ERROR
    assert collector.requests[0].headers["x-team"] == "care"
    assert b"agent-reach" in collector.requests[0].body
    assert not any(b"private" in request.body for request in collector.requests)
    logged = [json.loads(line) for line in installation.logs().splitlines() if line.startswith("{")]
    assert any(line["logger"].startswith("opentelemetry") for line in logged)


def test_settings_that_cannot_work_are_refused_plainly(monkeypatch, installation):
    assert "REACH_LOG_FORMAT must be text or json" in installation.refuses("adapters", REACH_LOG_FORMAT="xml")
    assert not telemetry.is_wanted()
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "http://127.0.0.1:9")
    monkeypatch.setattr(telemetry, "version", lambda name: metadata.version(f"{name}-not-installed"))
    with pytest.raises(ImproperlyConfigured, match=r'pip install "\.\[otel\]"'):
        telemetry.is_wanted()
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
    with pytest.raises(ImproperlyConfigured, match="must be http/protobuf"):
        telemetry.is_wanted()
    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    assert not telemetry.is_wanted()
