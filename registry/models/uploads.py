import uuid

from django.db import models

from registry.models.people import Person


class HeldUpload(models.Model):
    """A file, or its preview, between the steps of an import. Any web process may serve the next step."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    person = models.ForeignKey(Person, models.CASCADE, related_name="+")
    sealed = models.BinaryField()
    expires_at = models.DateTimeField()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return str(self.id)
