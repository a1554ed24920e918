"""Follows a list over its pages. Whenever it stops before the end, the reply says so."""

from collections.abc import Callable
from http import HTTPStatus
from typing import Any

from reach_base.http.messages import Request, Response
from reach_base.problems import printable
from reach_base.reply_limits import limits, values_in
from registry.adapters.base import Reply
from registry.adapters.http import outcomes
from registry.adapters.http.page_turns import ABSENT, Turner, value_at
from registry.adapters.http.redirects import Elsewhere
from registry.adapters.reported_failures import failure_in


def read_pages(
    request: Request, send: Callable[[Request], Response], turner: Turner, max_pages: int, max_bytes: int
) -> Reply:
    """The last page that was read, holding the items of all."""
    path, request = turner.rule.get("items", ""), turner.first(request)
    items: list[Any] = []
    last: Any = None
    asked: list[Request] = []
    previous, size, values = None, 0, 0

    def so_far(cut: str = "") -> Reply:
        return Reply(
            _with_items(last, path, items), f"only the first {len(items)} items were read: {cut}" if cut else None
        )

    for number in range(max_pages):
        asked.append(request)
        response = send(request)
        # Some services answer so for the page after the last.
        if number and turner.counts and response.status == HTTPStatus.NOT_FOUND:
            return so_far()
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
        if found and found == previous:
            return so_far("the service then repeated a page")
        if (size := size + len(response.body)) > max_bytes:
            return so_far(f"the next page would pass the limit of {max_bytes:,} bytes")
        if (values := values + values_in(found)) > limits.max_values:
            return so_far(f"the next page would pass the limit of {limits.max_values:,} values")
        last, previous = page, found
        items += found or ()
        if failed:
            return so_far("the service then reported an error")
        try:
            following = turner.next(request, response, page, len(found or ()))
        except Elsewhere:
            return so_far("the link to the next page leads away from the service's origin")
        if following is None or (following == request and not found):
            return so_far()
        if following in asked:
            return so_far("the service then led back to an earlier page")
        request = following
    return so_far(f"the limit of {max_pages} pages was reached, and {turner.rest(request)}")


def _with_items(page: Any, path: str, items: list[Any]) -> Any:
    if not path:
        return items
    name, _, below = path.partition(".")
    return page | {name: _with_items(page[name], below, items)}
