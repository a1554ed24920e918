"""SSH sessions with a server whose key is registered, and tunnels through them. Nothing is read from `~/.ssh`."""

import base64
import io
import logging
import re
import socket
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial

import paramiko
from paramiko.pkey import UnknownKeyType

from reach_base import sockets
from reach_base.addresses import AddressRefused, host_problem
from reach_base.deadline import Deadline, Overrun
from reach_base.http.connection import CONNECT_SECONDS
from registry.adapters.base import Login
from registry.adapters.errors import AuthenticationRefused, NotSent
from registry.adapters.servers import SharedConnection, acquired, start_timer

# Its threads log a traceback for each failure that they also raise.
logging.getLogger("paramiko").setLevel(logging.CRITICAL)

_PUBLIC_KEY = re.compile(r"(ssh-ed25519|ssh-rsa|ecdsa-sha2-nistp\d+)\s+(AAAA[A-Za-z0-9+/=]+)")

# A session takes no new connection past this age, so the host is looked up, and the credential checked, afresh.
SESSION_SECONDS = 150
# Under the idle limit of most firewalls. A server that vanished is noticed when these go unanswered.
KEEPALIVE_SECONDS = 30
# A service that takes no byte for this long is given up on.
STALL_SECONDS = 120
_PIECE_BYTES = 64 * 1024


def host_key_problem(text: str) -> str | None:
    """Say what is wrong with a server's public key. The text follows a field's name."""
    if any(_PUBLIC_KEY.search(line) for line in text.splitlines() if line.lstrip().startswith(("#", "@"))):
        return "has a key in a comment or after a mark such as @revoked, which would be trusted; remove that line"
    with suppress(ValueError, paramiko.SSHException, UnknownKeyType):
        if _public_keys(text):
            return None
    return "must hold the server's public key, such as `ssh-ed25519 AAAA...`, as `ssh-keyscan HOST` prints it"


def private_key_problem(text: str) -> str | None:
    return None if _private_key(text) else "must be an Ed25519, ECDSA or RSA private key without a passphrase"


def connect(
    host: str, port: int, host_key: str, username: str, deadline: Deadline, *, password: str = "", private_key: str = ""
) -> paramiko.Transport:
    """Open an authenticated session, which the caller closes. Raises `NotSent` or `AuthenticationRefused`."""
    try:
        with ExitStack() as on_failure:
            session = paramiko.Transport(on_failure.enter_context(sockets.connect(host, port, deadline)))
            on_failure.callback(session.close)
            deadline.run(lambda: _check_identity(session, _public_keys(host_key)))
            deadline.run(lambda: _authenticate(session, username, password, private_key))
            on_failure.pop_all()
    except AddressRefused as error:
        raise NotSent(str(error), code="address_refused", transient=False) from None
    except (Overrun, TimeoutError):
        raise NotSent("The SSH server did not answer in time.", code="timeout") from None
    except (OSError, EOFError, paramiko.SSHException) as error:
        raise NotSent(f"Could not connect to the SSH server: {str(error) or 'it hung up'}") from None
    return session


def _check_identity(session: paramiko.Transport, known: list[paramiko.PKey]) -> None:
    # A server has several keys, and shows the first that we ask for.
    names = {key.get_name() for key in known}
    options = session.get_security_options()
    options.key_types = sorted(
        options.key_types, key=lambda name: ("ssh-rsa" if name.startswith("rsa-") else name) not in names
    )
    session.start_client()
    shown = session.get_remote_server_key()
    if shown not in known:
        message = f"The SSH server's key ({shown.get_name()} {shown.fingerprint}) is not the registered one."
        raise NotSent(message, code="host_key_mismatch", transient=False)


def _authenticate(session: paramiko.Transport, username: str, password: str, private_key: str) -> None:
    try:
        if not private_key:
            session.auth_password(username, password)
        elif key := _private_key(private_key):
            session.auth_publickey(username, key)
    except paramiko.AuthenticationException:
        # paramiko says the same of a connection that broke meanwhile.
        if not session.is_active():
            raise
    if not session.is_authenticated():
        raise AuthenticationRefused("The SSH server did not accept the login.")


def _public_keys(text: str) -> list[paramiko.PKey]:
    return [paramiko.PKey.from_type_string(name, base64.b64decode(key)) for name, key in _PUBLIC_KEY.findall(text)]


def _private_key(text: str) -> paramiko.PKey | None:
    for kind in (paramiko.Ed25519Key, paramiko.ECDSAKey, paramiko.RSAKey):
        with suppress(ValueError, IndexError, paramiko.SSHException):
            return kind.from_private_key(io.StringIO(text.strip() + "\n", newline=None))
    return None


class _Session(SharedConnection):
    """An SSH session that its tunnels share. Whoever opened it is its first user."""

    def __init__(self, transport: paramiko.Transport) -> None:
        super().__init__(transport.close, users=1)
        self.transport = transport
        transport.set_keepalive(KEEPALIVE_SECONDS)
        self._expiry = start_timer(SESSION_SECONDS, self.retire)

    def join(self) -> bool:
        return self.transport.is_active() and super().join()

    def retire(self) -> None:
        self._expiry.cancel()
        super().retire()


class _Tunnel:
    """Relays between an SSH channel and a real socket, which TLS and drivers need."""

    def __init__(self, session: _Session, channel: paramiko.Channel) -> None:
        self._session, self._channel = session, channel
        self.ended = threading.Event()
        channel.settimeout(STALL_SECONDS)

    def relay(self, local: socket.socket) -> None:
        _start(self._outwards, local)

    def close(self) -> None:
        with suppress(OSError, EOFError, paramiko.SSHException):
            self._channel.close()
        self._session.leave()
        self.ended.set()

    def _outwards(self, local: socket.socket) -> None:
        with local:
            inwards = _start(self._inwards, local)
            with suppress(OSError, EOFError, paramiko.SSHException):
                while piece := local.recv(_PIECE_BYTES):
                    self._channel.sendall(piece)
            self.close()
            inwards.join()

    def _inwards(self, local: socket.socket) -> None:
        with suppress(OSError, EOFError, paramiko.SSHException):
            while True:
                with suppress(TimeoutError):
                    if not (piece := self._channel.recv(_PIECE_BYTES)):
                        break
                    local.sendall(piece)
        with suppress(OSError):
            local.shutdown(socket.SHUT_RDWR)


class Tunnels:
    """Opens tunnels through one SSH server, over a shared session."""

    def __init__(self, host: str, port: int, host_key: str, login: Callable[[Deadline], Login]) -> None:
        self._connect_as = partial(connect, host, port, host_key)
        self._login = login
        self._session: _Session | None = None
        self._opening = threading.Lock()

    def connect(self, host: str, port: int, deadline: Deadline) -> socket.socket:
        tunnel = self._open(host, port, deadline)
        ours, theirs = socket.socketpair()
        tunnel.relay(ours)
        return theirs

    def forward(self, host: str, port: int, deadline: Deadline) -> int:
        first = self._open(host, port, deadline)
        listener = socket.create_server(("127.0.0.1", 0))
        listener.settimeout(1)
        forwarded = listener.getsockname()[1]
        _start(self._accept, listener, first, deadline, host, port).name = f"ssh-forward-{forwarded}"
        return forwarded

    def close(self) -> None:
        if session := self._session:
            session.retire()

    def _accept(self, listener: socket.socket, first: _Tunnel, deadline: Deadline, host: str, port: int) -> None:
        """Serve a forwarded port while any of its connections lasts, since a driver may open a second one."""
        used: list[_Tunnel] = []
        with listener:
            while True:
                try:
                    local, peer = listener.accept()
                except OSError:
                    if all(tunnel.ended.is_set() for tunnel in used) and (used or deadline.passed()):
                        break
                    continue
                try:
                    if not sockets.is_own_connection(peer, listener.getsockname()):
                        raise NotSent("Only this process may use its tunnel.")
                    tunnel = self._open(host, port, Deadline.after(CONNECT_SECONDS)) if used else first
                except NotSent:
                    local.close()
                else:
                    local.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    tunnel.relay(local)
                    used = [*(each for each in used if not each.ended.is_set()), tunnel]
        if not used:
            first.close()

    def _open(self, host: str, port: int, deadline: Deadline) -> _Tunnel:
        """Open a tunnel. It returns only once the jump host has reached the service, so a failure is `NotSent`."""
        if problem := host_problem(host):
            raise NotSent(f"{host} {problem}", code="address_refused", transient=False)
        deadline = deadline.within(2 * CONNECT_SECONDS)
        session = self._join_session(deadline)
        failed = f"The jump host could not connect to {host}:{port}"
        ask = partial(session.transport.open_channel, "direct-tcpip", (host, port), ("127.0.0.1", 0))
        try:
            channel = deadline.run(lambda: ask(timeout=deadline.remaining() + 1))
        except Overrun:
            # The silence may be the session's own, so the next call starts another.
            session.retire()
            session.leave()
            raise NotSent(f"{failed} in time.", code="timeout") from None
        except (OSError, EOFError, paramiko.SSHException) as error:
            session.leave()
            cause = error.text if isinstance(error, paramiko.ChannelException) else "no tunnel was opened"
            raise NotSent(f"{failed}: {cause}.") from None
        return _Tunnel(session, channel)

    def _join_session(self, deadline: Deadline) -> _Session:
        # One at a time: sshd drops connections when more than ten are authenticating.
        with acquired(self._opening, deadline, NotSent("The jump host did not answer in time.", code="timeout")):
            if not (self._session and self._session.join()):
                self.close()
                self._session = _Session(self._authenticate(deadline))
            return self._session

    def _authenticate(self, deadline: Deadline) -> paramiko.Transport:
        login = self._login(deadline)
        secret = {"password" if login.config.get("method") == "password" else "private_key": login.secret}
        try:
            return self._connect_as(login.config["username"], deadline, **secret)
        except AuthenticationRefused:
            # As a refusal by the service, it would have the service's own token thrown away.
            message = "The jump host did not accept its credential."
            raise NotSent(message, code="jump_host_refused", transient=False) from None


def _start(work: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, name="ssh-tunnel", daemon=True)
    thread.start()
    return thread
