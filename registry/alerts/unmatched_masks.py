"""Tells a tool's owners of a mask that has never found its field, which may be going out under another name."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from django.db import Error as DatabaseError
from django.db import transaction
from django.db.models import QuerySet

from audit.alerts import Condition, close_alerts, new_alert, not_among, raise_alerts
from audit.models import Alert
from reach_base import exact_json
from reach_base.problems import printable
from registry.models import Capability, MatchedMask
from registry.snapshot import CapabilityEntry, current_snapshot

KIND = "mask_unmatched"

# By capability id, version, service and path: whether it has ever matched. So each costs a process two transactions
# at most, and a mask that is taken away and put back is reported again.
_known: dict[tuple[int, int, str, str], bool] = {}


def note_masks(capability: CapabilityEntry, service: str, found: Mapping[str, bool]) -> None:
    """`found` says of each masked path whether one reply had it."""
    for path, matched in found.items():
        known = _known.get(key := (capability.id, capability.version, service, path))
        if known is None or (matched and not known):
            # The call has its result, and the next one tries this again.
            with suppress(DatabaseError):
                _known[key] = _record(capability, service, path, matched)


@transaction.atomic
def _record(capability: CapabilityEntry, service: str, path: str, matched: bool) -> bool:
    """Whether the mask has ever matched."""
    # Or one call could raise the alert just after another had matched and found none to close.
    list(Capability.objects.select_for_update().filter(pk=capability.id).values_list("pk"))
    row: dict[str, Any] = {"capability_id": capability.id, "service": service, "digest": exact_json.digest(path).hex()}
    alert = _alert(capability, service, path)
    if matched:
        MatchedMask.objects.get_or_create(**row)
        close_alerts(Alert.objects.filter(standing=alert.standing))
        return True
    if MatchedMask.objects.filter(**row).exists():
        return True
    raise_alerts([alert])
    return False


def _alert(capability: CapabilityEntry, service: str, path: str) -> Alert:
    message = (
        f"The mask {printable(path)} of {capability.name} has matched nothing in the replies of {service}. "
        "If they have that field under another name, agents can read it."
    )
    key = f"{capability.id}/{service}/{path}"
    return new_alert(KIND, Alert.Severity.WARNING, message, key=key, service=service, subject=capability.name)


def _no_longer_in_use(alerts: QuerySet[Alert]) -> QuerySet[Alert]:
    capabilities = current_snapshot().capabilities
    in_use = (
        _alert(tool, route.service, mask.field)
        for name in set(alerts.values_list("subject", flat=True))
        if (tool := capabilities.get(name)) and tool.state != Capability.State.DISABLED
        for route in tool.routes
        for mask in tool.shaping.masks
        if mask.field
    )
    return not_among(alerts, in_use)


UNMATCHED_MASKS = Condition((KIND,), _no_longer_in_use)
