"""The model fields, and a base for models, that the packages above share."""

from base64 import b64decode, b64encode
from functools import cached_property
from typing import Any

from django.db import models

from reach_base import exact_json
from reach_base.encryption import DecryptionFailed
from reach_base.problems import InvalidInput, invalid
from reach_base.store.keyring import Keyring, keyring

DAMAGED_TEXT = "[damaged]"


class InternalModel(models.Model):
    """A table that has no pages of its own in the console, and so needs no permissions."""

    class Meta:
        abstract = True
        default_permissions = ()


class ExactJSONField(models.Field):
    """JSON kept as text. Django's own field rounds decimals, and PostgreSQL's reorders keys."""

    def get_internal_type(self) -> str:
        return "TextField"

    def from_db_value(self, value: str | None, *_: Any) -> Any:
        return None if value is None else exact_json.loads(value)

    def get_prep_value(self, value: Any) -> str | None:
        return None if value is None else exact_json.dumps_text(value)

    def get_default(self) -> Any:
        return super().get_default() if self.has_default() else None


class EncryptedField(models.Field):
    """A text column that holds its value encrypted, in base64, bound to the column.

    The database cannot compare or search the values. Only empty text is stored as it is, and can be filtered for.
    """

    def get_internal_type(self) -> str:
        return "TextField"

    def encrypted(self, plaintext: bytes, keys: Keyring = keyring) -> str:
        return b64encode(keys.encrypt(plaintext, self._binding)).decode() if plaintext else ""

    def decrypted(self, stored: str) -> bytes:
        """Decrypt a stored value. Raises `InvalidInput` for anything that `encrypted` did not give."""
        try:
            return keyring.decrypt(b64decode(stored, validate=True), self._binding) if stored else b""
        except (DecryptionFailed, ValueError):
            raise invalid(f"{self._binding} cannot be decrypted") from None

    @cached_property
    def _binding(self) -> str:
        return f"{self.model._meta.db_table}.{self.column}"


class EncryptedJSONField(EncryptedField):
    def from_db_value(self, value: str, *_: Any) -> Any:
        return exact_json.loads(self.decrypted(value))

    def get_prep_value(self, value: Any) -> str:
        return self.encrypted(exact_json.dumps(value))


class EncryptedTextField(EncryptedField):
    def from_db_value(self, value: str, *_: Any) -> str:
        """Give a placeholder for a damaged value, which must not make its row or a whole list unreadable."""
        try:
            return self.decrypted(value).decode()
        except (InvalidInput, UnicodeError):
            return DAMAGED_TEXT

    def get_prep_value(self, value: Any) -> str:
        return self.encrypted(value.encode(errors="backslashreplace"))
