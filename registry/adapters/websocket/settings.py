"""The settings of the WebSocket adapter, and their checks."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from reach_base.problems import Problem, printable
from reach_base.redaction.secrets import looks_secret
from reach_base.schemas import object_schema
from registry.adapters import placeholders
from registry.adapters.base import Config, Login
from registry.adapters.fields import SCALAR, choice, field, switch, table, text
from registry.adapters.http.checks import condition_problems
from registry.adapters.http.config_schemas import service_schema
from registry.adapters.http.endpoint import template_problems
from registry.adapters.http.settings import HttpServiceSettings
from registry.adapters.websocket.messages import Outgoing, names_in, names_used, texts_in

SERVICE = service_schema(
    "WebSocket URL",
    "What every path is added to, such as wss://prices.example/stream.",
    subprotocol=text("Subprotocol", "Asked for in the handshake, such as v2.json."),
)

LOGIN_MESSAGE = "login_message"

_SUBPROTOCOL = re.compile(r"[A-Za-z0-9.+_-]+")
_SCHEME = re.compile(r"(?i)ws(s?)://")

ENDPOINT = object_schema(
    {
        "path": text("Path", "Added to the URL, with parameters in braces: /rooms/{room}."),
        "query": table("Query values", "Sent in the handshake. A value may hold parameters in braces.", SCALAR),
        "message": field(
            ["object", "array"], "Message", 'The JSON to send once connected. A value "{sku}" is that parameter.'
        ),
        "reply": choice(
            "Expected reply", "How the service's messages are read.", "json", "text", "binary", default="json"
        ),
        "reply_when": text(
            "Counts as a reply when", "CEL over result. Other messages, such as greetings, are skipped."
        ),
        "feed": switch(
            "Pushed feed",
            "The service keeps sending. Subscribers get every message, and a plain call gets the first.",
            default=False,
        ),
    }
)

_LOGIN = object_schema(
    {
        "message": field(
            ["object", "array"], "Login message", 'The JSON to send first, with "{secret}" where the secret goes.'
        ),
        "reply_when": text("Counts as the answer when", "CEL over result. Left out, it is the first message."),
        "success_when": text("Accepted when", "CEL over result, such as result.type == 'auth_ok'."),
    },
    *("message", "success_when"),
)


class WebSocketSettings(HttpServiceSettings):
    name = "websocket"
    description = "WebSocket services: request and reply, or a pushed feed"
    service_schema = SERVICE
    endpoint_schema = ENDPOINT
    credential_schemas = HttpServiceSettings.credential_schemas | {LOGIN_MESSAGE: _LOGIN}

    @classmethod
    def server(cls, config: Config) -> str:
        return super().server(as_http(config))

    @classmethod
    def base_url(cls, config: Config) -> str | None:
        return super().base_url(as_http(config))

    @classmethod
    def default_action(cls, endpoint: Config) -> str:
        return "write" if "message" in endpoint else "read"

    @classmethod
    def check_service(cls, config: Config) -> Iterable[Problem]:
        if not (scheme := _SCHEME.match(config["base_url"])):
            yield Problem("base_url", "must start with ws:// or wss://")
            return
        yield from map(reworded, super().check_service(as_http(config)))
        if "proxy" in config and not scheme[1]:
            yield Problem("proxy", "needs a base_url that starts with wss://, as only that is tunnelled")
        if not _SUBPROTOCOL.fullmatch(config.get("subprotocol", "none")):
            yield Problem("subprotocol", "must be one name, without spaces or commas")

    @classmethod
    def check_endpoint(cls, endpoint: Config, input_schema: Config) -> Iterable[Problem]:
        if "message" not in endpoint and not endpoint.get("feed"):
            yield Problem("message", "is required, unless the endpoint is a feed")
        if "path" in endpoint:
            yield from (Problem("path", problem) for problem in template_problems(endpoint["path"]))
        yield from placeholders.declaration_problems(names_used(endpoint), input_schema)
        yield from _fixed_secrets(endpoint, "query", "message")
        yield from condition_problems(endpoint, "reply_when")

    @classmethod
    def check_login(cls, login: Login) -> Iterable[Problem]:
        by_message = login.type == LOGIN_MESSAGE
        return list(login_message_problems(login.config)) if by_message else super().check_login(login)

    @classmethod
    def check_login_addresses(cls, config: Config, login: Login) -> Iterable[Problem]:
        if login.type == LOGIN_MESSAGE:
            return ()
        return list(map(reworded, super().check_login_addresses(as_http(config), login)))

    @classmethod
    def check_params(cls, endpoint: Config, params: Mapping[str, Any]) -> Iterable[Problem]:
        return placeholders.problems_of(Outgoing.of, endpoint, params)


def as_http(config: Config) -> Config:
    """Return the config with an HTTP URL, since the handshake is an HTTP request."""
    return {**config, "base_url": _SCHEME.sub(lambda found: f"http{found[1].lower()}://", config["base_url"], count=1)}


def reworded(problem: Problem) -> Problem:
    return Problem(problem.field, problem.message.replace("with https://", "with wss://"))


def login_message_problems(config: Config) -> Iterator[Problem]:
    if names_in(config["message"]) != ["secret"]:
        yield Problem("config.message", "must have {secret} in it, and no other placeholder")
    for problem in (*_fixed_secrets(config, "message"), *condition_problems(config, "reply_when", "success_when")):
        yield Problem(f"config.{problem.field}", problem.message)


def _fixed_secrets(config: Config, *fields: str) -> Iterator[Problem]:
    for name in fields:
        for key, value in texts_in(config.get(name)):
            if looks_secret(key) and not placeholders.names_in(value):
                yield Problem(name, f"has '{printable(key)}', which looks like a secret; that belongs in a credential")
