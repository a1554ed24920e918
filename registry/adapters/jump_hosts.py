"""A service's SSH jump host: its settings, its credential and connecting through it. paramiko loads on first use."""

import base64
import hashlib
import re
import socket
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib.util import find_spec
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from reach_base.addresses import url_problem
from reach_base.deadline import Deadline
from reach_base.http.messages import RequestNotSent
from reach_base.problems import Problem
from reach_base.schemas import object_schema
from registry.adapters.base import Adapter, Config, Login
from registry.adapters.errors import NotSent, install_hint
from registry.adapters.fields import field, option, text

if TYPE_CHECKING:
    from registry.adapters.ssh import Tunnels

CREDENTIAL_TYPE = "jump_host"
SETTINGS = {
    "jump_host": field(
        "string",
        "SSH jump host",
        "To connect through, such as ssh://bastion:22. Its login is a credential of type jump_host.",
    ),
    "jump_host_key": field(
        "string",
        "Jump host's public key",
        "As ssh-keyscan prints it. A server with any other key is refused.",
        maxLength=10_000,
    ),
}
_USERNAME = text("User name", "The account on the jump host.")
_METHOD = option("The secret is a", "A private key without a passphrase, or the account's password.", "key", "password")
SECRET = {"title": "Private key or password", "description": "For the jump host.", "maxLength": 65536}
CREDENTIALS = {CREDENTIAL_TYPE: object_schema({"username": _USERNAME, "method": _METHOD}, "username")}


class JumpHost:
    """Connects to a service through its jump host. If that fails, nothing is ever sent directly instead."""

    def __init__(self, config: Config) -> None:
        # Set by whoever holds the service's credentials. Raises `NoLogin`.
        self.login: Callable[[Deadline], Login] = _no_login
        self._tunnels: Tunnels | None = None
        if find_spec("paramiko"):
            from registry.adapters import ssh

            url, key = urlsplit(config["jump_host"]), config["jump_host_key"]
            self._tunnels = ssh.Tunnels(str(url.hostname), url.port or 22, key, lambda deadline: self.login(deadline))

    @classmethod
    def of(cls, config: Config) -> "JumpHost | None":
        return cls(config) if "jump_host" in config else None

    def connect(self, host: str, port: int, deadline: Deadline) -> socket.socket:
        """Return a socket that leads to the service. Raises `NotSent`."""
        return self._usable().connect(host, port, deadline)

    def connect_for_http(self, host: str, port: int, deadline: Deadline) -> socket.socket:
        try:
            return self.connect(host, port, deadline)
        except NotSent as error:
            timed_out = error.code == "timeout"
            raise RequestNotSent(error.message, permanent=not error.transient, timed_out=timed_out) from None

    def forward(self, host: str, port: int, deadline: Deadline) -> int:
        """Return a loopback port that leads to the service, for a driver that cannot be given a socket."""
        return self._usable().forward(host, port, deadline)

    def close(self) -> None:
        if self._tunnels:
            self._tunnels.close()

    def _usable(self) -> "Tunnels":
        if not self._tunnels:
            raise NotSent(f"The jump host {install_hint('ssh')}.", code="adapter_unavailable", transient=False)
        return self._tunnels


def jump_host_of(adapter: Adapter) -> JumpHost | None:
    """The jump host that an adapter connects through, which it keeps as `jump`."""
    return getattr(adapter, "jump", None)


def addresses(config: Config) -> list[str]:
    """Return the jump host's address with its keys' fingerprints, since another key means another server."""
    if "jump_host" not in config:
        return []
    fingerprints = []
    for key in re.findall(r"\sAAAA[A-Za-z0-9+/=]+", config.get("jump_host_key", "")):
        with suppress(ValueError):
            digest = hashlib.sha256(base64.b64decode(key)).digest()
            fingerprints.append(f"SHA256:{base64.b64encode(digest).decode().rstrip('=')}")
    return [f"{config['jump_host']} ({', '.join(sorted(fingerprints))})"]


def service_problems(config: Config) -> Iterator[Problem]:
    if "jump_host" not in config:
        if "jump_host_key" in config:
            yield Problem("jump_host_key", "has no effect without jump_host")
        return
    scheme, _, rest = config["jump_host"].partition("://")
    if scheme != "ssh" or re.search("[/?#]", rest):
        yield Problem("jump_host", "must look like ssh://bastion:22")
    elif problem := url_problem(f"http://{rest}"):
        yield Problem("jump_host", problem)
    if not find_spec("paramiko"):
        yield Problem("jump_host", install_hint("ssh"))
        return
    from registry.adapters import ssh

    if problem := ssh.host_key_problem(config.get("jump_host_key", "")):
        yield Problem("jump_host_key", problem)


def login_problems(config: Config, login: Login) -> Iterator[Problem]:
    if "jump_host" not in config:
        yield Problem("type", "is for a service that has a jump_host")
    elif find_spec("paramiko") and login.config.get("method", "key") == "key":
        from registry.adapters import ssh

        if problem := ssh.private_key_problem(login.secret):
            yield Problem("secret", problem)


def _no_login(_deadline: Deadline) -> Login:
    raise NotSent(f"The service has no credential of type {CREDENTIAL_TYPE}.", code="no_credential", transient=False)
