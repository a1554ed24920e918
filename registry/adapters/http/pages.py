"""Follows a list over its pages. Whenever it stops before the end, the reply says so."""

from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import Any

from reach_base.event_loop import inline_or_thread
from reach_base.http.messages import Request, Response
from reach_base.problems import printable
from reach_base.reply_limits import limits, values_in
from registry.adapters.base import Reply
from registry.adapters.http import outcomes
from registry.adapters.http.page_turns import ABSENT, Turner, value_at
from registry.adapters.http.redirects import Elsewhere
from registry.adapters.reported_failures import failure_in


async def read_pages(
    request: Request, send: Callable[[Request], Awaitable[Response]], turner: Turner, max_pages: int, max_bytes: int
) -> Reply:
    """The last page that was read, holding the items of all."""
    pages = _Pages(turner, max_bytes)
    request = await inline_or_thread(turner.first, request)
    for _ in range(max_pages):
        following = await inline_or_thread(pages.take, request, await send(request))
        if isinstance(following, Reply):
            return following
        request = following
    rest = await inline_or_thread(turner.rest, request)
    return pages.so_far(f"the limit of {max_pages} pages was reached, and {rest}")


class _Pages:
    """The pages that have been read."""

    def __init__(self, turner: Turner, max_bytes: int) -> None:
        self._turner, self._max_bytes = turner, max_bytes
        self._path: str = turner.rule.get("items", "")
        self._asked: list[Request] = []
        self._items: list[Any] = []
        self._last: Any = None
        self._size = self._values = 0

    def so_far(self, cut: str = "") -> Reply:
        truncated = f"only the first {len(self._items)} items were read: {cut}" if cut else None
        return Reply(_with_items(self._last, self._path, self._items), truncated)

    def take(self, request: Request, response: Response) -> Request | Reply:
        """Add a page. Gives the request for the next one, or the reply if none is to be read."""
        turner, path, number = self._turner, self._path, len(self._asked)
        # Some services answer so for the page after the last.
        if number and turner.counts and response.status == HTTPStatus.NOT_FOUND:
            return self.so_far()
        page = outcomes.reply_of(response, "json", []).value
        found = value_at(page, path)
        failed = (found is ABSENT or not found) and failure_in(page, {}, is_write=False)
        if failed and not number:
            return Reply(page)  # The caller judges it, as it would a reply without pages.
        if found is ABSENT and not (number or turner.counts or turner.mark_in(response, page)):
            return Reply(page)  # The only page, and services leave an empty list out.
        if not isinstance(found, list | None):
            where = f"at '{printable(path)}'" if path else "as its body; say where it is in pages.items"
            raise outcomes.unexpected_reply(response, f"Page {number + 1} has no list {where}.")
        if found and number and found == value_at(self._last, path):
            return self.so_far("the service then repeated a page")
        if (size := self._size + len(response.body)) > self._max_bytes:
            return self.so_far(f"the next page would pass the limit of {self._max_bytes:,} bytes")
        if (values := self._values + values_in(found)) > limits.max_values:
            return self.so_far(f"the next page would pass the limit of {limits.max_values:,} values")
        following, cut = None, "the service then reported an error" if failed else ""
        try:
            following = None if failed else turner.next(request, response, page, len(found or ()))
        except Elsewhere:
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
