"""Every periodic job, in one table.

A job without a `task` runs in every server and worker. One with a `task` runs once for the whole installation:
`reach beat`, or an embedded server, sends that Celery task at each interval, and one worker takes it.
"""

import logging
from datetime import datetime, timedelta

from celery import shared_task
from django.conf import settings
from django.contrib.sessions.backends.db import SessionStore
from django.utils import timezone

from audit import statistics
from audit.alerts import outbox, prune_alerts
from audit.history import checkpoints, followers, sealing, verification
from audit.history.floods import FLUSH_SECONDS, floods
from reach_site import tuning
from reach_site.accounts.guesses import prune_guesses
from reach_site.console.api_import.uploads import prune_uploads
from reach_site.console.submissions import prune_submissions
from reach_site.scheduler import Job, run_and_log
from reach_site.store import schema_watch
from registry.credentials.token_store import prune_tokens
from registry.lifecycle.access_requests import prune_access_requests
from registry.proposals.transitions import prune_proposals
from routing.calls import receipts
from routing.calls.recovery import late_outcomes, leases, processes, sweeper, withdrawn_callers
from routing.calls.retention.files import prune_files
from routing.calls.retention.pruning import apply_retention
from routing.monitoring import checks, conditions, usage
from routing.monitoring.checks import OncePerPeriod, alert_check, run_due
from routing.resilience import health, probes, shared_state, slots
from routing.search.learning import examples, searches
from routing.search.ranking import index
from routing.workflows.schedules import runs

logger = logging.getLogger(__name__)

MINUTE, HOUR, WEEK = 60, 3600, 7 * 24 * 3600


def clean_up() -> None:
    """Delete the rows that have expired."""
    SessionStore.clear_expired()
    processes.prune()
    outbox.prune()
    prune_alerts()
    prune_proposals()
    prune_access_requests()
    prune_tokens()
    prune_uploads()
    prune_guesses()
    prune_submissions()
    searches.prune_searches()


def maintain_history() -> None:
    """Verify the next part of the history, and prune what is past its retention."""
    verification.verify_some()
    if obstacle := apply_retention("retention").entries.obstacle:
        logger.warning("Some old history entries were kept. %s", obstacle)


def monitor() -> None:
    """Bring the statistics up to date, and run the part of `MONITORING` that is due."""
    run_and_log(followers.catch_up)
    run_due(MONITORING, timezone.now())


def _weekly_report(now: datetime) -> object:
    return usage.weekly_messages(statistics.start_of(now, WEEK))


JOBS = (
    # Calls
    Job(leases.renew_leases, settings.REACH_LEASE_SECONDS / 4),
    Job(slots.renew_permits, settings.REACH_LEASE_SECONDS / 4),
    Job(sweeper.sweep, 1),
    Job(late_outcomes.store_kept_answers, 1),
    Job(withdrawn_callers.end_held_calls, withdrawn_callers.CHECK_SECONDS),
    Job(receipts.store, receipts.STORE_SECONDS),
    Job(prune_files, MINUTE, task="reach.prune_files"),
    Job(runs.tick, runs.TICK_SECONDS),
    # Services and Redis
    Job(health.sync, health.SYNC_SECONDS),
    Job(probes.probe_due, probes.TICK_SECONDS),
    Job(sweeper.watch_redis, shared_state.WATCH_SECONDS),
    # History
    Job(followers.keep_up, followers.KEEP_UP_SECONDS),
    Job(floods.flush_due, FLUSH_SECONDS),
    Job(checkpoints.keep_checkpoint, checkpoints.CHECKPOINT_SECONDS),
    Job(verification.continue_requested_check, verification.PAUSE_SECONDS),
    Job(maintain_history, 5 * MINUTE, task="reach.tend_history"),
    # Alerts
    Job(conditions.clear_alerts, conditions.CLEAR_SECONDS),
    Job(conditions.raise_missing_alerts, conditions.RAISE_SECONDS),
    Job(monitor, MINUTE, task="reach.monitor"),
    # Tool search
    Job(index.indexer.catch_up, index.TICK_SECONDS, servers_only=True),
    Job(examples.draft_examples, examples.TICK_SECONDS, task="reach.draft_examples"),
    # The process and the store
    Job(processes.report_alive, processes.REPORT_SECONDS),
    Job(schema_watch.stop_if_changed, processes.REPORT_SECONDS),
    Job(tuning.give_back_free_memory, tuning.TRIM_SECONDS),
    Job(clean_up, HOUR, task="reach.clean_up"),
)

# What `monitor` runs. These follow the calendar, and the database remembers the last period of each.
MONITORING = (
    alert_check(checks.ERROR_RATE, MINUTE, checks.error_rate),
    alert_check(checks.DENIAL_BURST, MINUTE, checks.denial_burst),
    alert_check(checks.UNUSUAL_VOLUME, 5 * MINUTE, checks.unusual_volume),
    alert_check(checks.LOW_TRAFFIC, HOUR, checks.low_traffic, clears_after=timedelta()),
    OncePerPeriod("usage_report", WEEK, _weekly_report, usage.send),
    OncePerPeriod("prune_statistics", HOUR, lambda now: now, statistics.prune),
)

# Run once more, in this order, when a server or worker stops.
AT_SHUTDOWN = (
    late_outcomes.store_kept_answers,
    receipts.store,
    floods.flush,
    sealing.seal,
    checkpoints.keep_checkpoint,
)


def _declare_task(job: Job) -> None:
    @shared_task(name=job.task)
    def run() -> None:
        run_and_log(job.run)


for _job in JOBS:
    if _job.task:
        _declare_task(_job)
