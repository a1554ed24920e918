"""Reads a list's pages by a rule that an import inferred, and that nobody has checked against the service.

A description may be wrong or silent about where the list is, where pages start, or whether there are any. So the first
request goes as the caller gave it, the replies' own signs come before the rule, and no later page fails the call.
"""

import time
from dataclasses import replace
from http import HTTPStatus
from typing import Any

from reach_base import event_loop
from reach_base.deadline import paced
from reach_base.http.messages import Request, Response
from registry.adapters import errors, lists
from registry.adapters.base import More, Reply
from registry.adapters.http import outcomes, redirects
from registry.adapters.http.listing import Page
from registry.adapters.http.pages import Pages, Send, with_values
from registry.adapters.reported_failures import failure_in

# How services answer for the page after the last.
_PAST_THE_END = (HTTPStatus.NOT_FOUND, HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE)
# The rest of a call's time is kept for shaping what was read.
_SHARE_OF_TIME = 0.75


class InferredPages(Pages):
    async def read(self, request: Request, send: Send, max_pages: int) -> Reply:
        """Read pages until the list, `max_pages` or their share of the time ends."""
        deadline = self._attempt.deadline
        stop_at = time.monotonic() + deadline.remaining() * _SHARE_OF_TIME
        self._max_pages = max_pages
        following = await event_loop.inline_or_thread(self._take_first, request, await send(request, deadline))
        while isinstance(following, Request):
            request = following
            try:
                response = await send(request, deadline.within(max(0.0, stop_at - time.monotonic())))
                following = await event_loop.inline_or_thread(self._take_later, request, response)
            except errors.AuthenticationRefused:
                raise  # The call is made again with a new token.
            except errors.AdapterError as error:
                cut = "the time ran out" if error.code == "timeout" else f"the next page failed ({error.code})"
                return await event_loop.inline_or_thread(self._stopped, cut, request)
        return following

    def _take_first(self, request: Request, response: Response) -> Request | Reply:
        reply = outcomes.reply_of(response, self._endpoint.reply, self._paginator.credential.secrets)
        value, stated = reply.value, self._path
        path = stated if lists.items_at(value, stated) is not None else lists.list_path(value)
        if path is None or failure_in(value, {}, is_write=False):
            more = self._listing.more_in(request.target, response.headers, value)
            return replace(reply, more=more, headers=response.headers)
        self._path = path
        return self._add(request, response, value)

    def _take_later(self, request: Request, response: Response) -> Request | Reply:
        assert self._page
        if response.status in _PAST_THE_END and not self._page.signs.more:
            return self.so_far()
        value = outcomes.reply_of(response, "json", []).value
        if not (items := lists.items_at(value, self._path)):
            if failure := failure_in(value, {}, is_write=False):
                raise failure
            # Services leave an empty list out. An empty page in the middle says that more follows.
            if items is None or not self._paginator.page(request, response, value, self._path).signs.more:
                return self.so_far()
        elif _repeats(items, self._page.items, is_trial=self._is_trial(request, self._page)):
            return self._after_repeat(request, len(items))
        if len(self._asked) >= self._max_pages:
            return self._at_limit(request)
        if cut := self.over_limit(response, items):
            return self._stopped(cut, request, certain=True)
        return self._add(request, response, value)

    def _add(self, request: Request, response: Response, value: Any) -> Request | Reply:
        page = self.page_of(request, response, value)
        goes_on, cut = self._goes_on(request, page), ""
        page = replace(page, signs=replace(page.signs, more=goes_on))
        try:
            following = None if goes_on is False else self._following(request, response, value, page)
        except redirects.ForeignLink:
            following, cut = None, "the link to the next page leads away from the service's origin"
        self.keep(request, response, value, page)
        if following is None and goes_on:
            return self.so_far(cut or "the next page cannot be asked for", self._listing.more(page))
        if following in self._asked and goes_on and page.items:
            return self.so_far("the service then led back to an earlier page", More(page.signs.total))
        if following is None or following in self._asked:
            return self.so_far()
        # Where nothing says whether the list goes on, or where page 2 is, one more page is looked at to find out.
        if len(self._asked) >= self._max_pages and goes_on and not self._is_trial(following, page):
            return self._at_limit(following)
        return following

    def _goes_on(self, request: Request, page: Page) -> bool | None:
        """Whether more follows this page, or None if only asking can tell."""
        if page.signs.more is not None or page.signs.total is None:
            return page.has_more
        if self._paginator.is_start(self._asked[0] if self._asked else request):
            return len(self._items) + len(page.items) < page.signs.total
        # A page's number does not say how many items came before it.
        return None if page.has_more and self._paginator.rule["by"] != "offset" else page.has_more

    def _following(self, request: Request, response: Response, value: Any, page: Page) -> Request | None:
        """Build the request for the next page. Raises `ForeignLink`."""
        paginator, signs = self._paginator, page.signs
        if paginator.rule["by"] != "link":
            offered = {paginator.param: {"default": paginator.rule.get("start")}}
            if position := lists.next_values(signs, page.items, page.sent, offered).get(paginator.param):
                return paginator.moved(request, position) if type(position) in (str, int) else None
        if signs.link:
            try:
                return paginator.linked(request, signs.link.encode(errors="replace"))
            except redirects.ForeignLink:
                # Behind a proxy, a service may link to itself by another name. Its own parameters are safe to take.
                if values := lists.linked_values(signs.link, page.sent, self._listing.offered):
                    return with_values(request, values)
                raise
        if not paginator.counts:
            mark = paginator.mark_in(response, value) if paginator.rule["by"] == "cursor" else None
            mark = signs.mark if mark is None and paginator.rule["by"] == "cursor" else mark
            return paginator.moved(request, mark) if isinstance(mark, str | int) and mark is not True else None
        if not page.items or signs.mark is not None:
            return None
        at = lists.whole_number(paginator.position(request))
        if paginator.rule["by"] == "offset":
            return paginator.moved(request, (at or 0) + len(page.items))
        return paginator.moved(request, paginator.rule.get("start", 0) + 1 if at is None else at + 1)

    def _is_trial(self, following: Request, page: Page) -> bool:
        """Whether this asks for page 1 after a page with no number, which may have been page 0 or page 1."""
        paginator = self._paginator
        return (
            paginator.rule["by"] == "page" and paginator.param not in page.sent and paginator.position(following) == "1"
        )

    def _after_repeat(self, request: Request, count: int) -> Request | Reply:
        assert self._page
        if self._is_trial(request, self._page) and count == len(self._page.items):
            second = self._paginator.moved(request, 2)
            return self._at_limit(second) if self._max_pages == 1 and self._page.signs.more else second
        # It takes no notice of the parameter, gave everything at first, or gives its last page for any later one.
        if self._page.signs.more:
            return self.so_far("the service then repeated a page", More(self._page.signs.total))
        return self.so_far()

    def _at_limit(self, following: Request) -> Reply:
        cut = f"the limit of {self._max_pages} pages was reached" if self._max_pages > 1 else ""
        return self.so_far(cut, self.more_at(following))

    def _stopped(self, cut: str, following: Request, *, certain: bool = False) -> Reply:
        """End before a page that could not be taken. There is more only if the service has said or shown so."""
        assert self._page
        if not (certain or self._page.signs.more):
            return self.so_far(f"{cut}, so there may be more")
        unsure = not certain and self._is_trial(following, self._page)
        return self.so_far(cut, More(self._page.signs.total) if unsure else self.more_at(following))


def _repeats(items: list[Any], earlier: list[Any], *, is_trial: bool) -> bool:
    """Whether a page is the one before it, or a part of that, as when a request with no position gets everything."""
    new, old = ([_identity(item) for item in paced(each)] for each in (items, earlier))
    # An item may have been added between two requests for the same page.
    if is_trial and old and old[0] in new:
        return True
    at = old.index(new[0]) if new[0] in old else len(old)
    return old[at : at + len(new)] == new


def _identity(item: Any) -> Any:
    """What shows an item to be one that came before, though its other fields may have changed since."""
    return item["id"] if isinstance(item, dict) and item.get("id") not in (None, "") else item
