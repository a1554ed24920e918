"""The LDAP adapter: opens and binds a connection, runs one search, and translates the directory's errors."""

import os
import selectors
import socket
import ssl
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from urllib.parse import quote

import ldap
from ldap.extop import ExtendedRequest
from ldap.ldapobject import SimpleLDAPObject

from reach_base.deadline import Deadline
from registry.adapters import errors, servers
from registry.adapters.base import Adapter, Attempt, Config, Login, Reply
from registry.adapters.ldap import search
from registry.adapters.ldap.settings import PORTS, LdapSettings

_GREETING_BYTES = _PIECE_BYTES = 64 * 1024
_START_TLS = "1.3.6.1.4.1.1466.20037"
# Should libldap ever open a connection of its own, this is where it would go.
_NOWHERE = f"ldapi://{quote(os.devnull, safe='')}"
_LOGIN_REFUSALS = (
    *(ldap.INVALID_CREDENTIALS, ldap.INAPPROPRIATE_AUTH, ldap.AUTH_METHOD_NOT_SUPPORTED),
    *(ldap.STRONG_AUTH_REQUIRED, ldap.CONFIDENTIALITY_REQUIRED),
)
_FAULTS = (ldap.BUSY, ldap.UNAVAILABLE, ldap.OTHER, ldap.OPERATIONS_ERROR, ldap.PROTOCOL_ERROR)


class LdapAdapter(LdapSettings, Adapter):
    keeps_deadline = True

    def execute(self, attempt: Attempt) -> Reply:
        wanted = search.Search.of(attempt.endpoint, attempt.params)
        with bound(self.config, attempt.login, attempt.deadline, self.limits.reply_bytes) as directory:
            return search.collect(directory, wanted, attempt.endpoint)

    def probe(self, login: Login | None, deadline: Deadline, path: str | None = None) -> None:
        with bound(self.config, login, deadline, self.limits.reply_bytes):
            pass


@contextmanager
def bound(config: Config, login: Login | None, deadline: Deadline, limit: int) -> Iterator[SimpleLDAPObject]:
    """Open a bound connection, and raise libldap's errors within it as subclasses of `AdapterError`."""
    server = servers.Server.at(config["url"], PORTS)
    with ExitStack() as cleanup:
        connected = servers.watched(server.connect(deadline), deadline, cleanup)
        with server.connecting(deadline):
            if upgrades := server.scheme == "ldap" and config.get("starttls", True):
                _ask_for_tls(connected)
            if upgrades or server.scheme == "ldaps":
                connected = cleanup.enter_context(server.secure(connected, config))
        relay = cleanup.enter_context(closing(Relay(connected, limit)))
        directory = cleanup.enter_context(_client(relay.descriptor))
        with server.connecting(deadline):
            _bind(directory, login)
        try:
            yield directory
        except ldap.LDAPError as error:
            raise errors.too_large("The reply", limit) if relay.overflowed else _failure(error, deadline) from None


@contextmanager
def _client(descriptor: int) -> Iterator[SimpleLDAPObject]:
    directory = SimpleLDAPObject(_NOWHERE, fileno=descriptor)
    try:
        # Whatever the host's ldap.conf says. A referral would take the password to another server.
        for option in (ldap.OPT_REFERRALS, ldap.OPT_DEREF, ldap.OPT_SIZELIMIT, ldap.OPT_TIMELIMIT):
            directory.set_option(option, 0)
        yield directory
    finally:
        with suppress(ldap.LDAPError):
            directory.unbind_ext()


def _ask_for_tls(connected: socket.socket) -> None:
    relay = Relay(connected, _GREETING_BYTES)
    # The relay closes first, since the connection must outlive this client.
    with _client(relay.descriptor) as directory, closing(relay):
        try:
            directory.extop_s(ExtendedRequest(_START_TLS, None))
        except ldap.SERVER_DOWN:
            raise EOFError from None
        except ldap.LDAPError as error:
            cause = f"The directory does not offer StartTLS ({_words(error)}). Use ldaps://, or set starttls to false."
            raise errors.NotSent(cause, transient=False) from None


def _bind(directory: SimpleLDAPObject, login: Login | None) -> None:
    if login and not login.secret:
        cause = "The password is empty, which a directory would take for an anonymous login."
        raise errors.AuthenticationRefused(cause)
    try:
        directory.simple_bind_s(*((login.config["username"], login.secret) if login else ("", "")))
    except ldap.SERVER_DOWN:
        raise EOFError from None
    except _FAULTS as error:
        raise errors.NotSent(f"The directory could not check the login: {_words(error)}.") from None
    except ldap.LDAPError as error:
        cause = f"The directory refused the login: {_words(error)}."
        raise errors.AuthenticationRefused(cause, status=_code(error)) from None


def _failure(error: Exception, deadline: Deadline) -> errors.AdapterError:
    code = _code(error)
    if deadline.passed() or isinstance(error, ldap.TIMELIMIT_EXCEEDED):
        return errors.NoAnswer("The directory did not answer in time.", code="timeout")
    if isinstance(error, ldap.SERVER_DOWN):
        return errors.NoAnswer("The directory broke the connection.")
    if isinstance(error, _LOGIN_REFUSALS):
        return errors.AuthenticationRefused(f"The directory wants another login: {_words(error)}.", status=code)
    # libldap's own codes are negative.
    if code < 0 or isinstance(error, _FAULTS):
        return errors.ServiceFault(f"The directory failed: {_words(error)}.", status=code)
    return errors.BusinessRefusal(f"The directory refused the search: {_words(error)}.", status=code)


def _code(error: Exception) -> int:
    return int(_details(error).get("result", -1))


def _words(error: Exception) -> str:
    return ", ".join(str(_details(error)[part]) for part in ("desc", "info") if _details(error).get(part))


def _details(error: Exception) -> Config:
    return error.args[0] if error.args and isinstance(error.args[0], dict) else {"desc": type(error).__name__}


class Relay:
    """Passes bytes between libldap and the server, so that the gateway can do the TLS and limit the reply's size.

    libldap has no such limit, and takes trusted certificates only from files.
    """

    def __init__(self, server: socket.socket, limit: int) -> None:
        self.overflowed = False
        self._server, self._bytes_left = server, limit
        self._near, far = socket.socketpair()
        # libldap closes it.
        self.descriptor = far.detach()
        self._thread = threading.Thread(target=self._run, name="ldap-relay", daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Stop passing bytes, even libldap's unbind, and leave the server's socket open."""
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
        self._bytes_left -= len(piece)
        self.overflowed = self._bytes_left < 0
        if not self.overflowed:
            self._near.sendall(piece)
        return bool(piece) and not self.overflowed
