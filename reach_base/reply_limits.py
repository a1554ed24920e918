"""Limits the values in one reply, and the memory that large replies take together in this process.

Bytes alone say little: four bytes of JSON can be a number that takes over a hundred in memory. So values are counted
in the text, before any is built, and a large reply waits for memory before more of it is read or parsed.
"""

import math
import sys
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from decimal import Decimal
from typing import Any

from reach_base.deadline import Deadline, OutOfTime, paced
from reach_base.event_loop import (
    BYTES_A_STEP,
    STEPS_ON_LOOP,
    Args,
    T,
    in_thread,
    inline_or_thread,
    will_block,
    will_take,
)

# What a value and a byte of text come to, with the copies that decoding, masking and storing make.
MEMORY_A_VALUE = 160
MEMORY_A_BYTE = 3
# A reply that needs less than this never waits.
LARGE_BYTES = 1024 * 1024

# While a thread computes, any other waits this long each time it needs the interpreter, which a small call does dozens
# of times. Python's usual 5 ms is cheaper, and comes back once no large reply is left.
SWITCH_SECONDS = 0.0002

_USUAL_SWITCH_SECONDS = sys.getswitchinterval()
_CONTAINERS = dict, list, tuple
_SCALARS = str, int, Decimal, type(None)
_SLICE = 32 * 1024


class TooManyValues(Exception):
    """The message follows words such as "The reply"."""


class ReplyLimits:
    """The limits, and the memory that each large reply in this process has been granted."""

    def __init__(self, max_values: int = 1_000_000, memory_bytes: int = 256 * 1024 * 1024) -> None:
        self.max_values = max_values
        self.memory_bytes = memory_bytes
        self._freed = threading.Condition()
        # The large replies, oldest first, and what each has been granted.
        self._granted: dict[_Share, int] = {}

    @contextmanager
    def share(self, service: Hashable, deadline: Deadline) -> Iterator[None]:
        """Hold the memory that a reply of this service takes, until it has been stored or dropped."""
        if outer := _share.get():
            self._release(outer)  # A fallback runs inside the call whose reply it replaces.
        token = _share.set(share := _Share(self, service, deadline))
        try:
            yield
        finally:
            _share.reset(token)
            self._release(share)

    def _grant(self, share: "_Share") -> None:
        """Wait until the reply may take its present size. Raises `OutOfTime`."""

        def fits() -> bool:
            # Each service's oldest reply always goes on. So replies that are half read cannot wait for one another
            # for ever, and a slow service cannot stop the others.
            oldest = next(each for each in self._granted if each.service == share.service)
            others = sum(self._granted.values()) - self._granted[share]
            return oldest is share or others + share.size <= self.memory_bytes

        with self._freed:
            if share.released:
                return
            self._granted.setdefault(share, 0)
            sys.setswitchinterval(SWITCH_SECONDS)
            if not self._freed.wait_for(lambda: share.released or fits(), share.deadline.remaining()):
                raise OutOfTime
            if not share.released:
                self._granted[share] = share.size

    def _release(self, share: "_Share") -> None:
        share.released = True
        if share.size >= LARGE_BYTES:
            with self._freed:
                self._granted.pop(share, None)
                self._freed.notify_all()
                if not self._granted:
                    sys.setswitchinterval(_USUAL_SWITCH_SECONDS)


class _Share:
    """The memory that one reply takes."""

    def __init__(self, limits: ReplyLimits, service: Hashable, deadline: Deadline) -> None:
        self.limits = limits
        self.service = service
        self.deadline = deadline
        self.size = 0
        self.has_values = False
        # A driver that was abandoned at the deadline may go on asking for memory.
        self.released = False


limits = ReplyLimits()
_share: ContextVar[_Share | None] = ContextVar("share", default=None)


async def work_on_reply(work: Callable[[*Args], T], *args: *Args) -> T:
    """`inline_or_thread` for work whose time grows with the current reply. A large one goes straight to a thread."""
    is_large = (share := _share.get()) and share.size > STEPS_ON_LOOP * MEMORY_A_VALUE
    return await (in_thread if is_large else inline_or_thread)(work, *args)


def reserve_memory(size: int) -> None:
    """Wait until the current reply may take this many more bytes of memory. Raises `OutOfTime`."""
    if share := _share.get():
        if share.size + size >= LARGE_BYTES:
            will_block()
        share.size += size
        if share.size >= LARGE_BYTES:
            share.limits._grant(share)


def admit(values: int, text_bytes: int = 0, earlier_values: int = 0) -> None:
    """Account for values that are about to be built.

    Raises `TooManyValues`, or `OutOfTime` while waiting for memory.
    """
    if earlier_values + values > limits.max_values:
        raise TooManyValues(f"holds more than {limits.max_values:,} values, which is the limit")
    will_take(values + text_bytes // BYTES_A_STEP)
    if share := _share.get():
        reserve_memory(values * MEMORY_A_VALUE + text_bytes * MEMORY_A_BYTE)
        share.has_values = True


def admit_built(value: Any) -> None:
    """Hold a reply to the limits, if its driver built it without calling `admit`."""
    if (share := _share.get()) and not share.has_values:
        admit(values_in(value))


def admit_json(text: str) -> None:
    """Call `admit` for the values in JSON text."""
    # Also counts the commas inside texts, which is close enough for a small reply.
    at_most = 1 + text.count(",") + text.count("[") + text.count("{")
    is_small = at_most * MEMORY_A_VALUE < LARGE_BYTES and at_most <= limits.max_values
    admit(at_most if is_small else values_in_json(text), len(text))


def admit_xml(data: bytes) -> None:
    """Call `admit` for the elements and attributes in XML. Markup inside a comment or CDATA is counted too."""
    elements = data.count(b"<") - data.count(b"</")
    attributes = min(data.count(b"="), (data.count(b'"') + data.count(b"'")) // 2)
    admit(elements + attributes, len(data))


def values_in_json(data: str | bytes) -> int:
    """How many values parsing would build, counting lists and objects themselves. It stops once past the limit."""
    text = data if isinstance(data, str) else data.decode("latin-1")
    text = text.replace("\\\\", "").replace('\\"', "")
    count, in_text = 1, 0
    for start in range(0, len(text), _SLICE):
        parts = text[start : start + _SLICE].split('"')
        outside = '"'.join(parts[in_text::2])
        count += sum(map(outside.count, ",[{")) - outside.count("[]") - outside.count("{}")
        in_text ^= (len(parts) - 1) % 2
        if count > limits.max_values:
            break
    return count


def values_in(value: Any) -> int:
    """Count the values in a reply. Raises `TypeError` for one that JSON lacks, as no mask would look into it."""
    count = 0
    pending: list[Any] = [[value]]
    while pending and count <= limits.max_values:
        items = part.values() if isinstance(part := pending.pop(), dict) else part
        count += len(items)
        for item in paced(items):
            if isinstance(item, _CONTAINERS):
                pending.append(item)
            elif not (isinstance(item, _SCALARS) or (isinstance(item, float) and math.isfinite(item))):
                raise TypeError(f"A reply cannot hold this {type(item).__name__}.")
    return count
