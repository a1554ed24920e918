"""The settings of the WebSocket adapter, and the handshake and messages that they describe."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from reach_base import exact_json
from reach_base.expressions import ExpressionError, compiled
from reach_base.http.messages import Response
from reach_base.problems import Problem, printable, raise_if_any
from reach_base.redaction.secrets import looks_secret
from reach_base.schemas import object_schema
from registry.adapters import errors, placeholders
from registry.adapters.base import Config, Login, Params, Reply
from registry.adapters.fields import SCALAR, field, option, switch, table, text
from registry.adapters.http import checks, outcomes
from registry.adapters.http.config_schemas import service_schema
from registry.adapters.http.endpoint import Endpoint, path_template, template_problems
from registry.adapters.http.requests import Arguments, url_pair
from registry.adapters.http.settings import HttpServiceSettings

SERVICE = service_schema(
    "WebSocket URL",
    "What every path is added to, such as wss://prices.example/stream.",
    subprotocol=text("Subprotocol", "Asked for in the handshake, such as v2.json."),
)

LOGIN_MESSAGE = "login_message"

_SUBPROTOCOL = re.compile(r"[A-Za-z0-9.+_-]+")
_SCHEME = re.compile(r"(?i)ws(s?)://")

_ENDPOINT = {
    "path": text("Path", "Added to the URL, with parameters in braces: /rooms/{room}."),
    "query": table("Query values", "Sent in the handshake. A value may hold parameters in braces.", SCALAR),
    "message": field(
        ["object", "array"], "Message", 'The JSON to send once connected. A value "{sku}" is that parameter.'
    ),
    "reply": option("Expected reply", "How the service's messages are read.", "json", "text", "binary"),
    "reply_when": text("Counts as a reply when", "CEL over result. Other messages, such as greetings, are skipped."),
    "feed": switch(
        "Pushed feed",
        "The service keeps sending. Subscribers get every message, and a plain call gets the first.",
        default=False,
    ),
}

_LOGIN = {
    "message": field(
        ["object", "array"], "Login message", 'The JSON to send first, with "{secret}" where the secret goes.'
    ),
    "reply_when": text("Counts as the answer when", "CEL over result. Left out, it is the first message."),
    "success_when": text("Accepted when", "CEL over result, such as result.type == 'auth_ok'."),
}


class WebSocketSettings(HttpServiceSettings):
    name = "websocket"
    description = "WebSocket services: request and reply, or a pushed feed"
    service_schema = SERVICE
    endpoint_schema = object_schema(_ENDPOINT)
    credential_schemas = HttpServiceSettings.credential_schemas | {
        LOGIN_MESSAGE: object_schema(_LOGIN, "message", "success_when")
    }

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
        yield from checks.condition_problems(endpoint, "reply_when")

    @classmethod
    def check_login(cls, login: Login) -> Iterable[Problem]:
        if login.type != LOGIN_MESSAGE:
            yield from super().check_login(login)
            return
        if names_in(login.config["message"]) != ["secret"]:
            yield Problem("config.message", "must have {secret} in it, and no other placeholder")
        conditions = checks.condition_problems(login.config, "reply_when", "success_when")
        for problem in (*_fixed_secrets(login.config, "message"), *conditions):
            yield problem.under("config")

    @classmethod
    def check_login_addresses(cls, config: Config, login: Login) -> Iterable[Problem]:
        if login.type == LOGIN_MESSAGE:
            return ()
        return list(map(reworded, super().check_login_addresses(as_http(config), login)))

    @classmethod
    def check_params(cls, endpoint: Config, params: Params) -> Iterable[Problem]:
        return placeholders.problems_of(Outgoing.of, endpoint, params)


def as_http(config: Config) -> Config:
    """Return the config with an HTTP URL, since the handshake is an HTTP request."""
    return {**config, "base_url": _SCHEME.sub(lambda found: f"http{found[1].lower()}://", config["base_url"], count=1)}


def reworded(problem: Problem) -> Problem:
    return Problem(problem.field, problem.message.replace("with https://", "with wss://"))


def _fixed_secrets(config: Config, *fields: str) -> Iterator[Problem]:
    for name in fields:
        for key, value in texts_in(config.get(name)):
            if looks_secret(key) and not placeholders.names_in(value):
                yield Problem(name, f"has '{printable(key)}', which looks like a secret; that belongs in a credential")


@dataclass(frozen=True)
class Outgoing:
    path: str
    query: list[str]
    message: bytes | None

    @classmethod
    def of(cls, endpoint: Config, params: Params) -> "Outgoing":
        """Build the path, query and message from the parameters. Raises `InvalidInput`."""
        used = names_used(endpoint)
        placeholders.refuse_unused(params, (name for names in used.values() for name in names))
        path = ""
        if "path" in endpoint:
            arguments = Arguments(Endpoint({"path": endpoint["path"]}), {n: params.get(n) for n in used["path"]})
            raise_if_any(arguments.problems)
            path = arguments.path
        query = [
            url_pair(name, placeholders.fill(placeholders.scalar_text(value), params))
            for name, value in endpoint.get("query", {}).items()
            if not _is_left_out(value, params)
        ]
        return cls(path, query, encoded(endpoint["message"], params) if "message" in endpoint else None)


def encoded(template: Any, params: Params) -> bytes:
    return exact_json.dumps(_filled(template, params))


def names_used(endpoint: Config) -> dict[str, list[str]]:
    """The parameters in each field of an endpoint."""
    in_path = list(path_template(endpoint["path"]).placeholders) if "path" in endpoint else []
    return {"path": in_path} | {field: names_in(endpoint.get(field)) for field in ("query", "message")}


def names_in(template: Any) -> list[str]:
    return placeholders.names_in(*(text for _, text in texts_in(template)))


def texts_in(template: Any) -> Iterator[tuple[str, str]]:
    """Yield each text in a template, after the nearest key above it."""
    for path, value in placeholders.leaves(template):
        if isinstance(value, str):
            yield next((key for key in reversed(path) if isinstance(key, str)), ""), value


def reply_in(data: bytes, settings: Config, secrets: list[str]) -> Reply | None:
    """Parse a message as a reply, or return None if `reply_when` skips it."""
    try:
        value = outcomes.result_of(Response(200, {}, data), settings.get("reply", "json"), secrets)
    except outcomes.Unexpected as cause:
        raise errors.unusable(f"The message {cause}.") from None
    return Reply(value) if "reply_when" not in settings or holds(settings, "reply_when", value) else None


def holds(settings: Config, field: str, value: Any) -> bool:
    try:
        return compiled(settings[field]).holds({"result": value})
    except ExpressionError as error:
        message = f"A message cannot be tested by {field}: {error}."
        raise errors.unusable(message, body=value) from None


def _filled(template: Any, params: Params) -> Any:
    """Fill a JSON template's values. A text that is a single placeholder keeps the parameter's type."""
    if isinstance(template, dict):
        return {name: _filled(item, params) for name, item in template.items() if not _is_left_out(item, params)}
    if isinstance(template, list):
        return [_filled(item, params) for item in template]
    if not isinstance(template, str):
        return template
    name = placeholders.sole_name(template)
    return params[name] if name and name in params else placeholders.fill(template, params)


def _is_left_out(template: Any, params: Params) -> bool:
    return isinstance(template, str) and placeholders.sole_name(template) not in (None, *params)
