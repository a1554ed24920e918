"""Opens an SSH session with a server whose key is known. Nothing is read from this machine's `~/.ssh`."""

import base64
import io
import logging
import re
from contextlib import ExitStack, suppress

import paramiko
from paramiko.pkey import UnknownKeyType

from reach_base import sockets
from reach_base.addresses import AddressRefused
from reach_base.deadline import Deadline, Overrun
from registry.adapters.errors import AuthenticationRefused, NotSent

# Its threads log a traceback for each failure that they also raise.
logging.getLogger("paramiko").setLevel(logging.CRITICAL)

_PUBLIC_KEY = re.compile(r"(ssh-ed25519|ssh-rsa|ecdsa-sha2-nistp\d+)\s+(AAAA[A-Za-z0-9+/=]+)")


def host_key_problem(text: str) -> str | None:
    """Worded to follow a field's name."""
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
    """A session, for the caller to close. Raises `NotSent` or `AuthenticationRefused`."""
    try:
        with ExitStack() as on_failure:
            session = paramiko.Transport(on_failure.enter_context(sockets.connect(host, port, deadline)))
            on_failure.callback(session.close)
            deadline.run(lambda: _check_identity(session, _public_keys(host_key)))
            deadline.run(lambda: _log_in(session, username, password, private_key))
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


def _log_in(session: paramiko.Transport, username: str, password: str, private_key: str) -> None:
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
