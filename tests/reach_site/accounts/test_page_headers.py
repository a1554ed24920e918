import httpx
import pytest
from django.contrib import admin

from audit.alerts import raise_alert
from audit.models import Alert, Delivery
from tests.support import cast
from tests.support.accounts import CODE, TWO_STEP, app_code
from tests.support.browser import PASSWORD, log_in_as_new, open_page


def links(page, selector):
    return page.locator(selector).evaluate_all("links => links.map(link => link.getAttribute('href'))")


def test_no_page_breaks_the_policy_or_logs_an_error(page, shop, support):
    support.call("query_order", order_id="1")
    raise_alert("test", Alert.Severity.WARNING, "Look at this", service="shop")
    cast.configure(
        channels=[{"name": "ops", "type": "slack", "url": f"{shop.url}/hook", "enabled": False}],
        end_users=[{"user_id": "u-1"}],
        rules=[{"name": "never", "when": "false", "effect": "deny"}],
        teams=[{"name": "care"}],
    )
    Delivery.objects.create(channel="ops", event="test", state="failed")
    errors = []
    page.on("console", lambda message: message.type == "error" and errors.append((page.url, message.text)))

    def visit(path):
        response = page.goto(path)
        assert response.status == 200 and "no-store" in response.headers["cache-control"], path
        assert "script-src 'self' 'unsafe-eval';" in response.headers["content-security-policy"], path

    log_in_as_new(page, "ann", "admin")
    sidebar = []
    for entry in links(page, "#nav-sidebar-apps a"):
        visit(entry)
        sidebar += links(page, ".reach-tabs a") or [entry]
    assert len(sidebar) > len(admin.site._registry) / 2
    for path in [*sidebar, TWO_STEP, "/admin/password_change/"]:
        visit(path)
        for inner in links(page, "#result_list tbody th a")[:1] + links(page, f"a[href='{path}add/']")[:1]:
            visit(inner)

    assert "script-src 'self';" in page.goto("/v1/docs").headers["content-security-policy"]
    # Swagger UI takes seconds of CPU to draw the operation.
    page.set_default_timeout(90_000)
    page.get_by_text("/v1/call", exact=True).first.click()
    page.get_by_role("button", name="Try it out").wait_for()
    assert errors == []


def test_inline_script_does_not_run_and_fails_the_test_that_meets_it(browser, gateway):
    with pytest.raises(AssertionError, match="CSP violation"), open_page(browser, gateway.url) as page:
        page.goto("/admin/login/")
        with page.expect_console_message():
            page.evaluate("document.body.setAttribute('onclick', 'window.ran = true'); document.body.click()")
        if page.evaluate("window.ran"):
            pytest.fail("the script ran")


def test_two_step_login_in_a_browser(page):
    log_in_as_new(page, "ann", "admin")
    page.goto(links(page, "a:has-text('Two-step login')")[0])
    assert page.get_by_alt_text("QR code").evaluate("picture => picture.naturalWidth") > 100
    key = page.locator("#totp-key").inner_text().replace(" ", "")
    page.get_by_role("textbox", name="Code").fill(app_code(key))
    page.get_by_label("Your password").fill(PASSWORD)
    page.get_by_role("button", name="Turn on").click()
    recovery = page.locator("#shown-once").inner_text().split()

    page.context.clear_cookies()
    page.goto("/admin/login/")
    page.get_by_label("Username").fill("ann")
    page.get_by_label("Password").fill(PASSWORD)
    page.get_by_label("Password").press("Enter")
    page.wait_for_url(CODE)
    page.get_by_label("Code").fill(recovery[0])
    page.get_by_role("button", name="Log in").click()
    page.wait_for_url("/admin/")


def test_error_pages_have_the_policy_and_https_adds_hsts_and_host_cookies(gateway, installation):
    installation.variables["REACH_PUBLIC_URL"] = "https://reach.example.com"
    installation.start_server()
    with httpx.Client(trust_env=False, verify=False) as client:
        for path in ("/admin/login/", "/v1/docs", "/missing", "/admin/%00"):
            plain, secure = (client.get(site.url + path).headers for site in (gateway, installation))
            assert "default-src 'self'" in plain["Content-Security-Policy"] and "no-store" in plain["Cache-Control"]
            assert plain["Referrer-Policy"] == "same-origin" and "Strict-Transport-Security" not in plain
            assert secure["Strict-Transport-Security"] == "max-age=31536000"
        cookie = client.get(f"{installation.url}/admin/login/").headers["Set-Cookie"]
        assert "no-store" not in client.get(f"{gateway.url}/static/console/console.css").headers["Cache-Control"]
    assert cookie.startswith("__Host-") and {"Secure", "HttpOnly", "Path=/", "SameSite=Lax"} <= set(cookie.split("; "))
