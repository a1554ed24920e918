from django.db import models

from audit.fields import ExactJSONField


class ImportedOperation(models.Model):
    """What a capability was imported from, so that the next import can tell the source's changes from the owner's.

    It names the service and the capability, as either may still be waiting to be published.
    """

    service = models.CharField(max_length=64)
    capability = models.CharField(max_length=64, unique=True)
    # The description's title, since one service may have several.
    source = models.TextField()
    key = models.TextField()
    alias = models.TextField()
    # The draft that the capability was last brought in line with.
    base = ExactJSONField(null=True)
    # A later draft that an owner imported, and the proposal that waits with it.
    proposed = ExactJSONField(null=True)
    proposal = models.ForeignKey("registry.Proposal", models.SET_NULL, null=True, related_name="+")

    class Meta:
        default_permissions = ()
        indexes = [models.Index(fields=["service"])]

    def __str__(self) -> str:
        return f"{self.service}: {self.key}"
