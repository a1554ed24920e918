"""Searching and routing through a real server that has no model."""

from decimal import Decimal

import pytest

from audit.history import followers
from audit.models import Entry
from reach_base import exact_json, exact_yaml
from reach_base.problems import InvalidInput
from registry.access.keys import create_key
from routing.search.formats import FORMATS
from tests.support import cast
from tests.support.api import Api
from tests.support.finding import catalogue, tool
from tests.support.http_service import Answer
from tests.support.providers import input_schemas
from tests.support.samples import assert_like, run_sample, samples


@pytest.fixture(autouse=True)
def _tools(shop):
    cast.configure(capabilities=catalogue())
    shop.on("*", "*", Answer(json={"ok": True}))


def search(api, text, **more):
    return [each["name"] for each in api.get("/v1/tools", q=text, **more)["tools"]]


def route(api, text, **more):
    return api.post("/v1/route", {"query": text, **more})


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("tracking my parcels", "track_parcel"),
        ("ＷＥＡＴＨＥＲ in Oslo", "get_forecast"),
        ("这个商品还有多少库存", "stock_zh"),
        ("我还剩几天年假", "leave_zh"),
        ("convertCurrency", "convert_currency"),
        ("list_invoices", "list_invoices"),
    ],
)
def test_a_request_finds_its_tool_first(support, text, name):
    assert search(support, text)[0] == name


def test_a_search_returns_at_most_twelve_and_a_list_all(support):
    cast.configure(capabilities=[tool(f"report_{number}", "A sales report.") for number in range(20)])
    assert [len(search(support, "sales report", **limit)) for limit in ({}, {"limit": 50}, {"limit": 3})] == [12, 12, 3]
    assert len(search(support, " ")) == len(support.tool_names()) == 28
    assert search(support, "xylophone") == search(support, "?!") == []


def test_tags_narrow_lists_and_searches(support):
    assert search(support, "", tag="finance") == ["convert_currency", "list_invoices"]
    assert search(support, "parcel invoices", tag="logistics") == ["track_parcel"]
    both = ["finance", "logistics"]
    assert len(search(support, "", tag=both)) == len(search(support, "", tag=",".join(both))) == 3
    assert route(support, "track parcel", tags=["finance"])["verdict"] == "no_fit"


def test_a_changed_tool_is_found_by_its_new_words_at_once(support):
    assert search(support, "umbrella") == []
    cast.configure(capabilities=[tool("get_forecast", "Sun or rain.", examples=["Do I need an umbrella?"])])
    assert (search(support, "umbrella"), search(support, "weather")) == (["get_forecast"], [])


@pytest.mark.parametrize("why", ["not granted", "denied", "other user", "token", "draft", "shadow", "disabled"])
def test_a_tool_that_the_caller_may_not_use_never_appears(support, shop, gateway, why):
    secret = tool("fetch_salaries", "Salaries of the staff.", triggers=[{"keywords": ["salaries"]}], tags=["finance"])
    cast.configure(capabilities=[secret])
    assert search(support, "salaries of the staff") == ["fetch_salaries"]
    if why == "not granted":
        secret["endpoint_config"]["service"] = "payroll"
        cast.configure(services=[cast.http_service("payroll", shop.url)], capabilities=[secret])
    elif why == "denied":
        cast.configure(grants=[cast.grant(resource="shop/fetch_salaries", effect="deny")])
    elif why == "other user":
        cast.configure(grants=[cast.grant("user:boss", resource="shop/fetch_salaries")])
        assert search(support, "salaries", user_id="boss") == ["fetch_salaries"]
        support = Api(gateway.url, support.post("/v1/tokens", {"user_id": "clerk"})["token"])
    elif why == "token":
        support = Api(gateway.url, support.post("/v1/tokens", {"capabilities": ["list_invoices"]})["token"])
    else:
        cast.configure(capabilities=[secret | {"state": why}])

    replies = [support.call("fetch_salarie"), support.get("/v1/tools", tag="finance")]
    replies += [support.get("/v1/tools", format=name) for name in FORMATS]
    for text in ("salaries of the staff", "fetch_salaries"):
        replies += [support.get("/v1/tools", q=text), route(support, text), support.post("/v1/ask", {"query": text})]
    assert [reply.text for reply in replies if "fetch_salaries" in reply.text] == []
    assert shop.requests == []


def test_routing_chooses_hesitates_or_says_that_nothing_fits(support):
    cast.configure(capabilities=[tool(f"{side}_holidays", "Public holidays of a year.") for side in ("north", "south")])
    chosen, unsure, none = (route(support, text) for text in ("weather forecast", "public holidays", "sing a song"))
    assert (chosen["verdict"], chosen["choice"], chosen["strategy"]) == ("chosen", "get_forecast", "lexical")
    assert (unsure["verdict"], unsure["choice"], len(unsure["candidates"])) == ("unsure", None, 2)
    assert (none["verdict"], none["choice"], none["candidates"]) == ("no_fit", None, [])
    assert chosen["confidence"] > unsure["confidence"] > none["confidence"] == 0


@pytest.mark.parametrize(
    ("text", "matches"),
    [
        ("Weather forecast for my WISMO  case", True),
        ("weather forecast wismo cases", False),
        ("weather forecast wismo", False),
        ("weather forecast 快递到哪了", True),
        ("weather forecast for trk0042", True),
    ],
)
def test_an_owners_trigger_comes_before_ranking(support, text, matches):
    triggers = [{"keywords": ["wismo", "case"]}, {"keywords": ["快递"]}, {"pattern": r"TRK\d+"}]
    cast.configure(capabilities=[catalogue()[0] | {"triggers": triggers}])
    routed = route(support, text)
    assert (routed["strategy"] == "rule") == (routed["choice"] == "track_parcel") == matches
    assert search(support, text)[0] == ("track_parcel" if matches else "get_forecast")


def test_a_trigger_that_backtracks_without_end_is_passed_over(support):
    cast.configure(capabilities=[tool("slow", "Slow.", triggers=[{"pattern": r"^(a|aa)+\1$"}])])
    assert route(support, "a" * 3000 + "! weather forecast")["candidates"][0]["name"] == "get_forecast"


@pytest.mark.parametrize(
    ("trigger", "message"),
    [
        ({"pattern": "("}, "not a valid regular expression"),
        ({"pattern": ".*"}, "would match every request"),
        ({"pattern": "in (?P<citi>.+)"}, "its group 'citi' is not a parameter.*city"),
        ({}, "triggers"),
    ],
)
def test_a_bad_trigger_is_refused_on_saving(trigger, message):
    with pytest.raises(InvalidInput, match=message):
        cast.configure(capabilities=[tool("get_forecast", "Weather.", "city", triggers=[trigger])])


@pytest.mark.parametrize("format_", [name for name in FORMATS if name != "prompt"])
def test_awkward_names_and_a_root_choice_are_exported_validly_and_still_enforced(support, shop, format_):
    number = {"type": "integer"}
    schema = {
        "type": "object",
        "properties": {"$skip": number, "skip": number},
        "oneOf": [
            {"properties": {"filter[id]": number}, "required": ["filter[id]"]},
            {"properties": {"name": {"type": "string"}}, "required": ["name"]},
        ],
    }
    rule = {"name": "near", "capability": "find", "when": "'$skip' in params && params['$skip'] > 9", "effect": "deny"}
    cast.configure(capabilities=[tool("find", "Find things.", input_schema=schema)], rules=[rule])
    shown = input_schemas(format_, support.get("/v1/tools", format=format_)["tools"])["find"]
    if format_ != "mcp":
        assert list(shown["properties"]) == ["_skip", "skip", "filter_id", "name"]
        assert shown["description"] == "Give exactly one of these sets: (filter_id) or (name)."

    assert support.call("find", {"_skip": 1, "skip": 2, "filter_id": 3})["status"] == "success"
    assert support.call("find", {"filter_id": 3, "name": "both"}).http == 422
    assert support.call("find", {"_skip": 10, "name": "far"}).http == 403
    assert [request.query for request in shop.requests] == [{"$skip": ["1"], "skip": ["2"], "filter[id]": ["3"]}]


def test_bad_requests_are_refused_with_their_cause(support):
    refused = [
        *(support.get("/v1/tools", **query) for query in ({"q": "x" * 4001}, {"format": "xml"}, {"limit": 0})),
        *(support.post("/v1/route", body) for body in ({}, [], {"query": " "}, {"query": "x", "params": {}})),
        *(support.post("/v1/ask", {"query": "x"} | more) for more in ({"capability": "x"}, {"async": True})),
        support.post("/v1/ask", {"query": "x", "tags": "finance"}),
    ]
    assert {reply.outcome for reply in refused} == {(400, "failed", "malformed_request")}
    assert not Entry.objects.filter(kind="search").exists()


def test_searches_have_the_agents_rate_limit_without_using_up_its_calls(support):
    cast.configure(agents=[{"name": "support", "rate_limit": {"capacity": 1, "refill_per_sec": Decimal("0.001")}}])
    assert [route(support, "weather").http for _ in range(2)] == [200, 429]
    assert support.call("list_invoices")["status"] == "success"


def test_a_search_is_recorded_redacted_and_counted(support, gateway):
    pin = {"pin": {"type": "string", "x-sensitive": True}}
    cast.configure(capabilities=[tool("unlock_card", "Unlock a card with its PIN.", properties=pin)])
    assert support.get("/v1/tools", q="invoices of ann@example.com", trace_id="t-1", user_id="u-1")["trace_id"] == "t-1"
    route(support, "unlock my card, it is 4821")
    route(support, "sing a song")
    first, second, third = Entry.objects.filter(kind="search").order_by("pk")
    assert (first.trace_id, first.user, first.detail["candidates"]) == ("t-1", "u-1", ["list_invoices"])
    assert "ann@example.com" not in first.summary["query"] and "invoices" in first.summary["query"]
    assert (second.summary, third.status) == ({"query": "[redacted]"}, "no_fit")

    followers.catch_up()
    metrics = Api(gateway.url, create_key(cast.HOST, cast.person("ann", "admin"))).http.get("/metrics").text
    assert 'reach_searches_total{strategy="lexical",verdict="no_fit",via="route"} 1.0' in metrics
    assert 'reach_search_duration_seconds_count{via="route"} 2.0' in metrics
    assert f'reach_context_tokens_total{{list="shown"}} {first.detail["shown_tokens"]}.0' in metrics
    assert 0 < first.detail["shown_tokens"] < first.detail["whole_list_tokens"]
    assert support.get("/readyz")["search"] == "lexical"


def test_a_secret_in_a_request_is_not_recorded(support):
    cast.configure(capabilities=[tool("change_login", "Change a login.", "new_password")])
    kept = {
        "change login to hunter2": "[redacted]",
        "sing, my API key is hunter2 ok": "sing, my API key is [redacted]",
        "唱歌，我的密码是hunter2": "唱歌，我的密码是[redacted]",
        "I forgot my PIN, so the weather is: bad": "I forgot my PIN, so the weather is: bad",
    }
    for text in kept:
        route(support, text)
    assert [entry.summary["query"] for entry in Entry.objects.filter(kind="search").order_by("pk")] == [*kept.values()]


def test_the_manuals_samples_work(support, gateway):
    listing, manifest, asking, answer = samples("finding.md", "sh", "yaml", "sh", "json")
    cast.configure(**exact_yaml.load_all(manifest.encode())[0])
    listed, asked = (
        exact_json.loads(run_sample("sh", "-c", sample.replace("http://127.0.0.1:8900", gateway.url), KEY=support.key))
        for sample in (listing, asking)
    )
    assert listed["tools"][0]["function"]["name"] == "query_order"
    assert_like(exact_json.loads(answer), asked)
