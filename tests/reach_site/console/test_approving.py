"""The approval pages in a real browser."""

import pytest
from playwright.sync_api import expect

from approvals.models import Vote
from registry.access.people import save_person
from tests.reach_site.console.visitor import Visitor
from tests.support import cast
from tests.support.accounts import app_code, with_password
from tests.support.browser import PASSWORD, log_in, log_in_as_new, open_page
from tests.support.installation import Installation
from tests.support.stored_files import attach_scan

SOON = {"timeout": 15_000}
SHOWS_ALL = "box => box.scrollHeight <= box.clientHeight && box.scrollWidth <= box.clientWidth"


def card_of(page, reply):
    return page.locator(f'[id="{reply["task_id"]}"]')


def set_hidden(page, hidden):
    """Becoming visible also makes the page update at once."""
    page.evaluate(
        """hidden => {
            Object.defineProperty(document, "hidden", {value: hidden, configurable: true});
            document.dispatchEvent(new Event("visibilitychange"));
        }""",
        hidden,
    )


def test_a_link_leads_through_login_to_the_request_and_a_reason_reaches_the_agent(page, ask, support, shop):
    path = f"/admin/approvals/{(reply := ask())['task_id']}/"
    log_in_as_new(page, "amy", "approver")
    page.context.clear_cookies()
    page.goto(path)
    page.get_by_label("Username").fill("amy")
    page.get_by_label("Password").fill(PASSWORD)
    page.get_by_role("button", name="Log in").click()
    page.wait_for_url(path)
    page.get_by_label("Reason").press_sequentially("Already paid\n")
    assert not Vote.objects.exists()
    page.get_by_role("button", name="Reject").click()
    expect(page.get_by_text("Rejected by amy")).to_be_visible(**SOON)
    assert support.finished(reply)["error"]["message"].endswith("Already paid")
    assert shop.requests == []


def test_a_link_leads_through_a_first_two_step_set_up_to_the_request(browser, ask, request, tmp_path):
    path = f"/admin/approvals/{ask()['task_id']}/"
    with_password("amy", "approver")
    with Installation(request.config.store, tmp_path) as strict:
        strict.variables["REACH_REQUIRE_TOTP"] = "true"
        strict.start_second_server()
        with open_page(browser, strict.url) as page:
            page.goto(path)
            page.get_by_label("Username").fill("amy")
            page.get_by_label("Password").fill(PASSWORD)
            page.get_by_role("button", name="Log in").click()
            page.get_by_label("Code").fill(app_code(page.locator("#totp-key").inner_text().replace(" ", "")))
            page.get_by_label("Your password").fill(PASSWORD)
            page.get_by_role("button", name="Turn on").click()
            page.get_by_role("link", name="Done").click()
            expect(page).to_have_url(path)
            expect(page.get_by_role("button", name="Approve")).to_be_enabled()


@pytest.mark.parametrize("width", [1280, 360])
def test_updates_keep_what_was_typed_and_move_no_button(browser, gateway, ask, approver, width):
    first, second = ask(), ask(cast.REFUND | {"amount": 2})
    with open_page(browser, gateway.url, viewport={"width": width, "height": 700}) as page:
        log_in_as_new(page, "amy", "approver")
        reason, button = card_of(page, second).get_by_label("Reason"), card_of(page, second).get_by_text("Approve")
        reason.fill("Half typ")
        place = button.bounding_box()
        approver().decide(first, False, reason="A long story. " * 30)
        urgent = ask(cast.REFUND | {"amount": 3}, approval_expires_sec=100)
        expect(card_of(page, urgent)).to_be_attached(**SOON)
        expect(card_of(page, first)).to_contain_text("Rejected by first")
        expect(card_of(page, first).get_by_role("button", name="Approve")).to_be_disabled()
        expect(reason).to_have_value("Half typ")
        expect(reason).to_be_focused()
        assert button.bounding_box() == place
        card_of(page, first).get_by_role("button", name="Show all").click()
        assert card_of(page, first).locator("footer").evaluate(SHOWS_ALL)


def test_a_phone_shows_every_digit_of_a_nested_number_and_all_of_a_reason(browser, gateway, ask, approver):
    nested = {"batch": {"lines": [{"parts": [[{"amount": 1234567.89}]]}]}}
    first, _second = (
        ask(nested | {"n": n}, input_schema={"type": "object", "additionalProperties": True}) for n in range(2)
    )
    with open_page(browser, gateway.url, viewport={"width": 360, "height": 700}) as page:
        log_in_as_new(page, "amy", "approver")
        card = card_of(page, first)
        assert card.locator(".reach-params").evaluate(SHOWS_ALL)
        assert card.get_by_text("1234567.89").evaluate("number => number.getClientRects().length") == 1
        approver().decide(first, False, reason="A long story. " * 30)
        expect(card).to_contain_text("Rejected by first", **SOON)
        assert card.locator("footer").evaluate(SHOWS_ALL)


def test_a_double_click_decides_one_request(page, ask, support, shop):
    first, second = ask(), ask(cast.REFUND | {"amount": 2})
    log_in_as_new(page, "amy", "approver")
    card_of(page, first).get_by_role("button", name="Approve").dblclick(delay=200)
    expect(card_of(page, first)).to_contain_text("Success", **SOON)
    assert (len(shop.requests), support.task(second)["status"]) == (1, "awaiting_approval")


def test_an_ended_login_is_said_and_loses_nothing(page, ask, support):
    reply = ask()
    log_in_as_new(page, "amy", "approver")
    page.get_by_label("Reason").fill("Checked")
    page.context.clear_cookies(name="reach_session")
    page.get_by_role("button", name="Approve").click()
    expect(page.get_by_text("Your login has ended")).to_be_visible(**SOON)
    assert not Vote.objects.exists()
    log_in(page.context.new_page(), "amy")
    expect(page.get_by_text("Your login has ended")).to_be_hidden(**SOON)
    page.get_by_role("button", name="Approve").click()
    assert support.finished(reply)["meta"]["approval"]["notes"] == ["Checked"]


def test_a_hidden_tab_rests_and_catches_up(page, ask):
    page.clock.install()
    log_in_as_new(page, "amy", "approver")
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    set_hidden(page, True)
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.clock.run_for(60_000)
    reply = ask()
    expect(card_of(page, reply)).to_have_count(0)
    assert [url for url in asked if "updates" in url] == []
    set_hidden(page, False)
    expect(card_of(page, reply)).to_be_visible(**SOON)
    expect(page.get_by_text("Nothing is waiting")).to_be_hidden()


def test_markup_stays_text_and_fits_a_phone(browser, gateway, ask, support):
    markup = '<script>throw "ran"</script><img src=/nothing>' + "W" * 100
    request = {"trace_id": "t-1", "context": {"user_id": markup, "purpose": markup}}
    schema = {"type": "object", "properties": {"note": {"description": markup}}, "additionalProperties": True}
    with open_page(browser, gateway.url, viewport={"width": 360, "height": 700}) as page:
        log_in_as_new(page, "amy", "approver")
        support.call(markup, {markup: markup}, **request)
        ask({"note": markup, markup: [markup]}, request, input_schema=schema, description=markup)
        for arrive in (lambda: set_hidden(page, False), page.reload):
            arrive()
            expect(page.locator(".reach-params q").first).to_have_text(markup, **SOON)
            expect(page.locator("#requests script, #requests img")).to_have_count(0)
            assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_a_note_stays_with_its_vote_and_a_departed_users_request_closes(page, ask, support, shop):
    first = ask(quorum=2)
    cast.configure(end_users=[{"user_id": "u-7", "person": cast.person("li").username}])
    second = ask(cast.REFUND | {"amount": 2}, {"context": {"user_id": "u-7"}}, quorum=2)
    log_in_as_new(page, "amy", "approver")

    card_of(page, first).get_by_label("Reason").fill("looks fine")
    card_of(page, first).get_by_role("button", name="Approve").click()
    expect(page.locator("#summary")).to_contain_text(["1 request is waiting"], **SOON)
    expect(page.locator("#summary")).to_contain_text("1 that you approved waits for others")
    expect(card_of(page, first).get_by_label("Reason")).to_have_value("")
    assert "1 call is waiting for approval" in Visitor("amy", "approver", "auditor").read("/admin/")
    card_of(page, first).get_by_role("button", name="Reject").click()
    assert support.finished(first)["error"]["message"] == "A person rejected this call."

    save_person(cast.HOST, "li", active=False)
    expect(card_of(page, second)).to_contain_text("the user is disabled", **SOON)
    expect(card_of(page, second).get_by_role("button", name="Approve")).to_be_disabled()
    assert (support.task(second)["status"], shop.requests) == ("denied", [])


def test_an_approver_downloads_a_file_which_is_never_shown_as_a_page(page, support):
    cast.configure(capabilities=[attach_scan(requires_approval=True)])
    html = b"<script>document.title = 'ran'</script>"
    file = support.post("/v1/files?filename=offer.html", html, headers={"Content-Type": "text/html"})
    waiting = support.call("attach_scan", {"scan": file["file"]})
    log_in_as_new(page, "amy", "approver")
    page.goto(f"/admin/approvals/{waiting['task_id']}/")
    link = page.get_by_role("link", name="offer.html")

    with page.expect_download() as started:
        link.dispatch_event("click")

    assert (started.value.suggested_filename, started.value.path().read_bytes()) == ("offer.html", html)
    address = link.get_attribute("href")
    log_in_as_new(page, "olga", "owner")
    assert page.request.get(address).status == 404
