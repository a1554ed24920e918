from django.db import models


class MatchedMask(models.Model):
    """Says that one of a capability's masks has found its field in a reply of this service."""

    capability = models.ForeignKey("registry.Capability", models.CASCADE, related_name="+")
    service = models.CharField(max_length=64)
    # Of the mask's path, which may be too long for an index.
    digest = models.CharField(max_length=64)

    class Meta:
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["capability", "service", "digest"], name="mask_matched_once")]

    def __str__(self) -> str:
        return f"a mask of capability {self.capability_id}"
