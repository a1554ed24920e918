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


def prune_files() -> int:
    return remove_files(_not_needed(StoredFile.objects.filter(expires_at__lt=timezone.now() - GRACE)))


def give_up_file(reference: str) -> None:
    """Have a file expire now. Its room is freed at once, unless a call needs it."""
    file = StoredFile.objects.filter(pk=reference)
    with transaction.atomic():
        file.update(expires_at=timezone.now())
    remove_files(_not_needed(file))


def _not_needed(files: QuerySet[StoredFile]) -> QuerySet[StoredFile]:
    unfinished = Call.objects.filter(pk=OuterRef("task_id"), finished_at=None)
    return files.exclude(Exists(Hold.objects.filter(Exists(unfinished), file=OuterRef("pk"))))
