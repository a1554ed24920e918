from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _


class Pause(models.Model):
    """An emergency stop. It is no part of a manifest and names its subject as text, so no `apply` can undo it."""

    class Scope(models.TextChoices):
        AGENT = "agent", _("An agent")
        SERVICE = "service", _("A service")
        WRITES = "writes", _("All writes")

    scope = models.CharField(max_length=10, choices=Scope)
    name = models.CharField(max_length=64, blank=True)
    reason = models.TextField(blank=True)
    paused_by = models.TextField()
    paused_at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ["paused_at"]
        constraints = [models.UniqueConstraint(fields=["scope", "name"], name="paused_once")]

    def __str__(self) -> str:
        return "all writes" if self.scope == self.Scope.WRITES else f"{self.scope} {self.name}"
