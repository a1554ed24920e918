"""Creates, finds and revokes API keys. They are long and random, so a fast hash protects them well enough."""

import hashlib
import math
import re
import secrets
import string
import time
from datetime import timedelta

from django.db.models import QuerySet
from django.utils import timezone

from audit.history.entries import record_change
from reach_base.event_loop import will_block
from reach_base.problems import InvalidInput, Problem, invalid, printable
from reach_base.store import group_commit
from registry.models import Agent, EndUser, Key, Person
from registry.roles import Author, NotPermitted
from registry.version import changing_registry

PREFIX_LENGTH = 12
MAX_NAME_LENGTH = 64
MAX_VALID_DAYS = 3650
# A personal key lies in a file on a laptop, so it always expires.
PERSONAL_DAYS = 90
MAX_PERSONAL_DAYS = 365
MAX_PERSONAL_KEYS = 20
# Recording every use would cost each call a commit.
LAST_USE_SECONDS = 60

# A key, or enough of one to be a secret, also among other text such as a header or a configuration file.
_PASTED = re.compile(r"reach_([A-Za-z0-9]{12,40})|([A-Za-z0-9]{30,})")

_noted_at: dict[int, float] = {}


def key_digest(key: str) -> str:
    return hashlib.sha256(key.encode(errors="backslashreplace")).hexdigest()


def create_key(author: Author, holder: Agent | Person, valid_days: int | None = None, label: str = "") -> str:
    """Create a key and return its secret, which is never shown again."""
    author.require_admin()
    if isinstance(holder, Person) and not holder.is_active:
        raise InvalidInput(Problem("person", f"{holder} is deactivated"))
    if valid_days is not None:
        _check_days(valid_days, MAX_VALID_DAYS)
    key = Key(person=holder, label=label) if isinstance(holder, Person) else Key(agent=holder, label=label)
    return _issue(author, key, valid_days)


def personal_choices(person: Person) -> list[tuple[Agent, EndUser]]:
    """List the agents and end users for which the person may make a key. Only an admin's link to an end user counts."""
    users = EndUser.objects.filter(person=person, person__is_active=True, enabled=True)
    agents = Agent.objects.filter(enabled=True)
    return [(agent, user) for agent in agents for user in users if agent.allows_key_of(user)]


def create_personal_key(
    author: Author, person: Person, agent: str, user_id: str = "", label: str = "", valid_days: int = PERSONAL_DAYS
) -> str:
    """Create a key that calls as the agent, for this person alone. `user_id` chooses among their end users."""
    if not author.on_host and author.person != person:
        raise NotPermitted(Problem("", "a personal key is made by its own person"))
    _check_days(valid_days, MAX_PERSONAL_DAYS)
    with changing_registry():
        choices = [pair for pair in personal_choices(person) if pair[0].name == agent and user_id in ("", str(pair[1]))]
        if not choices:
            cause = f"an end user must have `person: {person}` and be among the agent's personal_keys"
            raise NotPermitted(Problem("agent", f"{person} may not have a key for '{printable(agent)}': {cause}"))
        if len(choices) > 1:
            raise invalid(f"{person} is several end users, and must choose one on their own page")
        if personal_keys(person).filter(revoked_at=None, expires_at__gt=timezone.now()).count() >= MAX_PERSONAL_KEYS:
            raise invalid(f"a person can have {MAX_PERSONAL_KEYS} personal keys; revoke one first")
        return _issue(author, Key(agent=choices[0][0], person=person, end_user=choices[0][1], label=label), valid_days)


def personal_keys(person: Person) -> QuerySet[Key]:
    return person.keys.filter(end_user__isnull=False).select_related("agent", "end_user")


def rename_key(author: Author, key: Key, label: str) -> None:
    author.require_admin()
    _check_label(label)
    with changing_registry():
        key.refresh_from_db()
        before, key.label = _document(key), label
        key.save(update_fields=["label"])
        if _document(key) != before:
            record_change(author.name, f"key {key}", before, _document(key))


def pasted_key(text: str) -> str | None:
    """Find a key, or a long part of one, in pasted text."""
    found = _PASTED.search(text)
    return found and f"reach_{found[1] or found[2]}"


def find_key(secret: str) -> Key | None:
    """Look up a key, even an expired or revoked one, without recording a use."""
    return Key.objects.filter(digest=key_digest(secret)).first()


def revoke_key(author: Author, key: Key) -> None:
    if not (key.end_user_id and key.person == author.person):
        author.require_admin()
    with changing_registry():
        if Key.objects.filter(pk=key.pk, revoked_at=None).update(revoked_at=timezone.now()):
            record_change(author.name, f"key {key}", _document(key), _document(key) | {"revoked": True})


def person_with_key(secret: str) -> Person | None:
    """Return the person whose admin API key this is. A personal key never counts, since a model may hold it."""
    keys = Key.objects.filter(digest=key_digest(secret), revoked_at=None, person__is_active=True, agent=None)
    key = keys.exclude(expires_at__lte=timezone.now()).select_related("person").first()
    if key is None:
        return None
    note_use(key.pk)
    return key.person


def note_use(key_id: int) -> None:
    """Record when a key was last used, at most once a minute, and without moving the registry's version."""
    if time.monotonic() - _noted_at.get(key_id, -math.inf) >= LAST_USE_SECONDS:
        will_block()
        _noted_at[key_id] = time.monotonic()
        group_commit.commit(lambda: Key.objects.filter(pk=key_id).update(last_used_at=timezone.now()))


def _check_days(days: int, most: int) -> None:
    if not 1 <= days <= most:
        raise InvalidInput(Problem("days", f"must be between 1 and {most}"))


def _check_label(label: str) -> None:
    if len(label) > MAX_NAME_LENGTH or re.search(r"[\x00-\x1f\x7f]", label):
        raise InvalidInput(Problem("name", f"must be one line of at most {MAX_NAME_LENGTH} characters"))
    if re.search(r"reach_[A-Za-z0-9]{40}", label):
        raise InvalidInput(Problem("name", "must not hold a key, since names are shown and stored as they are"))


def _issue(author: Author, key: Key, valid_days: int | None) -> str:
    _check_label(key.label)
    secret = "reach_" + "".join(secrets.choice(string.ascii_letters + string.digits) for _ in range(40))
    key.prefix, key.digest = secret[:PREFIX_LENGTH], key_digest(secret)
    key.expires_at = timezone.now() + timedelta(days=valid_days) if valid_days else None
    with changing_registry():
        key.save()
        record_change(author.name, f"key {key}", None, _document(key))
    return secret


def _document(key: Key) -> dict[str, str]:
    """Describe a key for the history. A personal key's end user and name are left out, as they must be erasable."""
    expiry = key.expires_at and key.expires_at.isoformat()
    parts: dict[str, object] = {"agent": key.agent, "person": key.person, "expires_at": expiry}
    parts["name"] = None if key.end_user_id else key.label
    return {name: str(part) for name, part in parts.items() if part}
