"""Limits guesses at passwords and codes. The counts are in the database, so processes share them."""

import ipaddress
import math
import secrets
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from django import forms
from django.conf import settings
from django.contrib.auth import user_login_failed
from django.db import transaction
from django.db.models import F
from django.http import HttpRequest, HttpResponse
from django.utils import timezone
from django.utils.translation import ngettext

from reach_base.store.keyring import keyring
from registry.accounts.models import GuessCount
from registry.accounts.sessions import login_stamp
from registry.models import Person

GUESSES = 5
# An office shares one address.
GUESSES_AN_ADDRESS = 20
# A code has only six digits, so a patient guesser needs a longer limit too.
CODE_GUESSES_A_DAY = 20
BROWSER_REMEMBERED = timedelta(days=365)


@dataclass(frozen=True)
class Allowance:
    """A number of wrong guesses that are allowed in a period, which starts with the first of them."""

    name: str
    guesses: int
    period: timedelta = timedelta(minutes=15)

    @property
    def key(self) -> str:
        return keyring.digest("guess count", self.name.encode(errors="replace"))


class Throttled(Exception):
    def __init__(self, seconds: int) -> None:
        self.seconds = seconds


@contextmanager
def guessing(allowances: Sequence[Allowance]) -> Iterator[None]:
    """Count the block as a wrong guess if it raises. Raises `Throttled` instead of running it if an allowance is spent.

    The guess is counted first and given back if right, so that concurrent guesses cannot exceed an allowance.
    """
    by_key = {allowance.key: allowance for allowance in allowances}
    # A look without locks first, so that a flood of refused guesses writes nothing.
    _refuse_if_spent(GuessCount.objects.filter(key__in=by_key), by_key)
    with transaction.atomic():
        counts = [_locked_count(key, by_key[key].period) for key in sorted(by_key)]
        _refuse_if_spent(counts, by_key)
        for counted in counts:
            counted.count += 1
            counted.save()
    yield
    for counted in counts:
        GuessCount.objects.filter(key=counted.key, ends_at=counted.ends_at, count__gt=0).update(count=F("count") - 1)


def prune_guesses() -> None:
    GuessCount.objects.filter(ends_at__lte=timezone.now()).delete()


def _locked_count(key: str, period: timedelta) -> GuessCount:
    """Lock a count's row, and start a new period if the last one is over or unused."""
    now = timezone.now()
    counted = GuessCount.objects.select_for_update().get_or_create(key=key, defaults={"ends_at": now})[0]
    if counted.ends_at <= now or not counted.count:
        counted.count, counted.ends_at = 0, now + period
    return counted


def _refuse_if_spent(counts: Iterable[GuessCount], by_key: dict[str, Allowance]) -> None:
    now = timezone.now()
    waits = [(each.ends_at - now).total_seconds() for each in counts if each.count >= by_key[each.key].guesses]
    if (wait := max(waits, default=0)) > 0:
        raise Throttled(math.ceil(wait))


def login_allowances(request: HttpRequest, username: str) -> list[Allowance]:
    """Limits by name and address. A browser that the person has used has its own, so others cannot lock them out."""
    person = Person.objects.filter(username=username).first()
    if person and (browser := _known_browser(request, person)):
        return [Allowance(f"browser:{browser}", GUESSES)]
    return [
        Allowance(f"name:{username}", GUESSES),
        Allowance(f"address:{network_of(request.META.get('REMOTE_ADDR', ''))}", GUESSES_AN_ADDRESS),
    ]


def own_password_allowances(person: Person) -> list[Allowance]:
    """The limit for someone who is logged in and is asked for their password again."""
    return [Allowance(f"own password:{login_stamp(person)}", GUESSES)]


def code_allowances(person: Person) -> list[Allowance]:
    """The limits on two-step codes. Only someone with the password can spend them, and a new password resets them."""
    stamp = login_stamp(person)
    return [Allowance(f"code:{stamp}", GUESSES), Allowance(f"codes:{stamp}", CODE_GUESSES_A_DAY, timedelta(days=1))]


def network_of(address: str) -> str:
    """The address, or for IPv6 its /64, since one subscriber has all of that."""
    try:
        parsed = ipaddress.ip_address(address)
    except ValueError:
        return ""
    if isinstance(parsed, ipaddress.IPv6Address):
        return str(parsed.ipv4_mapped or ipaddress.IPv6Network((int(parsed), 64), strict=False))
    return str(parsed)


def remember_browser(response: HttpResponse, person: Person) -> HttpResponse:
    """Set the cookie by which `login_allowances` knows this browser, until the password changes."""
    response.set_signed_cookie(
        settings.REACH_BROWSER_COOKIE_NAME,
        secrets.token_hex(16),
        salt=person.get_session_auth_hash(),
        max_age=BROWSER_REMEMBERED,
        secure=settings.SESSION_COOKIE_SECURE,
        httponly=True,
        samesite="Lax",
    )
    return response


def record_failure(request: HttpRequest, username: str) -> None:
    """Put a failed login in the history."""
    user_login_failed.send(__name__, credentials={"username": username}, request=request)


class GuessForm(forms.Form):
    """A form that checks a password or a code."""

    request: Any
    retry_after = 0

    @contextmanager
    def guess(self, username: str, allowances: Sequence[Allowance]) -> Iterator[None]:
        """Run a check of a password or code within the allowances. If one is spent, that is the form's error."""
        try:
            with guessing(allowances):
                yield
        except Throttled as throttled:
            record_failure(self.request, username)
            self.retry_after = throttled.seconds
            minutes = math.ceil(throttled.seconds / 60)
            message = ngettext(
                "Too many failed attempts. Try again in %(minutes)d minute.",
                "Too many failed attempts. Try again in %(minutes)d minutes.",
                minutes,
            )
            raise forms.ValidationError(message % {"minutes": minutes}) from None

    def with_status(self, response: HttpResponse) -> HttpResponse:
        """Make the response a 429 if the guess was throttled."""
        if self.retry_after:
            response.status_code = 429
            response["Retry-After"] = str(self.retry_after)
        return response


def _known_browser(request: HttpRequest, person: Person) -> str | None:
    name, salt = settings.REACH_BROWSER_COOKIE_NAME, person.get_session_auth_hash()
    return request.get_signed_cookie(name, None, salt, BROWSER_REMEMBERED)
