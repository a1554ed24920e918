"""Decides whether calls are exported as OpenTelemetry spans. It works without the `otel` extra."""

import os
from datetime import timedelta
from importlib.metadata import PackageNotFoundError, version

from django.core.exceptions import ImproperlyConfigured
from django.db import transaction
from django.utils import timezone

from audit.models import Entry
from registry.adapters.errors import install_hint

# Switching the export on must not replay the whole history.
OLDEST = timedelta(hours=1)


def is_wanted() -> bool:
    """Whether the OTEL_ variables ask for spans. Raises if they ask for something that cannot be done."""
    switched_off = _variable("SDK_DISABLED") == "true" or _variable("TRACES_EXPORTER") == "none"
    if switched_off or not _exporter_setting("ENDPOINT"):
        return False
    if (protocol := _exporter_setting("PROTOCOL")) not in ("", "http/protobuf"):
        raise ImproperlyConfigured(f"OTEL_EXPORTER_OTLP_PROTOCOL must be http/protobuf, not '{protocol}'.")
    try:
        version("opentelemetry-exporter-otlp-proto-http")
    except PackageNotFoundError:
        problem = f"OTEL_EXPORTER_OTLP_ENDPOINT is set, but the export {install_hint('otel')}."
        raise ImproperlyConfigured(problem) from None
    return True


def export_calls(entries: list[Entry]) -> None:
    """Send a span for each recent call in a batch of sealed entries, once the batch is committed."""
    from routing.monitoring import spans

    since = timezone.now() - OLDEST
    if calls := [entry for entry in entries if entry.kind == Entry.Kind.CALL and entry.at > since]:
        transaction.on_commit(lambda: spans.export(calls), robust=True)


def _exporter_setting(name: str) -> str:
    return _variable(f"EXPORTER_OTLP_TRACES_{name}") or _variable(f"EXPORTER_OTLP_{name}")


def _variable(name: str) -> str:
    return os.environ.get(f"OTEL_{name}", "").strip().lower()
