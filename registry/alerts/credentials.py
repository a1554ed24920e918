"""Alerts about credentials that are about to expire, or that get no token. Expiry itself stops no call."""

from datetime import datetime, timedelta

from django.db.models import QuerySet
from django.utils import timezone

from audit.alerts import Condition, new_alert, not_among
from audit.models import Alert
from reach_base.times import timestamp
from registry.adapters import adapter_class
from registry.credentials.token_store import failure_alert
from registry.models import Credential, StoredToken
from registry.snapshot import current_snapshot

NOTICE = timedelta(days=14)


def expiry_of(credential: Credential) -> datetime | None:
    """The date that was entered, or its certificate's if that is sooner."""
    dates = [credential.expires_at, adapter_class(credential.service.adapter).login_expiry(credential.config)]
    return min(filter(None, dates), default=None)


def has_expired(credential: Credential) -> bool:
    expiry = expiry_of(credential)
    return expiry is not None and expiry <= timezone.now()


def expiry_notice(credential: Credential) -> str:
    """Words to follow the credential's name, or none while its expiry is far off."""
    expiry, now = expiry_of(credential), timezone.now()
    if expiry is None or expiry - now > NOTICE:
        return ""
    return f"{'expired' if expiry <= now else 'expires'} at {timestamp(expiry)}"


def _expiring(credentials: QuerySet[Credential]) -> list[Alert]:
    """The message has the date, so each date has one alert ahead of it and one after it."""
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
    """A failure counts for as long as the credential has the secrets and settings that it failed with."""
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
