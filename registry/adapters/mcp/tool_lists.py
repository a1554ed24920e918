"""Lists a server's tools, and keeps the lists for as long as the server allows."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from reach_base import exact_json
from reach_base.deadline import Deadline, paced
from reach_base.event_loop import BYTES_A_STEP, inline_or_thread, will_take
from registry.adapters import errors
from registry.adapters.base import Attempt
from registry.adapters.mcp.link import Link
from registry.adapters.mcp.messages import ErrorAnswer, Message
from registry.adapters.mcp.pins import definition_of

MAX_PAGES = 1000
# For a server that states no `ttlMs`, as none before 2026-07-28 does.
DEFAULT_SECONDS = 30
# Whatever it states, since a changed tool may go on being called for this long.
MAX_SECONDS = 300

_EVERYONE = "public"


@dataclass
class ToolList:
    # By name. A server may list a name more than once.
    definitions: dict[str, list[Message]] = field(default_factory=dict)
    # The shortest time that any of its pages states.
    seconds: float | None = None
    public: bool = True
    size: int = 0

    def add(self, page: Message) -> bool:
        """Take a page in, passing over whatever is no tool. Returns whether it named any tool for the first time."""
        will_take((size := len(exact_json.dumps(page))) // BYTES_A_STEP)
        named = [(tool["name"], definition_of(tool)) for tool in paced(page.get("tools") or ()) if _is_tool(tool)]
        known = len(self.definitions)
        for name, definition in named:
            self.definitions.setdefault(name, []).append(definition)
        if (ttl := page.get("ttlMs")) is not None:
            seconds = float(min(max(ttl, 0), 1000 * MAX_SECONDS)) / 1000 if type(ttl) in (int, Decimal) else 0
            self.seconds = seconds if self.seconds is None else min(self.seconds, seconds)
        self.public &= page.get("cacheScope") == _EVERYONE
        self.size += size
        return len(self.definitions) > known


def _is_tool(entry: Any) -> bool:
    return isinstance(entry, dict) and isinstance(entry.get("name"), str) and bool(entry["name"])


async def list_tools(link: Link, attempt: Attempt, limit: int) -> ToolList:
    """Read every page. Servers mark the last in many ways, and some go on giving a cursor for ever."""
    found, cursors = ToolList(), set[bytes]()
    params: Message = {}
    for _ in range(MAX_PAGES):
        try:
            page = await link.request("tools/list", params, attempt)
        except (ErrorAnswer, errors.BusinessRefusal):
            # An empty cursor is a valid one, and also how some servers say that there is none.
            if params.get("cursor") == "":
                return found
            raise
        # Go writes null for an empty list.
        if not isinstance(page.get("tools", None if params else ""), list | None):
            raise errors.unusable("The server's answer to tools/list holds no list.")
        is_news, cursor = await inline_or_thread(found.add, page), page.get("nextCursor")
        if cursor is None or cursor is False or (spelling := exact_json.dumps(cursor)) in cursors:
            return found
        if params and page.get("tools") and not is_news and _repeats_start(found, page):
            return found
        if found.size > limit:
            raise errors.too_large("The server's list of tools", limit)
        cursors.add(spelling)
        params = {"cursor": cursor}
    raise errors.unusable(f"The server's list of tools has over {MAX_PAGES:,} pages.")


def _repeats_start(found: ToolList, page: Message) -> bool:
    """Whether the server has begun again, as one does that ignores the cursor or goes round in a circle."""
    first = next(filter(_is_tool, page["tools"]), None)
    return first is not None and first["name"] == next(iter(found.definitions))


class KeptLists:
    """One service's lists, each for those whom it was meant for. It is used only on the event loop.

    A list is kept only to check pins against, and nothing of it is shown to anyone.
    """

    def __init__(self, max_bytes: int, seconds: float | None) -> None:
        """`seconds` is the service's own setting, which overrides what the server states."""
        self._max_bytes, self._seconds = max_bytes, seconds
        self._kept: dict[Hashable, tuple[ToolList, Deadline]] = {}
        self._size = 0
        # A list that was on its way while the server told of a change may be the old one.
        self.changes = 0

    def get(self, holder: Hashable, *, unstated_too: bool) -> ToolList | None:
        """Give a fresh list. One for which nobody has stated a time is given only with `unstated_too`."""
        for key in (holder, _EVERYONE):
            if (kept := self._kept.get(key)) and not kept[1].passed():
                return kept[0] if unstated_too or self._stated(kept[0]) is not None else None
        return None

    def keep(self, holder: Hashable, tools: ToolList, changes: int) -> bool:
        """Keep a list that was asked for when `self.changes` was `changes`. Returns whether it may be kept at all."""
        self.drop(holder)
        seconds = DEFAULT_SECONDS if (stated := self._stated(tools)) is None else stated
        if seconds and changes == self.changes:
            self._kept[_EVERYONE if tools.public else holder] = tools, Deadline.after(seconds)
            self._size += tools.size
        while self._kept and (self._size > self._max_bytes or next(iter(self._kept.values()))[1].passed()):
            self._remove(next(iter(self._kept)))
        return bool(seconds)

    def drop(self, holder: Hashable) -> None:
        self._remove(holder)
        self._remove(_EVERYONE)

    def note_change(self, holder: Hashable) -> None:
        self.changes += 1
        self.drop(holder)

    def _stated(self, tools: ToolList) -> float | None:
        return tools.seconds if self._seconds is None else self._seconds

    def _remove(self, key: Hashable) -> None:
        if kept := self._kept.pop(key, None):
            self._size -= kept[0].size
