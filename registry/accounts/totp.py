"""Two-step login: codes from an authenticator app (RFC 6238), and recovery codes."""

import hmac
import secrets
import time
from contextlib import suppress

from cryptography.hazmat.primitives.hashes import SHA1
from cryptography.hazmat.primitives.twofactor.totp import TOTP
from django.db import transaction

from audit.history.entries import record_change
from reach_base.encryption import DecryptionFailed
from reach_base.store.keyring import keyring
from registry.accounts.models import Authenticator
from registry.accounts.sessions import end_logins
from registry.models import Person
from registry.roles import Author

# What every authenticator app supports.
DIGITS, STEP_SECONDS, SECRET_BYTES = 6, 30, 20
RECOVERY_CODES = 10
# Without the letters and digits that look alike. Twelve of them make 59 bits.
_RECOVERY_ALPHABET = "abcdefghjkmnpqrstuvwxyz23456789"


def is_on(person: Person) -> bool:
    return Authenticator.objects.filter(person=person).exists()


def recovery_codes_left(person: Person) -> int:
    return len(Authenticator.objects.get(person=person).recovery_digests)


def new_sealed_secret(person: Person) -> bytes:
    return _seal(person.pk, secrets.token_bytes(SECRET_BYTES))


def setup_uri(person: Person, sealed_secret: bytes) -> str:
    return _generator(person, sealed_secret).get_provisioning_uri(person.username, "Agent-Reach")


def turn_on(person: Person, sealed_secret: bytes, code: str) -> list[str] | None:
    """The recovery codes. None if the code is wrong, or two-step login is already on."""
    if (step := _step_of(_generator(person, sealed_secret), _plain(code))) is None:
        return None
    codes, digests = _new_recovery_codes(person)
    with transaction.atomic():
        fields = {"sealed_secret": sealed_secret, "last_step": step, "recovery_digests": digests}
        if not Authenticator.objects.get_or_create(person=person, defaults=fields)[1]:
            return None
        end_logins(person)
        _record(person.username, person, "off", "on")
    return codes


def turn_off(author: Author, person: Person) -> bool:
    """Whether it was on."""
    if author.person != person:
        author.require_admin()
    with transaction.atomic():
        if was_on := bool(Authenticator.objects.filter(person=person).delete()[0]):
            end_logins(person)
            _record(author.name, person, "on", "off")
    return was_on


def replace_recovery_codes(person: Person) -> list[str]:
    codes, digests = _new_recovery_codes(person)
    with transaction.atomic():
        Authenticator.objects.filter(person=person).update(recovery_digests=digests)
        _record(person.username, person, "on", "on, with new recovery codes")
    return codes


def use_code(person: Person, code: str) -> bool:
    """Whether it is a code from the app or a recovery code. Either works once."""
    code = _plain(code)
    with transaction.atomic():
        if not (held := Authenticator.objects.select_for_update().filter(person=person).first()):
            return False
        if (digest := _recovery_digest(person, code)) in held.recovery_digests:
            held.recovery_digests.remove(digest)
            _record(person.username, person, "on", f"on, with {len(held.recovery_digests)} recovery codes left")
        elif (step := _step_of(_generator(person, held.sealed_secret), code)) and step > held.last_step:
            held.last_step = step
        else:
            return False
        held.save()
    return True


def encrypt_all_again() -> None:
    for held in Authenticator.objects.select_for_update():
        # One that is already unreadable must not block a rotation.
        with suppress(DecryptionFailed):
            held.sealed_secret = _seal(held.pk, _unseal(held.pk, held.sealed_secret))
            held.save()


def _seal(person_id: int, secret: bytes) -> bytes:
    return keyring.encrypt(secret, f"authenticator:{person_id}")


def _unseal(person_id: int, sealed_secret: bytes | memoryview) -> bytes:
    return keyring.decrypt(sealed_secret, f"authenticator:{person_id}")


def _generator(person: Person, sealed_secret: bytes | memoryview) -> TOTP:
    return TOTP(_unseal(person.pk, sealed_secret), DIGITS, SHA1(), STEP_SECONDS)


def _step_of(generator: TOTP, code: str) -> int | None:
    """One step either way allows for slow typing and a phone's clock."""
    now = int(time.time()) // STEP_SECONDS
    steps = (now + 1, now, now - 1)
    return next((s for s in steps if hmac.compare_digest(generator.generate(s * STEP_SECONDS), code.encode())), None)


def _plain(code: str) -> str:
    return "".join(code.split()).replace("-", "").lower()


def _new_recovery_codes(person: Person) -> tuple[list[str], list[str]]:
    codes = [
        "-".join("".join(secrets.choice(_RECOVERY_ALPHABET) for _ in range(4)) for _ in range(3))
        for _ in range(RECOVERY_CODES)
    ]
    return codes, [_recovery_digest(person, _plain(code)) for code in codes]


def _recovery_digest(person: Person, code: str) -> str:
    return keyring.digest("recovery code", f"{person.pk}:{code}".encode())


def _record(actor: str, person: Person, before: str, after: str) -> None:
    record_change(actor, f"person {person.username}", {"two_step": before}, {"two_step": after})
