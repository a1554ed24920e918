"""How to ask for the next page: by link, cursor, page number or offset."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any
from urllib.parse import unquote_plus

from reach_base import exact_json
from reach_base.event_loop import will_take
from reach_base.http.messages import Origin, Request, Response
from reach_base.problems import Problem, printable
from reach_base.reply_limits import BYTES_A_STEP
from registry.adapters.base import Config
from registry.adapters.errors import NotSent
from registry.adapters.http import outcomes
from registry.adapters.http.endpoint import READ_METHODS, Endpoint
from registry.adapters.http.logins import Presented
from registry.adapters.http.redirects import linked_target
from registry.adapters.http.requests import with_query
from registry.adapters.http.values import scalar_text, url_pair

ABSENT = object()

# httpx's parser cuts a URL at a semicolon, and takes `rel="next last"` for one word.
_LINK = re.compile(r'<([^<>]*)>((?:[^,"<]|"[^"]*")*)')
_RELATION = re.compile(r'(?i);\s*rel\s*=\s*(?:"([^"]*)"|([^\s;]+))')
_UNUSED = {"link": ("param", "in", "start"), "cursor": ("start",), "page": ("next",), "offset": ("next",)}


def value_at(value: Any, path: str) -> Any:
    for name in path.split(".") if path else ():
        value = value.get(name, ABSENT) if isinstance(value, dict) else ABSENT
    return value


def rule_problems(rule: Config, endpoint: Endpoint) -> Iterator[Problem]:
    by = rule["by"]
    yield from (Problem(name, f"is not used when paging by {by}") for name in _UNUSED[by] if name in rule)
    if by == "cursor" and "next" not in rule:
        yield Problem("next", "is required, to say where a reply has the cursor")
    if "items" not in rule and rule.keys() & {"next", "more"}:
        yield Problem("items", "is required, as a reply with such fields is not itself the list")
    has_fields = endpoint.body_format == "json" and "whole_body" not in endpoint.places
    if rule.get("in") == "body" and (endpoint.method in READ_METHODS or not has_fields):
        yield Problem("in", "can be body only for a request with a JSON body of fields")
    if endpoint.reply not in ("auto", "json"):
        yield Problem("", "needs JSON replies")


class Turner:
    def __init__(self, rule: Config, origin: Origin, credential: Presented) -> None:
        self.rule, self._origin, self._credential = rule, origin, credential
        self._by: str = rule["by"]
        self._param: str = rule.get("param", self._by)
        # Whether we work out the next page ourselves, and learn of the end only by passing it.
        self.counts = self._by in ("page", "offset")

    def first(self, request: Request) -> Request:
        """A caller who gives the paging parameter starts there."""
        if not self.counts:
            return request
        if (given := self._position(request)) is None:
            return self._moved(request, int(self.rule.get("start", self._by == "page")))
        if not re.fullmatch("[0-9]{1,18}", given):
            raise NotSent(f"{printable(self._param)} must be a whole number.", code="invalid_params", transient=False)
        return request

    def next(self, request: Request, response: Response, page: Any, count: int) -> Request | None:
        """None at the end. Raises `Elsewhere` for a link that may not be followed."""
        more = value_at(page, self.rule["more"]) if "more" in self.rule else None
        if more is ABSENT:
            raise outcomes.unexpected_reply(response, f"The page has no '{printable(self.rule['more'])}'.")
        if "more" in self.rule and not more:
            return None
        if self.counts and (count or more):
            return self._moved(request, int(self._position(request) or 0) + (1 if self._by == "page" else count))
        mark = self.mark_in(response, page)
        if mark is None and not more:
            return None
        if self._by == "cursor" and type(mark) in (str, int):
            return self._moved(request, mark)
        if self._by == "link" and isinstance(mark, str):
            link = mark.encode("utf-8" if "next" in self.rule else "latin-1", "replace")
            return replace(request, target=linked_target(link, request, self._origin, self._credential))
        raise outcomes.unexpected_reply(response, f"The page has no usable {self._by} for the next one.")

    def mark_in(self, response: Response, page: Any) -> Any:
        """The cursor or link that the page gives for the next one, if any."""
        if "next" in self.rule:
            mark = value_at(page, self.rule["next"])
            return None if mark is ABSENT or mark is False or mark == "" else mark
        for url, attributes in _LINK.findall(response.headers.get("link", "") if self._by == "link" else ""):
            if (relation := _RELATION.search(attributes)) and "next" in (
                relation[1] or relation[2] or ""
            ).lower().split():
                return url
        return None

    def rest(self, request: Request) -> str:
        """Words for the page that was not asked for. They hold nothing that the service chose."""
        return f"there may be more from {self._param}={self._position(request)}" if self.counts else "there are more"

    def _position(self, request: Request) -> str | None:
        if self.rule.get("in") == "body":
            value = _fields(request).get(self._param)
            return value if isinstance(value, str | None) else exact_json.dumps_text(value)
        pairs = (pair.partition("=") for pair in request.target.partition("?")[2].split("&"))
        return next((unquote_plus(text) for name, _, text in pairs if unquote_plus(name) == self._param), None)

    def _moved(self, request: Request, position: str | int) -> Request:
        if self.rule.get("in") == "body":
            fields = _fields(request) | {self._param: position}
            return replace(request, body=exact_json.dumps(fields))
        path, _, query = request.target.partition("?")
        kept = [pair for pair in query.split("&") if pair and unquote_plus(pair.partition("=")[0]) != self._param]
        return replace(request, target=with_query(path, [*kept, url_pair(self._param, scalar_text(position))]))


def _fields(request: Request) -> Any:
    will_take(len(request.body or b"") // BYTES_A_STEP)
    return exact_json.loads(request.body or b"{}")
