"""An FTP client that keeps the address rule and the deadline, with TLS on both connections."""

import ftplib
import socket
import ssl
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from reach_base import sockets
from reach_base.deadline import Deadline
from registry.adapters.base import Config
from registry.adapters.errors import NotSent
from registry.adapters.servers import Server

MAX_ANSWER_BYTES = 256 * 1024


class Client(ftplib.FTP):
    """Every connection goes to the address that was checked, whatever the server proposes."""

    def __init__(self, server: Server, config: Config, deadline: Deadline, cleanup: ExitStack) -> None:
        super().__init__()
        self._server, self._deadline, self._cleanup = server, deadline, cleanup
        self._room = MAX_ANSWER_BYTES
        self._context = sockets.tls_context(config.get("ca_cert", "")) if config.get("starttls", True) else None
        connected = self._watched(server.connect(deadline), cleanup)
        self.af, self._address = connected.family, connected.getpeername()[0]
        self._use(connected)

    def getline(self) -> str:
        """ftplib limits a line, but not the lines of an answer."""
        line = super().getline()
        self._room -= len(line) + 1
        if self._room < 0:
            raise ftplib.error_proto(f"its answer is over {MAX_ANSWER_BYTES:,} bytes")
        return line

    def getresp(self) -> str:
        self._room = MAX_ANSWER_BYTES
        return super().getresp()

    def greet(self) -> None:
        self.getresp()
        if self._context:
            try:
                self.voidcmd("AUTH TLS")
            except ftplib.error_perm as error:
                raise NotSent(f"The server does not offer TLS ({error}).", transient=False) from None
            self._use(self._cleanup.enter_context(self._secured(self.sock)))

    def protect_transfers(self) -> None:
        if self._context:
            self.voidcmd("PBSZ 0")
            self.voidcmd("PROT P")

    def receive(self, command: str, most: int) -> bytes:
        """After `most` bytes it stops, and the client is of no more use."""
        with self._transfer(command) as connected, connected.makefile("rb") as stream:
            if len(data := stream.read(most)) == most:
                return data
            _end_tls(connected)
        self.voidresp()
        return data

    def send(self, command: str, data: bytes) -> None:
        with self._transfer(command) as connected:
            connected.sendall(data)
            _end_tls(connected)
        self.voidresp()

    @contextmanager
    def _transfer(self, command: str) -> Iterator[socket.socket]:
        with ExitStack() as cleanup:
            connected = self._watched(sockets.connect(self._address, self.makepasv()[1], self._deadline), cleanup)
            # Some servers say 200 before the 150.
            if (answer := self.sendcmd(command)).startswith("2"):
                answer = self.getresp()
            if not answer.startswith("1"):
                raise ftplib.error_reply(answer)
            yield cleanup.enter_context(self._secured(connected)) if self._context else connected

    def _use(self, connected: socket.socket) -> None:
        self.sock = connected
        self.file = self._cleanup.enter_context(connected.makefile("r", encoding="utf-8", errors="replace"))

    def _watched(self, connected: socket.socket, cleanup: ExitStack) -> socket.socket:
        cleanup.enter_context(connected)
        cleanup.enter_context(sockets.cut_off_at(self._deadline, connected))
        return connected

    def _secured(self, connected: socket.socket | None) -> ssl.SSLSocket:
        assert self._context and connected
        # Servers such as vsftpd take a transfer only within the login's TLS session.
        session = self.sock.session if isinstance(self.sock, ssl.SSLSocket) else None
        return self._context.wrap_socket(connected, server_hostname=self._server.host, session=session)


def _end_tls(connected: socket.socket) -> None:
    # The server's answer says whether all arrived. Some hang up without a word here.
    if isinstance(connected, ssl.SSLSocket):
        with suppress(OSError):
            connected.unwrap()
