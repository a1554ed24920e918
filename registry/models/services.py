from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _
from guardian.models import GroupObjectPermissionBase, UserObjectPermissionBase

from audit.fields import ExactJSONField
from registry.models.base import Named
from registry.models.people import Team


class Service(Named):
    class CredentialsBy(models.TextChoices):
        SHARED = "shared", _("Shared: every call uses the same")
        AGENT = "agent", _("By agent: each needs a mapping")
        USER = "user", _("By end user: each needs a mapping")

    adapter = models.CharField(max_length=64)
    config = ExactJSONField(default=dict)
    team = models.ForeignKey(Team, models.PROTECT, null=True, blank=True, related_name="services")
    enabled = models.BooleanField(default=True)
    rate_limit = ExactJSONField(null=True, blank=True)
    limits = ExactJSONField(null=True, blank=True)
    health_check = ExactJSONField(null=True, blank=True)
    credentials_by = models.CharField(_("credentials"), max_length=10, choices=CredentialsBy, default="shared")
    # Records name a service as text. Those from before this time are about an earlier one of the same name.
    created_at = models.DateTimeField(default=timezone.now, editable=False)

    class Meta(Named.Meta):
        permissions = [
            ("approve_service", "Can approve calls to the service"),
            ("publish_service", "Can publish the service's capabilities"),
        ]


# Direct foreign keys, because guardian's generic rows outlive the object they were about.
class ServiceUserPermission(UserObjectPermissionBase):
    content_object = models.ForeignKey(Service, models.CASCADE, related_name="user_permissions")


class ServiceGroupPermission(GroupObjectPermissionBase):
    content_object = models.ForeignKey(Service, models.CASCADE, related_name="group_permissions")
