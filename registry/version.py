"""The counter by which every process notices that the registry has changed."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from django.core.exceptions import ObjectDoesNotExist
from django.db import transaction
from django.db.models import F

from reach_base.store.statements import afirst_value, first_value
from registry.models import RegistryVersion

T = TypeVar("T")
_VERSION = "SELECT max(number) FROM registry_registryversion"


def current_version() -> int:
    return first_value(_VERSION) or 0


async def acurrent_version() -> int:
    return await afirst_value(_VERSION) or 0


def read_unlocked(read: Callable[[], T]) -> T:
    """Run a read of several queries without the lock, and again if a change removed a row between two of them."""
    while True:
        version = current_version()
        try:
            return read()
        except (ObjectDoesNotExist, KeyError):
            if current_version() == version:
                raise


def lock_registry() -> None:
    """Keep other writers waiting until the caller's transaction ends, without moving the counter."""
    RegistryVersion.objects.select_for_update().get_or_create(pk=1)


@contextmanager
def changing_registry() -> Iterator[None]:
    """Open a transaction that moves the counter. The counter's row lock makes writers take turns."""
    with transaction.atomic():
        RegistryVersion.objects.get_or_create(pk=1)
        RegistryVersion.objects.update(number=F("number") + 1)
        yield


def note_capability_edit() -> None:
    """Mark the current transaction's move of the counter as changing only capabilities, so processes reload only those.

    Any other move, even one nested in this or around it, still makes every process reload everything.
    """
    RegistryVersion.objects.update(capability_edits=F("capability_edits") + 1)
