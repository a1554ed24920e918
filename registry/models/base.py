from django.db import models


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
