"""Channels to a service's checked addresses. gRPC itself looks up no name, uses no proxy and retries nothing."""

import ssl
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import grpc

from reach_base.addresses import AddressRefused, resolve
from reach_base.deadline import Deadline
from reach_base.http.messages import Origin
from reach_base.http.tls import ClientCertificate
from registry.adapters.base import Config
from registry.adapters.errors import NotSent

# A channel stays with the addresses that it was given, so it is replaced to follow a name that has moved.
LIFE_SECONDS = 120


@dataclass(eq=False)
class Line:
    channel: grpc.Channel
    expires: float = field(default_factory=lambda: time.monotonic() + LIFE_SECONDS)
    users: int = 1
    has_answered: bool = False
    # Closing would cancel the calls on it, so its last user does that.
    retired: bool = False


class Channels:
    def __init__(self, config: Config, reply_bytes: int) -> None:
        self._config = config
        self._reply_bytes = reply_bytes
        self._lines: dict[ClientCertificate | None, Line] = {}
        self._lock = threading.Lock()
        self._closed = False

    @contextmanager
    def line(self, certificate: ClientCertificate | None, deadline: Deadline) -> Iterator[Line]:
        line = self._shared(certificate) or self._new(certificate, deadline)
        try:
            yield line
        finally:
            with self._lock:
                line.users -= 1
                last = line.retired and not line.users
            if last:
                line.channel.close()

    def close(self) -> None:
        self._closed = True
        self._retire(list(self._lines.values()))

    def _shared(self, certificate: ClientCertificate | None) -> Line | None:
        self._retire([line for line in list(self._lines.values()) if line.expires < time.monotonic()])
        with self._lock:
            if (line := self._lines.get(certificate)) and not line.retired:
                line.users += 1
                return line
        return None

    def _new(self, certificate: ClientCertificate | None, deadline: Deadline) -> Line:
        line = Line(self._open(certificate, deadline))
        with self._lock:
            present = self._lines.get(certificate)
            line.retired = self._closed or bool(present and not present.retired)
            if not line.retired:
                self._lines[certificate] = line
        return line

    def _retire(self, lines: list[Line]) -> None:
        with self._lock:
            idle = [line for line in lines if not (line.users or line.retired)]
            for line in lines:
                line.retired = True
        for line in idle:
            line.channel.close()

    def _open(self, certificate: ClientCertificate | None, deadline: Deadline) -> grpc.Channel:
        origin = Origin.of(self._config["base_url"])
        try:
            addresses = resolve(origin.host, origin.port, deadline)
        except AddressRefused as error:
            raise NotSent(f"{error}.", code="address_refused", transient=False) from None
        except OSError as error:
            code = "timeout" if isinstance(error, TimeoutError) else None
            raise NotSent(f"The name {origin.host} could not be resolved.", code=code) from None
        options = [
            ("grpc.default_authority", origin.authority),
            ("grpc.enable_retries", 0),
            ("grpc.enable_http_proxy", 0),
            ("grpc.use_local_subchannel_pool", 1),
            ("grpc.max_receive_message_length", self._reply_bytes),
        ]
        if origin.scheme == "http":
            return grpc.insecure_channel(_target(addresses, origin.port), options)
        roots = self._config["ca_cert"].encode() if "ca_cert" in self._config else _system_roots()
        own = (certificate.key.encode(), certificate.chain.encode()) if certificate else (None, None)
        return grpc.secure_channel(_target(addresses, origin.port), grpc.ssl_channel_credentials(roots, *own), options)


def _target(addresses: list[str], port: int) -> str:
    """A target lists addresses of one family, so IPv4 ones are mapped when a name has both."""
    if not any(":" in address for address in addresses):
        return "ipv4:" + ",".join(f"{address}:{port}" for address in addresses)
    return "ipv6:" + ",".join(f"[{'' if ':' in address else '::ffff:'}{address}]:{port}" for address in addresses)


@cache
def _system_roots() -> bytes | None:
    """gRPC's own list, which None selects, lacks what a company has added to the system's."""
    path = ssl.get_default_verify_paths().cafile
    return Path(path).read_bytes() if path else None
