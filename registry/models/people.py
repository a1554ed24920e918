from django.contrib.auth.models import AbstractUser, Group
from django.db import models
from django.utils.translation import gettext_lazy as _

from registry.models.base import Named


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
