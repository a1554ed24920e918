"""Stores a credential's token in a row that all processes share. A lease on the row lets one of them renew it."""

import time
from dataclasses import asdict, dataclass, field, replace
from datetime import timedelta

from django.db import transaction
from django.db.models import F
from django.utils import timezone

from audit.alerts import new_alert, raise_alerts
from audit.models import Alert
from reach_base import exact_json
from reach_base.encryption import DecryptionFailed
from reach_base.ids import new_id
from reach_base.store.keyring import keyring
from registry.adapters.base import Login, Token
from registry.adapters.errors import GrantRevoked, NoToken
from registry.models import StoredToken

# A token that states no lifetime is kept for under an hour, and no token for over a month.
UNSTATED_SECONDS = 50 * 60
LONGEST_SECONDS = 30 * 86400
# Renewal starts in a token's last quarter, or this long before its end if that is later.
RENEW_SECONDS = 300
# Allows for a request's journey, and for clocks that differ.
LAST_USE_SECONDS = 5
# The pause after a failure doubles from the first to the longest, unless the server asks for more.
FIRST_PAUSE, LONGEST_PAUSE, LONGEST_ASKED_PAUSE = 0.5, 30, 300
# A failure that should pass raises an alert once there have been this many in a row, which takes half a minute.
FAILURES_BEFORE_ALERT = 7


@dataclass(frozen=True)
class HeldToken:
    # Not the value, since a server may issue the same value again.
    id: str
    value: str = field(repr=False)
    # In milliseconds since 1970.
    renew_at: int
    usable_until: int

    @classmethod
    def of(cls, token: Token) -> "HeldToken":
        life = min(token.seconds or UNSTATED_SECONDS, LONGEST_SECONDS)
        end = time.time() + life
        renew_at, usable_until = end - min(life / 4, RENEW_SECONDS), end - min(life / 10, LAST_USE_SECONDS)
        return cls(new_id(), token.value, int(renew_at * 1000), int(usable_until * 1000))

    @property
    def due(self) -> bool:
        return time.time() * 1000 >= self.renew_at

    @property
    def expired(self) -> bool:
        return time.time() * 1000 >= self.usable_until


@dataclass(frozen=True, repr=False)
class TokenState:
    """The contents of the token's row at the time it was read."""

    revision: int
    refresh_token: str
    token: HeldToken | None = None
    # The token before this one, which is still to be masked.
    former: str = ""
    leased: bool = False
    failures: int = 0
    # Set while the token server is to be left alone.
    error: NoToken | None = None


class TokenStore:
    def __init__(self, credential_id: int, name: str, login: Login, addresses: list[str]) -> None:
        self._name = name
        self._first_refresh_token = login.refresh_token
        described = [credential_id, login.type, dict(login.config), addresses]
        self.fingerprint = _digest([*described, login.secret, login.refresh_token, login.private_key])
        # Refresh tokens descend from the one that was entered, and outlive any other change. Entering that one
        # again finds its latest descendant, so a spent token is never replayed.
        slot = _digest([credential_id, login.refresh_token]) if login.refresh_token else self.fingerprint
        self._key = {"credential_id": credential_id, "slot": slot}

    def read(self) -> TokenState:
        """Read the row. A token that was issued for other secrets or settings is ignored."""
        row = StoredToken.objects.filter(**self._key).first()
        if row is None:
            return TokenState(0, self._first_refresh_token)
        try:
            content = exact_json.loads(keyring.decrypt(row.sealed, self._binding(row.fingerprint)))
        except DecryptionFailed:
            content = {}
        refresh_token = content.get("refresh_token", self._first_refresh_token)
        leased = bool(row.leased_until and row.leased_until > timezone.now())
        if row.fingerprint != self.fingerprint:
            return TokenState(row.revision, refresh_token, leased=leased)
        token = HeldToken(**content["token"]) if content.get("token") else None
        former = content.get("former", "")
        # Only a refresh token can be revoked for good, whatever the row says.
        error = _standing_error(row) if row.retry_at or row.refreshes else None
        return TokenState(row.revision, refresh_token, token, former, leased, row.failures, error)

    def claim(self, state: TokenState, seconds: float) -> TokenState | None:
        """Take the lease, unless the row has changed since it was read."""
        with transaction.atomic():
            StoredToken.objects.get_or_create(**self._key, defaults={"refreshes": bool(self._first_refresh_token)})
            won = StoredToken.objects.filter(**self._key, revision=state.revision).update(
                revision=state.revision + 1, leased_until=timezone.now() + timedelta(seconds=seconds)
            )
        return replace(state, revision=state.revision + 1) if won else None

    def save_token(self, claimed: TokenState, token: HeldToken, refresh_token: str) -> None:
        """Store a new token, even if the lease has lapsed, since its refresh token may be the only one that works."""
        former = claimed.token.value if claimed.token else ""
        columns = self._columns(token, former, refresh_token or claimed.refresh_token)
        with transaction.atomic():
            StoredToken.objects.filter(**self._key).update(**columns, failures=0, error="", retry_at=None)

    def save_failure(self, claimed: TokenState, error: NoToken) -> NoToken:
        """Record a failed renewal and when to try again. Returns the error that callers should see."""
        backoff = min(FIRST_PAUSE * 2 ** min(claimed.failures, 10), LONGEST_PAUSE)
        pause = timedelta(seconds=max(backoff, min(error.retry_after or 0, LONGEST_ASKED_PAUSE)))
        revoked = isinstance(error, GrantRevoked)
        failure = {
            "failures": claimed.failures + 1,
            "error": f"Credential {self._name} got no token: {error.message}.",
            "transient": error.transient,
            "retry_at": None if revoked else timezone.now() + pause,
        }
        columns = self._columns(claimed.token, claimed.former, error.refresh_token or claimed.refresh_token)
        with transaction.atomic():
            saved = StoredToken.objects.filter(**self._key, revision=claimed.revision).update(**columns, **failure)
            if saved and (alert := failure_alert(StoredToken.objects.get(**self._key))):
                raise_alerts([alert])
        return _standing_error(StoredToken(**failure)) or error

    def _columns(self, token: HeldToken | None, former: str, refresh_token: str) -> dict[str, object]:
        content = {"token": token and asdict(token), "former": former, "refresh_token": refresh_token}
        return {
            "sealed": keyring.encrypt(exact_json.dumps(content), self._binding(self.fingerprint)),
            "fingerprint": self.fingerprint,
            "revision": F("revision") + 1,
            "leased_until": None,
            "stored_at": timezone.now(),
        }

    def _binding(self, fingerprint: str) -> str:
        return exact_json.dumps_text(["token", *self._key.values(), fingerprint])


def failure_alert(row: StoredToken) -> Alert | None:
    """Build the alert for a row with an error, or return None while the error may still pass."""
    credential = row.credential
    # A new secret that fails too is a new alert.
    about = {"key": row.fingerprint, "service": credential.service.name, "subject": credential.name}
    if row.retry_at is None and row.refreshes:
        message = f"{row.error} Its calls will fail until it is changed."
        return new_alert("credential_revoked", Alert.Severity.CRITICAL, message, **about)
    if not row.transient or row.failures >= FAILURES_BEFORE_ALERT:
        message = f"Credential {credential} cannot get a token. `reach doctor` says why."
        return new_alert("credential_refused", Alert.Severity.WARNING, message, **about)
    return None


def prune_tokens() -> None:
    """Remove tokens that have certainly expired. Refresh tokens go with their credential."""
    long_ago = timezone.now() - timedelta(seconds=LONGEST_SECONDS)
    with transaction.atomic():
        StoredToken.objects.filter(refreshes=False, stored_at__lt=long_ago).delete()


def _standing_error(row: StoredToken) -> NoToken | None:
    """Return the row's error for as long as the token server must not be asked again."""
    if not row.error:
        return None
    if row.retry_at is None:
        return GrantRevoked(row.error)
    wait = (row.retry_at - timezone.now()).total_seconds()
    retry_after = wait if row.transient else None
    return NoToken(row.error, transient=row.transient, retry_after=retry_after) if wait > 0 else None


def _digest(parts: list[object]) -> str:
    return keyring.digest("token", exact_json.canonical(parts))
