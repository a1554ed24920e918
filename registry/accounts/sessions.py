"""Sessions and password links, and ending all of a person's at once, in every process."""

import secrets
from typing import Any

from django.conf import settings
from django.contrib import auth
from django.contrib.auth.tokens import PasswordResetTokenGenerator
from django.contrib.sessions.backends.db import SessionStore
from django.db.models import F
from django.http import HttpRequest

from reach_base.store.keyring import keyring
from registry.accounts.models import Generation
from registry.models import Person

_SESSION_KEY = "generation"


def use_current_signing_key() -> None:
    """Derive Django's SECRET_KEY from the store's key. A rotation therefore ends all sessions and password links."""
    keyring.refresh()
    settings.SECRET_KEY = keyring.signing_keys.current.derive("sessions").hex()


def generation_of(person: Person) -> int:
    return Generation.objects.filter(person=person).values_list("number", flat=True).first() or 0


def end_logins(person: Person) -> None:
    """End the person's sessions, half-finished logins and password links."""
    Generation.objects.get_or_create(person=person)
    Generation.objects.filter(person=person).update(number=F("number") + 1)


def mark_session(request: HttpRequest, user: Person, **_: Any) -> None:
    """Store the person's generation in the session. Runs at every login."""
    request.session[_SESSION_KEY] = generation_of(user)


def is_current(request: HttpRequest, person: Person) -> bool:
    """Whether the session was made since the person's logins were last ended."""
    return request.session.get(_SESSION_KEY, 0) == generation_of(person)


def is_live(session_key: str) -> bool:
    """Whether a request with this session cookie would still be logged in."""
    use_current_signing_key()
    request = HttpRequest()
    request.session = SessionStore(session_key)
    person = auth.get_user(request)
    return isinstance(person, Person) and is_current(request, person)


def login_stamp(person: Person) -> str:
    """A value that changes whenever the person's password does, or their logins are ended."""
    return f"{person.pk}:{generation_of(person)}:{person.get_session_auth_hash()}"


def new_link_token(person: Person) -> str:
    """Make the token for a password link. The person's earlier links stop working."""
    Generation.objects.update_or_create(person=person, defaults={"link_salt": secrets.token_hex(16)})
    return link_tokens.make_token(person)


class _LinkTokens(PasswordResetTokenGenerator):
    def _make_hash_value(self, user: Any, timestamp: int) -> str:
        """Django's, with our salt in place of the email address: we mail no links, so correcting it should end none."""
        row = Generation.objects.filter(person=user).first() or Generation()
        last_login = user.last_login.replace(microsecond=0, tzinfo=None) if user.last_login else ""
        return f"{row.number}:{user.pk}{user.password}{last_login}{timestamp}{row.link_salt}"


link_tokens = _LinkTokens()
