"""Work that is not live yet: proposals, requests for access, and uploads that are being imported."""

import uuid

from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from audit.fields import ExactJSONField
from registry.models.base import Person, Team
from registry.models.capabilities import Capability


class Proposal(models.Model):
    """An owner's work on one entry, from its first draft to its publication. No call or probe reads it."""

    class Status(models.TextChoices):
        DRAFT = "draft", _("Draft")
        PENDING = "pending", _("In review")
        CHANGES_REQUESTED = "changes_requested", _("Changes requested")
        PUBLISHED = "published", _("Published")
        # Nothing could publish it any more, as when its service was deleted.
        DECLINED = "declined", _("Closed")
        WITHDRAWN = "withdrawn", _("Discarded")

    # Those of a proposal that is still being worked on, and so holds its name.
    OPEN = (Status.DRAFT, Status.PENDING, Status.CHANGES_REQUESTED)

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
    status = models.CharField(max_length=20, choices=Status, default=Status.DRAFT)
    # Whether it holds work that its team has not sent, which nobody else sees.
    private = models.BooleanField(default=False)
    # The fields in which someone else's edit keeps it from being published. `reconcile_proposals` updates it.
    blocked_fields = ExactJSONField(default=list)
    decided_by = models.TextField(blank=True)
    decided_at = models.DateTimeField(_("decided"), null=True)
    reason = models.TextField(blank=True)

    class Meta:
        ordering = ["-pk"]
        default_permissions = ("view",)
        constraints = [
            models.UniqueConstraint(
                fields=["section", "name"],
                condition=models.Q(status__in=["draft", "pending", "changes_requested"]),
                name="one_open_proposal_a_name",
            )
        ]
        # Lists count and sort by these, without reading the entries.
        indexes = [
            models.Index(fields=["status", "-section", "name"], name="proposal_queue"),
            models.Index(fields=["name", "section"], name="proposal_name"),
            models.Index(fields=["private", "status"], name="proposal_private"),
        ]

    def __str__(self) -> str:
        return f"{self.label} {self.name}"

    @property
    def label(self) -> str:
        return "capability" if self.section == "capabilities" else self.section.removesuffix("s")

    @property
    def is_open(self) -> bool:
        return self.status in self.OPEN


class ProposalService(models.Model):
    """One of `Proposal.services`, as a row that the database can filter by. The service may not exist yet."""

    proposal = models.ForeignKey(Proposal, models.CASCADE, related_name="service_rows", db_index=False)
    name = models.CharField(max_length=64)

    class Meta:
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["proposal", "name"], name="one_row_a_proposed_service")]
        indexes = [models.Index(fields=["name", "proposal"], name="proposal_service_name")]

    def __str__(self) -> str:
        return self.name


class AccessRequest(models.Model):
    """A member's request that an agent be granted a tool."""

    class Status(models.TextChoices):
        PENDING = "pending", _("In review")
        GRANTED = "granted", _("Granted")
        DECLINED = "declined", _("Declined")
        WITHDRAWN = "withdrawn", _("Withdrawn")

    person = models.ForeignKey(Person, models.CASCADE, related_name="access_requests")
    capability = models.ForeignKey(Capability, models.CASCADE, related_name="access_requests")
    # In the member's words, since members may not list agents. Once granted, the agent that the admin chose.
    agent = models.CharField(max_length=64)
    purpose = models.TextField()
    requested_at = models.DateTimeField(default=timezone.now)
    status = models.CharField(max_length=10, choices=Status, default=Status.PENDING, db_index=True)
    decided_by = models.TextField(blank=True)
    decided_at = models.DateTimeField(null=True)
    reason = models.TextField(blank=True)

    class Meta:
        ordering = ["-pk"]
        default_permissions = ()
        constraints = [
            models.UniqueConstraint(
                fields=["person", "capability", "agent"],
                condition=models.Q(status="pending"),
                name="one_pending_access_request",
            )
        ]

    def __str__(self) -> str:
        return f"{self.capability} for {self.agent}"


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
