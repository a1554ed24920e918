"""The key by which a service knows a repeat of an `idempotent` write.

Models retry with new ids. The duplicate guard refuses that for other writes. An idempotent one is let through, and
is sent with the key of the identical call that is still open, or a service that goes by that key would act twice.
"""

from typing import Any

from django.db.models import Q

from routing.calls.models import Call
from routing.calls.states import Status


def inheritance(call: Call) -> dict[str, Any]:
    """The columns that it takes from identical writes that are unfinished, or unknown and unresolved."""
    identical = Call.objects.filter(fingerprint=call.fingerprint, duplicate_guard__isnull=False)
    if call.run_id:
        identical = identical.exclude(run_id=call.run_id)
    if (latest := identical.only("upstream_key").order_by("-created_at").first()) is None:
        return {}
    # Another route's service has never seen the key.
    left = identical.filter(Q(sending_mark__gt=0) | Q(pinned=True), definition=call.definition)
    route = left.filter(route__in=call.request["routes"]).order_by("-created_at").values("route", "service").first()
    inherited = {"upstream_key": latest.idempotency_key, "duplicate_guard": call.task_id}
    return {**inherited, **route, "pinned": True} if route else inherited


def retire_key(succeeded: Call) -> None:
    """The write is known to be done. A later one is meant anew, and the service would drop it under this key."""
    key = succeeded.idempotency_key
    in_doubt = Call.objects.filter(fingerprint=succeeded.fingerprint, duplicate_guard__isnull=False)
    in_doubt.filter(Q(task_id=key) | Q(upstream_key=key), status=Status.UNKNOWN).update(duplicate_guard=None)
