import pytest
from playwright.sync_api import expect

from registry.models import Pause
from registry.pauses import pause
from tests.console.visitor import Visitor
from tests.support.browser import log_in_as_new
from tests.support.cast import HOST, ORDER, REFUND, configure, http_service, query_order
from tests.support.http_service import Answer


def test_an_admin_sees_an_open_breaker_and_pauses_and_resumes_writes(page, support, shop):
    configure(services=[http_service("idle", shop.url)], capabilities=[query_order(retries=0)])
    shop.on("GET", "*", Answer(status=503))
    for _ in range(10):
        support.call("query_order", ORDER)
    log_in_as_new(page, "boss", "admin")

    page.goto("/admin/health/")
    expect(page.locator(".reach-health tbody tr")).to_contain_text(["Failing", "No calls yet"])
    page.get_by_role("link", name="Emergency stop").click()
    page.get_by_label("Reason").fill("<script>alert(1)</script>")
    page.get_by_role("button", name="Pause now").click()

    expect(page.locator(".reach-pause")).to_contain_text("<script>alert(1)</script>")
    assert support.call("refund_order", REFUND).outcome == (503, "failed", "paused")
    page.get_by_role("button", name="Resume").click()
    expect(page.get_by_text("Resumed all writes.")).to_be_visible()
    assert not Pause.objects.exists()


@pytest.mark.parametrize(
    ("role", "sees_page", "sees_shop"), [("auditor", True, True), ("owner", True, False), ("approver", False, False)]
)
def test_others_cannot_pause_or_resume_and_owners_see_only_their_own(shop, role, sees_page, sees_shop):
    pause(HOST, "service", "shop")
    visitor = Visitor("other", role)
    visitor.handler.enforce_csrf_checks = False

    response = visitor.get("/admin/health/")

    assert (response.status_code == 200, "shop" in response.text) == (sees_page, sees_shop)
    assert visitor.post("/admin/health/pause/", {"what": "writes:"}).status_code == 403
    assert visitor.post(f"/admin/health/resume/{Pause.objects.get().pk}/").status_code == 403
