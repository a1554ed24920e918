"""API keys. They are long and random, so a fast hash protects them as well as a slow one would."""

import hashlib
import secrets
import string

from django.utils import timezone

from audit.entries import record_change
from reach_base.problems import InvalidInput, Problem
from registry.author import Author
from registry.models import Agent, Key, Person
from registry.version import changing_registry

PREFIX_LENGTH = 12


def key_digest(key: str) -> str:
    return hashlib.sha256(key.encode(errors="backslashreplace")).hexdigest()


def create_key(author: Author, holder: Agent | Person) -> str:
    """The new key. This is the only time it can be seen."""
    author.require_admin()
    if isinstance(holder, Person) and not holder.is_active:
        raise InvalidInput(Problem("person", f"{holder} is deactivated"))
    secret = "reach_" + "".join(secrets.choice(string.ascii_letters + string.digits) for _ in range(40))
    with changing_registry():
        key = holder.keys.create(prefix=secret[:PREFIX_LENGTH], digest=key_digest(secret))
        record_change(author.name, f"key {key}", None, _document(key))
    return secret


def revoke_key(author: Author, key: Key) -> None:
    author.require_admin()
    with changing_registry():
        if Key.objects.filter(pk=key.pk, revoked_at=None).update(revoked_at=timezone.now()):
            record_change(author.name, f"key {key}", _document(key), _document(key) | {"revoked": True})


def person_with_key(key: str) -> Person | None:
    return Person.objects.filter(is_active=True, keys__digest=key_digest(key), keys__revoked_at=None).first()


def _document(key: Key) -> dict[str, object]:
    return {"agent": str(key.agent)} if key.agent else {"person": str(key.person)}
