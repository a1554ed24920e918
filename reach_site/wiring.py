"""Every place where a lower layer is handed a function of an upper one.

A package imports only from those below it. Where it must call upwards, it declares a typed module variable, and this
module fills it in. The one exception is `routing.calls.broker.notify_waiters`, which a server sets as it starts.
"""

from collections.abc import Iterator

from django.conf import settings

from audit import alerts
from reach_base import event_loop
from reach_base.reply_limits import limits
from reach_base.store.statements import release_connection
from registry import snapshot
from registry.manifests.kinds import KINDS
from routing.monitoring import alert_messages
from routing.workflows.models import internal_key
from routing.workflows.schedules.kind import ScheduleKind
from routing.workflows.schedules.models import schedule_keys


def wire_registry() -> None:
    """Fill in the hooks that reading and changing the registry need. Every process calls this as Django starts."""
    event_loop.release_thread = release_connection
    limits.max_values = settings.REACH_MAX_REPLY_VALUES
    limits.memory_bytes = settings.REACH_REPLY_MEMORY_BYTES
    alerts.queue_messages = alert_messages.announce
    KINDS[ScheduleKind.section] = ScheduleKind()
    snapshot.internal_keys = _internal_keys


def wire_calls() -> None:
    """Fill in the hooks that calls and the history need. Importing all this is slow, so quick commands leave it out."""
    # Any process may enqueue a call, and without our app Celery would use a default broker of its own.
    import reach_site.celery  # noqa: F401
    from approvals import voting
    from audit.alerts import delivery
    from audit.history import followers, retention
    from audit.history.search import index, results, scope
    from reach_site.console.history_choices import known_values
    from registry import pauses
    from registry.access.ownership import history_scope
    from routing.calls import broker, receipts, runs
    from routing.calls.gate import holds, predictions
    from routing.calls.history import UnfinishedCalls
    from routing.calls.recovery import sweeper, withdrawn_callers
    from routing.calls.retention.pruning import remove_calls_with_their_entries
    from routing.monitoring import statistics, telemetry
    from routing.resilience import slots
    from routing.search.learning import searches
    from routing.workflows import engine
    from routing.workflows.predictions import predict_run

    def after_erasing(entry_ids: list[int]) -> None:
        index.after_erasing(entry_ids)
        searches.forget_erased(entry_ids)

    def before_pruning(position: int) -> None:
        remove_calls_with_their_entries(position)
        index.before_pruning(position)
        searches.forget_pruned(position)

    # The names are stored, each with the position that its follower has reached.
    followers.functions = {
        index.FOLLOWER: index.add,
        "search tallies": searches.count_searches,
        "examples": searches.learn_from,
        "statistics": statistics.count_entries,
        **({"telemetry": telemetry.export_calls} if telemetry.is_wanted() else {}),
    }
    followers.for_unsound = {index.FOLLOWER: index.add_as_they_are}
    retention.after_erasing = after_erasing
    retention.before_pruning = before_pruning
    scope.scope_rule = history_scope
    scope.known_values = known_values
    results.unfinished_calls = UnfinishedCalls
    delivery.after_delivery = receipts.note_delivery

    pauses.after_resuming = sweeper.release_held_calls

    voting.before_vote = withdrawn_callers.end_before_vote
    voting.carry_out_decision = holds.carry_out_decision

    slots.resume_parked = broker.enqueue
    runs.advance_now = engine.advance
    predictions.predict_run = predict_run


def wire_console() -> None:
    """Fill in the hook that only pages need. Called when the console's URLs are loaded."""
    from reach_site.console.access.callers import preview_access
    from registry.admin import base

    base.preview_access = preview_access


def _internal_keys(agents: dict[int, snapshot.AgentEntry]) -> Iterator[snapshot.KeyEntry]:
    yield from map(internal_key, agents.values())
    yield from schedule_keys(agents)
