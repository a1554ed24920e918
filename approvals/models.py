"""A request for approval, and the votes on it."""

from functools import cached_property
from typing import Any

from django.db import models
from django.db.models import Q
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from audit.fields import EncryptedTextField, ExactJSONField
from reach_base import exact_json
from reach_base.store.keyring import keyring
from registry.models import Person


class ApprovalRequest(models.Model):
    class State(models.TextChoices):
        PENDING = "pending", _("Waiting")
        APPROVED = "approved", _("Approved")
        REJECTED = "rejected", _("Rejected")
        EXPIRED = "expired", _("Expired")
        CANCELLED = "cancelled", _("Cancelled")

    task_id = models.CharField(primary_key=True, max_length=32)
    trace_id = models.TextField()
    agent = models.TextField()
    user = models.TextField(_("end user"), blank=True)
    capability = models.TextField()
    services = ExactJSONField(default=list)
    reasons = ExactJSONField(default=list)
    quorum = models.PositiveSmallIntegerField()
    # Encrypted, and dropped when the request closes. The call keeps its own copy of the parameters.
    sealed_details = models.BinaryField(null=True)
    # The console's address, for links in notifications.
    site_url = models.TextField()

    state = models.CharField(max_length=10, choices=State, default=State.PENDING)
    created_at = models.DateTimeField(default=timezone.now)
    remind_at = models.DateTimeField(null=True)
    expires_at = models.DateTimeField()
    closed_at = models.DateTimeField(null=True)

    class Meta:
        verbose_name = _("approval")
        default_permissions = ()
        permissions = [("decide_request", "Can decide on requests for which they are an approver")]
        indexes = [models.Index(fields=["expires_at"], condition=Q(state="pending"), name="approval_pending")]

    def __str__(self) -> str:
        return f"{self.capability} by {self.agent}"

    @property
    def is_open(self) -> bool:
        return self.state == self.State.PENDING and self.expires_at > timezone.now()

    @cached_property
    def details(self) -> dict[str, Any]:
        """As asked: `params`, `files`, `purpose`, `description`, `input_schema`, `routes`. Empty once closed."""
        encrypted = self.sealed_details
        return {} if encrypted is None else exact_json.loads(keyring.decrypt(encrypted, self._binding()))

    def encrypt_details(self, details: dict[str, Any]) -> None:
        self.sealed_details = keyring.encrypt(exact_json.dumps(details), self._binding())

    def _binding(self) -> str:
        """What the encrypted details are tied to, so that they cannot be moved to another request."""
        return exact_json.dumps_text(["approval", self.task_id, self.agent, self.user, self.capability])


class Vote(models.Model):
    request = models.ForeignKey(ApprovalRequest, models.CASCADE, related_name="votes")
    person = models.ForeignKey(Person, models.PROTECT, related_name="votes")
    approve = models.BooleanField()
    reason = EncryptedTextField(blank=True)
    at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ["at"]
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["request", "person"], name="one_vote_a_person")]

    def __str__(self) -> str:
        return f"{'approved' if self.approve else 'rejected'} by {self.person}"
