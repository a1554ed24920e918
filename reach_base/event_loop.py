"""The process's one event loop, on which calls run, and the ways onto it and off it.

A server lends its own loop. Any other process gets one on a background thread when it first needs it.
Code that waits for anything (`will_block`) or computes for long (`will_take`) says so, which keeps it off the loop.
"""

import asyncio
import math
import threading
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar, TypeVarTuple

import anyio.to_thread
import uvloop

T = TypeVar("T")
Args = TypeVarTuple("Args")

# A few milliseconds of work, in the steps that `will_take` counts.
STEPS_ON_LOOP = 1000
# As much text as is parsed, masked or stored in one step.
BYTES_A_STEP = 100
# For work that nothing else limits, such as recording refusals. It waits only for our own database.
SHARED_THREADS = 32


class BlockedLoop(RuntimeError):
    """Work that waits was started on the event loop, where it would hold up every call."""


class _NeedsThread(BaseException):
    """Unwinds the work that `inline_or_thread` began, past any `except Exception`."""


# Gives back what a thread must not hold while it waits or is idle. Set in `reach_site.wiring`.
release_thread: Callable[[], object] = lambda: None  # noqa: E731

_loop: asyncio.AbstractEventLoop | None = None
_loop_thread: int | None = None
_starting = threading.Lock()
# Set while `inline_or_thread` runs work on the loop.
_steps_left: float | None = None
_shared_threads, _own_threads = anyio.CapacityLimiter(SHARED_THREADS), anyio.CapacityLimiter(math.inf)
_threads = ContextVar("threads", default=_shared_threads)
_background: set[asyncio.Task[Any]] = set()


@contextmanager
def adopted() -> Iterator[None]:
    """Make the running loop the process's loop for as long as the block lasts."""
    global _loop, _loop_thread
    previous = _loop, _loop_thread
    _loop, _loop_thread = asyncio.get_running_loop(), threading.get_ident()
    try:
        yield
    finally:
        _loop, _loop_thread = previous


def the_loop() -> asyncio.AbstractEventLoop:
    """The process's loop, started now if there is none."""
    if _loop is None:
        with _starting:
            if _loop is None:
                _start_in_background()
    assert _loop
    return _loop


def on_loop() -> bool:
    return threading.get_ident() == _loop_thread


def submit(work: Coroutine[Any, Any, T]) -> Future[T]:
    """Start a coroutine on the loop, from any thread. It sees this thread's context variables."""
    return asyncio.run_coroutine_threadsafe(work, the_loop())


def run(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine on the loop, and have this thread wait for it."""
    if on_loop():
        work.close()
        will_block()
    release_thread()
    return submit(work).result()


def spawn(work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """Start a task that runs to its end whether or not anyone waits for it. asyncio alone might collect it."""
    task = asyncio.get_running_loop().create_task(work)
    _background.add(task)
    task.add_done_callback(_background.discard)
    return task


@contextmanager
def own_threads() -> Iterator[None]:
    """Never wait for a shared thread. For a task that holds a slot, so that a slow service takes up only its own."""
    outer = _threads.set(_own_threads)
    try:
        yield
    finally:
        _threads.reset(outer)


async def in_thread(work: Callable[[*Args], T], *args: *Args) -> T:
    """Run blocking work on a pooled thread, which sees this task's context variables."""
    return await anyio.to_thread.run_sync(_then_release, work, args, limiter=_threads.get())


async def inline_or_thread(work: Callable[[*Args], T], *args: *Args) -> T:
    """Run work that is nearly always quick at once. If it is about to wait, or proves long, start it again on a thread.

    Handing work to a thread costs more than most of a call's steps take. Since `work` may be started twice, it must
    change nothing before its first wait.
    """
    global _steps_left
    _steps_left = STEPS_ON_LOOP
    try:
        return work(*args)
    except _NeedsThread:
        pass
    finally:
        _steps_left = None
    return await in_thread(work, *args)


def will_block() -> None:
    """Call before waiting for a database, a socket or a lock. On the loop, only `inline_or_thread` survives this."""
    if threading.get_ident() == _loop_thread:
        raise BlockedLoop("This work waits, and must run on a thread.") if _steps_left is None else _NeedsThread


def will_take(steps: float = math.inf) -> None:
    """Call before work of this many steps, of a few microseconds each. Too many move `inline_or_thread` to a thread."""
    global _steps_left
    if _steps_left is not None and threading.get_ident() == _loop_thread:
        _steps_left -= steps
        if _steps_left < 0:
            raise _NeedsThread


def _then_release(work: Callable[..., T], args: tuple[Any, ...]) -> T:
    try:
        # What this work hands on must not wait for the thread that it holds.
        with own_threads():
            return work(*args)
    finally:
        release_thread()


def _start_in_background() -> None:
    started = threading.Event()

    async def serve() -> None:
        with adopted():
            started.set()
            await asyncio.Event().wait()

    threading.Thread(target=uvloop.run, args=[serve()], name="event-loop", daemon=True).start()
    started.wait()
