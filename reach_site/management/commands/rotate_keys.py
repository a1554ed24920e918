"""`reach rotate-keys`: moves the store to a new master key, data key and signing key while servers keep running."""

from contextlib import suppress
from typing import Any

from django.conf import settings
from django.contrib.sessions.models import Session
from django.core.management import CommandError

from audit.history.entries import record_change
from audit.history.sealing import change_signing_key
from audit.models import DataKey
from reach_base.encryption import DecryptionFailed
from reach_base.store import master_keys
from reach_base.store.keyring import keyring
from reach_site.management.base import ReachCommand
from registry import callbacks, channels
from registry.accounts import totp
from registry.credentials import secrets
from registry.models import Credential
from registry.proposals import proposed_secrets
from registry.roles import Author
from registry.version import changing_registry
from routing.calls.recovery.processes import live_processes


class Command(ReachCommand):
    def handle(self, **_: Any) -> None:
        key_id, encrypted = rotate_keys()
        self.say(f"Master key {key_id} is now in use. Credentials re-encrypted: {encrypted}.")
        self.say("The signing key is new too: task tokens, password links and console sessions have ended.")
        self.say("If the old key leaked, also replace the stored secrets at their source, as the runbook says.")
        if settings.REACH_MASTER_KEYS:
            self.say("Older keys can now leave REACH_MASTER_KEYS. Keep them for as long as you keep older backups.")
        else:
            self.say(
                f"Back up {master_keys.source()} again. Its lines after the first are needed only by older backups."
            )


def rotate_keys() -> tuple[str, int]:
    """In one transaction, make new keys and encrypt every secret again. Gives the new key's id, and how many."""
    # Moving the registry's version is what makes every process load the new keys.
    with changing_registry():
        old_id = DataKey.objects.latest("pk").master_key_id
        if settings.REACH_MASTER_KEYS:
            _check_everyone_has(master_keys.load()[0].id, old_id)
        else:
            master_keys.generate()
        keyring.rotate()
        totp.encrypt_all_again()
        encrypted = channels.encrypt_all_again() + callbacks.encrypt_all_again() + proposed_secrets.encrypt_all_again()
        for credential in Credential.objects.all():
            # One that is already unreadable, which `reach doctor` reports, must not block a rotation.
            with suppress(DecryptionFailed):
                secrets.encrypt_again(credential)
                encrypted += 1
        new_id = master_keys.load()[0].id
        # The new signing key voids them, and they would only be logged as corrupt.
        Session.objects.all().delete()
        change_signing_key(lambda: record_change(Author.host().name, "master key", {"id": old_id}, {"id": new_id}))
    return new_id, encrypted


def _check_everyone_has(new_id: str, old_id: str) -> None:
    """Refuse unless the new master key is really new, and every running process has it."""
    if new_id == old_id:
        raise CommandError(
            "The first key in REACH_MASTER_KEYS is already in use. Make one with `openssl rand -base64 32`, "
            "put it first (new,old), restart every process with that, then run this again."
        )
    if behind := [str(process) for process in live_processes() if new_id not in process.master_key_ids]:
        raise CommandError(f"Restart these with the new REACH_MASTER_KEYS first: {', '.join(behind)}.")
