"""Statistics for calls that were never made, at any time in the past."""

from datetime import timedelta

from django.db import transaction
from django.utils import timezone

from audit.models import Entry, PeriodicJob
from reach_site.jobs import MONITORING
from registry.models import Service
from routing.monitoring.checks import run_due
from routing.monitoring.statistics import count_entries

ENDINGS = {
    "success": {"status": "success"},
    "error": {"status": "failed", "summary": {"error": {"kind": "system"}}},
    "declined": {"status": "failed", "summary": {"error": {"kind": "business"}}},
    "denied": {"status": "denied", "kind": "refusal"},
}


def calls(number, ending="success", *, ago=timedelta(), **fields):
    usual = {"kind": "call", "agent": "support", "capability": "query_order", "attempts": 1, "duration_ms": 40}
    entry = Entry(**usual | {"at": timezone.now() - ago} | ENDINGS[ending] | fields)
    with transaction.atomic():
        Service.objects.filter(created_at__gte=entry.at).update(created_at=entry.at - timedelta(seconds=1))
        count_entries([entry] * number)


def run_checks():
    """All of them, due or not."""
    with transaction.atomic():
        PeriodicJob.objects.exclude(name="usage_report").delete()
        run_due(MONITORING, timezone.now())
