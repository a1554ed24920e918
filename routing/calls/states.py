"""The states of a call, and the moves between them."""

from django.db import models
from django.utils.translation import gettext_lazy as _


class Status(models.TextChoices):
    QUEUED = "queued", _("Queued")
    AWAITING_APPROVAL = "awaiting_approval", _("Awaiting approval")
    RUNNING = "running", _("Running")
    RETRYING = "retrying", _("Retrying")
    SUCCESS = "success", _("Success")
    FAILED = "failed", _("Failed")
    UNKNOWN = "unknown", _("Unknown")
    DENIED = "denied", _("Denied")
    REJECTED = "rejected", _("Rejected")
    EXPIRED = "expired", _("Expired")
    CANCELLED = "cancelled", _("Cancelled")
    SHADOWED = "shadowed", _("Shadowed")


_WITHOUT_ANSWER = {Status.FAILED, Status.UNKNOWN, Status.DENIED, Status.CANCELLED}

MOVES: dict[str, set[Status]] = {
    Status.AWAITING_APPROVAL: {Status.QUEUED, Status.REJECTED, Status.EXPIRED, Status.CANCELLED, Status.FAILED},
    Status.QUEUED: {Status.RUNNING, Status.EXPIRED, Status.SHADOWED, *_WITHOUT_ANSWER},
    Status.RUNNING: {
        *(Status.RUNNING, Status.RETRYING, Status.QUEUED, Status.SUCCESS, Status.SHADOWED),
        *_WITHOUT_ANSWER,
    },
    Status.RETRYING: {Status.RUNNING, Status.QUEUED, Status.SUCCESS, Status.SHADOWED, *_WITHOUT_ANSWER},
}
UNFINISHED = frozenset(MOVES)
