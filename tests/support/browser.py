"""The console in a real browser: Debian's Chromium, driven by Playwright."""

import shutil
from contextlib import contextmanager
from unittest.mock import patch

import pytest
from django.conf import settings
from django.contrib.auth.hashers import PBKDF2PasswordHasher
from playwright.sync_api import Locator, sync_playwright

from registry.models import Person
from tests.reach_site.console.visitor import Visitor
from tests.support import cast
from tests.support.programs import find_program

PASSWORD = "plum-anchor-42-violin"
_OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
# Chromium says nothing itself about a refused `eval` whose error is caught.
_REPORT_VIOLATIONS = """document.addEventListener("securitypolicyviolation", (event) =>
    console.error(`Content Security Policy: ${event.effectiveDirective} refused ${event.blockedURI} on ${location}`))"""


@pytest.fixture(scope="module")
def browser():
    """One a module, because Playwright's event loop would get in the way of other tests' own."""
    # The same engine without the browser around it, for half the work.
    program = shutil.which("chromium-headless-shell") or find_program("chromium")
    patient = {name: _then_wait_for_load(getattr(Locator, name)) for name in ("click", "press")}
    with sync_playwright() as playwright, patch.multiple(Locator, **patient):
        yield playwright.chromium.launch(executable_path=program, args=_OFFLINE)


def _then_wait_for_load(action):
    """Playwright goes on as soon as the next page begins to arrive, when it may have no styles, scripts or end yet."""

    def act(locator, *arguments, **options):
        action(locator, *arguments, **options)
        if not options.get("no_wait_after"):
            locator.page.wait_for_load_state()

    return act


@pytest.fixture
def page(browser, gateway):
    with open_page(browser, gateway.url) as opened:
        yield opened


@contextmanager
def open_page(browser, url, **options):
    """Takes paths relative to `url`. Fails on a script error, a CSP violation, a missing file or an outside request."""
    faults = []

    def note_outside(request):
        if not request.url.startswith((f"{url}/", "data:")):
            faults.append(f"outside request: {request.url}")

    def note_missing(response):
        if response.status >= 400 and response.request.resource_type != "document":
            faults.append(f"{response.status}: {response.url}")

    def note_violation(message):
        if "Content Security Policy" in message.text:
            faults.append(f"CSP violation: {message.text}")

    with browser.new_context(base_url=url, **options) as context:
        context.set_default_timeout(15_000)
        context.on("request", note_outside)
        context.on("response", note_missing)
        context.on("console", note_violation)
        context.add_init_script(_REPORT_VIOLATIONS)
        context.on("weberror", lambda error: faults.append(f"script error: {error.error}"))
        yield context.new_page()
    assert faults == [], faults


def log_in(page, name, password=PASSWORD):
    page.goto("/admin/login/")
    page.get_by_label("Username").fill(name)
    page.get_by_label("Password").fill(password)
    page.get_by_role("button", name="Log in").click()
    page.wait_for_url(lambda url: "/admin/login/" not in url)


def log_in_as_new(page, name, *roles):
    """Ends on the home page. It skips the form, which `log_in` uses, and the slow hash that the server then makes."""
    quick_hash = PBKDF2PasswordHasher().encode(PASSWORD, "salt" * 6, iterations=1)
    Person.objects.filter(pk=cast.person(name, *roles).pk).update(password=quick_hash, time_zone="UTC")
    cookie = Visitor(name, *roles).cookies[settings.SESSION_COOKIE_NAME]
    page.context.add_cookies(
        [{"name": cookie.key, "value": cookie.value, "domain": "127.0.0.1", "path": "/", "httpOnly": True}]
    )
    page.goto("/admin/")
