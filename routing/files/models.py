"""The rows of a stored file: its owner and description, its content in chunks, and the calls that need it."""

from typing import NamedTuple, cast

from django.db import models
from django.utils.functional import cached_property

from reach_base import exact_json
from reach_base.files.references import Description
from reach_base.store.keyring import keyring


class Owner(NamedTuple):
    """The only caller who may use a file: an agent, for one end user or for none."""

    agent_id: int
    user: str


class StoredFile(models.Model):
    """Change it through `routing.files.writing`."""

    reference = models.CharField(primary_key=True, max_length=40)
    # An id rather than a foreign key, as a call has.
    agent_id = models.BigIntegerField()
    user = models.TextField(blank=True)
    # Empty until the whole content is stored.
    encrypted_description = models.BinaryField(null=True)
    # For a result, a keyed digest of its owner, name, type and content, so that one fetched again is kept once.
    fingerprint = models.CharField(max_length=64, blank=True)
    # What it takes of its owner's quota.
    reserved_bytes = models.BigIntegerField()
    expires_at = models.DateTimeField(db_index=True)

    class Meta:
        default_permissions = ()
        indexes = [
            models.Index(fields=["agent_id", "user", "reserved_bytes"], name="file_quota"),
            models.Index(fields=["fingerprint"], name="file_fingerprint"),
        ]

    def __str__(self) -> str:
        return self.reference

    @cached_property
    def description(self) -> Description:
        """Raises `DecryptionFailed`."""
        return cast(Description, exact_json.loads(self.decrypt("description", self.encrypted_description or b"")))

    def encrypt(self, part: str | int, data: bytes) -> bytes:
        return keyring.encrypt(data, self._binding(part))

    def decrypt(self, part: str | int, encrypted: bytes | memoryview) -> bytes:
        return keyring.decrypt(encrypted, self._binding(part))

    def _binding(self, part: str | int) -> str:
        """What a part is bound to, so that editing rows can neither reorder a file nor give it to someone else."""
        return exact_json.dumps_text(["file", self.reference, self.agent_id, self.user, part])


class Chunk(models.Model):
    file = models.ForeignKey(StoredFile, models.CASCADE, db_index=False)
    position = models.PositiveIntegerField()
    encrypted = models.BinaryField()

    class Meta:
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["file", "position"], name="chunk_once")]

    def __str__(self) -> str:
        return f"chunk {self.position} of {self.file_id}"


class Hold(models.Model):
    """Keeps a file past its expiry, for as long as a call is unfinished."""

    file = models.ForeignKey(StoredFile, models.CASCADE, db_index=False)
    task_id = models.CharField(max_length=32)

    class Meta:
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["file", "task_id"], name="hold_once")]

    def __str__(self) -> str:
        return f"{self.file_id} for {self.task_id}"
