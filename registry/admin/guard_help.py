"""Labels and help for the guard's fields."""

from typing import Any

from django.utils.translation import gettext_lazy as _

LABELS: dict[str, Any] = {
    "limits": _("Concurrency"),
    "retry_later_sec": _("Retry later after (s)"),
}
HELP_TEXTS: dict[str, Any] = {
    "rate_limit": _("Such as {capacity: 20, refill_per_sec: 5}: bursts of 20, then 5 a second. Blank is no limit."),
    "limits": _("How many calls may run, wait and be queued, such as {running: 100, waiting: 100, queued: 500}."),
    "health_check": _("Such as {path: /healthz, interval_sec: 30}, or {} for a database."),
    "adaptive_timeout": _("For reads: cuts a slow attempt short and retries. Such as {min_ms: 200, max_ms: 5000}."),
    "retry_later_sec": _("For background calls that have run out of retries: the delays, such as [30, 300, 1800]."),
    "fallback": _("For reads, when every route has failed: {capability: NAME} of another read, or {value: ...}."),
    "repeat_window_sec": _(
        "For writes: how long after a success an identical call over MCP is refused, unless the model asks for a "
        "repeat. Blank is 300, and 0 switches this off."
    ),
    "cost": _("A number that agents see beside the tool, in a unit of your choosing."),
}
_ROUTE_OPTIONS = {
    "priority": _("Lower is tried first. Left out, it is the route's place in the list."),
    "success_when": _('A condition on the reply, such as "result.code == 0". If false, the service has refused.'),
    "fault_when": _("A condition on the reply. If true, the service has failed, as with a 5xx."),
    "job": _(
        "For a service that answers with a job to ask after: {params: {id: job.id}, poll: {path: '/jobs/{id}'}, "
        "done_when: ...}, and optionally failed_when, interval_sec and timeout_sec."
    ),
}
ROUTE_HELP = {"properties": {name: {"description": text} for name, text in _ROUTE_OPTIONS.items()}}
