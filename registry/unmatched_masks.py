"""Tells a tool's owners of a mask that has never found its field, which may be going out under another name."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from django.conf import settings
from django.db import Error as DatabaseError
from django.db import transaction
from django.urls import reverse

from audit.alerts import close_alerts, new_alert, raise_alert
from audit.models import Alert
from reach_base import exact_json
from reach_base.problems import printable
from registry.compiled import CapabilityEntry
from registry.models import Capability, MatchedMask

KIND = "mask_unmatched"

# By capability id, service and path: whether it has ever matched. So each costs a process two transactions at most.
_known: dict[tuple[int, str, str], bool] = {}


def note_masks(capability: CapabilityEntry, service: str, found: Mapping[str, bool]) -> None:
    """`found` says of each masked path whether one reply had it."""
    for path, matched in found.items():
        known = _known.get(key := (capability.id, service, path))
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
    key = f"{capability.id}/{service}/{path}"
    if matched:
        MatchedMask.objects.get_or_create(**row)
        close_alerts(Alert.objects.filter(standing=new_alert(KIND, Alert.Severity.WARNING, "", key=key).standing))
        return True
    if MatchedMask.objects.filter(**row).exists():
        return True
    message = (
        f"The mask {printable(path)} of {capability.name} has matched nothing in the replies of {service}. "
        "If they have that field under another name, agents can read it."
    )
    # An API request has routes of its own, without the console's.
    link = reverse("admin:registry_capability_change", settings.ROOT_URLCONF, [capability.id])
    raise_alert(KIND, Alert.Severity.WARNING, message, key=key, service=service, link=link)
    return False
