"""The playground, the requests that found nothing, and suggested examples."""

from datetime import timedelta
from importlib import import_module
from unittest.mock import patch

import pytest
from django.apps import apps
from django.utils import timezone

from audit.history import followers
from audit.models import Entry
from registry.lifecycle import authoring
from registry.manifests.files import items_of
from registry.models import Capability, Proposal
from registry.roles import Author
from routing.calls.retention.erasure import erase_user
from routing.search.learning import searches
from routing.search.models import RecentSearch, SearchedTool, SuggestedExample
from routing.search.queries import route
from routing.search.ranking.index import indexer
from tests.reach_site.console.visitor import Visitor, errors
from tests.support import cast
from tests.support.browser import log_in_as_new
from tests.support.finding import called, catalogue, found, names, searched, tool

PLAYGROUND, MISSES, OUTRANKED, EXAMPLES = (
    f"/admin/finding/{page}/" for page in ("playground", "misses", "outranked", "examples")
)


@pytest.fixture
def tools(teams):
    vault = tool("vault_holidays", "Public holidays and bank closures.", service="vault")
    holidays = [tool(f"{side}_holidays", "Public holidays.") for side in ("north", "south")]
    cast.configure(capabilities=[*catalogue(), *holidays, vault], grants=[cast.grant(resource="vault/*")])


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
            searches.prune_searches()
        assert (RecentSearch.objects.count(), SearchedTool.objects.count(), len(suggestions())) == (
            2 * left,
            left,
            left,
        )


def test_a_search_appears_in_its_trace(tools, admin):
    searched("<b>parcel</b> where")
    page = admin.read("/admin/traces/", id="t-1")
    assert "0 calls, 1 search" in page and "&lt;b&gt;parcel&lt;/b&gt; where" in page and "track_parcel" in page


def test_who_may_open_what(tools, owner):
    auditor, approver = Visitor("aud", "auditor"), Visitor("app", "approver")
    codes = [
        [who.get(path).status_code for path in (PLAYGROUND, MISSES, EXAMPLES)] for who in (owner, auditor, approver)
    ]
    assert codes == [[200, 200, 200], [200, 200, 403], [403, 403, 403]]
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
    assert all(each in text for each in ("Search is lexical", "parcel\nTRK0042", "Tokens saved", "words alone"))
    assert not Entry.objects.filter(kind__in=["search", "call"]).exists()


def hide_vault_holidays():
    hidden = tool("vault_holidays", "Public holidays and bank closures.", service="vault", visibility="team")
    cast.configure(capabilities=[hidden])


def test_an_owner_tries_an_example_on_a_request_that_put_the_wrong_tool_first(page, tools):
    text = "weather on the day my parcel comes, by city"
    searched(text)
    called("track_parcel")
    log_in_as_new(page, "olga", "owner")
    page.get_by_role("link", name="Tool search").click()
    page.get_by_role("link", name="Wrong tool first").click()
    assert "get_forecast came first" in page.inner_text(".finding-row")
    page.get_by_role("button", name="Try it with track_parcel").click()
    now, after = page.locator(".finding-comparison > div").nth(0), page.locator(".finding-comparison > div").nth(1)
    assert "Place 2" in now.inner_text() and "It has the words: parcel. It lacks: weather" in now.inner_text()
    assert "Place 1" in after.inner_text() and "It lacks" not in after.inner_text()
    assert examples("track_parcel") == [] and names(found(text))[0] == "get_forecast"

    promised = after.locator("p").first.inner_text()
    page.get_by_role("button", name="Add this example").dblclick()
    page.get_by_text("is one of its examples").wait_for()
    assert now.locator("p").first.inner_text() == promised
    assert examples("track_parcel") == [text] and names(found(text))[0] == "track_parcel"
    page.get_by_role("link", name="Wrong tool first").click()
    page.get_by_text("There are none.").wait_for()


def test_an_example_that_was_edited_still_answers_its_request(tools, owner):
    searched("weather forecast for Ann's parcel")
    called("track_parcel")
    assert "Ann" in owner.read(OUTRANKED)
    owner.submit(OUTRANKED, tool="track_parcel", text="weather for a parcel")
    assert "Ann" not in owner.read(OUTRANKED) + owner.read(EXAMPLES)


def test_a_lookup_on_the_way_to_the_first_tool_is_no_wrong_ranking(tools, admin):
    searched("weather forecast for my parcel")
    called("track_parcel")
    assert "my parcel" in admin.read(OUTRANKED)
    called("get_forecast")
    assert "my parcel" not in admin.read(OUTRANKED)


def test_an_owner_learns_nothing_of_another_teams_private_tool(tools, owner, admin):
    hide_vault_holidays()
    searched("bank closures on public holidays")
    called("north_holidays")
    searched("north holidays, in secret")
    called("vault_holidays")
    assert "vault_holidays</a> came first" in admin.read(OUTRANKED)
    listed = owner.read(OUTRANKED)
    assert "Another tool came first" in listed and "vault" not in listed and "in secret" not in listed
    assert "in secret" not in owner.read(OUTRANKED, tool="vault_holidays")

    tried = owner.submit(PLAYGROUND, text="bank closures on public holidays", agent="support").text
    assert "north_holidays" in tried and "vault_holidays" not in tried and "support" not in tried
    for name in ("vault_holidays", "open_vault", "no_such_tool"):
        refused = owner.submit(PLAYGROUND, text="bank", tool=name, add="")
        assert errors(refused) == {"tool": "None of your tools has this name."}
    assert examples("vault_holidays") == examples("open_vault") == []


@pytest.mark.parametrize("step", [authoring.save_draft, authoring.send_for_review])
def test_a_tool_that_is_not_published_is_ranked_as_if_it_were_and_keeps_its_stage(tools, owner, step):
    new = tool("book_room", "Reserve a meeting room.")
    step(Author.of(cast.person("olga", "owner")), list(items_of({"capabilities": [new]})))
    status = Proposal.objects.get().status
    page = owner.submit(PLAYGROUND, text="somewhere to talk", tool="book_room").text
    assert all(each in page for each in ("ranked as if it were", "Not found", "Place 1"))
    assert "is one of its examples" in owner.submit(PLAYGROUND, text="somewhere to talk", tool="book_room", add="").text
    proposal = Proposal.objects.get()
    assert (proposal.status, proposal.document["examples"]) == (status, ["somewhere to talk"])
    assert names(found("meeting room")) == []


def test_an_auditor_tries_an_example_and_cannot_add_it(tools):
    auditor = Visitor("aud", "auditor")
    page = auditor.submit(PLAYGROUND, text="my box", tool="track_parcel", add="").text
    assert "With the example" in page and "Add this example" not in page and examples("track_parcel") == []
    assert errors(auditor.submit(PLAYGROUND, text="my box", example="box")).keys() == {"tool"}


def test_the_upgrade_keeps_earlier_misses_with_their_tools(tools, owner):
    for text in ("public holidays", "Public  holidays", "sing a song"):
        searched(text, route)
    followers.catch_up()

    def stored():
        links = SearchedTool.objects.values_list("search", "capability", "outcome", "place")
        return sorted(RecentSearch.objects.values_list("pk", "digest")), sorted(links)

    as_learnt = stored()
    SearchedTool.objects.all().delete()
    RecentSearch.objects.update(digest="")
    import_module("routing.search.migrations.0002_searched_tools").complete_searches(apps, None)
    assert stored() == as_learnt and "2 times" in owner.read(MISSES)
