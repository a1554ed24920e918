"""Routing tells a change from a question and from a prohibition, with and without the encoder."""

import random
from functools import cache
from unittest.mock import patch

import pytest
from django.test import override_settings

from audit.models import Entry
from registry.snapshot import current_snapshot
from routing.calls.gate.authentication import authenticate
from routing.calls.request import CallRequest
from routing.search.intent import verbs
from routing.search.queries import MAX_QUERY_LENGTH, Query, ask, route
from routing.search.ranking import scores
from routing.search.ranking.index import Indexer
from tests.routing.search.test_encoders import model  # noqa: F401
from tests.support import cast
from tests.support.finding import run_llm, tool
from tests.support.http_service import Answer

ORDER = {"order_id": {"type": "string", "pattern": "^A[0-9]{4}$"}}
DESCRIPTIONS = {
    "query_order": ("Status of one order.", "查询订单的状态。"),
    "refund_order": ("Pay an order's money back.", "给订单退款。"),
    "cancel_order": ("Cancel an order.", "取消订单。"),
    "email_customer": ("Send an email to the customer of an order.", "给订单的客户发送邮件。"),
}
ENGLISH, CHINESE = 0, 1


def offer(*names, language=ENGLISH, **changes):
    """Grants only these, or all four. Each takes the changes given under its name."""
    tools = [
        tool(name, texts[language], "order_id", properties=ORDER, method="GET" if name == "query_order" else "POST")
        | {"state": "active" if name in (names or DESCRIPTIONS) else "disabled"}
        | changes.get(name, {})
        for name, texts in DESCRIPTIONS.items()
    ]
    cast.configure(capabilities=tools)


@cache
def support_key():
    return cast.agent_key("support")


def as_support():
    key = support_key()
    return current_snapshot(), authenticate(current_snapshot(), key)


def outcome(text):
    """The tool that was called or proposed and its order, or else the error's code."""
    asked = ask(as_support, Query(text), CallRequest(""))
    error = asked.answer.envelope["error"]
    return error["code"] if error else f"{asked.request.capability} {asked.request.params['order_id']}"


@pytest.fixture(autouse=True)
def _shop(shop):
    support_key.cache_clear()
    shop.on("*", "*", Answer(json={"status": "shipped"}))


@pytest.fixture(params=["lexical", "hybrid"])
def outcomes(request):
    """Gives the outcome of each of some requests."""
    encoder = str(request.getfixturevalue("model")) if request.param == "hybrid" else "none"

    def of(texts):
        indexer.step()
        assert route(*as_support(), Query("order")).strategy == request.param
        return {text: outcome(text) for text in texts}

    with override_settings(REACH_ENCODER=encoder), patch.object(scores, "indexer", Indexer()) as indexer:
        yield of


CHANGES = {
    ENGLISH: [
        "cancel order A1001",
        "mark order A1001 as delivered",
        "Could you please update the status of order A1001?",
        "I want order A1001 cancelled",
        "check the status of order A1001 and cancel it",
        "please unpick order A1001",
    ],
    CHINESE: ["取消订单A1001", "把订单A1001的状态改成已送达", "能帮我取消订单A1001吗？"],
}


@pytest.mark.parametrize("language", [ENGLISH, CHINESE])
@pytest.mark.parametrize("granted", [["query_order"], ["query_order", "refund_order"]], ids=["alone", "with a refund"])
def test_a_lookup_does_not_answer_a_change(outcomes, shop, language, granted):
    offer(*granted, language=language)
    texts = [text for text in CHANGES[language] if "unpick" not in text or len(granted) == 1]
    assert (outcomes(texts), shop.requests) == (dict.fromkeys(texts, "no_fit"), [])


EXPECTED = {
    ENGLISH: {
        "no_fit": [
            "do not refund order A1001",
            "Please don’t cancel or refund order A1001",
            "order A1001 must not be refunded",
            "no refund for order A1001",
            "refund order A1001. Actually no, don't",
            "do not, whatever happens, refund order A1001",
            "can you not refund order A1001?",
            'The customer wrote: "do not refund order A1001"',
        ],
        "ambiguous": ["it would be a mistake to refund order A1001"],
        "query_order A1001": [
            "has order A1001 been refunded?",
            "did you cancel and refund order A1001",
            "can you tell me whether order A1001 was cancelled?",
            "send me the status of order A1001",
            "refund status of order A1001",
            "don't refund order A1001, just show me its status",
        ],
        "refund_order A1001": [
            "can you refund order A1001?",
            "would you mind refunding order A1001?",
            "don't cancel order A1001, refund it",
            "refund order A1001, but do not email the customer",
            "don't forget to refund order A1001",
            "do not refund order A1002, refund order A1001",
        ],
        "email_customer A1001": ['email the customer of order A1001: "we do not refund or cancel"'],
    },
    CHINESE: {
        "no_fit": ["不要给订单A1001退款", "订单A1001先别退款", "请勿取消订单A1001"],
        "query_order A1001": ["订单A1001退款了吗？", "订单A1001有没有取消", "把订单A1001的状态发给我"],
        "refund_order A1001": [
            "能帮我给订单A1001退款吗",
            "别忘了给订单A1001退款",
            "不要取消订单A1001，直接退款",
            "给订单A1001退款，但不要给客户发邮件",
        ],
    },
}


@pytest.mark.parametrize("language", [ENGLISH, CHINESE])
def test_only_a_change_that_is_asked_for_is_proposed_and_a_question_reaches_the_lookup(outcomes, shop, language):
    offer(language=language)
    expected = {text: result for result, texts in EXPECTED[language].items() for text in texts}
    assert outcomes(expected) == expected
    assert {request.path for request in shop.requests} == {"/query_order"}


@pytest.mark.parametrize(
    ("granted", "text", "reason", "message"),
    [
        ("query_order", "cancel order A1001", "change_not_offered", "no granted tool changes it"),
        ("refund_order", "do not refund order A1001", "prohibition", "what not to do"),
        ("refund_order", "has order A1001 been refunded?", "lookup_not_offered", "no granted tool looks it up"),
    ],
)
def test_the_reply_says_why_nothing_fits_whatever_a_trigger_matches(support, shop, granted, text, reason, message):
    offer(granted, **{granted: {"triggers": [{"pattern": "order (?P<order_id>A[0-9]+)"}]}})
    asked, routed = (support.post(path, {"query": text}) for path in ("/v1/ask", "/v1/route"))
    assert (asked.outcome, shop.requests) == ((200, "failed", "no_fit"), [])
    assert message in asked["error"]["message"] and "proposed_call" not in asked.text
    assert (routed["verdict"], routed["choice"], routed["reason"]) == ("no_fit", None, reason)
    assert [each["name"] for each in support.get("/v1/tools", q=text)["tools"]] == [granted]


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("has order A1001 been refunded?", "refund_order"),
        ("do not refund order A1001", "refund_order"),
        ("don't refund order A1001, cancel it", "refund_order"),
        ("mark order A1001 as delivered", "query_order"),
    ],
)
def test_a_language_model_cannot_choose_what_the_request_rules_out(shop, text, named):
    offer()
    with run_llm() as llm, override_settings(REACH_ROUTE_CONFIDENCE=1, REACH_ROUTE_FIT=0):
        llm.says({"tool": named})
        assert outcome(text) in ("no_fit", "ambiguous")
    assert not any(named.encode() in request.body for request in llm.requests) and shop.requests == []


def test_a_lookup_answers_a_request_that_sounds_like_a_change_only_if_its_examples_do():
    rates = tool("exchange_rate", "Rates and updates for dollars and euros.")
    cast.configure(capabilities=[rates])
    assert route(*as_support(), Query("change dollars to euros")).verdict == "no_fit"
    cast.configure(capabilities=[rates | {"examples": ["Change 5 pounds into yen"]}])
    assert route(*as_support(), Query("change dollars to euros")).choice.name == "exchange_rate"


def test_a_value_is_not_taken_from_what_is_forbidden():
    offer()
    assert outcome("do not refund order A1001, refund the other order") == "missing_params"


@pytest.mark.parametrize(
    ("name", "description", "method", "text"),
    [
        ("get_book", "Details of a book.", "GET", "book details"),
        ("shipping_cost", "Calculate the cost of shipping.", "GET", "calculate the shipping cost"),
        ("merge_texts", "Merge two texts.", "GET", "merge these texts"),
        ("create_chart", "Draw a chart of sales.", "GET", "make a chart of sales"),
        ("search_articles", "Search the help articles.", "GET", 'search help articles for "cancel it, do not pay"'),
        ("search_articles", "Search the help articles.", "POST", "which help articles are there?"),
    ],
)
def test_a_tool_that_only_gives_information_is_reached_however_it_is_asked(name, description, method, text):
    cast.configure(capabilities=[tool(name, description, method=method)])
    assert route(*as_support(), Query(text)).choice.name == name


@pytest.mark.parametrize(
    ("name", "description"),
    [
        ("check_in", "Check a guest in."),
        ("find_guest", "Finds a guest and charges the card."),
        ("guest", "A guest."),
        ("get_guest", "Gets a guest. Charges the card."),
        ("convert_guest", "Convert a guest to a member."),
    ],
)
def test_a_question_reaches_no_write_that_may_change_something(name, description):
    cast.configure(capabilities=[tool(name, description, method="POST", triggers=[{"keywords": ["guest"]}])])
    assert route(*as_support(), Query("is the guest here?")).verdict == "no_fit"


def test_a_forbidden_tool_that_takes_secrets_still_keeps_the_request_out_of_the_history():
    cast.configure(capabilities=[tool("reset_login", "Reset a login.", "password", method="POST")])
    route(*as_support(), Query("status of order A1001, and do not reset the login to hunter22"))
    assert "hunter22" not in str(list(Entry.objects.filter(kind="search").values()))


def test_any_jumble_of_words_is_routed_and_a_prohibition_of_it_proposes_nothing():
    offer()
    chance = random.Random(1)
    pieces = sorted(verbs.words("refund cancel order A1001 please can you not and or if 不要 退款 吗 把 的"))
    pieces += "\"'“?,:\n"
    for size in (*range(1, 60), MAX_QUERY_LENGTH // 6):
        route(*as_support(), Query(" ".join(chance.choices(pieces, k=size))))
        words = " ".join(chance.choices(["refund", "cancel", "order", "A1001", "the", "or", "now"], k=min(size, 8)))
        assert outcome(f"do not {words}") == "no_fit", words
