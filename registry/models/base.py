"""The abstract base models, the version counter, people and teams."""

from django.contrib.auth.models import AbstractUser, Group
from django.db import models
from django.utils.translation import gettext_lazy as _


class RegistryVersion(models.Model):
    """One row, whose number moves with every change that could affect a call."""

    number = models.BigIntegerField(default=0)
    # How often someone has asked every process to keep nothing that it had compiled.
    refreshes = models.BigIntegerField(default=0)
    # How many of the changes touched nothing but capabilities. After those, a process keeps all the rest.
    capability_edits = models.BigIntegerField(default=0, db_default=0)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return str(self.number)


class Configured(models.Model):
    """Something that a manifest can describe."""

    from_manifest = models.BooleanField(default=False, editable=False)
    updated_at = models.DateTimeField(auto_now=True)

    class Meta:
        abstract = True


class Named(Configured):
    name = models.CharField(max_length=64, unique=True)
    description = models.TextField(blank=True)

    class Meta:
        abstract = True
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name


class Person(AbstractUser):
    """Someone who logs in. Roles and team memberships are both Django groups."""

    # An IANA name. Empty until their browser has told it.
    time_zone = models.CharField(_("time zone"), max_length=64, blank=True, db_default="", default="")

    class Meta:
        verbose_name = _("person")
        verbose_name_plural = _("people")
        ordering = ["username"]


class Team(Named):
    """Owns services. Its group holds the members, and the object permissions on those services."""

    group = models.OneToOneField(Group, models.PROTECT, related_name="team", editable=False)
