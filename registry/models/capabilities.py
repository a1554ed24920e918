"""Capabilities, with their routes, versions, imports and matched masks."""

from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _
from guardian.models import GroupObjectPermissionBase, UserObjectPermissionBase

from audit.fields import ExactJSONField
from registry.models.base import Named
from registry.models.services import Service


class Action(models.TextChoices):
    READ = "read", _("Read")
    WRITE = "write", _("Write")
    EXECUTE = "execute", _("Execute")


class Sensitivity(models.TextChoices):
    PUBLIC = "public", _("Public")
    INTERNAL = "internal", _("Internal")
    CONFIDENTIAL = "confidential", _("Confidential")
    FINANCIAL = "financial", _("Financial")
    RESTRICTED = "restricted", _("Restricted")


class Capability(Named):
    class State(models.TextChoices):
        DRAFT = "draft", _("Draft")
        SHADOW = "shadow", _("Shadow")
        ACTIVE = "active", _("Live")
        DISABLED = "disabled", _("Disabled")

    class Visibility(models.TextChoices):
        EVERYONE = "everyone", _("Everyone who can log in")
        TEAM = "team", _("Its team, admins and auditors")

    tags = ExactJSONField(default=list)
    examples = ExactJSONField(default=list)
    triggers = ExactJSONField(default=list)
    action = models.CharField(max_length=10, choices=Action)
    state = models.CharField(max_length=10, choices=State, default=State.ACTIVE)
    visibility = models.CharField(max_length=10, choices=Visibility, default=Visibility.EVERYONE)
    input_schema = ExactJSONField(default=dict)
    send_defaults = models.BooleanField(default=True)
    permission_required = models.CharField(_("grant label"), max_length=100, blank=True)
    idempotent = models.BooleanField(default=False)
    timeout_ms = models.PositiveIntegerField(_("timeout (ms)"), default=10_000)
    retries = models.PositiveSmallIntegerField(default=2)
    rename = ExactJSONField(null=True, blank=True)
    output_schema = ExactJSONField(null=True, blank=True)
    mask = ExactJSONField(null=True, blank=True)
    summary_fields = ExactJSONField(default=list)
    summary_template = models.TextField(blank=True, default="")
    max_output_size = models.PositiveIntegerField(null=True, blank=True)
    sensitivity = models.CharField(max_length=12, choices=Sensitivity, default=Sensitivity.INTERNAL)
    purposes = ExactJSONField(default=list)
    # Null leaves it to the defaults, which hold deletions and sensitive calls. False waives those.
    requires_approval = models.BooleanField(null=True, blank=True)
    quorum = models.PositiveSmallIntegerField(default=1)
    approval_expires_sec = models.PositiveIntegerField(_("approval expires after (s)"), null=True, blank=True)
    rate_limit = ExactJSONField(null=True, blank=True)
    adaptive_timeout = ExactJSONField(null=True, blank=True)
    retry_later_sec = ExactJSONField(null=True, blank=True)
    fallback = ExactJSONField(null=True, blank=True)
    # Null leaves it at the default, and 0 switches it off.
    repeat_window_sec = models.PositiveIntegerField(_("repeat window (s)"), null=True, blank=True)
    cost = ExactJSONField(null=True, blank=True)
    # Only a workflow has these, and it has no routes.
    steps = ExactJSONField(null=True, blank=True)
    result = ExactJSONField(null=True, blank=True)
    version = models.PositiveIntegerField(default=0, editable=False)

    class Meta(Named.Meta):
        verbose_name_plural = _("capabilities")
        permissions = [("approve_capability", "Can approve calls of the capability")]


class Workflow(Capability):
    """A capability that is carried out by calling others."""

    class Meta:
        proxy = True


class CapabilityUserPermission(UserObjectPermissionBase):
    content_object = models.ForeignKey(Capability, models.CASCADE, related_name="user_permissions")


class CapabilityGroupPermission(GroupObjectPermissionBase):
    content_object = models.ForeignKey(Capability, models.CASCADE, related_name="group_permissions")


class Route(models.Model):
    """One way to carry out a capability."""

    capability = models.ForeignKey(Capability, models.CASCADE, related_name="routes")
    position = models.PositiveSmallIntegerField()
    service = models.ForeignKey(Service, models.PROTECT, related_name="routes")
    endpoint = ExactJSONField(default=dict)
    options = ExactJSONField(default=dict)

    class Meta:
        ordering = ["position"]
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["capability", "position"], name="one_route_a_position")]

    def __str__(self) -> str:
        return f"{self.service}/{self.capability}"


class CapabilityVersion(models.Model):
    """A capability's manifest entry as it stood after one change."""

    capability = models.ForeignKey(Capability, models.CASCADE, related_name="versions")
    number = models.PositiveIntegerField()
    document = ExactJSONField()
    author = models.TextField()
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ["-number"]
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["capability", "number"], name="one_version_a_number")]

    def __str__(self) -> str:
        return f"{self.capability} v{self.number}"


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
