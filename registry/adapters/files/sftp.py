"""A store on an SFTP server whose key is registered."""

import posixpath
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any

import paramiko
from paramiko.sftp import CMD_CLOSE, CMD_NAME, CMD_OPENDIR, CMD_READDIR

from reach_base import sockets
from reach_base.files.content import File, pieces_of
from reach_base.phases import phase
from registry.adapters import errors, servers, ssh
from registry.adapters.files import paths, store


class _Client(paramiko.SFTPClient):
    # What the base class has, and its type stubs lack.
    _request: Any

    def entries(self, folder: str) -> Iterator[store.Entry]:
        """List a folder. This needs paramiko's private parts, as its own listing fails on a name that is not UTF-8."""
        handle = self._request(CMD_OPENDIR, folder)[1].get_binary()
        with suppress(EOFError):
            while True:
                kind, names = self._request(CMD_READDIR, handle)
                if kind != CMD_NAME:
                    raise paramiko.SFTPError("it sent no listing")
                for _ in range(names.get_int()):
                    name, _long_name = names.get_binary(), names.get_binary()
                    status = paramiko.SFTPAttributes._from_msg(names)  # type: ignore[attr-defined]
                    yield _entry(name.decode(errors="backslashreplace"), status)
        # This fails if it was the connection that ended, and not the listing.
        self._request(CMD_CLOSE, handle)


class SftpSession(store.Session):
    failures = (OSError, EOFError, UnicodeError, paramiko.SSHException, paramiko.SFTPError)

    def __init__(self, client: _Client, root: str) -> None:
        self._client, self._folder = client, root

    def is_refusal(self, error: Exception) -> bool:
        # paramiko raises `OSError` for the server's error status, and also for writing to a closed channel.
        channel = self._client.get_channel()
        return isinstance(error, OSError) and channel is not None and not channel.closed

    def entries(self) -> Iterator[store.Entry]:
        return self._client.entries(self._folder)

    def entry(self, name: str) -> store.Entry | None:
        try:
            return _entry(name, self._client.lstat(self._path(name)))
        except FileNotFoundError:
            return None

    def enter(self, name: str) -> None:
        self._folder = self._path(name)

    def make_folder(self, name: str) -> None:
        self._client.mkdir(self._path(name))

    def download(self, name: str) -> Generator[bytes, None, None]:
        with self._client.open(self._path(name), "rb") as file:
            size = file.stat().st_size or 0
            for start in range(0, size, store.PIECE_BYTES):
                # This asks for a piece's packets together. `prefetch` would read the whole file ahead.
                [piece] = file.readv([(start, wanted := min(store.PIECE_BYTES, size - start))])
                # paramiko takes a connection that ends for the end of the file.
                if len(piece) < wanted:
                    raise EOFError("the file came only in part")
                yield piece
            # It may have grown.
            yield from iter(partial(file.read, store.PIECE_BYTES), b"")

    def upload(self, name: str, data: bytes | File, replaces: str | None) -> None:
        with self._client.open(self._path(name), "wbx") as file:
            if replaces and (mode := self._client.lstat(self._path(replaces)).st_mode):
                file.chmod(mode & 0o777)
            file.writelines(pieces_of(data))
        # paramiko passes over an error in closing.
        if self._client.lstat(self._path(name)).st_size != len(data):
            raise EOFError("the file arrived only in part")

    def rename(self, old: str, new: str, overwrite: bool) -> None:
        (self._client.posix_rename if overwrite else self._client.rename)(self._path(old), self._path(new))

    def remove(self, name: str) -> None:
        self._client.remove(self._path(name))

    def _path(self, name: str) -> str:
        return posixpath.join(self._folder, name)


class SftpStore(store.RemoteStore):
    @contextmanager
    def session(self, access: store.Access) -> Iterator[store.Session]:
        root, login = paths.root_of(self.config), access.login
        if login is None:
            raise errors.AuthenticationRefused("The SSH server needs a credential.")
        secret = {"private_key" if login.type == "ssh_key" else "password": login.secret}
        with phase("connect"):
            connecting, user = access.deadline.for_connecting(), login.config["username"]
            transport = ssh.connect(root.host, root.port, self.config["host_key"], user, connecting, **secret)
        connected: Any = transport.sock
        with closing(transport), sockets.cut_off_at(access.deadline, connected):
            try:
                client = _Client.from_transport(transport)
                assert isinstance(client, _Client)
                # Without a path, the root is the user's own folder.
                status = client.stat(folder := root.path or ".")
            except SftpSession.failures as error:
                code = "timeout" if access.deadline.passed() else None
                raise errors.NotSent(f"The root cannot be opened: {servers.cause_of(error)}.", code=code) from None
            if _entry("", status).type != store.FOLDER:
                raise errors.NotSent("The root is not a folder.", transient=False)
            yield SftpSession(client, folder)


def _entry(name: str, status: paramiko.SFTPAttributes) -> store.Entry:
    return store.Entry.of(name, status.st_mode, status.st_size, status.st_mtime)
