"""Reads a list over several pages, by link, cursor, page number or offset. The reply says if it stopped early."""

import re
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import replace
from http import HTTPStatus
from typing import Any
from urllib.parse import unquote_plus

from reach_base import event_loop, exact_json
from reach_base.http.messages import Origin, Request, Response
from reach_base.problems import Problem, printable
from reach_base.reply_limits import BYTES_A_STEP, limits, values_in
from registry.adapters.base import Config, Reply
from registry.adapters.errors import NotSent
from registry.adapters.http import authentication, outcomes, redirects
from registry.adapters.http.endpoint import READ_METHODS, Endpoint
from registry.adapters.http.requests import url_pair, with_query
from registry.adapters.placeholders import scalar_text
from registry.adapters.reported_failures import failure_in

ABSENT = object()

# httpx's parser cuts a URL at a semicolon, and takes `rel="next last"` for one word.
_LINK = re.compile(r'<([^<>]*)>((?:[^,"<]|"[^"]*")*)')
_RELATION = re.compile(r'(?i);\s*rel\s*=\s*(?:"([^"]*)"|([^\s;]+))')
_UNUSED = {"link": ("param", "in", "start"), "cursor": ("start",), "page": ("next",), "offset": ("next",)}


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


class Paginator:
    """Works out the request for the next page."""

    def __init__(self, rule: Config, origin: Origin, credential: authentication.RequestAuth) -> None:
        self.rule, self._origin, self._credential = rule, origin, credential
        self._by: str = rule["by"]
        self._param: str = rule.get("param", self._by)
        # Whether we work out the next page ourselves, and learn of the end only by passing it.
        self.counts = self._by in ("page", "offset")

    def first(self, request: Request) -> Request:
        """Return the request for the first page. If the caller gave the paging parameter, it starts there."""
        if not self.counts:
            return request
        if (given := self._position(request)) is None:
            return self._moved(request, int(self.rule.get("start", self._by == "page")))
        if not re.fullmatch("[0-9]{1,18}", given):
            raise NotSent(f"{printable(self._param)} must be a whole number.", code="invalid_params", transient=False)
        return request

    def next(self, request: Request, response: Response, page: Any, count: int) -> Request | None:
        """Return the request for the next page, or None at the end. Raises `ForeignLink`."""
        more = outcomes.value_at(page, self.rule["more"], ABSENT) if "more" in self.rule else None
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
            return replace(request, target=redirects.linked_target(link, request, self._origin, self._credential))
        raise outcomes.unexpected_reply(response, f"The page has no usable {self._by} for the next one.")

    def mark_in(self, response: Response, page: Any) -> Any:
        """The cursor or link that the page gives for the next one, if any."""
        if "next" in self.rule:
            mark = outcomes.value_at(page, self.rule["next"], ABSENT)
            return None if mark is ABSENT or mark is False or mark == "" else mark
        for url, attributes in _LINK.findall(response.headers.get("link", "") if self._by == "link" else ""):
            relation = _RELATION.search(attributes)
            if relation and "next" in (relation[1] or relation[2] or "").lower().split():
                return url
        return None

    def rest(self, request: Request) -> str:
        """Describe the pages that were not read, without quoting anything from the service."""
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
    event_loop.will_take(len(request.body or b"") // BYTES_A_STEP)
    return exact_json.loads(request.body or b"{}")


class Pages:
    """Reads the pages of one call, and joins them."""

    def __init__(self, paginator: Paginator, max_bytes: int) -> None:
        self._paginator, self._max_bytes = paginator, max_bytes
        self._path: str = paginator.rule.get("items", "")
        self._asked: list[Request] = []
        self._items: list[Any] = []
        self._last: Any = None
        self._size = self._values = 0

    async def read(self, request: Request, send: Callable[[Request], Awaitable[Response]], max_pages: int) -> Reply:
        """Read up to `max_pages`, and return the last page with the items of all in place of its own."""
        request = await event_loop.inline_or_thread(self._paginator.first, request)
        for _ in range(max_pages):
            following = await event_loop.inline_or_thread(self.take, request, await send(request))
            if isinstance(following, Reply):
                return following
            request = following
        rest = await event_loop.inline_or_thread(self._paginator.rest, request)
        return self.so_far(f"the limit of {max_pages} pages was reached, and {rest}")

    def so_far(self, cut: str = "") -> Reply:
        truncated = f"only the first {len(self._items)} items were read: {cut}" if cut else None
        return Reply(_with_items(self._last, self._path, self._items), truncated)

    def take(self, request: Request, response: Response) -> Request | Reply:
        """Add a page. Gives the request for the next one, or the reply if none is to be read."""
        paginator, path, number = self._paginator, self._path, len(self._asked)
        # Some services answer so for the page after the last.
        if number and paginator.counts and response.status == HTTPStatus.NOT_FOUND:
            return self.so_far()
        page = outcomes.reply_of(response, "json", []).value
        found = outcomes.value_at(page, path, ABSENT)
        failed = (found is ABSENT or not found) and failure_in(page, {}, is_write=False)
        if failed and not number:
            return Reply(page)  # The caller judges it, as it would a reply without pages.
        if found is ABSENT and not (number or paginator.counts or paginator.mark_in(response, page)):
            return Reply(page)  # The only page, and services leave an empty list out.
        if not isinstance(found, list | None):
            where = f"at '{printable(path)}'" if path else "as its body; say where it is in pages.items"
            raise outcomes.unexpected_reply(response, f"Page {number + 1} has no list {where}.")
        if found and number and found == outcomes.value_at(self._last, path):
            return self.so_far("the service then repeated a page")
        if (size := self._size + len(response.body)) > self._max_bytes:
            return self.so_far(f"the next page would pass the limit of {self._max_bytes:,} bytes")
        if (values := self._values + values_in(found)) > limits.max_values:
            return self.so_far(f"the next page would pass the limit of {limits.max_values:,} values")
        following, cut = None, "the service then reported an error" if failed else ""
        try:
            following = None if failed else paginator.next(request, response, page, len(found or ()))
        except redirects.ForeignLink:
            cut = "the link to the next page leads away from the service's origin"
        # Nothing has changed before this, so `inline_or_thread` may have started it again.
        self._asked.append(request)
        self._items += found or ()
        self._last, self._size, self._values = page, size, values
        if following is None or (following == request and not found):
            return self.so_far(cut)
        return self.so_far("the service then led back to an earlier page") if following in self._asked else following


def _with_items(page: Any, path: str, items: list[Any]) -> Any:
    if not path:
        return items
    name, _, below = path.partition(".")
    return page | {name: _with_items(page[name], below, items)}
