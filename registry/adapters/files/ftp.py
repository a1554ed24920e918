"""A folder on an FTP server."""

import ftplib
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime

from registry.adapters import payloads
from registry.adapters.base import Login
from registry.adapters.errors import AuthenticationRefused, NotSent, RolledBack
from registry.adapters.files.ftp_client import Client
from registry.adapters.files.remote import RemoteStore, Session
from registry.adapters.files.roots import root_of
from registry.adapters.files.store import FILE, FOLDER, LINK, OTHER, Entry, Visit

# Only LIST tells a link from what it leads to, and it has no standard form. These are those of Unix and of IIS.
_UNIX = re.compile(r"(?P<type>[-a-z])[-a-zA-Z]{9}\S*\s.*?\s(?P<size>\d+) \S+ +\d+ +(?:\d\d?:\d\d|\d{4}) (?P<name>.+)")
_WINDOWS = re.compile(r"[\d-]{8,10} +\d\d:\d\d(?:[AP]M)? +(?:(?P<type><\w+>)|(?P<size>\d+)) +(?P<name>.+)")
_TYPES = {"-": FILE, None: FILE, "d": FOLDER, "<DIR>": FOLDER, "l": LINK, "<JUNCTION>": LINK, "<SYMLINKD>": LINK}
_MODIFIED = re.compile(r"(?:\S*;)?modify=(\d{14})\S* (.+)", re.IGNORECASE)


class FtpSession(Session):
    """Commands get single names, so that no server's way of reading a path matters."""

    refusals = (ftplib.error_perm,)
    failures = (ftplib.Error, OSError, EOFError)

    def __init__(self, client: Client, limit: int) -> None:
        self._client, self._limit = client, limit

    def entries(self) -> Iterator[Entry]:
        times = {}
        # LIST gives no year or time zone, and not every server has MLSD.
        with suppress(ftplib.error_perm, ValueError):
            for found in filter(None, map(_MODIFIED.fullmatch, self._lines("MLSD"))):
                times[found[2]] = datetime.strptime(found[1], "%Y%m%d%H%M%S").replace(tzinfo=UTC)
        return (replace(entry, modified=times.get(entry.name)) for entry in self._listed())

    def entry(self, name: str) -> Entry | None:
        # A link `a -> b` cannot be told from a link `a` that leads to `b`, so it counts as both.
        listed = self._listed()
        links = (each for each in listed if each.type == LINK and f"{name} -> ".startswith(f"{each.name} -> "))
        return next(links, None) or next((each for each in listed if each.name == name), None)

    def enter(self, name: str) -> None:
        self._client.voidcmd(f"CWD ./{name}")

    def make_folder(self, name: str) -> None:
        self._client.voidcmd(f"MKD ./{name}")

    def download(self, name: str, most: int) -> bytes:
        return self._client.receive(f"RETR ./{name}", most)

    def upload(self, name: str, data: bytes, replaces: str | None) -> None:
        self._client.send(f"STOR ./{name}", data)

    def rename(self, old: str, new: str, overwrite: bool) -> None:
        self._client.rename(f"./{old}", f"./{new}")

    def remove(self, name: str) -> None:
        self._client.delete(f"./{name}")

    def _listed(self) -> list[Entry]:
        return [entry_of(line) for line in self._lines("LIST") if line and not line.startswith("total ")]

    def _lines(self, command: str) -> list[str]:
        if len(data := self._client.receive(command, self._limit + 1)) > self._limit:
            cause = payloads.too_large("The folder's listing", self._limit)
            raise RolledBack(cause.message, code=cause.code, transient=False)
        return re.split("\r?\n", data.decode(errors="backslashreplace"))


class FtpStore(RemoteStore):
    @contextmanager
    def session(self, visit: Visit) -> Iterator[Session]:
        root = root_of(self.config)
        with ExitStack() as cleanup:
            with root.connecting(visit.deadline):
                client = Client(root, self.config, visit.deadline, cleanup)
                try:
                    client.greet()
                    _log_in(client, visit.login)
                    client.protect_transfers()
                    client.voidcmd("TYPE I")
                    if root.path:
                        client.cwd(root.path)
                except ftplib.Error as error:
                    raise NotSent(f"The root cannot be opened: {error}") from None
            yield FtpSession(client, self.limit)


def entry_of(line: str) -> Entry:
    """One line of LIST."""
    if not (found := _UNIX.fullmatch(line) or _WINDOWS.fullmatch(line)):
        cause = "The server lists its files in a form that is neither that of Unix nor that of IIS."
        raise RolledBack(cause, code="unexpected_reply", transient=False)
    type_ = _TYPES.get(found["type"], OTHER)
    name = found["name"].partition(" -> ")[0] if type_ == LINK else found["name"]
    return Entry(name, type_, int(found["size"]) if found["size"] else None)


def _log_in(client: Client, login: Login | None) -> None:
    try:
        client.login(*((login.config["username"], login.secret) if login else ()))
    except ftplib.error_perm as error:
        raise AuthenticationRefused(f"The server refused the login: {error}") from None
