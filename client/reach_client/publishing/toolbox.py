"""A team's functions as one service of the gateway."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from socketserver import ThreadingMixIn
from typing import Any, Literal, TypeVar, overload
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server

from reach_client.clients import Reach
from reach_client.exact import Json
from reach_client.publishing.apps import AsgiApp, WsgiApp
from reach_client.publishing.functions import Published

F = TypeVar("F", bound=Callable[..., Any])

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")


@dataclass(frozen=True)
class Registration:
    """The names of what took effect, and of what waits for review. Both are empty if nothing was new."""

    changed: list[str]
    proposed: list[str]
    notes: list[str]


class Toolbox:
    def __init__(self, service: str, secret: str, **settings: Any) -> None:
        """`secret` is what the gateway must show. `settings` are further fields of the service's manifest entry."""
        if not re.fullmatch(r"[!-~]{16,}", secret):
            raise ValueError(
                "The secret must be 16 or more ASCII characters without spaces: see secrets.token_urlsafe."
            )
        self._service: Json = {"name": service, "adapter": "http", "health_check": {"path": "/health"}} | settings
        self._secret = secret
        self._functions: dict[str, Published] = {}
        self.wsgi = WsgiApp(self._functions, secret)
        self.asgi = AsgiApp(self._functions, secret)

    @overload
    def tool(self, function: F, /) -> F: ...

    @overload
    def tool(
        self, /, *, action: Literal["read", "write", "execute"] = "write", **settings: Any
    ) -> Callable[[F], F]: ...

    def tool(self, function: Any = None, /, *, action: str = "write", **settings: Any) -> Any:
        """Publish a function, which stays as it is. `settings` are fields of a capability's manifest entry."""

        def publish(function: F) -> F:
            published = Published.of(function)
            entry = published.entry | {"action": action} | settings
            if not _NAME.fullmatch(name := entry["name"]) or name in self._functions:
                raise ValueError(f"The name {name!r} is taken or not valid. Give another as name=...")
            if not entry["description"]:
                raise ValueError(f"{name} needs a docstring: models choose tools by it.")
            route = {"service": self._service["name"], "method": "POST", "path": f"/tools/{name}"}
            self._functions[name] = replace(published, entry=entry | {"endpoint_config": route})
            return function

        return publish(function) if function else publish

    def manifest(self, base_url: str) -> Json:
        """The service and its capabilities, without the credential."""
        config = self._service.get("config", {}) | {"base_url": base_url}
        return {
            "services": [self._service | {"config": config}],
            "capabilities": [published.entry for published in self._functions.values()],
        }

    def register(self, reach: Reach, base_url: str, *, dry_run: bool = False) -> Registration:
        """Tell the gateway, with a person's key, that the functions are served at `base_url`. Raises `Refused`."""
        service = self._service["name"]
        credential = {"name": f"{service[:57]}-secret", "service": service, "type": "bearer", "secret": self._secret}
        body = self.manifest(base_url) | {"credentials": [credential], "dry_run": dry_run}
        reply = reach.run(reach.gateway.fetch("POST", "/v1/admin/apply", body))
        changed, proposed = ([each["name"] for each in reply[part]] for part in ("changes", "proposals"))
        return Registration(changed, proposed, reply["notes"])

    def server(self, port: int, host: str = "127.0.0.1") -> WSGIServer:
        """The standard library's server, with a thread for each call, listening but not yet serving."""
        return make_server(host, port, self.wsgi, _Server, _Handler)

    def serve(self, port: int, host: str = "127.0.0.1") -> None:
        """Serve until interrupted, and then let running calls finish."""
        with self.server(port, host) as server:
            server.serve_forever()


class _Server(ThreadingMixIn, WSGIServer):
    # The gateway may start 100 calls at once.
    request_queue_size = 128


class _Handler(WSGIRequestHandler):
    # For each read or write of the socket, so that a silent peer does not keep its thread.
    timeout = 30
