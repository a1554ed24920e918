"""What the config schemas cannot say."""

import re
from collections.abc import Iterator

from reach_base.expressions.conditions import ConditionError, compiled
from reach_base.problems import Problem, printable
from reach_base.redaction.secrets import looks_secret
from registry.adapters import placeholders
from registry.adapters.base import Config
from registry.adapters.http import checks
from registry.adapters.http.endpoint import template_problems
from registry.adapters.websocket.messages import names_in, names_used, texts_in

_SUBPROTOCOL = re.compile(r"[A-Za-z0-9.+_-]+")
_SCHEME = re.compile(r"(?i)ws(s?)://")


def as_http(config: Config) -> Config:
    """The handshake is an HTTP request, so what serves HTTP serves it too."""
    return {**config, "base_url": _SCHEME.sub(lambda found: f"http{found[1].lower()}://", config["base_url"], count=1)}


def reworded(problem: Problem) -> Problem:
    return Problem(problem.field, problem.message.replace("with https://", "with wss://"))


def service_problems(config: Config) -> Iterator[Problem]:
    if not (scheme := _SCHEME.match(config["base_url"])):
        yield Problem("base_url", "must start with ws:// or wss://")
        return
    yield from map(reworded, checks.service_problems(as_http(config)))
    if "proxy" in config and not scheme[1]:
        yield Problem("proxy", "needs a base_url that starts with wss://, as only that is tunnelled")
    if not _SUBPROTOCOL.fullmatch(config.get("subprotocol", "none")):
        yield Problem("subprotocol", "must be one name, without spaces or commas")


def endpoint_problems(endpoint: Config, input_schema: Config) -> Iterator[Problem]:
    if "message" not in endpoint and not endpoint.get("feed"):
        yield Problem("message", "is required, unless the endpoint is a feed")
    if "path" in endpoint:
        yield from (Problem("path", problem) for problem in template_problems(endpoint["path"]))
    yield from placeholders.declaration_problems(names_used(endpoint), input_schema)
    yield from _fixed_secrets(endpoint, "query", "message")
    yield from _condition_problems(endpoint, "reply_when")


def login_message_problems(config: Config) -> Iterator[Problem]:
    if names_in(config["message"]) != ["secret"]:
        yield Problem("config.message", "must have {secret} in it, and no other placeholder")
    for problem in (*_fixed_secrets(config, "message"), *_condition_problems(config, "reply_when", "success_when")):
        yield Problem(f"config.{problem.field}", problem.message)


def _fixed_secrets(config: Config, *fields: str) -> Iterator[Problem]:
    for field in fields:
        for key, text in texts_in(config.get(field)):
            if looks_secret(key) and not placeholders.names_in(text):
                yield Problem(field, f"has '{printable(key)}', which looks like a secret; that belongs in a credential")


def _condition_problems(config: Config, *fields: str) -> Iterator[Problem]:
    for field in filter(config.__contains__, fields):
        try:
            yield from (Problem(field, mistake) for mistake in compiled(config[field]).mistakes({"result": None}))
        except ConditionError as error:
            yield Problem(field, str(error))
