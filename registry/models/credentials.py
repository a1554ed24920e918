from django.db import models
from django.utils.translation import gettext_lazy as _

from audit.fields import ExactJSONField
from registry.models.base import Named
from registry.models.services import Service


class Credential(Named):
    class Access(models.TextChoices):
        READ = "read", _("Reads only")
        WRITE = "write", _("Reads and writes")

    service = models.ForeignKey(Service, models.PROTECT, related_name="credentials")
    type = models.CharField(max_length=32)
    config = ExactJSONField(default=dict)
    access = models.CharField(max_length=5, choices=Access, default=Access.WRITE)
    mapped_to = ExactJSONField(default=list)
    secret_env = models.CharField(max_length=200, blank=True, editable=False)
    sealed_secret = models.BinaryField()
    secret_set_at = models.DateTimeField(null=True, editable=False)
    # The addresses that the secret was given for. It cannot be decrypted for any others.
    addresses = ExactJSONField(default=list, editable=False)
