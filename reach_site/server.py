"""Starts uvicorn. Imports no models, because each process of `--workers` loads this before Django is set up."""

import resource
import socket
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from typing import Any

import django
import psycopg
import uvicorn
from django.conf import settings
from django.core.management import CommandError
from django.db import connections
from filelock import FileLock, Timeout
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from uvicorn.supervisors import Multiprocess

from reach_site import allocator

# Longer than any call may take: cutting one off would answer 500 to a write that then succeeds.
DRAIN_SECONDS = 610
BACKLOG = 4096


class _DrainingWebSocket(WebSocketsSansIOProtocol):
    def shutdown(self) -> None:
        """An open one is left to its session, which closes it once its calls are answered."""
        if self.close_sent or not self.handshake_complete or self.initial_response is not None:
            super().shutdown()


class _Supervisor(Multiprocess):
    def terminate_all(self) -> None:
        """While any copy of the listener is open, new connections are left hanging, and a proxy tries no other."""
        super().terminate_all()
        for listener in self.sockets:
            listener.close()


class _LimitedConnection(psycopg.Connection[Any]):
    @classmethod
    def connect(cls, *arguments: Any, **options: Any) -> Any:
        """Not by libpq's `options`, which would replace PGOPTIONS, and which PgBouncer refuses."""
        connection = super().connect(*arguments, **options)
        connection.execute(
            "SELECT set_config(name, %s, false) FROM pg_settings "
            "WHERE name = 'idle_in_transaction_session_timeout' AND source <> 'client'",
            [f"{2 * settings.REACH_LEASE_SECONDS}s"],
        )
        return connection


@contextmanager
def listening(host: str, port: int) -> Iterator[socket.socket]:
    with nullcontext() if settings.REACH_CLUSTER else _only_server(), _bind(host, port) as listener:
        yield listener


def local_url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def serve(listener: socket.socket, workers: int = 1) -> None:
    config = uvicorn.Config(
        partial(_application, local_url(listener)),
        factory=True,
        workers=workers,
        lifespan="on",
        ws=_DrainingWebSocket,
        ws_max_size=settings.REACH_MAX_REQUEST_BYTES,
        # Compressing secrets together with text that others choose would let their sizes give them away.
        ws_per_message_deflate=False,
        backlog=BACKLOG,
        access_log=False,
        server_header=False,
        log_config=None,
        timeout_graceful_shutdown=DRAIN_SECONDS,
        # The supervisor kills a process that is silent for this long, which makes its writes in flight `unknown`.
        timeout_worker_healthcheck=2 * settings.REACH_LEASE_SECONDS,
        # Longer than clients and proxies keep an idle connection, so that it is never we who close it on them.
        timeout_keep_alive=75,
    )
    if workers > 1:
        _Supervisor(config, sockets=[listener]).run()
        return
    server = uvicorn.Server(config)
    server.run(sockets=[listener])
    if not server.started:
        raise CommandError("The server could not start; the cause is above.")


def allow_many_files() -> None:
    """A call in flight takes two sockets or more, and systems often allow 1,024 files in all."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 8 * settings.REACH_MAX_CALLS
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted if hard < 0 else min(wanted, hard)), hard))


def limit_idle_transactions() -> None:
    """A process that freezes or loses its network inside a transaction would keep its locks, and stall all others.

    Not for commands, some of which have reason to leave a transaction open for long.
    """
    if settings.REACH_CLUSTER:
        database: Any = connections["default"]
        database.settings_dict["OPTIONS"]["pool"]["connection_class"] = _LimitedConnection
        database.close_pool()


def _application(url: str) -> Any:
    allocator.use_one_heap()
    django.setup()
    from reach_site.asgi import Application
    from reach_site.store import open_store

    # uvicorn calls this on its event loop, where Django refuses to query.
    with ThreadPoolExecutor(1) as thread:
        thread.submit(limit_idle_transactions).result()
        thread.submit(open_store).result()
    allow_many_files()
    return Application(url)


@contextmanager
def _only_server() -> Iterator[None]:
    lock = FileLock(settings.REACH_HOME / "server.lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise CommandError(
            f"Another server is already using {settings.REACH_HOME}. Stop it, or set another REACH_HOME."
        ) from None
    try:
        yield
    finally:
        lock.release()


def _bind(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=BACKLOG)
    except (OSError, OverflowError) as error:
        raise CommandError(f"Cannot listen on {host}:{port}: {error}. Choose another with --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
