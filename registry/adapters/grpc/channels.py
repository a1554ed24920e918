"""Channels to a service's checked addresses. gRPC itself looks up no name, uses no proxy and retries nothing."""

import ssl
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import grpc

from reach_base.addresses import AddressRefused, resolve
from reach_base.deadline import Deadline
from reach_base.http.messages import Origin
from reach_base.http.tls import ClientCertificate
from registry.adapters.base import Config
from registry.adapters.errors import NotSent
from registry.adapters.servers import SharedConnection

# A channel stays with the addresses that it was given, so it is replaced to follow a name that has moved.
LIFE_SECONDS = 120


class SharedChannel(SharedConnection):
    """A channel that calls share. Whoever opened it is its first user."""

    def __init__(self, channel: grpc.Channel) -> None:
        super().__init__(channel.close, users=1)
        self.channel = channel
        self.expires = time.monotonic() + LIFE_SECONDS
        self.has_answered = False


class Channels:
    """One service's channels: one for each client certificate."""

    def __init__(self, config: Config, reply_bytes: int) -> None:
        self._config = config
        self._reply_bytes = reply_bytes
        self._channels: dict[ClientCertificate | None, SharedChannel] = {}
        self._lock = threading.Lock()
        self._closed = False

    @contextmanager
    def use(self, certificate: ClientCertificate | None, deadline: Deadline) -> Iterator[SharedChannel]:
        for each in list(self._channels.values()):
            if each.expires < time.monotonic():
                each.retire()
        if not ((shared := self._channels.get(certificate)) and shared.join()):
            shared = self._add(certificate, deadline)
        try:
            yield shared
        finally:
            shared.leave()

    def close(self) -> None:
        with self._lock:
            self._closed = True
        for each in list(self._channels.values()):
            each.retire()

    def _add(self, certificate: ClientCertificate | None, deadline: Deadline) -> SharedChannel:
        shared = SharedChannel(self._open(certificate, deadline))
        with self._lock:
            # Another call may have opened one meanwhile. This one then serves only its own call.
            if self._closed or ((other := self._channels.get(certificate)) and not other.retired):
                shared.retire()
            else:
                self._channels[certificate] = shared
        return shared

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
    """Read the system's CA file. gRPC's own list, which None selects, lacks what a company has added."""
    path = ssl.get_default_verify_paths().cafile
    return Path(path).read_bytes() if path else None
