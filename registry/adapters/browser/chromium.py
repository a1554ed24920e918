"""The one Chromium of this process, driven from a thread of its own. It starts on first use and stops when idle."""

import asyncio
import logging
import os
import shutil
import tempfile
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import AsyncExitStack, suppress
from typing import Any, TypeVar

from playwright.async_api import Browser, BrowserContext, Error, async_playwright

from registry.adapters.errors import NotSent

logger = logging.getLogger(__name__)

T = TypeVar("T")

# It holds a few hundred megabytes, and takes about a second to start again.
IDLE_SECONDS = 300

# The headless shell draws no window, and opens a page in a fraction of the time.
_PROGRAMS = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
_SWITCHES = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    # It can look up no address but that of our proxies, so it reaches nothing by itself.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
    # These two use UDP, which no proxy would see.
    "--disable-quic",
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--disable-gpu",
]


class Chromium:
    def __init__(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None
        self._starting = threading.Lock()
        # The rest belongs to the loop's thread.
        self._changing = asyncio.Lock()
        self._running = AsyncExitStack()
        self._browser: Browser | None = None
        self._idle: asyncio.TimerHandle | None = None
        self._open = 0
        self._tasks: set[asyncio.Task[Any]] = set()

    def submit(self, work: Callable[[BrowserContext], Awaitable[T]], **options: Any) -> Future[T]:
        """Run the work in a new context, which shares nothing with any other. Cancelling closes it."""
        return asyncio.run_coroutine_threadsafe(self._in_context(work, options), self._started_loop())

    def stop(self) -> Future[None]:
        """Stop Chromium, unless it is in use."""
        return asyncio.run_coroutine_threadsafe(self._stop_if_idle(), self._started_loop())

    def _started_loop(self) -> asyncio.AbstractEventLoop:
        with self._starting:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                threading.Thread(target=self._loop.run_forever, name="chromium", daemon=True).start()
            return self._loop

    async def _in_context(self, work: Callable[[BrowserContext], Awaitable[T]], options: dict[str, Any]) -> T:
        self._open += 1
        # Opening and closing run to their end, whenever the caller gives up.
        opening = asyncio.create_task(self._new_context(options))
        try:
            return await work(await asyncio.shield(opening))
        finally:
            self._tasks.add(closing := asyncio.create_task(self._close(opening)))
            closing.add_done_callback(self._tasks.discard)

    async def _new_context(self, options: dict[str, Any], again: bool = True) -> BrowserContext:
        async with self._changing:
            if not (self._browser and self._browser.is_connected()):
                await self._shut_down()
                self._browser = await self._launch()
            browser = self._browser
        try:
            return await browser.new_context(**options)
        except Exception:
            # Playwright raises a bare `Exception` once its driver is gone, and is slow to notice any crash.
            self._browser = None if self._browser is browser else self._browser
        if not again:
            raise NotSent("Chromium has stopped working, and will be started again.", code="browser_failed")
        return await self._new_context(options, again=False)

    async def _close(self, opening: asyncio.Task[BrowserContext]) -> None:
        with suppress(Exception):
            await (await opening).close()
        self._open -= 1
        if self._idle:
            self._idle.cancel()
        self._idle = asyncio.get_running_loop().call_later(IDLE_SECONDS, self.stop)

    async def _launch(self) -> Browser:
        program, sandbox = _program(), _sandboxed()
        home = self._running.enter_context(tempfile.TemporaryDirectory(prefix="reach-", ignore_cleanup_errors=True))
        playwright = await self._running.enter_async_context(async_playwright())
        try:
            return await playwright.chromium.launch(
                executable_path=program,
                args=_SWITCHES,
                chromium_sandbox=sandbox,
                # The gateway's own environment holds its keys.
                env={"PATH": os.environ.get("PATH", os.defpath), "HOME": home, "LANG": "C.UTF-8"},
                # A signal to the whole process group must leave calls time to finish.
                handle_sigint=False,
                handle_sigterm=False,
            )
        except Error as error:
            logger.error("Chromium did not start: %s", error.message)
            hint = " Where its sandbox cannot work, set REACH_CHROMIUM_SANDBOX=false." if sandbox else ""
            raise _unavailable(f"Chromium did not start; the log says why.{hint}") from None

    async def _stop_if_idle(self) -> None:
        await asyncio.gather(*self._tasks)
        async with self._changing:
            if not self._open:
                await self._shut_down()

    async def _shut_down(self) -> None:
        self._browser = None
        with suppress(Exception):
            await self._running.aclose()


def _program() -> str:
    chosen = os.environ.get("REACH_CHROMIUM")
    if found := next(filter(None, map(shutil.which, [chosen] if chosen else _PROGRAMS)), None):
        return found
    if chosen:
        raise _unavailable("REACH_CHROMIUM does not name a program.")
    raise _unavailable("Chromium is not on PATH. Install it, or give its path in REACH_CHROMIUM.")


def _sandboxed() -> bool:
    wanted = os.environ.get("REACH_CHROMIUM_SANDBOX", "").lower() != "false"
    if wanted and os.geteuid() == 0:
        raise _unavailable("Chromium has no sandbox as root. Run as another user, or set REACH_CHROMIUM_SANDBOX=false.")
    return wanted


def _unavailable(message: str) -> NotSent:
    return NotSent(message, code="adapter_unavailable", transient=False)


CHROMIUM = Chromium()
