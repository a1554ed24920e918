"""Alerts, and the outbox of messages to channels."""

from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from audit.fields import EncryptedTextField


class Alert(models.Model):
    """Something that a person should look at."""

    class Severity(models.TextChoices):
        INFO = "info", _("Info")
        WARNING = "warning", _("Warning")
        CRITICAL = "critical", _("Critical")

    kind = models.CharField(max_length=40)
    severity = models.CharField(max_length=10, choices=Severity)
    message = models.TextField()
    task_id = models.CharField(max_length=32, blank=True, db_index=True)
    service = models.TextField(blank=True)
    # The name of the tool, agent or whatever else its kind is about. See `audit.alerts.kinds`.
    subject = models.TextField(blank=True)
    # A digest of what the alert is about, set for as long as the same one must not be raised again.
    standing = models.CharField(max_length=64, null=True, unique=True)  # noqa: DJ001
    raised_at = models.DateTimeField(_("raised"), default=timezone.now)
    seen_at = models.DateTimeField(_("last seen"), default=timezone.now)
    # An alert is closed when someone acknowledges it, or when its cause is gone.
    closed_at = models.DateTimeField(_("closed"), null=True, blank=True)
    closed_by = models.TextField(blank=True)
    acknowledged = models.BooleanField(default=False)

    class Meta:
        default_permissions = ("view", "change")
        indexes = [models.Index(fields=["severity"], condition=models.Q(closed_at=None), name="alert_open")]

    def __str__(self) -> str:
        return self.message

    @property
    def title(self) -> str:
        return self.kind.replace("_", " ").capitalize()


class Delivery(models.Model):
    """One message in the outbox, and what became of it."""

    class State(models.TextChoices):
        QUEUED = "queued", _("Waiting")
        SUCCESS = "success", _("Delivered")
        FAILED = "failed", _("Failed")
        WITHDRAWN = "withdrawn", _("Withdrawn")

    uid = models.CharField(_("message id"), max_length=32)
    channel = models.CharField(max_length=64)
    recipient = models.TextField(blank=True)
    event = models.CharField(max_length=40)
    about = models.CharField(max_length=32, blank=True, db_index=True)
    # Emptied when the delivery ends.
    encrypted_message = models.BinaryField(db_column="sealed_message")
    state = models.CharField(max_length=10, choices=State, default=State.QUEUED)
    attempts = models.PositiveIntegerField(default=0)
    # A receiver's refusal may quote the message.
    error = EncryptedTextField(_("last error"), blank=True)
    created_at = models.DateTimeField(_("created"), default=timezone.now)
    due_at = models.DateTimeField(_("next attempt"), null=True)
    finished_at = models.DateTimeField(_("finished"), null=True)

    class Meta:
        verbose_name_plural = _("deliveries")
        default_permissions = ("view",)
        indexes = [models.Index(fields=["state", "channel", "due_at"], name="delivery_by_turn")]

    def __str__(self) -> str:
        return f"{self.event} to {self.channel}"


class ChannelLease(models.Model):
    """Which process may send to a channel. `free_at` serves as the lease's end, rate limit and Retry-After."""

    channel = models.CharField(max_length=64, primary_key=True)
    free_at = models.DateTimeField()
    holder = models.CharField(max_length=32, blank=True)

    class Meta:
        db_table = "audit_lane"
        default_permissions = ()

    def __str__(self) -> str:
        return self.channel
