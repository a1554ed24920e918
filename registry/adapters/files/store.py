"""The interface of a file store, its common errors, and the part that SFTP and FTP share."""

import heapq
import uuid
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from stat import S_ISDIR, S_ISLNK, S_ISREG
from typing import Protocol

from reach_base.deadline import Deadline
from reach_base.files.content import File, OpenWriter, write_all
from reach_base.files.references import Description
from reach_base.reply_limits import reserve_memory
from registry.adapters.base import Config, Limits, Login
from registry.adapters.errors import AdapterError, BusinessRefusal, NoAnswer, RolledBack, too_large
from registry.adapters.files.paths import Steps, is_hidden
from registry.adapters.servers import cause_of

FILE, FOLDER, LINK, OTHER = "file", "folder", "link", "other"
PIECE_BYTES = 1024 * 1024


@dataclass(frozen=True)
class Entry:
    name: str
    type: str
    size: int | None = None
    modified: datetime | None = None

    @classmethod
    def of(cls, name: str, mode: int | None, size: int | None, seconds: float | None) -> "Entry":
        """Make an entry from the result of `lstat`."""
        types = {FILE: S_ISREG, FOLDER: S_ISDIR, LINK: S_ISLNK}
        type_ = next((each for each, test in types.items() if test(mode or 0)), OTHER)
        return cls(name, type_, size, None if seconds is None else datetime.fromtimestamp(int(seconds), UTC))

    @property
    def listed_name(self) -> str:
        """The name, with a slash after a folder's, so that every store sorts as S3 does."""
        return f"{self.name}/" if self.type == FOLDER else self.name

    def follows(self, after: str) -> bool:
        return not is_hidden(self.name) and self.listed_name > after


@dataclass(frozen=True)
class Access:
    login: Login | None
    deadline: Deadline


class Store(ABC):
    """One kind of storage. Its methods raise subclasses of `AdapterError`, and follow no link below the root."""

    def __init__(self, config: Config, limits: Limits) -> None:
        self.config, self.limit, self.home = config, limits.reply_bytes, limits.home

    @abstractmethod
    def entries(self, access: Access, folder: Steps, after: str, count: int) -> list[Entry]:
        """List the first `count` entries after the name `after`, in order."""

    @abstractmethod
    def read(self, access: Access, path: Steps) -> bytes: ...

    @abstractmethod
    def download(self, access: Access, path: Steps, open_writer: OpenWriter) -> Description:
        """Read a file into the gateway's store, a piece at a time."""

    @abstractmethod
    def write(self, access: Access, path: Steps, data: bytes | File, overwrite: bool) -> None:
        """Write a file atomically, making any missing folders."""

    @abstractmethod
    def check(self, access: Access) -> None:
        """Check that the root can be reached."""

    def close(self) -> None:  # noqa: B027
        pass


class FolderStore(Store):
    """A store of real folders, whose files are opened and read in order."""

    @abstractmethod
    def opened(self, access: Access, path: Steps) -> AbstractContextManager[tuple[int, Iterator[bytes]]]:
        """Open a file, and give the size that it is listed with and its pieces."""

    def read(self, access: Access, path: Steps) -> bytes:
        with self.opened(access, path) as (size, pieces):
            reserve_memory(size if size <= self.limit else 0)
            if size > self.limit or (data := at_most(pieces, self.limit)) is None:
                raise too_large("The file", self.limit)
            return data

    def download(self, access: Access, path: Steps, open_writer: OpenWriter) -> Description:
        with self.opened(access, path) as (size, pieces):
            return write_all(open_writer(path[-1], "", size), pieces)


def at_most(pieces: Iterable[bytes], limit: int) -> bytes | None:
    """Join the pieces, or give None as soon as they are over the limit."""
    data = bytearray()
    for piece in pieces:
        data += piece
        if len(data) > limit:
            return None
    return bytes(data)


def first(entries: Iterable[Entry], after: str, count: int) -> list[Entry]:
    return heapq.nsmallest(count, (each for each in entries if each.follows(after)), lambda each: each.listed_name)


def temporary_name() -> str:
    """Make a hidden name for an upload, so that nobody collects a half-written file."""
    return f".reach-{uuid.uuid4().hex}.part"


def require(entry: Entry | None, type_: str, path: Steps) -> Entry:
    if entry is None:
        raise not_found(path)
    if entry.type == LINK:
        raise BusinessRefusal(f"{'/'.join(path)} is a link, and links are not followed.", code="link_refused")
    if entry.type != type_:
        raise BusinessRefusal(f"{'/'.join(path)} is not a {type_}.")
    return entry


def require_writable(entry: Entry | None, path: Steps, overwrite: bool) -> None:
    if entry and require(entry, FILE, path) and not overwrite:
        raise already_exists(path)


def not_found(path: Steps) -> BusinessRefusal:
    return BusinessRefusal(f"{'/'.join(path)} does not exist.", code="file_not_found")


def already_exists(path: Steps) -> BusinessRefusal:
    return BusinessRefusal(f"{'/'.join(path)} already exists, and this tool replaces no file.", code="file_exists")


def storage_failure(cause: str, deadline: Deadline, renaming: bool) -> AdapterError:
    """Make the error for a broken connection or disk. A write changes nothing before its final rename."""
    kind = NoAnswer if renaming else RolledBack
    if deadline.passed():
        return kind("The storage did not finish in time.", code="timeout")
    return kind(f"The storage failed: {cause}.")


class Session(Protocol):
    """An authenticated connection to a file server, with a current folder that starts at the root."""

    # Everything that its library raises.
    failures: tuple[type[Exception], ...]

    def is_refusal(self, error: Exception) -> bool:
        """Whether one of the `failures` is the server saying no, and not a broken connection."""

    def entries(self) -> Iterable[Entry]: ...

    def entry(self, name: str) -> Entry | None:
        """Describe a name in the current folder, without following a link."""

    def enter(self, name: str) -> None: ...

    def make_folder(self, name: str) -> None: ...

    def download(self, name: str) -> Generator[bytes, None, None]: ...

    def upload(self, name: str, data: bytes | File, replaces: str | None) -> None: ...

    def rename(self, old: str, new: str, overwrite: bool) -> None: ...

    def remove(self, name: str) -> None: ...


class RemoteStore(FolderStore):
    """A store on a server. It checks each folder before entering it, and writes by uploading and renaming."""

    @abstractmethod
    def session(self, access: Access) -> AbstractContextManager[Session]:
        """Open a session that ends at the deadline. Raises `NotSent` or `AuthenticationRefused`."""

    def entries(self, access: Access, folder: Steps, after: str, count: int) -> list[Entry]:
        with self._open_folder(access, folder) as session:
            return first(session.entries(), after, count)

    @contextmanager
    def opened(self, access: Access, path: Steps) -> Iterator[tuple[int, Iterator[bytes]]]:
        with self._open_folder(access, path[:-1]) as session:
            size = require(session.entry(path[-1]), FILE, path).size or 0
            with closing(session.download(path[-1])) as pieces:
                yield size, pieces

    def write(self, access: Access, path: Steps, data: bytes | File, overwrite: bool) -> None:
        name, temporary = path[-1], temporary_name()
        with self._open_folder(access, path[:-1], make=True) as session:
            require_writable(earlier := session.entry(name), path, overwrite)
            try:
                session.upload(temporary, data, name if earlier else None)
                # Another writer may have been quicker.
                require_writable(earlier := session.entry(name), path, overwrite)
                with _translating_errors(session, access, renaming=True):
                    session.rename(temporary, name, overwrite and bool(earlier))
            except Exception:
                with suppress(*session.failures):
                    session.remove(temporary)
                raise

    def check(self, access: Access) -> None:
        with self.session(access):
            pass

    @contextmanager
    def _open_folder(self, access: Access, path: Steps, make: bool = False) -> Iterator[Session]:
        with self.session(access) as session, _translating_errors(session, access, renaming=False):
            for depth, name in enumerate(path, 1):
                if (entry := session.entry(name)) is None and make:
                    entry = _make_folder(session, name)
                require(entry, FOLDER, path[:depth])
                session.enter(name)
            yield session


def _make_folder(session: Session, name: str) -> Entry | None:
    try:
        session.make_folder(name)
    except session.failures as error:
        if not session.is_refusal(error) or session.entry(name) is None:
            raise
    return session.entry(name)


@contextmanager
def _translating_errors(session: Session, access: Access, renaming: bool) -> Iterator[None]:
    try:
        yield
    except session.failures as error:
        if session.is_refusal(error):
            raise BusinessRefusal(f"The server refused: {cause_of(error).rstrip('.')}.") from None
        raise storage_failure(cause_of(error).rstrip("."), access.deadline, renaming) from None
