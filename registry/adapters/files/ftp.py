"""A store on an FTP server, with TLS on both of its connections."""

import ftplib
import re
import socket
import ssl
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

from reach_base import sockets
from reach_base.deadline import Deadline
from reach_base.files.content import File, pieces_of
from registry.adapters import errors, servers
from registry.adapters.base import Config, Login
from registry.adapters.files.paths import root_of
from registry.adapters.files.store import (
    FILE,
    FOLDER,
    LINK,
    OTHER,
    PIECE_BYTES,
    Access,
    Entry,
    RemoteStore,
    Session,
    at_most,
)

MAX_ANSWER_BYTES = 256 * 1024

# Only LIST tells a link from what it leads to, and it has no standard form. These are those of Unix and of IIS.
_UNIX = re.compile(r"(?P<type>[-a-z])[-a-zA-Z]{9}\S*\s.*?\s(?P<size>\d+) \S+ +\d+ +(?:\d\d?:\d\d|\d{4}) (?P<name>.+)")
_WINDOWS = re.compile(r"[\d-]{8,10} +\d\d:\d\d(?:[AP]M)? +(?:(?P<type><\w+>)|(?P<size>\d+)) +(?P<name>.+)")
_TYPES = {"-": FILE, None: FILE, "d": FOLDER, "<DIR>": FOLDER, "l": LINK, "<JUNCTION>": LINK, "<SYMLINKD>": LINK}
_MODIFIED = re.compile(r"(?:\S*;)?modify=(\d{14})\S* (.+)", re.IGNORECASE)


class Client(ftplib.FTP):
    """An FTP client that keeps the deadline, and connects only to the checked address whatever the server proposes."""

    def __init__(self, server: servers.Server, config: Config, deadline: Deadline, cleanup: ExitStack) -> None:
        super().__init__()
        self._server, self._deadline, self._cleanup = server, deadline, cleanup
        self._bytes_left = MAX_ANSWER_BYTES
        self._context = sockets.tls_context(config.get("ca_cert", "")) if config.get("starttls", True) else None
        connected = servers.watched(server.connect(deadline), self._deadline, cleanup)
        self.af, self._address = connected.family, connected.getpeername()[0]
        self._use(connected)

    def getline(self) -> str:
        """Read a line, limiting the whole answer. ftplib limits only each line."""
        line = super().getline()
        self._bytes_left -= len(line) + 1
        if self._bytes_left < 0:
            raise ftplib.error_proto(f"its answer is over {MAX_ANSWER_BYTES:,} bytes")
        return line

    def getresp(self) -> str:
        self._bytes_left = MAX_ANSWER_BYTES
        return super().getresp()

    def greet(self) -> None:
        self.getresp()
        if self._context:
            try:
                self.voidcmd("AUTH TLS")
            except ftplib.error_perm as error:
                raise errors.NotSent(f"The server does not offer TLS ({error}).", transient=False) from None
            self._use(self._cleanup.enter_context(self._secured(self.sock)))

    def authenticate(self, login: Login | None) -> None:
        """Log in, and then ask for TLS on the transfers too."""
        try:
            self.login(*((login.config["username"], login.secret) if login else ()))
        except ftplib.error_perm as error:
            raise errors.AuthenticationRefused(f"The server refused the login: {error}") from None
        if self._context:
            self.voidcmd("PBSZ 0")
            self.voidcmd("PROT P")

    def receive(self, command: str) -> Generator[bytes, None, None]:
        """Download in pieces. If they are not all taken, the client cannot be used again."""
        with self._transfer(command) as connected:
            yield from iter(partial(connected.recv, PIECE_BYTES), b"")
            _end_tls(connected)
        self.voidresp()

    def send(self, command: str, data: bytes | File) -> None:
        with self._transfer(command) as connected:
            for piece in pieces_of(data):
                connected.sendall(piece)
            _end_tls(connected)
        self.voidresp()

    @contextmanager
    def _transfer(self, command: str) -> Iterator[socket.socket]:
        with ExitStack() as cleanup:
            port = self.makepasv()[1]
            connected = servers.watched(sockets.connect(self._address, port, self._deadline), self._deadline, cleanup)
            # Some servers say 200 before the 150.
            if (answer := self.sendcmd(command)).startswith("2"):
                answer = self.getresp()
            if not answer.startswith("1"):
                raise ftplib.error_reply(answer)
            yield cleanup.enter_context(self._secured(connected)) if self._context else connected

    def _use(self, connected: socket.socket) -> None:
        self.sock = connected
        self.file = self._cleanup.enter_context(connected.makefile("r", encoding="utf-8", errors="replace"))

    def _secured(self, connected: socket.socket | None) -> ssl.SSLSocket:
        assert self._context and connected
        # Servers such as vsftpd take a transfer only within the control connection's TLS session.
        session = self.sock.session if isinstance(self.sock, ssl.SSLSocket) else None
        return self._context.wrap_socket(connected, server_hostname=self._server.host, session=session)


def _end_tls(connected: socket.socket) -> None:
    # The server's answer says whether all arrived. Some hang up without a word here.
    if isinstance(connected, ssl.SSLSocket):
        with suppress(OSError):
            connected.unwrap()


class FtpSession(Session):
    """Sends only single names in commands, since servers differ in how they read a path."""

    failures = (ftplib.Error, OSError, EOFError)

    def __init__(self, client: Client, limit: int) -> None:
        self._client, self._limit = client, limit

    def is_refusal(self, error: Exception) -> bool:
        return isinstance(error, ftplib.error_perm)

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

    def download(self, name: str) -> Generator[bytes, None, None]:
        return self._client.receive(f"RETR ./{name}")

    def upload(self, name: str, data: bytes | File, replaces: str | None) -> None:
        self._client.send(f"STOR ./{name}", data)

    def rename(self, old: str, new: str, overwrite: bool) -> None:
        self._client.rename(f"./{old}", f"./{new}")

    def remove(self, name: str) -> None:
        self._client.delete(f"./{name}")

    def _listed(self) -> list[Entry]:
        return [entry_of(line) for line in self._lines("LIST") if line and not line.startswith("total ")]

    def _lines(self, command: str) -> list[str]:
        with closing(self._client.receive(command)) as pieces:
            data = at_most(pieces, self._limit)
        if data is None:
            cause = errors.too_large("The folder's listing", self._limit)
            raise errors.RolledBack(cause.message, code=cause.code, transient=False)
        return re.split("\r?\n", data.decode(errors="backslashreplace"))


class FtpStore(RemoteStore):
    @contextmanager
    def session(self, access: Access) -> Iterator[Session]:
        root = root_of(self.config)
        with ExitStack() as cleanup:
            with root.connecting(access.deadline):
                client = Client(root, self.config, access.deadline, cleanup)
                try:
                    client.greet()
                    client.authenticate(access.login)
                    client.voidcmd("TYPE I")
                    if root.path:
                        client.cwd(root.path)
                except ftplib.Error as error:
                    raise errors.NotSent(f"The root cannot be opened: {error}") from None
            yield FtpSession(client, self.limit)


def entry_of(line: str) -> Entry:
    """Parse one line of LIST."""
    if not (found := _UNIX.fullmatch(line) or _WINDOWS.fullmatch(line)):
        cause = "The server lists its files in a form that is neither that of Unix nor that of IIS."
        raise errors.RolledBack(cause, code="unexpected_reply", transient=False)
    type_ = _TYPES.get(found["type"], OTHER)
    name = found["name"].partition(" -> ")[0] if type_ == LINK else found["name"]
    return Entry(name, type_, int(found["size"]) if found["size"] else None)
