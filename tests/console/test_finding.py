"""The playground, the requests that found nothing, and suggested examples."""

from datetime import timedelta
from unittest.mock import patch

import pytest
from django.utils import timezone

from audit import entries, followers
from audit.models import Entry
from registry.models import Capability
from registry.snapshot import current_snapshot
from routing.calls.erasure import erase_user
from routing.policy.caller import Caller
from routing.search import learning
from routing.search.indexer import indexer
from routing.search.models import RecentSearch, SuggestedExample
from routing.search.query import Query
from routing.search.searching import route, search_tools
from tests.console.visitor import Visitor
from tests.support import cast
from tests.support.browser import log_in_as_new
from tests.support.finding import catalogue, tool

PLAYGROUND, MISSES, EXAMPLES = (f"/admin/finding/{page}/" for page in ("playground", "misses", "examples"))


@pytest.fixture
def tools(teams):
    vault = tool("vault_holidays", "Public holidays and bank closures.", service="vault")
    holidays = [tool(f"{side}_holidays", "Public holidays.") for side in ("north", "south")]
    cast.configure(capabilities=[*catalogue(), *holidays, vault], grants=[cast.grant(resource="vault/*")])


def searched(text, search=search_tools, trace="t-1", user="u-1"):
    snapshot = current_snapshot()
    search(snapshot, Caller(snapshot.agents["support"]), Query(text, trace_id=trace, context={"user_id": user}))


def called(name, **fields):
    usual = {"agent": "support", "user": "u-1", "trace_id": "t-1", "status": "success"}
    entries.record(Entry.Kind.CALL, capability=name, **(usual | fields))
    followers.catch_up()


def suggestions():
    return list(SuggestedExample.objects.exclude(text="").values_list("capability__name", "text", "times"))


def examples(name):
    return Capability.objects.get(name=name).examples


def test_a_search_followed_by_a_successful_call_of_what_it_found_is_suggested(tools):
    searched("parcel for ann@example.com")
    for unrelated in ({"status": "failed"}, {"user": "u-2"}, {"agent": "stranger"}):
        called("track_parcel", **unrelated)
    called("list_invoices")
    assert suggestions() == []
    searched("a later parcel", trace="t-2")
    called("track_parcel")
    assert suggestions() == [("track_parcel", "parcel for [redacted]", 1)]
    for _ in range(2):
        called("track_parcel", trace_id="t-3")
    assert suggestions()[1:] == [("track_parcel", "a later parcel", 1)]
    assert examples("track_parcel") == []


def test_a_request_that_led_to_a_tool_with_a_secret_is_not_suggested(tools):
    cast.configure(capabilities=[tool("unlock", "Opens the office door, even on holidays.", "pin")])
    searched("public holidays 4821")
    called("unlock")
    assert (RecentSearch.objects.get().followed, suggestions()) == (True, [])


def test_a_long_request_can_be_read_whole_on_a_phone_before_it_is_accepted(page, tools):
    searched("parcel " + "and so on " * 12 + "for Ann Example")
    called("track_parcel")
    page.set_viewport_size({"width": 390, "height": 800})
    log_in_as_new(page, "ann", "admin")
    page.goto(EXAMPLES)
    box = page.locator("[name=text]")
    assert box.evaluate("box => box.scrollWidth <= box.clientWidth && box.scrollHeight <= box.clientHeight + 1")


def test_an_owner_accepts_or_dismisses_only_their_own_and_is_not_asked_again(tools, owner):
    def use():
        for text, name in {"my parcel": "track_parcel", "weather": "get_forecast", "bank": "vault_holidays"}.items():
            searched(text)
            called(name)

    use()
    parcel, weather, bank = SuggestedExample.objects.order_by("pk")
    assert "vault" not in owner.read(EXAMPLES)
    owner.send(EXAMPLES, suggestion=parcel.pk, text="where is my parcel", accept="")
    owner.send(EXAMPLES, suggestion=weather.pk, dismiss="")
    assert "no longer waiting" in owner.send(EXAMPLES, suggestion=bank.pk, text="mine", accept="").text
    assert [examples(name) for name in ("track_parcel", "get_forecast", "vault_holidays")] == [
        ["where is my parcel"],
        [],
        [],
    ]
    assert Entry.objects.filter(kind="change", actor="olga").count() == 1
    use()
    assert suggestions() == [("vault_holidays", "bank", 2)]


def test_an_owner_sees_and_takes_up_their_tools_near_misses(tools, owner, admin):
    for text in ("public holidays", "Public  holidays", "sing a song", "weather forecast"):
        searched(text, route)
    followers.catch_up()
    link = f"{MISSES}?tool=north_holidays"

    page = owner.read(link)
    assert "2 times" in page and "Add to north_holidays" in page
    assert not any(word in page + owner.read(MISSES) for word in ("vault", "sing a song", "support"))
    assert "sing a song" in admin.read(MISSES) and "weather forecast" not in admin.read(MISSES)
    assert "not one of yours" in owner.send(MISSES, tool="vault_holidays", text="mine").text
    assert "2 times" not in owner.send(link, tool="north_holidays", text="public holidays").text
    assert (examples("north_holidays"), examples("vault_holidays")) == (["public holidays"], [])


def test_what_was_learnt_goes_with_its_user_and_with_time(tools):
    for user in ("u-1", "u-2"):
        searched(f"sing for {user}", user=user)
        searched(f"parcel of {user}", user=user)
        called("track_parcel", user=user)
    erase_user(cast.HOST, "u-1")
    assert ({row.user for row in RecentSearch.objects.all()}, suggestions()) == (
        {"u-2"},
        [("track_parcel", "parcel of u-2", 1)],
    )
    for days, left in ((1, 1), (31, 0)):
        with patch.object(timezone, "now", return_value=timezone.now() + timedelta(days=days)):
            learning.prune_searches()
        assert RecentSearch.objects.count() == len(suggestions()) == left


def test_a_search_appears_in_its_trace(tools, admin):
    searched("<b>parcel</b> where")
    page = admin.read("/admin/traces/", id="t-1")
    assert "0 calls, 1 search" in page and "&lt;b&gt;parcel&lt;/b&gt; where" in page and "track_parcel" in page


def test_who_may_open_what(tools, owner):
    auditor, approver = Visitor("aud", "auditor"), Visitor("app", "approver")
    codes = [
        [who.get(path).status_code for path in (PLAYGROUND, MISSES, EXAMPLES)] for who in (owner, auditor, approver)
    ]
    assert codes == [[403, 200, 200], [200, 200, 403], [403, 403, 403]]
    auditor.send(MISSES, tool="track_parcel", text="mine")
    assert examples("track_parcel") == []


def test_the_console_says_when_the_model_cannot_be_used(tools, admin):
    with patch.object(indexer, "problem", "the hub did not answer"):
        assert all("the hub did not answer" in admin.read(path) for path in ("/admin/", PLAYGROUND))


def test_the_playground_says_why_a_tool_that_sounds_right_is_not_chosen(page, tools):
    log_in_as_new(page, "ann", "admin")
    page.get_by_role("link", name="Tool search").click()
    page.get_by_label("Request").fill("do not refund order A1001")
    page.get_by_label("Agent").select_option("support")
    page.get_by_role("button", name="Search", exact=True).click()
    page.get_by_text("it only says what not to do").wait_for()
    assert "refund_order" in page.inner_text("tbody") and "Chosen" not in page.inner_text(".reach-page")


def test_the_playground_shows_candidates_and_where_a_shadow_tool_would_rank(page, tools):
    cast.configure(capabilities=[tool("parcel_tracker", "Track a parcel by its tracking number.", state="shadow")])
    log_in_as_new(page, "ann", "admin")
    page.get_by_role("link", name="Tool search").click()
    page.get_by_label("Request").fill("track parcel number TRK0042")
    page.get_by_label("Agent").select_option("support")
    page.get_by_role("button", name="Search", exact=True).click()
    page.get_by_text("Candidates").wait_for()
    rows = [row.split()[:4] for row in page.locator("tbody tr").all_inner_texts()]
    assert (rows[0], rows[1][:2]) == (["would", "be", "1", "parcel_tracker"], ["1", "track_parcel"])
    text = page.inner_text(".reach-page")
    assert all(each in text for each in ("Search is lexical", "parcel: TRK0042", "Tokens saved", "words alone"))
    assert not Entry.objects.filter(kind__in=["search", "call"]).exists()
