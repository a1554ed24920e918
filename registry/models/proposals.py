from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from audit.fields import ExactJSONField
from registry.models.people import Team


class Proposal(models.Model):
    """A change that an owner has asked for. No call, probe or import reads it."""

    class Status(models.TextChoices):
        PENDING = "pending", _("Waiting for review")
        PUBLISHED = "published", _("Published")
        DECLINED = "declined", _("Declined")
        WITHDRAWN = "withdrawn", _("Withdrawn")

    section = models.CharField(max_length=32)
    name = models.CharField(max_length=64)
    # The live row and its entry when this was last edited. Null for something new.
    row_id = models.BigIntegerField(null=True)
    base = ExactJSONField(null=True)
    # Null for a deletion.
    document = ExactJSONField(null=True)
    # Each service that it concerns, with the name of the team that owned it.
    services = ExactJSONField(default=dict)
    teams = models.ManyToManyField(Team, related_name="proposals")
    sealed_secrets = models.BinaryField(default=b"")
    # The addresses that the secrets were given for.
    addresses = ExactJSONField(default=list)
    # Everyone who has edited it.
    authors = ExactJSONField(default=list)
    revision = models.PositiveIntegerField(default=0)
    proposed_at = models.DateTimeField(_("proposed"), default=timezone.now)
    status = models.CharField(max_length=10, choices=Status, default=Status.PENDING, db_index=True)
    decided_by = models.TextField(blank=True)
    decided_at = models.DateTimeField(_("decided"), null=True)
    reason = models.TextField(blank=True)

    class Meta:
        ordering = ["-pk"]
        default_permissions = ("view",)
        constraints = [
            models.UniqueConstraint(
                fields=["section", "name"], condition=models.Q(status="pending"), name="one_pending_proposal_a_name"
            )
        ]

    def __str__(self) -> str:
        return f"{self.label} {self.name}"

    @property
    def label(self) -> str:
        return "capability" if self.section == "capabilities" else self.section.removesuffix("s")
