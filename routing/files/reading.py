"""Finds a caller's files, and reads their content a chunk at a time."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial

from django.utils import timezone

from reach_base.encryption import DecryptionFailed
from reach_base.files.content import File
from reach_base.files.references import REFERENCE, Description
from reach_base.store import statements
from routing.files.models import Owner, StoredFile


class FileLost(Exception):
    """A file was removed or altered after it was found."""


def find_files(owner: Owner, references: Iterable[str], even_expired: bool = False) -> dict[str, StoredFile]:
    """Fetch those of the files that are the owner's, by reference. One that has been altered counts as gone."""
    rows = StoredFile.objects.filter(pk__in=set(filter(REFERENCE.fullmatch, references)), **owner._asdict())
    found = {}
    for row in rows if even_expired else rows.filter(expires_at__gt=timezone.now()):
        with suppress(DecryptionFailed):
            found[row.description["file"]] = row
    return found


def open_file(row: StoredFile, described: Description | None = None) -> File:
    """Give a file's content, under the name and type in `described` if that is given. Reading raises `FileLost`."""
    about = described or row.description
    return File(about["size"], partial(_pieces, row), about["filename"], about["content_type"], about["sha256"])


def open_described(described: Description) -> File | None:
    """Open the file that a stored call or approval describes, if it is still there with that digest."""
    row = StoredFile.objects.filter(pk=described["file"]).first()
    with suppress(DecryptionFailed):
        if row and row.description["sha256"] == described["sha256"]:
            return open_file(row, described)
    return None


def _pieces(row: StoredFile) -> Iterator[bytes]:
    position, left = 0, row.description["size"]
    while left > 0:
        query = "SELECT encrypted FROM files_chunk WHERE file_id = %s AND position = %s"
        encrypted = statements.first_value(query, [row.pk, position])
        # The reader may be slow to ask for more.
        statements.release_connection()
        try:
            piece = row.decrypt(position, encrypted or b"")
        except DecryptionFailed:
            raise FileLost(row.pk) from None
        position, left = position + 1, left - len(piece)
        yield piece
