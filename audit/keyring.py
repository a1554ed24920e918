"""The keys that encrypt and sign stored data. A master key wraps them, so rotating it changes no MAC."""

import hmac
from collections.abc import Iterable
from functools import lru_cache

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import transaction

from audit import master_keys
from audit.data_keys import DataKey, unwrap, wrap
from reach_base import encryption
from reach_base.encryption import DecryptionFailed

KEY_ID_BYTES = 4
_KEYS_LOST = "The database has lost its data keys. Restore it from a backup."


class Keyring:
    def __init__(self) -> None:
        self._encryption_keys: dict[int, bytes] = {}
        self._signing_key = b""

    def open(self) -> None:
        """Load the keys, making them if the store is new. The caller holds the set-up lock."""
        # Both depend on these keys.
        from audit import chain
        from audit.models import Entry

        if not DataKey.objects.exists() and not Entry.objects.exists():
            if not settings.REACH_MASTER_KEYS and not master_keys.load():
                master_keys.generate()
            with transaction.atomic():
                for purpose in DataKey.Purpose.values:
                    wrap(DataKey(purpose=purpose), encryption.new_key(), master_keys.load()[0])
                self.refresh()
                chain.begin()
        self.refresh()
        chain.note_end()

    def refresh(self) -> None:
        """Pick up a key that a rotation in another process has added."""
        rows = list(DataKey.objects.all())
        encryption_rows = [row for row in rows if row.purpose == DataKey.Purpose.ENCRYPTION]
        if not 0 < len(encryption_rows) < len(rows):
            raise ImproperlyConfigured(_KEYS_LOST)
        if not self._signing_key or {row.pk for row in encryption_rows} != self._encryption_keys.keys():
            self.load_encryption_keys(rows)
            self._signing_key = unwrap(next(row for row in rows if row not in encryption_rows), master_keys.load())

    def load_encryption_keys(self, rows: Iterable[DataKey]) -> None:
        masters = master_keys.load()
        wanted = [row for row in rows if row.purpose == DataKey.Purpose.ENCRYPTION]
        if not wanted:
            raise ImproperlyConfigured(_KEYS_LOST)
        self._encryption_keys = {row.pk: unwrap(row, masters) for row in wanted}

    def rotate(self) -> None:
        """Wrap every key under the current master key, and add a fresh one to encrypt with from now on."""
        masters = master_keys.load()
        for row in DataKey.objects.select_for_update():
            wrap(row, unwrap(row, masters), masters[0])
        wrap(DataKey(purpose=DataKey.Purpose.ENCRYPTION), encryption.new_key(), masters[0])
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


keyring = Keyring()
