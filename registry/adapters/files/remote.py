"""What SFTP and FTP share: a walk that looks at each step before taking it, and a write that ends in a rename."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from reach_base.reply_limits import reserve_memory
from registry.adapters import payloads
from registry.adapters.errors import BusinessRefusal
from registry.adapters.files import store
from registry.adapters.files.paths import Steps
from registry.adapters.files.store import FILE, FOLDER, Entry, Store, Visit
from registry.adapters.servers import cause_of


class Session(ABC):
    """Logged in, with a current folder that starts at the root."""

    # What its library raises when the server says no, and for all else.
    refusals: tuple[type[Exception], ...]
    failures: tuple[type[Exception], ...]

    @abstractmethod
    def entries(self) -> Iterable[Entry]: ...

    @abstractmethod
    def entry(self, name: str) -> Entry | None:
        """A link is described, not followed."""

    @abstractmethod
    def enter(self, name: str) -> None: ...

    @abstractmethod
    def make_folder(self, name: str) -> None: ...

    @abstractmethod
    def download(self, name: str, most: int) -> bytes: ...

    @abstractmethod
    def upload(self, name: str, data: bytes, replaces: str | None) -> None: ...

    @abstractmethod
    def rename(self, old: str, new: str, overwrite: bool) -> None: ...

    @abstractmethod
    def remove(self, name: str) -> None: ...


class RemoteStore(Store):
    @abstractmethod
    def session(self, visit: Visit) -> AbstractContextManager[Session]:
        """Ends at the deadline. Raises `NotSent` or `AuthenticationRefused`."""

    def entries(self, visit: Visit, folder: Steps, after: str, count: int) -> list[Entry]:
        with self._inside(visit, folder) as session:
            return store.first(session.entries(), after, count)

    def read(self, visit: Visit, path: Steps) -> bytes:
        with self._inside(visit, path[:-1]) as session:
            size = store.require(session.entry(path[-1]), FILE, path).size or 0
            reserve_memory(size if size <= self.limit else 0)
            if size > self.limit or len(data := session.download(path[-1], self.limit + 1)) > self.limit:
                raise payloads.too_large("The file", self.limit)
            return data

    def write(self, visit: Visit, path: Steps, data: bytes, overwrite: bool) -> None:
        name, temporary = path[-1], store.temporary_name()
        with self._inside(visit, path[:-1], make=True) as session:
            store.require_writable(earlier := session.entry(name), path, overwrite)
            try:
                session.upload(temporary, data, name if earlier else None)
                # Another writer may have been quicker.
                store.require_writable(earlier := session.entry(name), path, overwrite)
                with _explained(session, visit, renaming=True):
                    session.rename(temporary, name, overwrite and bool(earlier))
            except Exception:
                with suppress(*session.failures):
                    session.remove(temporary)
                raise

    def check(self, visit: Visit) -> None:
        with self.session(visit):
            pass

    @contextmanager
    def _inside(self, visit: Visit, path: Steps, make: bool = False) -> Iterator[Session]:
        with self.session(visit) as session, _explained(session, visit, renaming=False):
            for depth, name in enumerate(path, 1):
                if (entry := session.entry(name)) is None and make:
                    entry = _made(session, name)
                store.require(entry, FOLDER, path[:depth])
                session.enter(name)
            yield session


def _made(session: Session, name: str) -> Entry | None:
    try:
        session.make_folder(name)
    except session.refusals:
        if session.entry(name) is None:
            raise
    return session.entry(name)


@contextmanager
def _explained(session: Session, visit: Visit, renaming: bool) -> Iterator[None]:
    try:
        yield
    except session.refusals as error:
        raise BusinessRefusal(f"The server refused: {cause_of(error).rstrip('.')}.") from None
    except session.failures as error:
        raise store.broken(cause_of(error).rstrip("."), visit.deadline, renaming) from None
