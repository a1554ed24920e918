"""Ends all of a person's logins at once, in every process."""

from typing import Any

from django.conf import settings
from django.contrib.auth.tokens import PasswordResetTokenGenerator
from django.db.models import F
from django.http import HttpRequest

from audit.keyring import keyring
from registry.accounts.models import Generation
from registry.models import Person

_SESSION_KEY = "generation"


def use_current_signing_key() -> None:
    """Django signs sessions, cookies and password links with SECRET_KEY, so a rotation ends all of them."""
    keyring.refresh()
    settings.SECRET_KEY = keyring.signing_keys.current.derive("sessions").hex()


def generation_of(person: Person) -> int:
    return Generation.objects.filter(person=person).values_list("number", flat=True).first() or 0


def end_logins(person: Person) -> None:
    """Their sessions, half-finished logins and password links."""
    Generation.objects.get_or_create(person=person)
    Generation.objects.filter(person=person).update(number=F("number") + 1)


def mark_session(request: HttpRequest, user: Person, **_: Any) -> None:
    request.session[_SESSION_KEY] = generation_of(user)


def is_current(request: HttpRequest, person: Person) -> bool:
    return request.session.get(_SESSION_KEY, 0) == generation_of(person)


def login_stamp(person: Person) -> str:
    """Changes whenever the person's password does, or their logins are ended."""
    return f"{person.pk}:{generation_of(person)}:{person.get_session_auth_hash()}"


class _LinkTokens(PasswordResetTokenGenerator):
    def _make_hash_value(self, user: Any, timestamp: int) -> str:
        return f"{generation_of(user)}:{super()._make_hash_value(user, timestamp)}"


link_tokens = _LinkTokens()
