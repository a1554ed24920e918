"""A real WebSocket server on loopback. A message's `do` says how it is answered, and `/feed` gets what is pushed."""

import logging
import socket
import threading
from contextlib import contextmanager, suppress

from websockets import ConnectionClosed
from websockets.sync.server import serve

from reach_base import exact_json
from tests.support.subjects import REPLY_CAP, SECRET

_quiet = logging.getLogger("websocket service")
_quiet.disabled = True


class WebSocketService:
    def __init__(self, tls):
        self.handshakes, self.messages, self.listeners = [], [], []
        self.server = serve(
            self._talk,
            "127.0.0.1",
            0,
            ssl=tls,
            process_request=self._admit,
            select_subprotocol=lambda _, offered: next(iter(offered), None),
            logger=_quiet,
        )
        self.url = f"{'wss' if tls else 'ws'}://127.0.0.1:{self.server.socket.getsockname()[1]}"

    def push(self, *values):
        for listener in list(self.listeners):
            for value in values:
                listener.send(value if isinstance(value, bytes) else exact_json.dumps_text(value))

    def _admit(self, connection, request):
        self.handshakes.append(request)
        if request.path.startswith("/status/"):
            return connection.respond(int(request.path[-3:]), f"room closed to {request.headers.get('Authorization')}")
        allowed = request.path.startswith("/open") or SECRET in request.headers.get("Authorization", "")
        return None if allowed else connection.respond(401, "who are you")

    def _talk(self, connection):
        if connection.request.path.startswith("/feed"):
            self.listeners.append(connection)
        with suppress(ConnectionClosed):
            if "greet" in connection.request.path:
                connection.send('{"type": "hello"}')
            for text in connection:
                self.messages.append(message := exact_json.loads(text))
                self._answer(connection, message)
        with suppress(ValueError):
            self.listeners.remove(connection)

    def _answer(self, connection, message):
        match message.get("do") if isinstance(message, dict) else "echo":
            case "echo" | "quote":
                connection.send(exact_json.dumps_text(message))
            case "login":
                connection.send(exact_json.dumps_text({"type": "login", "ok": message["token"] == SECRET}))
            case "leak":
                connection.send(exact_json.dumps_text(connection.request.headers["Authorization"]))
            case "pieces":
                connection.send([b'"Zo\xc3', b'\xab"'])
            case "large":
                connection.send(["x" * (REPLY_CAP // 4)] * 5)
            case "chatter":
                while True:
                    connection.send('{"type": "hello"}')
            case "close":
                connection.close(message["code"], "not today")
            case "drop":
                connection.socket.shutdown(socket.SHUT_RDWR)


@contextmanager
def run_websocket_service(tls=None):
    service = WebSocketService(tls)
    threading.Thread(target=service.server.serve_forever, daemon=True).start()
    try:
        yield service
    finally:
        service.server.shutdown()
