import re
from html import unescape

import pytest
from playwright.sync_api import expect

from registry.models import Agent, Capability, Pause, Service
from registry.pauses import pause
from tests.reach_site.console.visitor import Visitor, url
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
    page.get_by_role("button", name="Stop now").click()
    expect(page.get_by_text("This field is required")).to_be_visible()
    page.get_by_label("Stop").select_option("All writes")
    page.get_by_role("button", name="Stop now").click()

    expect(page.locator(".reach-pause")).to_contain_text("<script>alert(1)</script>")
    assert support.call("refund_order", REFUND).outcome == (503, "failed", "paused")
    page.get_by_role("button", name="Resume").click()
    expect(page.get_by_text("Resumed all writes.")).to_be_visible()
    assert not Pause.objects.exists()


def test_a_stop_is_shown_made_and_lifted_where_its_subject_is(admin, owner):
    agent, service = Agent.objects.get(name="support"), Service.objects.get(name="shop")
    read, write = (url(Capability.objects.get(name=name)) for name in ("query_order", "refund_order"))

    def follow(page, label):
        return unescape(re.search(rf'href="([^"]+)"[^>]*>\s*{label}', admin.read(page))[1])

    stopped = admin.submit(follow(url(agent), "Stop agent support"), reason="It loops")
    assert stopped.request["PATH_INFO"] == url(agent) and "Stop agent" not in stopped.text
    for page in (url(agent), "/admin/registry/agent/named/support/"):
        assert "Emergency stop: agent support, by ann" in admin.read(page)
    assert "Stopped" in admin.read("/admin/registry/agent/")
    assert "Resumed agent support" in admin.submit(follow(url(agent), "Resume agent support")).text

    admin.submit(follow(read, "Stop service shop"))
    pause(HOST, "writes")
    for page in (url(service), read, write):
        text = owner.read(page)
        assert "Emergency stop: service shop" in text and "An admin can resume it" in text
        assert ("all writes" in text) == (page != read)
    assert "Stopped" in owner.read("/admin/registry/service/")
    elsewhere = admin.submit("/admin/health/pause/?next=//elsewhere.example/", what="agent:stranger")
    assert elsewhere.redirect_chain == [("/admin/health/", 302)]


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
