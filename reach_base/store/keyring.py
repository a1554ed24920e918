"""The keys that encrypt and sign stored data: their rows, each encrypted under a master key, and the loaded keys."""

import hmac
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TypeVar

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import models

from reach_base import encryption
from reach_base.encryption import DecryptionFailed, MasterKey
from reach_base.store import master_keys
from reach_base.store.statements import first_value

T = TypeVar("T")

KEY_ID_BYTES = 4
_KEYS_LOST = "The database has lost its data keys, or they were altered. Restore it from a backup."


class DataKey(models.Model):
    """A key that protects stored data, itself encrypted under a master key."""

    class Purpose(models.TextChoices):
        ENCRYPTION = "encryption"
        SIGNING = "signing"

    purpose = models.CharField(max_length=20, choices=Purpose)
    master_key_id = models.CharField(max_length=8)
    wrapped = models.BinaryField()
    # Set when a signing key is replaced: the last position of the history's chain that it signed.
    last_position = models.BigIntegerField(null=True)

    class Meta:
        # This package is no Django app, so the history's migrations keep the table.
        app_label = "audit"
        default_permissions = ()

    def __str__(self) -> str:
        return f"{self.purpose} key {self.pk}"


def wrap(row: DataKey, material: bytes, master: MasterKey) -> None:
    """Encrypt a data key under a master key, and save its row."""
    row.master_key_id = master.id
    row.wrapped = encryption.encrypt(master.material, material, _binding(row))
    row.save()


def unwrap(row: DataKey, masters: list[MasterKey]) -> bytes:
    """Decrypt a data key with the master key that its row names. Raises `ImproperlyConfigured`."""
    master = next((key for key in masters if key.id == row.master_key_id), None)
    if master is None:
        found = f"holds only {', '.join(key.id for key in masters)}" if masters else "is missing or empty"
        raise ImproperlyConfigured(
            f"The data is encrypted under master key {row.master_key_id}, but {master_keys.source()} {found}. "
            "Restore that key from your backup; no new one is made, because it could not decrypt the data."
        )
    try:
        return encryption.decrypt(master.material, bytes(row.wrapped), _binding(row))
    except DecryptionFailed:
        message = f"The stored {row.purpose} key {row.pk} is damaged. Restore the database from a backup."
        raise ImproperlyConfigured(message) from None


def _binding(row: DataKey) -> str:
    """Return what a data key's encryption is bound to.

    Without the master key, a replaced signing key cannot then be made current again or be given more of the chain.
    """
    if row.purpose == DataKey.Purpose.SIGNING and row.last_position is not None:
        return f"data key:signing {row.pk} until {row.last_position}"
    return f"data key:{row.purpose}"


@dataclass(frozen=True)
class SigningKey:
    material: bytes = field(repr=False)
    id: int = 0
    # For a key that has been replaced, the last position of the history's chain that it signed.
    last_position: int | None = None

    def derive(self, use: str) -> bytes:
        return _derive(self.material, use)

    def sign(self, use: str, data: bytes) -> str:
        mac = _keyed(self.derive(use)).copy()
        mac.update(data)
        return mac.hexdigest()


class SigningKeys(tuple[SigningKey, ...]):
    """Every signing key that the store has had, oldest first. A replaced one may have leaked."""

    @property
    def current(self) -> SigningKey:
        return self[-1]

    def at(self, position: object) -> SigningKey:
        """The one key that counts at a position of the chain. Whatever has no position yet needs the current one."""
        if isinstance(position, int):
            for key in self:
                if key.last_position is not None and position <= key.last_position:
                    return key
        return self.current


class Keyring:
    """The decrypted data keys of this process."""

    def __init__(self) -> None:
        self._encryption_keys: dict[int, bytes] = {}
        self._signing_keys = SigningKeys()
        self._newest_id = 0
        self._loading = threading.Lock()

    def create(self) -> None:
        """Make the keys of a new store, and a master key if there is none yet."""
        if not settings.REACH_MASTER_KEYS and not master_keys.load():
            master_keys.generate()
        for purpose in DataKey.Purpose.values:
            wrap(DataKey(purpose=purpose), encryption.new_key(), master_keys.load()[0])
        self.load()

    def refresh(self) -> None:
        """Pick up the keys that a rotation in another process has added."""
        if (first_value("SELECT max(id) FROM audit_datakey") or 0) > self._newest_id:
            self.load(only_forwards=True)

    def read_with_keys(self, read: Callable[[], T]) -> tuple[T, SigningKeys]:
        """What `read` gives, and the signing keys as they were at that moment. A rotation meanwhile repeats it."""
        while True:
            keys, found = self.signing_keys, read()
            self.refresh()
            if self.signing_keys == keys:
                return found, keys

    def rotate(self) -> None:
        """Wrap every key under the current master key, and add a fresh one to encrypt with from now on."""
        masters = master_keys.load()
        for row in DataKey.objects.select_for_update():
            wrap(row, unwrap(row, masters), masters[0])
        wrap(DataKey(purpose=DataKey.Purpose.ENCRYPTION), encryption.new_key(), masters[0])
        self.refresh()

    def replace_signing_key(self, material: bytes, last_position: int) -> None:
        """Retire the signing key at a position of the chain.

        Call it through `audit.history.sealing.change_signing_key`.
        """
        old, master = self.signing_keys.current, master_keys.load()[0]
        wrap(DataKey(pk=old.id, purpose=DataKey.Purpose.SIGNING, last_position=last_position), old.material, master)
        wrap(DataKey(purpose=DataKey.Purpose.SIGNING), material, master)
        self.refresh()

    def encrypt(self, plaintext: bytes, bound_to: str) -> bytes:
        keys = self._encryption_keys
        newest = max(keys)
        return newest.to_bytes(KEY_ID_BYTES) + encryption.encrypt(keys[newest], plaintext, bound_to)

    def decrypt(self, encrypted: bytes | memoryview, bound_to: str) -> bytes:
        key_id = int.from_bytes(encrypted[:KEY_ID_BYTES])
        if key_id not in self._encryption_keys:
            self.refresh()
        if key_id not in self._encryption_keys:
            raise DecryptionFailed(bound_to)
        return encryption.decrypt(self._encryption_keys[key_id], bytes(encrypted[KEY_ID_BYTES:]), bound_to)

    @property
    def signing_keys(self) -> SigningKeys:
        if not self._signing_keys:
            raise ImproperlyConfigured("The store has not been opened.")
        return self._signing_keys

    def sign(self, use: str, data: bytes) -> str:
        """Return a MAC under the current signing key. Replacing that key makes it invalid."""
        return self.signing_keys.current.sign(use, data)

    def digest(self, use: str, data: bytes) -> str:
        """A keyed hash by which to recognise a value without storing it, such as a request id.

        No rotation changes it, as the value may be gone by then. So it must not be what gives anyone a right.
        """
        return self.signing_keys[0].sign(use, data)

    def load_encryption_keys(self, rows: Iterable[DataKey]) -> None:
        masters = master_keys.load()
        wanted = [row for row in rows if row.purpose == DataKey.Purpose.ENCRYPTION]
        if not wanted:
            raise ImproperlyConfigured(_KEYS_LOST)
        self._encryption_keys = {row.pk: unwrap(row, masters) for row in wanted}

    def load(self, only_forwards: bool = False) -> None:
        """Read and decrypt every key. With `only_forwards`, refuse rows that do not follow on from those loaded."""
        rows = list(DataKey.objects.order_by("pk"))
        signing = [row for row in rows if row.purpose == DataKey.Purpose.SIGNING]
        current = [row for row in signing if row.last_position is None]
        # A rotation wraps every key anew. One under an earlier master key was put there by whoever holds that.
        if not signing or current != signing[-1:] or len({row.master_key_id for row in rows}) > 1:
            raise ImproperlyConfigured(_KEYS_LOST)
        masters = master_keys.load()
        keys = SigningKeys(SigningKey(unwrap(row, masters), row.pk, row.last_position) for row in signing)
        with self._loading:
            if only_forwards:
                # Another thread may have read the rows later than this one, and loaded them first.
                if rows[-1].pk <= self._newest_id:
                    return
                if self.signing_keys.current.material not in (key.material for key in keys):
                    raise ImproperlyConfigured(_KEYS_LOST)
            self.load_encryption_keys(rows)
            self._signing_keys, self._newest_id = keys, rows[-1].pk


@lru_cache
def _derive(signing_key: bytes, use: str) -> bytes:
    return hmac.digest(signing_key, use.encode(), "sha256")


@lru_cache
def _keyed(key: bytes) -> hmac.HMAC:
    """`hmac.digest` would look the algorithm up each time, and hand the interpreter to another thread."""
    return hmac.new(key, digestmod="sha256")


keyring = Keyring()
