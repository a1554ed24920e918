"""The counter by which every process notices that the registry has changed."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.db import transaction
from django.db.models import F

from audit.rows import first_value
from registry.models import RegistryVersion


def current_version() -> int:
    return first_value("SELECT number FROM registry_registryversion") or 0


@contextmanager
def changing_registry() -> Iterator[None]:
    """A transaction that moves the counter. Its row lock also makes writers take turns."""
    with transaction.atomic():
        RegistryVersion.objects.get_or_create(pk=1)
        RegistryVersion.objects.update(number=F("number") + 1)
        yield
