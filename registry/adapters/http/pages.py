"""Reads a list over several pages, by link, cursor, page number or offset. The reply says if it stopped early."""

import re
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import replace
from http import HTTPStatus
from typing import Any
from urllib.parse import parse_qsl, unquote_plus

from reach_base import event_loop, exact_json
from reach_base.deadline import Deadline
from reach_base.files.content import Stream
from reach_base.http.messages import Origin, Request, Response
from reach_base.problems import Problem, printable
from reach_base.reply_limits import BYTES_A_STEP, limits, values_in
from registry.adapters import lists
from registry.adapters.base import Attempt, Config, More, Reply
from registry.adapters.errors import NotSent
from registry.adapters.http import authentication, outcomes, redirects
from registry.adapters.http.endpoint import READ_METHODS, Endpoint
from registry.adapters.http.listing import Listing, Page, header_signs, links_in
from registry.adapters.http.requests import url_pair, with_query
from registry.adapters.placeholders import scalar_text
from registry.adapters.reported_failures import failure_in

ABSENT = object()

Send = Callable[[Request, Deadline], Awaitable[Response]]

# Services give at least this many items to a page, unless they are asked for fewer.
_SMALLEST_PAGE = 10
_UNUSED = {"link": ("param", "in", "start"), "cursor": ("start",), "page": ("next",), "offset": ("next",)}


def rule_problems(rule: Config, endpoint: Endpoint) -> Iterator[Problem]:
    by = rule["by"]
    yield from (Problem(name, f"is not used when paging by {by}") for name in _UNUSED[by] if name in rule)
    if by == "cursor" and "next" not in rule and not rule.get("inferred"):
        yield Problem("next", "is required, to say where a reply has the cursor")
    if "items" not in rule and rule.keys() & {"next", "more"} and not rule.get("inferred"):
        yield Problem("items", "is required, as a reply with such fields is not itself the list")
    has_fields = endpoint.body_format == "json" and "whole_body" not in endpoint.places
    if rule.get("in") == "body" and (endpoint.method in READ_METHODS or not has_fields):
        yield Problem("in", "can be body only for a request with a JSON body of fields")
    if endpoint.reply not in ("auto", "json"):
        yield Problem("", "needs JSON replies")


class Paginator:
    """Works out the request for the next page."""

    def __init__(self, rule: Config, origin: Origin, credential: authentication.RequestAuth, listing: Listing) -> None:
        self.rule, self._origin, self.credential, self.listing = rule, origin, credential, listing
        self._by: str = rule["by"]
        self.param: str = rule.get("param", self._by)
        # Whether we work out the next page ourselves, and learn of the end only by passing it.
        self.counts = self._by in ("page", "offset")

    def first(self, request: Request) -> Request:
        """Return the request for the first page. If the caller gave the paging parameter, it starts there."""
        if not self.counts:
            return request
        if (given := self.position(request)) is None:
            return self.moved(request, int(self.rule.get("start", self._by == "page")))
        if not re.fullmatch("[0-9]{1,18}", given):
            raise NotSent(f"{printable(self.param)} must be a whole number.", code="invalid_params", transient=False)
        return request

    def next(self, request: Request, response: Response, page: Any, count: int) -> Request | None:
        """Return the request for the next page, or None at the end. Raises `ForeignLink`."""
        more = outcomes.value_at(page, self.rule["more"], ABSENT) if "more" in self.rule else None
        if more is ABSENT:
            raise outcomes.unexpected_reply(response, f"The page has no '{printable(self.rule['more'])}'.")
        if "more" in self.rule and not more:
            return None
        if self.counts and (count or more):
            return self.moved(request, int(self.position(request) or 0) + (1 if self._by == "page" else count))
        mark = self.mark_in(response, page)
        if mark is None and not more:
            return None
        if self._by == "cursor" and type(mark) in (str, int):
            return self.moved(request, mark)
        if self._by == "link" and isinstance(mark, str):
            return self.linked(request, mark.encode("utf-8" if "next" in self.rule else "latin-1", "replace"))
        raise outcomes.unexpected_reply(response, f"The page has no usable {self._by} for the next one.")

    def mark_in(self, response: Response, page: Any) -> Any:
        """The cursor or link that the page gives for the next one, if any."""
        if "next" in self.rule:
            mark = outcomes.value_at(page, self.rule["next"], ABSENT)
            return None if mark is ABSENT or mark is False or mark == "" else mark
        return links_in(response.headers).get("next") if self._by == "link" else None

    def linked(self, request: Request, link: bytes) -> Request:
        """Return the request for a link. Raises `ForeignLink`."""
        return replace(request, target=redirects.linked_target(link, request, self._origin, self.credential))

    def page(self, request: Request, response: Response, value: Any, path: lists.Path) -> Page:
        """Read a page's signs. Its position is put under the usual name, whatever the service calls it."""
        page = self.listing.page(request.target, response.headers, value, path)
        if self._by == "link" or (position := self.position(request)) is None:
            return page
        return replace(page, sent={**page.sent, self.param: position, self._by: position})

    def is_start(self, request: Request) -> bool:
        """Whether the request asks for the start of the list."""
        if self._by == "link":
            return not any(lists.parameter_for(role, self.listing.given) for role in ("page", "offset", "cursor"))
        return self.position(request) in (None, str(self.rule.get("start", 0)))

    def values_for(self, request: Request, first: Request) -> Config:
        """Give the values by which a later page's request differs from the first."""
        if self._by != "link" and (position := self.position(request)) != self.position(first):
            return {self.param: position}
        sent = dict(parse_qsl(first.target.partition("?")[2]))
        return lists.linked_values(request.target, sent, self.listing.offered)

    def rest(self, request: Request) -> str:
        """Describe the pages that were not read, without quoting anything from the service."""
        return f"there may be more from {self.param}={self.position(request)}" if self.counts else "there are more"

    def position(self, request: Request) -> str | None:
        if self.rule.get("in") == "body":
            value = _fields(request).get(self.param)
            return value if isinstance(value, str | None) else exact_json.dumps_text(value)
        pairs = (pair.partition("=") for pair in request.target.partition("?")[2].split("&"))
        return next((unquote_plus(text) for name, _, text in pairs if unquote_plus(name) == self.param), None)

    def moved(self, request: Request, position: str | int) -> Request:
        if self.rule.get("in") == "body":
            fields = _fields(request) | {self.param: position}
            return replace(request, body=exact_json.dumps(fields))
        return with_values(request, {self.param: position})


def with_values(request: Request, values: Config) -> Request:
    """Return the request with these values in its query."""
    path, _, query = request.target.partition("?")
    kept = [pair for pair in query.split("&") if pair and unquote_plus(pair.partition("=")[0]) not in values]
    added = [url_pair(name, scalar_text(value)) for name, value in values.items()]
    return replace(request, target=with_query(path, [*kept, *added]))


def _fields(request: Request) -> Any:
    event_loop.will_take(len(request.body or b"") // BYTES_A_STEP)
    assert not isinstance(request.body, Stream)
    return exact_json.loads(request.body or b"{}")


class Pages:
    """Reads the pages of one call, and joins them. The reply has all of the last page's headers."""

    def __init__(self, paginator: Paginator, endpoint: Endpoint, attempt: Attempt, max_bytes: int) -> None:
        self._paginator, self._endpoint, self._attempt, self._max_bytes = paginator, endpoint, attempt, max_bytes
        self._listing = paginator.listing
        self._path: lists.Path = tuple(filter(None, paginator.rule.get("items", "").split(".")))
        self._asked: list[Request] = []
        self._items: list[Any] = []
        # The last page that was taken: its value, its signs and its headers.
        self._last: Any = None
        self._page: Page | None = None
        self._headers: Mapping[str, str] = {}
        self._size = self._values = 0

    async def read(self, request: Request, send: Send, max_pages: int) -> Reply:
        """Read up to `max_pages`, and return the last page with the items of all in place of its own."""
        request = await event_loop.inline_or_thread(self._paginator.first, request)
        for _ in range(max_pages):
            response = await send(request, self._attempt.deadline)
            following = await event_loop.inline_or_thread(self.take, request, response)
            if isinstance(following, Reply):
                return following
            request = following
        return await event_loop.inline_or_thread(self._at_limit_of, max_pages, request)

    def _at_limit_of(self, max_pages: int, following: Request) -> Reply:
        assert self._page
        if self._paginator.counts and "more" not in self._paginator.rule and self._page.has_more is False:
            return self.so_far()
        cut = f"the limit of {max_pages} pages was reached, and {self._paginator.rest(following)}"
        return self.so_far(cut, self.more_at(following))

    def so_far(self, cut: str = "", more: More | None = None) -> Reply:
        truncated = f"only the first {len(self._items)} items were read: {cut}" if cut else None
        return Reply(_with_items(self._last, self._path, self._items), truncated, more=more, headers=self._headers)

    def more_at(self, following: Request) -> More:
        """Describe the rest of the list, which starts with the page that this request asks for."""
        assert self._page
        return self._listing.more(self._page, self._paginator.values_for(following, self._asked[0]))

    def take(self, request: Request, response: Response) -> Request | Reply:
        """Add a page. Gives the request for the next one, or the reply if none is to be read."""
        paginator, path, number = self._paginator, ".".join(self._path), len(self._asked)
        # Some services answer so for the page after the last.
        if number and paginator.counts and response.status == HTTPStatus.NOT_FOUND:
            return self.so_far()
        value = outcomes.reply_of(response, "json", []).value
        found = outcomes.value_at(value, path, ABSENT)
        failed = (found is ABSENT or not found) and failure_in(value, {}, is_write=False)
        if failed and not number:
            return Reply(value)  # The caller judges it, as it would a reply without pages.
        if found is ABSENT and not (number or paginator.counts or paginator.mark_in(response, value)):
            return Reply(value, headers=response.headers)  # The only page, and services leave an empty list out.
        if not isinstance(found, list | None):
            where = f"at '{printable(path)}'" if path else "as its body; say where it is in pages.items"
            raise outcomes.unexpected_reply(response, f"Page {number + 1} has no list {where}.")
        if found and self._page and found == self._page.items:
            return self.so_far("the service then repeated a page", self._said_to_follow())
        if cut := self.over_limit(response, found):
            return self.so_far(cut, self.more_at(request) if number else None)
        page = self.page_of(request, response, value)
        following, more, cut = None, None, "the service then reported an error" if failed else ""
        try:
            following = None if failed else paginator.next(request, response, value, len(found or ()))
        except redirects.ForeignLink:
            cut, more = "the link to the next page leads away from the service's origin", self._listing.more(page)
        self.keep(request, response, value, page)
        if following is None or (following == request and not found):
            return self.so_far(cut, more)
        if following in self._asked:
            return self.so_far("the service then led back to an earlier page", self._said_to_follow())
        return following

    def page_of(self, request: Request, response: Response, value: Any) -> Page:
        """Read a page's signs, without a total that counts only the page itself, as some of Gitea's do."""
        page = self._paginator.page(request, response, value, self._path)
        count, total = len(page.items), page.signs.total or 0
        size = lists.whole_number(page.sent.get(lists.parameter_for("size", page.sent) or ""))
        may_be_full = count >= min(size or _SMALLEST_PAGE, _SMALLEST_PAGE)
        if total < len(self._items) + count or (may_be_full and header_signs(response.headers).total == count):
            return replace(page, signs=replace(page.signs, total=None))
        return page

    def _said_to_follow(self) -> More | None:
        return More(self._page.signs.total) if self._page and self._page.has_more else None

    def over_limit(self, response: Response, items: list[Any] | None) -> str:
        """Say which limit on a reply this page would pass, if any."""
        if self._size + len(response.body) > self._max_bytes:
            return f"the next page would pass the limit of {self._max_bytes:,} bytes"
        if self._values + values_in(items) > limits.max_values:
            return f"the next page would pass the limit of {limits.max_values:,} values"
        return ""

    def keep(self, request: Request, response: Response, value: Any, page: Page) -> None:
        """Add a page. Nothing may change before this, or take long after it, as `inline_or_thread` may start again."""
        self._values += values_in(page.items)
        self._size += len(response.body)
        # A version is that of one page, and not of several that were joined.
        self._headers = {name: text for name, text in response.headers.items() if name != "etag" or not self._asked}
        self._asked.append(request)
        self._items += page.items
        self._last, self._page = value, page


def _with_items(page: Any, path: lists.Path, items: list[Any]) -> Any:
    return page | {path[0]: _with_items(page[path[0]], path[1:], items)} if path else items
