"""The servers and workers that are running."""

from datetime import timedelta

from django.conf import settings
from django.db.models import QuerySet
from django.utils import timezone

from routing.calls.models import Process

REPORT_SECONDS = 5
# Three missed reports mean that the process is gone.
PRESUMED_DEAD_AFTER = timedelta(seconds=3 * REPORT_SECONDS)


def live_processes() -> QuerySet[Process]:
    return Process.objects.filter(seen_at__gt=timezone.now() - PRESUMED_DEAD_AFTER)


def site_url() -> str:
    """Where people reach the console. It never comes from a request, whose Host header anyone can choose."""
    if settings.REACH_PUBLIC_URL:
        return settings.REACH_PUBLIC_URL
    running = live_processes().filter(role="server").order_by("-seen_at").first()
    return running.url if running else f"http://127.0.0.1:{settings.REACH_DEFAULT_PORT}"
