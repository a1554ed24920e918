"""Who may do what: agents and their callbacks, keys, grants, rules and emergency stops."""

from fnmatch import fnmatchcase

from django.db import models
from django.db.models import Q
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from audit.fields import ExactJSONField
from registry.models.base import Configured, Named, Person
from registry.models.capabilities import Action


class Agent(Named):
    type = models.CharField(max_length=64, blank=True)
    enabled = models.BooleanField(default=True)
    rate_limit = ExactJSONField(null=True, blank=True)
    requires_user = models.BooleanField(_("must name its user"), default=False)
    # The end users who may make a key of their own for this agent: `user:ID`, `group:NAME` or `*`.
    personal_keys = ExactJSONField(default=list, blank=True)

    def allows_key_of(self, user: "EndUser") -> bool:
        subjects = {"*", f"user:{user.user_id}", *(f"group:{group}" for group in user.groups)}
        return not subjects.isdisjoint(self.personal_keys)


class EndUser(Configured):
    """Someone for whom agents act. Calls name them by `user_id`."""

    user_id = models.CharField(_("user id"), max_length=200, unique=True)
    groups = ExactJSONField(default=list)
    level = models.PositiveSmallIntegerField(default=1)
    enabled = models.BooleanField(default=True)
    person = models.ForeignKey(Person, models.PROTECT, null=True, blank=True, related_name="end_users")

    class Meta:
        ordering = ["user_id"]

    def __str__(self) -> str:
        return self.user_id


class Key(models.Model):
    """An agent's or a person's API key, or a personal key, which has both and an end user. Only its hash is kept."""

    agent = models.ForeignKey(Agent, models.CASCADE, null=True, blank=True, related_name="keys")
    person = models.ForeignKey(Person, models.CASCADE, null=True, blank=True, related_name="keys")
    end_user = models.ForeignKey(EndUser, models.CASCADE, null=True, blank=True, related_name="keys")
    label = models.CharField(max_length=64, blank=True)
    prefix = models.CharField(max_length=12, editable=False)
    digest = models.CharField(max_length=64, unique=True, editable=False)
    created_at = models.DateTimeField(default=timezone.now, editable=False)
    expires_at = models.DateTimeField(null=True, editable=False)
    last_used_at = models.DateTimeField(_("last used"), null=True, editable=False)
    revoked_at = models.DateTimeField(null=True, editable=False)

    class Meta:
        ordering = ["-created_at"]
        constraints = [
            models.CheckConstraint(
                condition=Q(agent__isnull=False, person__isnull=True, end_user__isnull=True)
                | Q(agent__isnull=True, person__isnull=False, end_user__isnull=True)
                | Q(agent__isnull=False, person__isnull=False, end_user__isnull=False),
                name="key_is_of_one_kind",
            )
        ]

    def __str__(self) -> str:
        return f"{self.prefix}…"

    @property
    def suspended(self) -> bool:
        """A personal key works only for as long as its person could make it again."""
        if not (self.agent and self.person and self.end_user):
            return False
        theirs = self.person.is_active and self.end_user.person_id == self.person_id
        return not (theirs and self.agent.allows_key_of(self.end_user))

    @property
    def state(self) -> str:
        if self.revoked_at:
            return "revoked"
        if self.expires_at and self.expires_at <= timezone.now():
            return "expired"
        return "suspended" if self.suspended else "active"


class Grant(Configured):
    class Effect(models.TextChoices):
        ALLOW = "allow", _("Allow")
        DENY = "deny", _("Deny")

    subject = models.CharField(max_length=210)
    action = models.CharField(max_length=10, choices=[*Action.choices, ("*", _("Any"))])
    resource = models.CharField(max_length=200)
    effect = models.CharField(max_length=5, choices=Effect, default=Effect.ALLOW)

    class Meta:
        ordering = ["subject", "resource", "action", "effect"]
        constraints = [models.UniqueConstraint(fields=["subject", "action", "resource", "effect"], name="grant_once")]

    def __str__(self) -> str:
        return f"{self.effect} {self.subject} {self.action} {self.resource}"

    @property
    def is_for_users(self) -> bool:
        return self.subject.startswith(("user:", "group:"))


class Rule(Named):
    class Effect(models.TextChoices):
        DENY = "deny", _("Deny")
        APPROVE = "approve", _("Require approval")

    capability = models.CharField(max_length=64, default="*")
    when = models.TextField()
    effect = models.CharField(max_length=10, choices=Effect)

    def covers(self, capability: str) -> bool:
        return fnmatchcase(capability, self.capability)


class Callbacks(models.Model):
    """Where an agent's calls may have their outcomes sent, and the secret that signs them."""

    agent = models.OneToOneField(Agent, models.CASCADE, primary_key=True, related_name="callbacks")
    # The agent's `callback_` fields, apart from the secret.
    config = ExactJSONField(default=dict)
    sealed_secret = models.BinaryField()
    secret_set_at = models.DateTimeField(null=True)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"callbacks of {self.agent}"

    @property
    def urls(self) -> list[str]:
        return self.config.get("callback_urls", [])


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
