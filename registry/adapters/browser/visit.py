"""Runs steps on a page. Playwright's own error messages quote what was typed, so none is passed on."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from playwright.async_api import BrowserContext, Dialog, Error, Locator, Request

from reach_base.addresses import url_problem
from reach_base.deadline import Deadline
from reach_base.http.messages import Origin
from reach_base.problems import printable
from registry.adapters.base import Config, Params
from registry.adapters.browser.settings import ACTING, ENTERING, Address, kind_of, value_of
from registry.adapters.browser.traffic import SAFE_METHODS, Traffic
from registry.adapters.errors import AuthenticationRefused, BusinessRefusal, ServiceFault
from registry.adapters.placeholders import scalar_text

# From a script's call to its request's arrival at the proxy, on a busy machine.
ARRIVAL_SECONDS = 2

_CAUSES = {
    "strict mode violation": "matches more than one element",
    "while parsing": "has a selector that is not valid",
    "Download is starting": "leads to a download, which is never saved",
    "Element is not an": "names an element that cannot take a value in this way",
    "Not a checkbox": "names an element that cannot be ticked",
    "Malformed value": "has a value that the field does not take",
    "Cannot type text": "has a value that the field does not take",
}

_OPTIONS = "(list) => [...list.options ?? []].filter((it) => !it.disabled).map((it) => [it.index, it.value, it.label])"
_HELD = "(field) => (field.control ?? field).value ?? field.innerText"
_ONE_LINE = "(field) => (field.control ?? field).tagName == 'INPUT'"
# One pass, so that a list cannot change between its rows, and nothing over the limit leaves the page.
_READ = """(root, {each, fields, attribute, limit}) => {
    const isField = (it) => ["INPUT", "TEXTAREA", "SELECT"].includes(it.tagName);
    const isTick = (it) => it.tagName == "INPUT" && ["checkbox", "radio"].includes(it.type);
    const text = (it) => attribute ? it.getAttribute(attribute)
        : isTick(it) ? it.checked : isField(it) ? it.value : (it.innerText ?? it.textContent).trim();
    const field = (item, selector) => {
        const found = item.querySelectorAll(selector);
        if (found.length > 1) throw new Error("strict mode violation");
        return found.length ? text(found[0]) : null;
    };
    const one = (item) => fields ? fields.map((selector) => field(item, selector)) : text(item);
    const value = each ? [...root.querySelectorAll(each)].map(one) : one(root);
    return new Blob([JSON.stringify(value)]).size > limit ? null : [value];
}"""


@dataclass(frozen=True)
class Script:
    steps: list[Config]
    params: Params
    refused_when: str | None = None
    logged_out_when: str | None = None


class Visit:
    def __init__(self, base_url: str, script: Script, traffic: Traffic) -> None:
        self._base_url = base_url.rstrip("/")
        self._script = script
        self._traffic = traffic
        self._posts_seen = 0
        self._confirms = False
        self.result: dict[str, Any] = {}
        # The step that is under way, in words.
        self.doing = ""

    async def run(self, context: BrowserContext) -> None:
        context.set_default_timeout(0)  # The caller cancels at the deadline.
        context.on("request", self._notice)
        context.on("dialog", self._answer)
        self._page = await context.new_page()
        self._main_frame = self._page.main_frame
        for number, step in enumerate(self._script.steps, 1):
            kind = kind_of(step)
            self.doing = f"Step {number} ({kind} {printable(step[kind])})"
            try:
                await self._take(kind, step)
                await self._wait_for_posts()
            except Error as error:
                cause = next((text for sign, text in _CAUSES.items() if sign in error.message), None)
                message = f"{self.doing} {cause or 'failed in the browser'}."
                raise ServiceFault(message, code="step_failed", transient=cause is None) from None

    async def _take(self, kind: str, step: Config) -> None:
        if kind == "open":
            self._traffic.effects.move_on()
            await self._page.goto(self._base_url + Address(step[kind]).fill(self._script.params)[0])
        elif kind in ENTERING:
            if (value := value_of(step, self._script.params)) is None:
                return
            if kind == "check":
                await (await self._find(step)).set_checked(value)
            else:
                await (self._select if kind == "select" else self._fill)(await self._find(step), scalar_text(value))
        elif kind in ACTING:
            element = await self._find(step)
            if kind == "click":
                await element.click(trial=True)  # Waiting for a button that is disabled or covered does nothing.
            self._confirms, self._traffic.effects.touched = step.get("confirm", False), True
            await (element.click() if kind == "click" else element.press(step["key"]))
        elif kind == "extract":
            self.result[step["as"]] = await self._read(await self._find(step), step)
        else:
            await self._find(step)

    async def _find(self, step: Config) -> Locator:
        """Wait for the step's element. Raises if the site shows its refusal or its login form instead."""
        kind, script = kind_of(step), self._script
        scope = self._page.frame_locator(step["frame"]) if "frame" in step else self._page
        element = scope.locator(step[kind])
        # An empty list and a hidden field are not visible, but can still be read.
        hidden_too = "each" in step or "attribute" in step
        awaited = element = element if hidden_too else element.filter(visible=True)
        refusal, login_form = (
            scope.locator(selector).filter(visible=True) if selector else None
            for selector in (script.refused_when, script.logged_out_when)
        )
        for sign in filter(None, (refusal, login_form)):
            awaited = awaited.or_(sign)
        await awaited.first.wait_for(state="attached")
        await self._page.wait_for_load_state("domcontentloaded")
        if login_form and await login_form.count():
            raise AuthenticationRefused("The site asks for a login.")
        if refusal and (reasons := await refusal.all_inner_texts()):
            # It is not the answer to a submission that is still out.
            if not self._traffic.unanswered:
                self._traffic.effects.undo_last()
            raise BusinessRefusal("The site refused.", body="\n".join(reasons))
        self._traffic.effects.move_on()
        return element

    async def _wait_for_posts(self) -> None:
        """Wait for the answers to whatever the step posted, since any of them may still fail."""
        traffic, patience = self._traffic, Deadline.after(ARRIVAL_SECONDS)
        while traffic.unanswered or (traffic.posts < self._posts_seen and not patience.passed()):
            await asyncio.sleep(0.01)
        self._posts_seen = traffic.posts

    def _notice(self, request: Request) -> None:
        start = "/".join(request.url.split("/", 3)[:3])
        if not url_problem(start) and Origin.of(start) in self._traffic.origins:
            self._posts_seen += request.method not in SAFE_METHODS
            return
        # A popup has no frame yet.
        with suppress(Error):
            if request.is_navigation_request() and request.frame is self._main_frame:
                message = f"The page led to {printable(start)}, which is not among the service's origins."
                self._traffic.fail(ServiceFault(message, code="redirect_not_followed", transient=False))

    async def _answer(self, dialog: Dialog) -> None:
        with suppress(Error):
            agreed = dialog.type == "beforeunload" or (dialog.type == "confirm" and self._confirms)
            await (dialog.accept() if agreed else dialog.dismiss())

    async def _read(self, element: Locator, step: Config) -> Any:
        fields, limit = step.get("fields"), self._traffic.reply_bytes
        asked = {"each": step.get("each"), "attribute": step.get("attribute"), "limit": limit}
        if not (found := await element.evaluate(_READ, asked | {"fields": list(fields.values()) if fields else None})):
            message = f"{self.doing} reads more than the limit of {limit:,} bytes."
            raise ServiceFault(message, code="reply_too_large", transient=False)
        if not fields:
            return found[0]
        rows = [dict(zip(fields, row, strict=True)) for row in (found[0] if "each" in step else found)]
        return rows if "each" in step else rows[0]

    async def _fill(self, field: Locator, text: str) -> None:
        # In a field of one line, a line break is the Enter key.
        if ("\n" in text or "\r" in text) and await field.evaluate(_ONE_LINE):
            raise self._refused("has a line break, and the field takes one line")
        await field.fill(text)
        if await field.evaluate(_HELD) != text.replace("\r\n", "\n"):
            raise self._refused("has a value that the field would cut or change")

    async def _select(self, choices: Locator, text: str) -> None:
        options = await choices.evaluate(_OPTIONS)
        fitting = [at for at, value, _ in options if value == text][:1] or [
            at for at, _, label in options if label == text
        ]
        if len(fitting) != 1:
            raise self._refused(f"has a value that {'names several options' if fitting else 'is not an option'}")
        await choices.select_option(index=fitting[0])

    def _refused(self, cause: str) -> BusinessRefusal:
        return BusinessRefusal(f"{self.doing} {cause}.", code="invalid_params")
