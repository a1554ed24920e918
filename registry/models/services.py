from django.db import models
from django.utils.translation import gettext_lazy as _
from guardian.models import GroupObjectPermissionBase, UserObjectPermissionBase

from audit.fields import ExactJSONField
from registry.models.base import Named
from registry.models.people import Team


class Service(Named):
    adapter = models.CharField(max_length=64)
    config = ExactJSONField(default=dict)
    team = models.ForeignKey(Team, models.PROTECT, null=True, blank=True, related_name="services")
    enabled = models.BooleanField(default=True)


# Direct foreign keys, because guardian's generic rows outlive the object they were about.
class ServiceUserPermission(UserObjectPermissionBase):
    content_object = models.ForeignKey(Service, models.CASCADE)


class ServiceGroupPermission(GroupObjectPermissionBase):
    content_object = models.ForeignKey(Service, models.CASCADE)


class Credential(Named):
    class Access(models.TextChoices):
        READ = "read", _("Reads only")
        WRITE = "write", _("Reads and writes")

    service = models.ForeignKey(Service, models.PROTECT, related_name="credentials")
    type = models.CharField(max_length=32)
    config = ExactJSONField(default=dict)
    access = models.CharField(max_length=5, choices=Access, default=Access.WRITE)
    secret_env = models.CharField(max_length=200, blank=True, editable=False)
    sealed_secret = models.BinaryField()
    secret_set_at = models.DateTimeField(null=True, editable=False)
    # The addresses that the secret was given for. It cannot be decrypted for any others.
    addresses = ExactJSONField(default=list, editable=False)
