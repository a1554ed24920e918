"""Stores and removes files, within their owners' quotas.

No transaction holds more than a few chunks, so on SQLite no call waits long for the write lock.
"""

import hashlib
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta

from django.conf import settings
from django.db import Error as DatabaseError
from django.db import IntegrityError, transaction
from django.db.models import Q, QuerySet, Sum
from django.utils import timezone

from reach_base import exact_json
from reach_base.event_loop import will_block
from reach_base.files.content import NewFile
from reach_base.files.names import name_and_type
from reach_base.files.references import Description, new_reference
from reach_base.store import statements
from reach_base.store.keyring import keyring
from routing.files.models import Chunk, Hold, Owner, StoredFile

CHUNK_BYTES = 512 * 1024
# The least that a file takes of a quota, which so limits the number of rows too.
MIN_BYTES = 16 * 1024
# An embedded store's files leave this much of the disk to calls and the history.
SPARE_DISK_BYTES = 256 * 1024 * 1024
# A file that is not whole by then was left by a crash, or by a client that stalled.
TIME_TO_WRITE = timedelta(hours=1)

_REMOVED_TOGETHER = 8
_ROWS_TOGETHER = 100


class NotStored(Exception):
    """A file cannot be stored. The message is for its owner."""

    code = "file_not_stored"


class FileTooLarge(NotStored):
    code = "file_too_large"

    def __init__(self) -> None:
        super().__init__(f"The file is over the limit of {settings.REACH_MAX_STORED_FILE_BYTES:,} bytes.")


class NoRoom(NotStored):
    code = "file_quota_exceeded"


class FileWriter:
    """Stores one file as its pieces come. Nobody can find it until it is finished. Raises `NotStored`."""

    def __init__(self, owner: Owner, filename: str, content_type: str, size: int | None, reuse: bool = False) -> None:
        """With `reuse`, an identical file of the owner's is given a new life in place of this one."""
        will_block()
        self._name_and_type, self._reuse = (filename, content_type), reuse
        self._digest, self._size, self._position = hashlib.sha256(), 0, 0
        self._buffer = bytearray()
        self.row = _new_row(owner, CHUNK_BYTES if size is None else size)
        _insert(owner, [self.row])

    def write(self, piece: bytes) -> None:
        with self._discarded_on_failure():
            self._size += len(piece)
            if self._size > self.row.reserved_bytes:
                self._reserve_more()
            self._digest.update(piece)
            self._buffer += piece
            while len(self._buffer) >= CHUNK_BYTES:
                self._store_chunk()

    def finish(self) -> Description:
        with self._discarded_on_failure():
            if self._buffer:
                self._store_chunk()
            described = _describe(self.row, *self._name_and_type, self._size, self._digest.hexdigest(), self._reuse)
            if self._reuse and (twin := _renewed([self.row.fingerprint]).get(self.row.fingerprint)):
                self.discard()
                return described | {"file": twin}
            _finish([self.row])
            return described

    def discard(self) -> None:
        # What is left is removed once its time to be written is up.
        with suppress(DatabaseError):
            remove_files(StoredFile.objects.filter(pk=self.row.pk))

    def _store_chunk(self) -> None:
        _insert_chunks([_chunk(self.row, self._position, bytes(self._buffer[:CHUNK_BYTES]))])
        del self._buffer[:CHUNK_BYTES]
        self._position += 1
        # The next piece may be slow to come.
        statements.release_connection()

    def _reserve_more(self) -> None:
        row = self.row
        _check_size(self._size)
        row.reserved_bytes = min(self._size + self._size // 4 + CHUNK_BYTES, settings.REACH_MAX_STORED_FILE_BYTES)
        with transaction.atomic():
            StoredFile.objects.filter(pk=row.pk).update(reserved_bytes=row.reserved_bytes)
        _check_room(Owner(row.agent_id, row.user), row.reserved_bytes - self._size)

    @contextmanager
    def _discarded_on_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.discard()
            raise


def store_files(owner: Owner, files: Sequence[NewFile]) -> list[Description]:
    """Store the files of one result, which are in memory, with few commits however many they are."""
    will_block()
    rows = [_new_row(owner, len(file.content)) for file in files]
    descriptions = [
        _describe(row, name, content_type, len(content), hashlib.sha256(content).hexdigest(), reuse=True)
        for row, (name, content_type, content) in zip(rows, files, strict=True)
    ]
    references = _renewed([row.fingerprint for row in rows])
    new = [
        (row, file.content)
        for row, file in zip(rows, files, strict=True)
        if references.setdefault(row.fingerprint, row.pk) == row.pk
    ]
    if new_rows := [row for row, _ in new]:
        _insert(owner, new_rows)
        _insert_chunks(
            _chunk(row, start // CHUNK_BYTES, content[start : start + CHUNK_BYTES])
            for row, content in new
            for start in range(0, len(content), CHUNK_BYTES)
        )
        _finish(new_rows)
    return [each | {"file": references[row.fingerprint]} for row, each in zip(rows, descriptions, strict=True)]


def hold_files(references: Iterable[str], task_id: str) -> None:
    """Keep the files until the call has ended. Call it in a transaction."""
    existing = StoredFile.objects.filter(pk__in=list(references)).values_list("pk", flat=True)
    Hold.objects.bulk_create([Hold(file_id=each, task_id=task_id) for each in existing], ignore_conflicts=True)


def remove_files(files: QuerySet[StoredFile]) -> int:
    """Remove the files, and give their number. If that is interrupted, the rest of one that was begun has expired."""
    count = 0
    while references := list(files.values_list("pk", flat=True)[:_ROWS_TOGETHER]):
        rows = StoredFile.objects.filter(pk__in=references)
        with transaction.atomic():
            rows.update(encrypted_description=None, fingerprint="", expires_at=timezone.now())
        chunks = Chunk.objects.filter(file__in=references).values_list("pk", flat=True)
        while ids := list(chunks[:_REMOVED_TOGETHER]):
            with transaction.atomic():
                Chunk.objects.filter(pk__in=ids).delete()
        with transaction.atomic():
            rows.delete()
        count += len(references)
    return count


def _new_row(owner: Owner, size: int) -> StoredFile:
    _check_size(size)
    return StoredFile(
        reference=new_reference(),
        reserved_bytes=max(size, MIN_BYTES),
        expires_at=timezone.now() + TIME_TO_WRITE,
        **owner._asdict(),
    )


def _check_size(size: int) -> None:
    if size > settings.REACH_MAX_STORED_FILE_BYTES:
        raise FileTooLarge


def _insert(owner: Owner, rows: list[StoredFile]) -> None:
    """Insert empty files, and then check the quota. Of two that race, the later to check so sees the other."""
    size = sum(row.reserved_bytes for row in rows)
    _check_room(owner, size, uncounted=size)
    with transaction.atomic():
        StoredFile.objects.bulk_create(StoredFile(**_empty_columns(row)) for row in rows)
    try:
        _check_room(owner, size)
    except NoRoom:
        remove_files(StoredFile.objects.filter(pk__in=[row.pk for row in rows]))
        raise


def _empty_columns(row: StoredFile) -> dict[str, object]:
    columns = {name: getattr(row, name) for name in ("reference", "agent_id", "user", "reserved_bytes")}
    return columns | {"expires_at": timezone.now() + TIME_TO_WRITE}


def _check_room(owner: Owner, size: int, uncounted: int = 0) -> None:
    """Raise `NoRoom` if the owner is over a quota with `uncounted` more, or the disk lacks room for `size` bytes."""
    used = StoredFile.objects.filter(agent_id=owner.agent_id).aggregate(
        agent=Sum("reserved_bytes", default=0), user=Sum("reserved_bytes", filter=Q(user=owner.user), default=0)
    )
    quota = settings.REACH_FILE_QUOTA_BYTES
    if used["agent"] + uncounted > quota:
        raise NoRoom(f"The agent's files would take more than its quota of {quota:,} bytes.")
    # So that one end user cannot leave nothing for the agent's others.
    if owner.user and used["user"] + uncounted > quota // 2:
        raise NoRoom(f"The user's files would take more than their quota of {quota // 2:,} bytes.")
    if not settings.REACH_CLUSTER and shutil.disk_usage(settings.REACH_HOME).free < size + SPARE_DISK_BYTES:
        raise NoRoom("The gateway's disk has no room for the file.")


def _chunk(row: StoredFile, position: int, data: bytes) -> Chunk:
    return Chunk(file_id=row.pk, position=position, encrypted=row.encrypt(position, data))


def _insert_chunks(chunks: Iterable[Chunk]) -> None:
    def commit(batch: list[Chunk]) -> None:
        try:
            with transaction.atomic():
                for chunk in batch:
                    statements.insert(chunk)
        except IntegrityError:
            raise _removed_meanwhile() from None

    batch, size = [], 0
    for chunk in chunks:
        batch.append(chunk)
        size += max(len(chunk.encrypted), MIN_BYTES)
        if size >= CHUNK_BYTES:
            commit(batch)
            batch, size = [], 0
    if batch:
        commit(batch)


def _describe(row: StoredFile, filename: str, content_type: str, size: int, sha256: str, reuse: bool) -> Description:
    """Fill in a row for its whole content, without saving it."""
    name, kind = name_and_type(filename, content_type)
    described = Description(file=row.pk, filename=name, content_type=kind, size=size, sha256=sha256)
    row.encrypted_description = row.encrypt("description", exact_json.dumps(described))
    row.reserved_bytes, row.expires_at = max(size, MIN_BYTES), _end_of_life()
    if reuse:
        identity = exact_json.dumps([row.agent_id, row.user, name, kind, sha256])
        row.fingerprint = keyring.digest("file fingerprint", identity)
    return described


def _finish(rows: list[StoredFile]) -> None:
    """Save what `_describe` filled in, which lets the files be found."""
    names = ("encrypted_description", "fingerprint", "reserved_bytes", "expires_at")
    for start in range(0, len(rows), _ROWS_TOGETHER):
        with transaction.atomic():
            for row in rows[start : start + _ROWS_TOGETHER]:
                being_written = StoredFile.objects.filter(pk=row.pk, expires_at__gt=timezone.now())
                if not being_written.update(**{name: getattr(row, name) for name in names}):
                    raise _removed_meanwhile()


def _renewed(fingerprints: list[str]) -> dict[str, str]:
    """Give the live files with these fingerprints a new life, and return their references by fingerprint."""
    found: dict[str, str] = {}
    for start in range(0, len(fingerprints), _ROWS_TOGETHER):
        some = fingerprints[start : start + _ROWS_TOGETHER]
        if (twins := StoredFile.objects.filter(fingerprint__in=some, expires_at__gt=timezone.now())).exists():
            with transaction.atomic():
                twins.update(expires_at=_end_of_life())
                found |= dict(twins.values_list("fingerprint", "pk"))
    return found


def _end_of_life() -> datetime:
    # A limit of centuries means "keep", and could be beyond the calendar.
    return timezone.now() + timedelta(seconds=min(settings.REACH_FILE_SECONDS, 10**10))


def _removed_meanwhile() -> NotStored:
    return NotStored("The file was removed before it was whole: it took over an hour, or its user was erased.")
