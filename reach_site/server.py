"""Starts uvicorn. Imports no models, because each process of `--workers` loads this before Django is set up."""

import socket
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import django
import uvicorn
from django.conf import settings
from django.core.management import CommandError
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from uvicorn.supervisors import Multiprocess

from reach_site import tuning

# Longer than any call may take: cutting one off would answer 500 to a write that then succeeds.
DRAIN_SECONDS = 610
BACKLOG = 4096


class _DrainingWebSocket(WebSocketsSansIOProtocol):
    def shutdown(self) -> None:
        """Leave the socket to its session, which closes it once its calls are answered. uvicorn would close it now."""


class _Supervisor(Multiprocess):
    def terminate_all(self) -> None:
        """Also close the listener. While any copy is open, new connections hang, and a proxy tries no other server."""
        super().terminate_all()
        for listener in self.sockets:
            listener.close()


@contextmanager
def listening(host: str, port: int) -> Iterator[socket.socket]:
    """Bind the port. An embedded server also takes the lock that keeps a second one off its home."""
    from reach_site.store import server_lock

    refusal = f"Another server is already using {settings.REACH_HOME}. Stop it, or set another REACH_HOME."
    with nullcontext() if settings.REACH_CLUSTER else server_lock(refusal), _bind(host, port) as listener:
        yield listener


def local_url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def serve(listener: socket.socket, workers: int = 1) -> None:
    """Serve until a signal ends the process."""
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


def _application(url: str) -> Any:
    """Build the ASGI application, in the process that will serve it."""
    tuning.use_one_heap()
    django.setup()
    from reach_site.asgi import Application
    from reach_site.store import open_store

    # uvicorn calls this on its event loop, where Django refuses to query.
    with ThreadPoolExecutor(1) as thread:
        thread.submit(tuning.limit_idle_transactions).result()
        thread.submit(open_store).result()
    tuning.allow_many_files()
    return Application(url)


def _bind(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=BACKLOG)
    except (OSError, OverflowError) as error:
        raise CommandError(f"Cannot listen on {host}:{port}: {error}. Choose another with --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
