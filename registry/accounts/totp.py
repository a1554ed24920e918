"""Two-step login: codes from an authenticator app (RFC 6238), and recovery codes.

`allauth.mfa` is not used. It compares recovery codes as decrypted text, and we keep only their digests. It also cannot
bind an encrypted secret to its person, and it remembers used codes in a cache instead of the database.
"""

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


def new_encrypted_secret(person: Person) -> bytes:
    return _encrypt(person.pk, secrets.token_bytes(SECRET_BYTES))


def setup_uri(person: Person, encrypted_secret: bytes) -> str:
    """The `otpauth:` address that the QR code holds."""
    return _generator(person, encrypted_secret).get_provisioning_uri(person.username, "Agent-Reach")


def turn_on(person: Person, encrypted_secret: bytes, code: str) -> list[str] | None:
    """Turn two-step login on, and return the recovery codes. None if the code is wrong, or it is already on."""
    if (step := _step_of(_generator(person, encrypted_secret), _normalised(code))) is None:
        return None
    codes, digests = _new_recovery_codes(person)
    with transaction.atomic():
        fields = {"sealed_secret": encrypted_secret, "last_step": step, "recovery_digests": digests}
        if not Authenticator.objects.get_or_create(person=person, defaults=fields)[1]:
            return None
        end_logins(person)
        _record(person.username, person, "off", "on")
    return codes


def turn_off(author: Author, person: Person) -> bool:
    """Turn two-step login off, and return whether it was on. Only an admin may do so for someone else."""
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
    """Accept a code from the app or a recovery code, each only once. Returns whether it was accepted."""
    code = _normalised(code)
    with transaction.atomic():
        if not (row := Authenticator.objects.select_for_update().filter(person=person).first()):
            return False
        if (digest := _recovery_digest(person, code)) in row.recovery_digests:
            row.recovery_digests.remove(digest)
            _record(person.username, person, "on", f"on, with {len(row.recovery_digests)} recovery codes left")
        elif (step := _step_of(_generator(person, row.sealed_secret), code)) and step > row.last_step:
            row.last_step = step
        else:
            return False
        row.save()
    return True


def encrypt_all_again() -> None:
    """Encrypt every secret with the current key, during a rotation."""
    for row in Authenticator.objects.select_for_update():
        # One that is already unreadable must not block a rotation.
        with suppress(DecryptionFailed):
            row.sealed_secret = _encrypt(row.pk, _decrypt(row.pk, row.sealed_secret))
            row.save()


def _encrypt(person_id: int, secret: bytes) -> bytes:
    return keyring.encrypt(secret, f"authenticator:{person_id}")


def _decrypt(person_id: int, encrypted_secret: bytes | memoryview) -> bytes:
    return keyring.decrypt(encrypted_secret, f"authenticator:{person_id}")


def _generator(person: Person, encrypted_secret: bytes | memoryview) -> TOTP:
    return TOTP(_decrypt(person.pk, encrypted_secret), DIGITS, SHA1(), STEP_SECONDS)


def _step_of(generator: TOTP, code: str) -> int | None:
    """The time step for which the code is right. One step either way allows for slow typing and a phone's clock."""
    now = int(time.time()) // STEP_SECONDS
    steps = (now + 1, now, now - 1)
    return next((s for s in steps if hmac.compare_digest(generator.generate(s * STEP_SECONDS), code.encode())), None)


def _normalised(code: str) -> str:
    return "".join(code.split()).replace("-", "").lower()


def _new_recovery_codes(person: Person) -> tuple[list[str], list[str]]:
    """Return new codes, and the digests to store for them."""
    codes = [
        "-".join("".join(secrets.choice(_RECOVERY_ALPHABET) for _ in range(4)) for _ in range(3))
        for _ in range(RECOVERY_CODES)
    ]
    return codes, [_recovery_digest(person, _normalised(code)) for code in codes]


def _recovery_digest(person: Person, code: str) -> str:
    return keyring.digest("recovery code", f"{person.pk}:{code}".encode())


def _record(actor: str, person: Person, before: str, after: str) -> None:
    record_change(actor, f"person {person.username}", {"two_step": before}, {"two_step": after})
