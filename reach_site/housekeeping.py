"""Periodic clean-up, which beat schedules."""

import logging
from datetime import timedelta

from celery import shared_task
from django.contrib.sessions.backends.db import SessionStore
from django.utils import timezone

from audit.alerts import outbox, prune_alerts
from audit.history import verification
from reach_base.store.statements import release_connection
from reach_site.console.api_import.uploads import prune_uploads
from reach_site.console.submissions import prune_submissions
from registry.accounts.throttle import prune_guesses
from registry.credentials.token_store import prune_tokens
from registry.lifecycle.access_requests import prune_access_requests
from registry.proposals.transitions import prune_proposals
from routing.calls.models import Process
from routing.calls.retention.pruning import apply_retention
from routing.search.learning import prune_searches

logger = logging.getLogger(__name__)

HISTORY_SECONDS = 300


@shared_task(name="reach.clean_up")
def clean_up() -> None:
    try:
        SessionStore.clear_expired()
        Process.objects.filter(seen_at__lt=timezone.now() - timedelta(days=1)).delete()
        outbox.prune()
        prune_alerts()
        prune_proposals()
        prune_access_requests()
        prune_tokens()
        prune_uploads()
        prune_guesses()
        prune_submissions()
        prune_searches()
    finally:
        release_connection()


@shared_task(name="reach.tend_history")
def tend_history() -> None:
    try:
        verification.verify_some()
        if obstacle := apply_retention("retention").entries.obstacle:
            logger.warning("Some old history entries were kept. %s", obstacle)
    finally:
        release_connection()
