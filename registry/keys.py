"""API keys. They are long and random, so a fast hash protects them as well as a slow one would."""

import hashlib
import math
import secrets
import string
import time
from datetime import timedelta

from django.utils import timezone

from audit import group_commit
from audit.entries import record_change
from reach_base.problems import InvalidInput, Problem
from registry.author import Author
from registry.models import Agent, Key, Person
from registry.version import changing_registry

PREFIX_LENGTH = 12
MAX_VALID_DAYS = 3650
# Recording every use would cost each call a commit.
LAST_USE_SECONDS = 60

_noted_at: dict[int, float] = {}


def key_digest(key: str) -> str:
    return hashlib.sha256(key.encode(errors="backslashreplace")).hexdigest()


def create_key(author: Author, holder: Agent | Person, valid_days: int | None = None) -> str:
    """The new key. This is the only time it can be seen."""
    author.require_admin()
    if isinstance(holder, Person) and not holder.is_active:
        raise InvalidInput(Problem("person", f"{holder} is deactivated"))
    if valid_days is not None and not 1 <= valid_days <= MAX_VALID_DAYS:
        raise InvalidInput(Problem("days", f"must be between 1 and {MAX_VALID_DAYS}"))
    expires_at = timezone.now() + timedelta(days=valid_days) if valid_days else None
    secret = "reach_" + "".join(secrets.choice(string.ascii_letters + string.digits) for _ in range(40))
    with changing_registry():
        key = holder.keys.create(prefix=secret[:PREFIX_LENGTH], digest=key_digest(secret), expires_at=expires_at)
        record_change(author.name, f"key {key}", None, _document(key))
    return secret


def revoke_key(author: Author, key: Key) -> None:
    author.require_admin()
    with changing_registry():
        if Key.objects.filter(pk=key.pk, revoked_at=None).update(revoked_at=timezone.now()):
            record_change(author.name, f"key {key}", _document(key), _document(key) | {"revoked": True})


def person_with_key(secret: str) -> Person | None:
    keys = Key.objects.filter(digest=key_digest(secret), revoked_at=None, person__is_active=True)
    key = keys.exclude(expires_at__lte=timezone.now()).select_related("person").first()
    if key is None:
        return None
    note_use(key.pk)
    return key.person


def note_use(key_id: int) -> None:
    """Bookkeeping, so it does not move the registry's version."""
    if time.monotonic() - _noted_at.get(key_id, -math.inf) >= LAST_USE_SECONDS:
        _noted_at[key_id] = time.monotonic()
        group_commit.commit(lambda: Key.objects.filter(pk=key_id).update(last_used_at=timezone.now()))


def _document(key: Key) -> dict[str, object]:
    holder: dict[str, object] = {"agent": str(key.agent)} if key.agent else {"person": str(key.person)}
    return holder | {"expires_at": key.expires_at.isoformat()} if key.expires_at else holder
