"""A store in a local folder. Each folder is opened from its parent, so a link swapped in is not followed."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

from reach_base.files.content import File, pieces_of
from registry.adapters.errors import BusinessRefusal, NotSent
from registry.adapters.files import paths, store

_FOLDER_FLAGS = os.O_RDONLY | os.O_DIRECTORY


class LocalStore(store.FolderStore):
    def entries(self, access: store.Access, folder: paths.Steps, after: str, count: int) -> list[store.Entry]:
        with self._folder(access, folder) as opened, os.scandir(opened) as listing:
            return store.first(filter(None, (_entry(opened, each.name) for each in listing)), after, count)

    @contextmanager
    def opened(self, access: store.Access, path: paths.Steps) -> Iterator[tuple[int, Iterator[bytes]]]:
        with self._folder(access, path[:-1]) as folder:
            size = store.require(_entry(folder, path[-1]), store.FILE, path).size or 0
            with open(path[-1], "rb", opener=partial(_open, folder)) as file:
                yield size, iter(partial(file.read, store.PIECE_BYTES), b"")

    def write(self, access: store.Access, path: paths.Steps, data: bytes | File, overwrite: bool) -> None:
        name, temporary = path[-1], store.temporary_name()
        with self._folder(access, path[:-1], make=True) as folder:
            store.require_writable(earlier := _entry(folder, name), path, overwrite)
            try:
                with open(temporary, "xb", opener=partial(_open, folder)) as file:
                    if earlier:
                        os.fchmod(file.fileno(), os.lstat(name, dir_fd=folder).st_mode & 0o777)
                    file.writelines(pieces_of(data))
                    file.flush()
                    os.fsync(file.fileno())
                if access.deadline.passed():
                    raise TimeoutError
                # Unlike a rename, a link fails if the name has been taken meanwhile.
                (os.replace if overwrite else os.link)(temporary, name, src_dir_fd=folder, dst_dir_fd=folder)
            except FileExistsError:
                raise store.already_exists(path) from None
            finally:
                with suppress(OSError):
                    os.unlink(temporary, dir_fd=folder)
            # Some file systems cannot sync a folder, and the file is in place by now.
            with suppress(OSError):
                os.fsync(folder)

    def check(self, access: store.Access) -> None:
        with self._folder(access, ()):
            pass

    @contextmanager
    def _folder(self, access: store.Access, path: paths.Steps, make: bool = False) -> Iterator[int]:
        try:
            folder = os.open(self.config["root"], _FOLDER_FLAGS)
        except OSError as error:
            raise NotSent(f"The root cannot be opened: {error.strerror}.") from None
        with ExitStack() as cleanup:
            cleanup.callback(os.close, folder)
            try:
                for depth, name in enumerate(path, 1):
                    if make and not _entry(folder, name):
                        with suppress(FileExistsError):
                            os.mkdir(name, dir_fd=folder)
                    store.require(_entry(folder, name), store.FOLDER, path[:depth])
                    folder = _open(folder, name, _FOLDER_FLAGS)
                    cleanup.callback(os.close, folder)
                if self.home and self.home.exists() and os.path.samestat(os.fstat(folder), self.home.stat()):
                    cause = "That is the gateway's own folder, whose files no tool may list, read or write."
                    raise BusinessRefusal(cause)
                yield folder
            except (PermissionError, FileNotFoundError) as error:
                raise BusinessRefusal(f"The file system refused: {error.strerror}.") from None
            except OSError as error:
                raise store.storage_failure(str(error.strerror), access.deadline, renaming=False) from None


def _open(folder: int, name: str, flags: int) -> int:
    # Without O_NONBLOCK, opening a named pipe would wait for ever.
    return os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o666, dir_fd=folder)


def _entry(folder: int, name: str) -> store.Entry | None:
    try:
        status = os.lstat(name, dir_fd=folder)
    except FileNotFoundError:
        return None
    return store.Entry.of(name, status.st_mode, status.st_size, status.st_mtime)
