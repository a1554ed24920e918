"""Stands between libldap and the server.

libldap has no limit on the size of a reply, and takes its trusted certificates only from files of the host.
So it is given one end of a socket pair, and the gateway does the TLS and counts the bytes.
"""

import selectors
import socket
import ssl
import threading
from contextlib import suppress

_PIECE_BYTES = 64 * 1024


class Relay:
    def __init__(self, server: socket.socket, limit: int) -> None:
        self.overflowed = False
        self._server, self._room = server, limit
        self._near, far = socket.socketpair()
        # libldap closes it.
        self.descriptor = far.detach()
        self._thread = threading.Thread(target=self._run, name="ldap-relay", daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Pass nothing more, not even libldap's goodbye, and leave the server's socket open."""
        self._hang_up()
        self._thread.join()
        self._near.close()

    def _run(self) -> None:
        with selectors.DefaultSelector() as selector, suppress(OSError):
            selector.register(self._near, selectors.EVENT_READ, self._pass_request)
            selector.register(self._server, selectors.EVENT_READ, self._pass_reply)
            while all(key.data() for key, _ in selector.select()):
                pass
        self._hang_up()

    def _hang_up(self) -> None:
        with suppress(OSError):
            self._near.shutdown(socket.SHUT_RDWR)

    def _pass_request(self) -> bool:
        piece = self._near.recv(_PIECE_BYTES)
        self._server.sendall(piece)
        return bool(piece)

    def _pass_reply(self) -> bool:
        # What came may be TLS's own, such as a session ticket, with nothing to read behind it.
        self._server.setblocking(False)
        try:
            piece = self._server.recv(_PIECE_BYTES)
        except (BlockingIOError, ssl.SSLWantReadError):
            return True
        finally:
            self._server.setblocking(True)
        self._room -= len(piece)
        self.overflowed = self._room < 0
        if not self.overflowed:
            self._near.sendall(piece)
        return bool(piece) and not self.overflowed
