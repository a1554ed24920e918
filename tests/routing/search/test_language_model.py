"""The optional language model, played by a scripted OpenAI-compatible server."""

from datetime import date
from unittest.mock import patch

import pytest
from django.test import override_settings

from registry.models import Key
from registry.snapshot import current_snapshot
from registry.version import changing_registry
from routing.calls.errors import Refusal
from routing.calls.gate.authentication import authenticate
from routing.calls.request import CallRequest
from routing.search.learning.examples import draft_examples
from routing.search.model_api import ModelApi
from routing.search.models import Drafting, SuggestedExample
from routing.search.parameters import fill
from routing.search.queries import Query, ask, route
from tests.support import cast
from tests.support.finding import LLM_KEY, catalogue, run_llm, said, tool
from tests.support.http_service import HANG, Answer
from tests.support.inline import calls_run_here


@pytest.fixture
def llm():
    with run_llm() as service:
        yield service


@pytest.fixture
def as_support(shop):
    holidays = [tool(f"holidays_{number}", "Public holidays of a year.") for number in range(8)]
    hidden = cast.grant(resource="shop/holidays_0", effect="deny")
    cast.configure(capabilities=[*catalogue(), *holidays], grants=[hidden])
    key = cast.agent_key("support")
    return lambda: (current_snapshot(), authenticate(current_snapshot(), key))


def test_it_chooses_among_five_permitted_tools_only_when_they_are_close(llm, as_support):
    llm.says('<think>{hm}</think>```json\n{"tool": "holidays_3"}\n```')
    assert (route(*as_support(), Query("weather forecast")).strategy, llm.requests) == ("lexical", [])
    with override_settings(REACH_ROUTE_FIT=0):
        finding = route(*as_support(), Query("public holidays"))
    assert (finding.strategy, finding.choice.name) == ("llm", "holidays_3")
    [request] = llm.requests
    assert (request.headers["Authorization"], request.json()["model"]) == (f"Bearer {LLM_KEY}", "small")
    assert [number for number in range(8) if f"holidays_{number}".encode() in request.body] == [1, 2, 3, 4, 5]


@pytest.mark.parametrize(
    ("answer", "verdict"),
    [
        (said({"tool": None}), "no_fit"),
        *((each, "unsure") for each in (said({"tool": "holidays_0"}), said({"tool": "refund_order"}), said("Sorry"))),
        *((each, "unsure") for each in (Answer(status=401, body=LLM_KEY), Answer(json=[]), Answer(body="<p>"), HANG)),
    ],
)
def test_a_useless_answer_chooses_nothing(llm, as_support, caplog, answer, verdict):
    llm.on("POST", "*", answer)
    with override_settings(REACH_ROUTE_FIT=0, REACH_LLM_SECONDS=0.3 if answer is HANG else 10):
        finding = route(*as_support(), Query("public holidays"))
    assert (finding.verdict, finding.choice, len(llm.requests)) == (verdict, None, 1)
    assert LLM_KEY not in caplog.text


def test_only_values_that_the_request_gives_are_taken_from_it(llm, store):
    text, number = {"type": "string"}, {"type": "number"}
    properties = {"city": text, "hotel": text, "guests": number, "budget": number, "nights": number, "part": text}
    properties |= {"day": text | {"format": "date"}, "bed": {"enum": ["twin"]}, "pets": {"type": "array"}, "note": text}
    properties |= {"view": {"enum": ["sea"]}, "smoking": {"type": "boolean"}, "until": properties["day"]}
    cast.configure(**cast.shop_manifest("http://127.0.0.1:9"))
    cast.configure(capabilities=[tool("rooms", "Rooms.", properties=properties)])
    given = {"city": "New York", "guests": 2, "budget": 1500, "day": str(date.min), "bed": "twin", "pets": ["dog"]}
    quotes = {"day": "tomorrow", "bed": "two beds", "hotel": "rooms", "view": "by the sea", "smoking": 1}
    guessed = {"view": "sea", "smoking": False, "until": str(date.max), "$quotes": quotes}
    llm.says(given | guessed | {"hotel": "Ritz", "nights": 1, "part": "or", "undeclared": "dog", "note": "dog"})
    request = "rooms in new york tomorrow, 2 people and a dog, two beds, under 1,500"
    assert fill(current_snapshot().capabilities["rooms"], request, {"note": "mine"}, {}) == given | {"note": "mine"}


@calls_run_here()
def test_what_it_fills_in_is_called_through_the_gate(llm, as_support, shop):
    llm.says({"city": "Oslo"}, {"city": "Paris"})
    shop.on("GET", "*", Answer(json={"sky": "clear"}))
    answers = [ask(as_support, Query("weather forecast Oslo"), CallRequest("")).answer.envelope for _ in range(2)]
    assert (answers[0]["result"], answers[1]["error"]["code"]) == ({"sky": "clear"}, "missing_params")
    assert [request.query for request in shop.requests] == [{"city": ["Oslo"]}]


def test_a_key_revoked_while_it_thinks_calls_nothing(llm, as_support, shop):
    def revoke(_request):
        with changing_registry():
            Key.objects.all().delete()
        return said({"city": "Oslo"})

    llm.says(revoke)
    with pytest.raises(Refusal, match="revoked"):
        ask(as_support, Query("weather forecast Oslo"), CallRequest(""))
    assert shop.requests == []


def test_it_drafts_examples_once_for_a_new_tool_without_any(llm, shop):
    cast.configure(capabilities=[cast.refund_order(examples=["Give me my money back"])])
    llm.on("POST", "*", Answer(status=503), said({"examples": ["Where is my order?", "where is  my order?", 7, ""]}))
    for _ in range(3):
        draft_examples()
    assert list(SuggestedExample.objects.values_list("capability__name", "text")) == [
        ("query_order", "Where is my order?")
    ]
    assert (len(llm.requests), current_snapshot().capabilities["query_order"].examples) == (2, [])


def test_a_tool_that_it_refuses_does_not_hold_up_the_others(llm, shop):
    llm.on("POST", "*", Answer(status=400), said({"examples": ["Where is my order?"]}))
    for _ in range(2):
        draft_examples()
    assert (len(llm.requests), SuggestedExample.objects.count(), Drafting.objects.count()) == (2, 1, 2)


def test_one_that_hangs_is_left_alone_for_a_while(llm, as_support):
    llm.on("POST", "*", HANG)
    with (
        override_settings(REACH_ROUTE_FIT=0, REACH_LLM_SECONDS=0.1),
        patch.object(ModelApi, "post", autospec=True, side_effect=ModelApi.post) as post,
    ):
        assert {route(*as_support(), Query("public holidays")).verdict for _ in range(5)} == {"unsure"}
    assert post.call_count == 3
    llm.says({"tool": "holidays_3"})
    with override_settings(REACH_ROUTE_FIT=0), patch("routing.search.llm.time", monotonic=lambda: float("inf")):
        assert route(*as_support(), Query("public holidays")).strategy == "llm"
