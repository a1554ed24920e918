"""Warns of credentials that are about to expire. Expiry stops no call: the service is the judge of that."""

from datetime import datetime, timedelta

from django.db import transaction
from django.utils import timezone

from audit.alerts import raise_alert
from audit.models import Alert
from reach_base.timestamps import timestamp
from registry.adapters import adapter_class
from registry.models import Credential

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


def alert_about_expiry() -> None:
    """Once ahead of each date and once after it, however many processes run this."""
    for credential in Credential.objects.select_related("service"):
        notice = expiry_notice(credential)
        if not notice or notice == credential.expiry_announced:
            continue
        past = has_expired(credential)
        kind = "credential_expired" if past else "credential_expiring"
        severity = Alert.Severity.CRITICAL if past else Alert.Severity.WARNING
        unannounced = Credential.objects.filter(pk=credential.pk, expiry_announced=credential.expiry_announced)
        with transaction.atomic():
            if unannounced.update(expiry_announced=notice):
                message = f"Credential {credential} of {credential.service} {notice}."
                raise_alert(kind, severity, message, service=credential.service.name)
