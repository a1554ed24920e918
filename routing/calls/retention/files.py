"""Removes the files that have expired or been given up, and that no unfinished call needs."""

from datetime import timedelta

from django.db import transaction
from django.db.models import Exists, OuterRef, QuerySet
from django.utils import timezone

from routing.calls.models import Call
from routing.files.models import Hold, StoredFile
from routing.files.writing import remove_files

# Longer than a call takes from finding its files to being stored with its hold on them.
GRACE = timedelta(minutes=2)
BATCH = 100

_IS_UNFINISHED = Exists(Call.objects.filter(pk=OuterRef("task_id"), finished_at=None))


def prune_files() -> int:
    while ended := list(Hold.objects.exclude(_IS_UNFINISHED).values_list("pk", flat=True)[:BATCH]):
        with transaction.atomic():
            Hold.objects.filter(pk__in=ended).delete()
    return remove_files(_not_needed(StoredFile.objects.filter(expires_at__lt=timezone.now() - GRACE)))


def give_up_file(reference: str) -> None:
    """Have a file expire now. Its room is freed at once, unless a call needs it."""
    file = StoredFile.objects.filter(pk=reference)
    with transaction.atomic():
        file.update(expires_at=timezone.now())
    remove_files(_not_needed(file))


def _not_needed(files: QuerySet[StoredFile]) -> QuerySet[StoredFile]:
    return files.exclude(Exists(Hold.objects.filter(_IS_UNFINISHED, file=OuterRef("pk"))))
