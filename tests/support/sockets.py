"""`/v1/ws` as an agent's host application uses it."""

import itertools
from contextlib import contextmanager

from websockets.sync.client import connect

from reach_base import exact_json

PATIENCE = 30


class Message(dict):
    @property
    def outcome(self):
        """As `Reply.outcome`: the HTTP status that REST would give, the call's status and the error's code."""
        http = self.get("http_status") or {"status": 202}.get(self["type"], 200)
        return http, self["status"], self["error"] and self["error"]["code"]


class Socket:
    def __init__(self, wire):
        self.wire = wire
        # What has come for other requests than the one that was waited for.
        self.unread = []
        self._ids = itertools.count(1)

    def send(self, type_, **fields):
        """Gives the request's id."""
        message = {"type": type_, "id": next(self._ids), **fields}
        self.wire.send(exact_json.dumps_text(message))
        return message["id"]

    def next(self, id_):
        while not (found := [message for message in self.unread if message["id"] == id_]):
            self.unread.append(Message(exact_json.loads(self.wire.recv(PATIENCE))))
        self.unread.remove(found[0])
        return found[0]

    def ask(self, type_, **fields):
        return self.next(self.send(type_, **fields))

    def call(self, capability, params=None, **fields):
        return self.ask("call", capability=capability, params=params or {}, **fields)

    def finished(self, message):
        while message["type"] == "status":
            message = self.next(message["id"])
        return message

    def subscribe(self, capability, params=None, **fields):
        answer = self.ask("subscribe", capability=capability, params=params or {}, **{"interval_sec": 1} | fields)
        assert answer["type"] == "subscribed", answer
        return answer["id"]


@contextmanager
def open_socket(url, key=None, path="/v1/ws", **options):
    """Logged in, if a key is given."""
    headers = {} if key is None else {"Authorization": f"Bearer {key}"}
    address = url.replace("http", "ws", 1) + path
    with connect(address, additional_headers=headers, proxy=None, open_timeout=PATIENCE, **options) as wire:
        socket = Socket(wire)
        assert key is None or socket.next(None)["type"] == "ready"
        yield socket
