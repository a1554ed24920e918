"""The backup file: gzip around a first line that names the format, lines of JSON, and the SHA-256 of all those.

The JSON is a heading, then for each table its own heading, its rows and `null`.
"""

import gzip
import hashlib
import json
import os
import stat
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from django.core.management import CommandError

from reach_site.schema import Schema

MAGIC = b"Agent-Reach backup, format "
FORMAT = b"1\n"
# Much of a store is ciphertext and digests, on which trying harder gains little.
_COMPRESSION = 3
_DIGEST = b"sha256 "
_DAMAGE = (EOFError, zlib.error, gzip.BadGzipFile)
_JSON = json.JSONEncoder(separators=(",", ":"))


@dataclass(frozen=True)
class Table:
    name: str
    columns: list[str]
    # The highest id that was ever given out. Calls name agents and keys by id, so a deleted one's must not come back.
    last_id: int
    # To be read to the end before the next table.
    rows: Iterator[list[Any]]


@dataclass(frozen=True)
class Contents:
    """A whole store on its way from one database to another, in a form that is neither SQLite's nor PostgreSQL's."""

    made_at: str
    schema: Schema
    master_key_ids: list[str]
    tables: Iterator[Table]


def write(path: Path, contents: Contents) -> None:
    """Write a backup. The file appears whole or not at all, and only its owner can read it."""
    try:
        if path.exists() and not _is_backup(path) and not (path.is_file() and path.stat().st_size == 0):
            raise CommandError(f"{path} exists and is not a backup, so it is left alone. Name a new file.")
        descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.", suffix=".partial")
        try:
            with open(descriptor, "wb") as file:
                with gzip.GzipFile("", "wb", _COMPRESSION, file) as packed:
                    packed.writelines(_with_digest(_lines_of(contents)))
                file.flush()
                os.fsync(file.fileno())
            os.replace(draft, path)
        finally:
            Path(draft).unlink(missing_ok=True)
        _sync(path.parent)
    except OSError as error:
        raise CommandError(f"{path} cannot be written: {error.strerror}.") from None


def read(path: Path) -> Contents:
    """Open a backup. The whole file is checked first, and again as its tables are read."""
    for _ in _checked_lines(path):
        pass
    items = map(json.loads, _checked_lines(path))
    heading = next(items)
    schema = {(app, name) for app, name in heading["migrations"]}
    tables = (Table(each["table"], each["columns"], each["last_id"], iter(items.__next__, None)) for each in items)
    return Contents(heading["made_at"], schema, heading["master_key_ids"], tables)


def _lines_of(contents: Contents) -> Iterator[bytes]:
    yield MAGIC + FORMAT
    migrations = sorted(contents.schema)
    yield _line({"made_at": contents.made_at, "master_key_ids": contents.master_key_ids, "migrations": migrations})
    for table in contents.tables:
        yield _line({"table": table.name, "columns": table.columns, "last_id": table.last_id})
        try:
            yield from map(_line, table.rows)
        except TypeError as error:
            raise CommandError(f"Table {table.name} holds a value of the wrong type: {error}.") from None
        yield _line(None)


def _line(value: Any) -> bytes:
    return _JSON.encode(value).encode() + b"\n"


def _with_digest(lines: Iterator[bytes]) -> Iterator[bytes]:
    digest = hashlib.sha256()
    for line in lines:
        digest.update(line)
        yield line
    yield _DIGEST + digest.hexdigest().encode() + b"\n"


def _checked_lines(path: Path) -> Iterator[bytes]:
    """The lines that hold JSON. Raises if the file is no backup, is of a newer format, or is damaged."""
    try:
        if not _is_backup(path):
            raise CommandError(f"{path} is not a file that `reach backup` wrote, or its start is damaged.")
        with gzip.open(path) as file:
            if file.readline(len(MAGIC + FORMAT)) != MAGIC + FORMAT:
                raise CommandError("The backup was written by a newer Agent-Reach. Install that version.")
            digest = hashlib.sha256(MAGIC + FORMAT)
            while (line := file.readline()) and not line.startswith(_DIGEST):
                digest.update(line)
                yield line
            if line.removeprefix(_DIGEST).strip() != digest.hexdigest().encode() or file.read(1):
                raise gzip.BadGzipFile("it does not match its digest")
    except _DAMAGE as error:
        raise CommandError(f"{path} is cut short or damaged: {error}.") from None
    except OSError as error:
        raise CommandError(f"{path} cannot be read: {error.strerror}.") from None


def _is_backup(path: Path) -> bool:
    # A pipe could not be read twice, and opening one may wait for ever.
    if stat.S_ISREG(path.stat().st_mode):
        with suppress(*_DAMAGE), gzip.open(path) as file:
            return file.read(len(MAGIC)) == MAGIC
    return False


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
