"""The emergency stop: pauses and resumes an agent, a service or all writes."""

from collections.abc import Callable

from audit.history.entries import record_change
from reach_base.problems import InvalidInput, Problem
from reach_base.wiring import not_wired
from registry.manifests.kinds.base import named
from registry.models import Agent, Pause, Service
from registry.roles import Author
from registry.version import changing_registry

MAX_REASON_LENGTH = 500

# Runs in the transaction that lifts a pause. Set in `reach_site.wiring`.
after_resuming: Callable[[], None] = not_wired


def pause(author: Author, scope: str, name: str = "", reason: str = "") -> bool:
    """Pause what `scope` and `name` say. Returns False if it was paused already."""
    author.require_admin()
    if len(reason) > MAX_REASON_LENGTH:
        raise InvalidInput(Problem("reason", f"must be at most {MAX_REASON_LENGTH} characters long"))
    with changing_registry():
        if scope != Pause.Scope.WRITES:
            named(Agent if scope == Pause.Scope.AGENT else Service, name, "")
        details = {"reason": reason, "paused_by": author.name}
        row, created = Pause.objects.get_or_create(scope=scope, name=name, defaults=details)
        if created:
            record_change(author.name, f"pause of {row}", None, {"reason": reason})
    return created


def resume(author: Author, scope: str, name: str = "") -> bool:
    """Lift a pause. Returns False if there was none."""
    author.require_admin()
    with changing_registry():
        if row := Pause.objects.filter(scope=scope, name=name).first():
            record_change(author.name, f"pause of {row}", {"reason": row.reason}, None)
            row.delete()
            after_resuming()
    return row is not None
