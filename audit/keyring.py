"""The keys that encrypt and sign stored data. A master key wraps them, so rotating it changes no MAC."""

import hmac
from functools import lru_cache

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import transaction

from audit import master_keys
from audit.models import DataKey, Entry
from reach_base import encryption
from reach_base.encryption import DecryptionFailed, MasterKey

KEY_ID_BYTES = 4


class Keyring:
    def __init__(self) -> None:
        self._encryption_keys: dict[int, bytes] = {}
        self._signing_key = b""

    def open(self) -> None:
        """Load the keys, making them if the store is new. The caller holds the set-up lock."""
        from audit import chain  # It signs with these keys.

        if not DataKey.objects.exists() and not Entry.objects.exists():
            if not settings.REACH_MASTER_KEYS and not master_keys.load():
                master_keys.generate()
            with transaction.atomic():
                for purpose in DataKey.Purpose.values:
                    _wrap(DataKey(purpose=purpose), encryption.new_key(), master_keys.load()[0])
                self.refresh()
                chain.begin()
        self.refresh()
        chain.note_end()

    def refresh(self) -> None:
        """Pick up a key that a rotation in another process has added."""
        rows = list(DataKey.objects.all())
        encryption_rows = [row for row in rows if row.purpose == DataKey.Purpose.ENCRYPTION]
        if not 0 < len(encryption_rows) < len(rows):
            raise ImproperlyConfigured("The database has lost its data keys. Restore it from a backup.")
        if not self._signing_key or {row.pk for row in encryption_rows} != self._encryption_keys.keys():
            masters = master_keys.load()
            self._encryption_keys = {row.pk: _unwrap(row, masters) for row in encryption_rows}
            self._signing_key = _unwrap(next(row for row in rows if row not in encryption_rows), masters)

    def rotate(self) -> None:
        """Wrap every key under the current master key, and add a fresh one to encrypt with from now on."""
        masters = master_keys.load()
        for row in DataKey.objects.select_for_update():
            _wrap(row, _unwrap(row, masters), masters[0])
        _wrap(DataKey(purpose=DataKey.Purpose.ENCRYPTION), encryption.new_key(), masters[0])
        self.refresh()

    def encrypt(self, plaintext: bytes, bound_to: str) -> bytes:
        keys = self._encryption_keys
        newest = max(keys)
        return newest.to_bytes(KEY_ID_BYTES) + encryption.encrypt(keys[newest], plaintext, bound_to)

    def decrypt(self, sealed: bytes | memoryview, bound_to: str) -> bytes:
        key_id = int.from_bytes(sealed[:KEY_ID_BYTES])
        if key_id not in self._encryption_keys:
            self.refresh()
        if key_id not in self._encryption_keys:
            raise DecryptionFailed(bound_to)
        return encryption.decrypt(self._encryption_keys[key_id], bytes(sealed[KEY_ID_BYTES:]), bound_to)

    def derive(self, use: str) -> bytes:
        """A key for one use, which no rotation changes."""
        if not self._signing_key:
            raise ImproperlyConfigured("The store has not been opened.")
        return _derive(self._signing_key, use)

    def digest(self, use: str, data: bytes) -> str:
        mac = _keyed(self.derive(use)).copy()
        mac.update(data)
        return mac.hexdigest()


@lru_cache
def _derive(signing_key: bytes, use: str) -> bytes:
    return hmac.digest(signing_key, use.encode(), "sha256")


@lru_cache
def _keyed(key: bytes) -> hmac.HMAC:
    """`hmac.digest` would look the algorithm up each time, and hand the interpreter to another thread."""
    return hmac.new(key, digestmod="sha256")


def _wrap(row: DataKey, material: bytes, master: MasterKey) -> None:
    row.master_key_id = master.id
    row.wrapped = encryption.encrypt(master.material, material, f"data key:{row.purpose}")
    row.save()


def _unwrap(row: DataKey, masters: list[MasterKey]) -> bytes:
    master = next((key for key in masters if key.id == row.master_key_id), None)
    if master is None:
        found = f"holds only {', '.join(key.id for key in masters)}" if masters else "is missing or empty"
        raise ImproperlyConfigured(
            f"The data is encrypted under master key {row.master_key_id}, but {master_keys.source()} {found}. "
            "Restore that key from your backup; no new one is made, because it could not open the data."
        )
    try:
        return encryption.decrypt(master.material, bytes(row.wrapped), f"data key:{row.purpose}")
    except DecryptionFailed:
        raise ImproperlyConfigured(f"The stored {row} is damaged. Restore the database from a backup.") from None


keyring = Keyring()
