"""The servers and workers that are running."""

import os
import socket
from datetime import timedelta

from django.conf import settings
from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from reach_base.store import master_keys
from routing.calls.models import Process

REPORT_SECONDS = 5
# Three missed reports mean that the process is gone.
PRESUMED_DEAD_AFTER = timedelta(seconds=3 * REPORT_SECONDS)

_this_process = Process()


def begin(role: str, url: str) -> None:
    """Describe this process for `report_alive`."""
    global _this_process
    _this_process = Process(name=f"{socket.gethostname()}:{os.getpid()}", role=role, url=url)


def report_alive() -> None:
    _this_process.seen_at, _this_process.master_key_ids = timezone.now(), [key.id for key in master_keys.load()]
    with transaction.atomic():
        _this_process.save()


def report_stopped() -> None:
    Process.objects.filter(pk=_this_process.pk).delete()


def prune() -> None:
    """Forget the processes that were killed, and so never reported that they had stopped."""
    Process.objects.filter(seen_at__lt=timezone.now() - timedelta(days=1)).delete()


def live_processes() -> QuerySet[Process]:
    return Process.objects.filter(seen_at__gt=timezone.now() - PRESUMED_DEAD_AFTER)


def site_url() -> str:
    """Where people reach the console. It never comes from a request, whose Host header anyone can choose."""
    if settings.REACH_PUBLIC_URL:
        return settings.REACH_PUBLIC_URL
    running = live_processes().filter(role="server").order_by("-seen_at").first()
    return running.url if running else f"http://127.0.0.1:{settings.REACH_DEFAULT_PORT}"
