"""Fills parameters into a handshake and a message, and reads what comes back."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from reach_base import exact_json
from reach_base.expressions import ExpressionError, compiled
from reach_base.http.messages import Response
from reach_base.problems import raise_if_any
from registry.adapters import placeholders
from registry.adapters.base import Config, Reply
from registry.adapters.errors import unusable
from registry.adapters.http.arguments import Arguments, url_pair
from registry.adapters.http.content import Unexpected, result_of
from registry.adapters.http.endpoint import Endpoint, path_template


@dataclass(frozen=True)
class Outgoing:
    path: str
    query: list[str]
    message: bytes | None

    @classmethod
    def of(cls, endpoint: Config, params: Mapping[str, Any]) -> "Outgoing":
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


def encoded(template: Any, params: Mapping[str, Any]) -> bytes:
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
        value = result_of(Response(200, {}, data), settings.get("reply", "json"), secrets)
    except Unexpected as cause:
        raise unusable(f"The message {cause}.") from None
    return Reply(value) if "reply_when" not in settings or holds(settings, "reply_when", value) else None


def holds(settings: Config, field: str, value: Any) -> bool:
    try:
        return compiled(settings[field]).holds({"result": value})
    except ExpressionError as error:
        message = f"A message cannot be tested by {field}: {error}."
        raise unusable(message, body=value) from None


def _filled(template: Any, params: Mapping[str, Any]) -> Any:
    """Fill a JSON template's values. A text that is a single placeholder keeps the parameter's type."""
    if isinstance(template, dict):
        return {name: _filled(item, params) for name, item in template.items() if not _is_left_out(item, params)}
    if isinstance(template, list):
        return [_filled(item, params) for item in template]
    if not isinstance(template, str):
        return template
    name = placeholders.sole_name(template)
    return params[name] if name and name in params else placeholders.fill(template, params)


def _is_left_out(template: Any, params: Mapping[str, Any]) -> bool:
    return isinstance(template, str) and placeholders.sole_name(template) not in (None, *params)
