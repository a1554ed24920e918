"""Alerts about what is registered: changed tools, expiring or refused credentials, and masks that match nothing."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

from django.db import Error as DatabaseError
from django.db import transaction
from django.db.models import Exists, OuterRef, QuerySet
from django.utils import timezone

from audit.alerts import Condition, close_alerts, new_alert, not_among, raise_alert, raise_alerts, standing_alerts
from audit.models import Alert, Outcome, Tally
from reach_base import exact_json
from reach_base.problems import printable
from reach_base.times import timestamp
from registry.adapters import adapter_class
from registry.adapters.errors import HeldForReview
from registry.credentials.token_store import failure_alert
from registry.models import Capability, Credential, MatchedMask, Route, StoredToken
from registry.snapshot import CapabilityEntry, current_snapshot

TOOL_CHANGED = "tool_changed"
MASK_UNMATCHED = "mask_unmatched"
NOTICE = timedelta(days=14)

# By capability id, version, service and path: whether it has ever matched. So each costs a process two transactions
# at most, and a mask that is taken away and put back is reported again.
_mask_has_matched: dict[tuple[int, int, str, str], bool] = {}


def ask_for_review(service: str, capability: str, held: HeldForReview) -> None:
    """Raise an alert that a service has changed a tool's definition. Importing it again accepts the change."""
    message = (
        f"{capability} is not called on {service}. {held.message} "
        f"To see the change: `reach import --service {service} --only {capability} --dry-run`."
    )
    # That nothing was sent is known, and must still be stored. The next call raises the alert.
    with suppress(DatabaseError):
        key = f"{service}/{capability}/{held.change}"
        raise_alert(TOOL_CHANGED, Alert.Severity.WARNING, message, key=key, service=service, subject=capability)


def close_reviews(capabilities: Collection[str], by: str) -> None:
    """Close the alerts of capabilities that were just edited. If one is still held, its next call raises another."""
    standing = standing_alerts([TOOL_CHANGED])
    if capabilities and (subjects := set(standing.values_list("subject", flat=True)).intersection(capabilities)):
        close_alerts(standing.filter(subject__in=subjects), by)


def _no_longer_held(alerts: QuerySet[Alert]) -> QuerySet[Alert]:
    """Select the alerts whose tool has left the service, or has worked since, as when the change was undone."""
    routed = Route.objects.filter(capability__name=OuterRef("subject"), service__name=OuterRef("service"))
    since = Tally.objects.filter(span=Tally.Span.FIVE_MINUTES, start__gt=OuterRef("seen_at"))
    worked = since.filter(capability=OuterRef("subject"), service=OuterRef("service"), outcome=Outcome.SUCCESS)
    return alerts.filter(~Exists(routed) | Exists(worked))


CHANGED_TOOLS = Condition((TOOL_CHANGED,), _no_longer_held)


def expiry_of(credential: Credential) -> datetime | None:
    """Return the expiry date that was entered, or that of the certificate if it is sooner. Expiry stops no call."""
    dates = [credential.expires_at, adapter_class(credential.service.adapter).login_expiry(credential.config)]
    return min(filter(None, dates), default=None)


def has_expired(credential: Credential) -> bool:
    expiry = expiry_of(credential)
    return expiry is not None and expiry <= timezone.now()


def expiry_notice(credential: Credential) -> str:
    """Return words such as `expires at ...` to follow the credential's name, or "" while that is far off."""
    expiry, now = expiry_of(credential), timezone.now()
    if expiry is None or expiry - now > NOTICE:
        return ""
    return f"{'expired' if expiry <= now else 'expires'} at {timestamp(expiry)}"


def _expiring(credentials: QuerySet[Credential]) -> list[Alert]:
    """Build the alerts for these credentials. The message has the date, so each new date raises new alerts."""
    found = []
    for credential in credentials.select_related("service"):
        if notice := expiry_notice(credential):
            message = f"Credential {credential} of {credential.service} {notice}."
            about = {"service": credential.service.name, "subject": credential.name}
            if has_expired(credential):
                found.append(new_alert("credential_expired", Alert.Severity.CRITICAL, message, **about))
            else:
                found.append(new_alert("credential_expiring", Alert.Severity.WARNING, message, **about))
    return found


EXPIRY = Condition(
    ("credential_expiring", "credential_expired"),
    lambda alerts: not_among(alerts, _expiring(Credential.objects.filter(name__in=alerts.values("subject")))),
    lambda: _expiring(Credential.objects.all()),
)


def _without_token() -> list[Alert]:
    """Build the alerts for credentials that failed to get a token, and still have the same secrets and settings."""
    found, services = [], current_snapshot().services
    for row in StoredToken.objects.exclude(error="").select_related("credential__service").defer("sealed"):
        service = services.get(row.credential.service.name)
        credential = service.credential(row.credential.name) if service and service.enabled else None
        source = credential and credential.source
        if source and source.may_have_fingerprint(row.fingerprint) and (alert := failure_alert(row)):
            found.append(alert)
    return found


NO_TOKEN = Condition(
    ("credential_revoked", "credential_refused"), lambda alerts: not_among(alerts, _without_token()), _without_token
)


def note_masks(capability: CapabilityEntry, service: str, found: Mapping[str, bool]) -> None:
    """Raise an alert for each mask that has never matched, since its field may be going out under another name.

    `found` says of each masked path whether one reply had it.
    """
    for path, matched in found.items():
        known = _mask_has_matched.get(key := (capability.id, capability.version, service, path))
        if known is None or (matched and not known):
            # The call has its result, and the next one tries this again.
            with suppress(DatabaseError):
                _mask_has_matched[key] = _record_mask(capability, service, path, matched)


@transaction.atomic
def _record_mask(capability: CapabilityEntry, service: str, path: str, matched: bool) -> bool:
    """Record a match, or raise the alert if there has been none. Returns whether the mask has ever matched."""
    # Or one call could raise the alert just after another had matched and found none to close.
    list(Capability.objects.select_for_update().filter(pk=capability.id).values_list("pk"))
    row: dict[str, Any] = {"capability_id": capability.id, "service": service, "digest": exact_json.digest(path).hex()}
    alert = _mask_alert(capability, service, path)
    if matched:
        MatchedMask.objects.get_or_create(**row)
        close_alerts(Alert.objects.filter(standing=alert.standing))
        return True
    if MatchedMask.objects.filter(**row).exists():
        return True
    raise_alerts([alert])
    return False


def _mask_alert(capability: CapabilityEntry, service: str, path: str) -> Alert:
    message = (
        f"The mask {printable(path)} of {capability.name} has matched nothing in the replies of {service}. "
        "If they have that field under another name, agents can read it."
    )
    key = f"{capability.id}/{service}/{path}"
    return new_alert(MASK_UNMATCHED, Alert.Severity.WARNING, message, key=key, service=service, subject=capability.name)


def _no_longer_in_use(alerts: QuerySet[Alert]) -> QuerySet[Alert]:
    capabilities = current_snapshot().capabilities
    in_use = (
        _mask_alert(tool, route.service, mask.field)
        for name in set(alerts.values_list("subject", flat=True))
        if (tool := capabilities.get(name)) and tool.state != Capability.State.DISABLED
        for route in tool.routes
        for mask in tool.shaping.masks
        if mask.field
    )
    return not_among(alerts, in_use)


UNMATCHED_MASKS = Condition((MASK_UNMATCHED,), _no_longer_in_use)
