"""The stored form of the keyring's keys, each encrypted under a master key."""

from django.core.exceptions import ImproperlyConfigured
from django.db import models

from audit import master_keys
from reach_base import encryption
from reach_base.encryption import DecryptionFailed, MasterKey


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
    row.master_key_id = master.id
    row.wrapped = encryption.encrypt(master.material, material, _binding(row))
    row.save()


def unwrap(row: DataKey, masters: list[MasterKey]) -> bytes:
    master = next((key for key in masters if key.id == row.master_key_id), None)
    if master is None:
        found = f"holds only {', '.join(key.id for key in masters)}" if masters else "is missing or empty"
        raise ImproperlyConfigured(
            f"The data is encrypted under master key {row.master_key_id}, but {master_keys.source()} {found}. "
            "Restore that key from your backup; no new one is made, because it could not open the data."
        )
    try:
        return encryption.decrypt(master.material, bytes(row.wrapped), _binding(row))
    except DecryptionFailed:
        message = f"The stored {row.purpose} key {row.pk} is damaged. Restore the database from a backup."
        raise ImproperlyConfigured(message) from None


def _binding(row: DataKey) -> str:
    """Without the master key, a replaced key cannot be made current again or be given more of the chain."""
    if row.purpose == DataKey.Purpose.SIGNING and row.last_position is not None:
        return f"data key:signing {row.pk} until {row.last_position}"
    return f"data key:{row.purpose}"
