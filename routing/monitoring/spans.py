"""One `execute_tool` span for each call, sent from a bounded queue on the SDK's own thread."""

import atexit
import threading
from contextvars import ContextVar
from functools import cache

from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.trace import StatusCode, Tracer

from audit.models import Entry
from reach_base import __version__
from routing.calls.request import w3c_trace_id
from routing.calls.states import Status

# The SDK would keep a stopping process waiting for a dead collector.
FLUSH_SECONDS = 2

_call: ContextVar[Entry] = ContextVar("call")


class _IdsOfCall(IdGenerator):
    """Gives a span the ids that the service got in `traceparent`, so that the service's spans hang below it."""

    def generate_trace_id(self) -> int:
        return int(w3c_trace_id(_call.get().trace_id), 16)

    def generate_span_id(self) -> int:
        return int(_call.get().task_id[-16:], 16)


def export(calls: list[Entry]) -> None:
    for call in calls:
        _call.set(call)
        end = round(call.at.timestamp() * 1e6) * 1000
        start = end - (call.duration_ms or 0) * 1_000_000
        name = f"execute_tool {call.capability}"
        span = _tracer().start_span(name, Context(), attributes=_attributes(call), start_time=start)
        if call.status not in (Status.SUCCESS, Status.SHADOWED):
            span.set_attribute("error.type", call.code or call.status)
            span.set_status(StatusCode.ERROR)
        span.end(end)


def _attributes(call: Entry) -> dict[str, str | int]:
    return {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": call.capability,
        "gen_ai.tool.call.id": call.task_id,
        "gen_ai.tool.type": "extension",
        "gen_ai.agent.name": call.agent,
        "reach.trace_id": call.trace_id,
        "reach.service": call.service,
        "reach.status": call.status,
        "reach.attempts": call.attempts,
    }


@cache
def _tracer() -> Tracer:
    ours = Resource.create({"service.name": "agent-reach", "service.version": __version__})
    resource = ours.merge(OTELResourceDetector().detect())
    provider = TracerProvider(resource=resource, id_generator=_IdsOfCall(), shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    _flush_at_exit(provider)
    return provider.get_tracer("agent-reach", __version__)


def _flush_at_exit(provider: TracerProvider) -> None:
    exiting = threading.Event()

    def flush() -> None:
        exiting.wait()
        provider.shutdown()

    def wait_for_flush() -> None:
        exiting.set()
        thread.join(FLUSH_SECONDS)

    # Started now, because Python starts no threads while it exits.
    thread = threading.Thread(target=flush, daemon=True)
    thread.start()
    atexit.register(wait_for_flush)
