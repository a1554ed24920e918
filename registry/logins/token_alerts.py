"""Finds the credentials that get no token, from the failures that `token_store` has stored."""

from audit.alerts import Condition, not_among
from audit.models import Alert
from registry.logins.token_store import failure_alert
from registry.models import StoredToken
from registry.snapshot import current_snapshot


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
