"""An ASGI application, such as one on an official SDK, served on loopback from a thread."""

import socket
import threading
from contextlib import contextmanager

import uvicorn
from starlette.datastructures import Headers
from starlette.responses import JSONResponse

from tests.support.programs import wait_until


@contextmanager
def run_asgi(app, lifespan="on"):
    """Gives its URL."""
    config = uvicorn.Config(app, log_config=None, access_log=False, lifespan=lifespan, ws="none", loop="asyncio")
    config.timeout_graceful_shutdown = 0.1
    server = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        wait_until(lambda: server.started, what="the server to start")
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join(10)


def behind_bearer(app, secret, public=()):
    async def guarded(scope, receive, send):
        if scope["type"] == "http" and scope["path"] not in public:
            given = Headers(scope=scope).get("Authorization")
            if given != f"Bearer {secret}":
                return await JSONResponse({"refused": given}, 401)(scope, receive, send)
        return await app(scope, receive, send)

    return guarded
