"""What steps are sent. Neither store nor broker bears on it."""

from decimal import Decimal

import pytest
from reach_client.outcome import Outcome

from routing.api.mcp.results import call_result
from tests.support import cast
from tests.support.flows import bodies, define, sent, statuses, step, stock_shop, tool, undo, workflow
from tests.support.http_service import Answer

DOWN = Answer(status=400, json={"error": "no"})


@pytest.fixture
def shop(shop):
    stock_shop(shop)
    return shop


def test_references_keep_their_types_and_data_is_never_a_template(support, shop):
    order = {"total": Decimal("12345678901234567.10"), "items": [{"id": 9007199254740995}], "note": "${input.name}"}
    shop.on("GET", "/look", Answer(json=order))
    params = {
        "total": "${order.total}",
        "first": ["${order.items[0]}"],
        "text": "$${kept} ${order.total} for ${input.name}: ${order['note']}",
        "left_out": "${input.comment}",
    }
    define(step("pay", params=params), step("order", "look"), result={"paid": "${pay.total}"})

    reply = support.call("flow", {"name": "${order.total}"})

    assert reply.outcome == (200, "success", None)
    text = "${kept} 12345678901234567.10 for ${order.total}: ${input.name}"
    assert bodies(shop, "pay") == [{"total": order["total"], "first": order["items"], "text": text}]
    assert reply["result"] == {"paid": order["total"]}
    assert statuses(reply) == {"pay": "success", "order": "success"}
    assert "9007199254740995" not in reply.text


def test_a_false_condition_skips_the_step_and_those_fed_by_it(support, shop):
    define(
        step("pay", when="input.amount > 100"),
        step("ship", params={"payment": "${pay}"}),
        step("reserve", when="pay == null"),
        result={"payment": "${pay.id}"},
    )

    reply = support.call("flow", {"amount": 100})

    assert (reply["result"], reply["meta"]["degraded"], sent(shop)) == ({"payment": None}, False, ["reserve"])
    assert statuses(reply) == {"pay": "skipped", "ship": "skipped", "reserve": "success"}
    assert support.call("flow").outcome == (200, "failed", "condition_error")


def test_an_alternative_stands_in_and_an_optional_step_may_fail(support, shop):
    shop.on("*", "/p[ae]*", DOWN)
    define(step("pay", on_error=undo("reserve", by="post")), step("peek", optional=True), result=["${pay}", "${peek}"])

    reply = support.call("flow")

    assert (reply["result"], reply["meta"]["degraded"]) == ([{"by": "post"}, None], True)
    assert statuses(reply) == {"pay": "success", "peek": "failed"}
    assert reply["meta"]["steps"][0]["on_error"] == "reserve"
    define(step("peek", optional=True), step("ship", params={"to": "${peek.address}"}))
    assert support.call("flow").outcome == (200, "failed", "missing_value") and "ship" not in sent(shop)


def test_steps_see_whole_results_and_the_caller_gets_pages(support, shop):
    rows = [{"n": n, "text": "x" * 100} for n in range(1000)]
    shop.on("GET", "/look", Answer(json=rows))
    define(step("look"), step("pay", params={"last": "${look[999].n}"}), result="${look}")

    reply = support.call("flow")

    assert bodies(shop, "pay") == [{"last": 999}]
    assert reply["meta"]["truncated"] and not reply["meta"]["degraded"]
    page = support.http.get(reply["meta"]["next"]).json()
    assert page["result"][0] == rows[len(reply["result"])]


def test_a_masked_field_is_never_sent_or_tested_but_may_be_shown(support, shop):
    shop.on("GET", "/look", Answer(json={"name": "Ada", "phone": "555", "note": "mail ada@example.com"}))
    cast.configure(capabilities=[tool("look", "GET", mask=["phone", {"preset": "emails"}])])
    for use in (
        {"params": {"to": "${look.phone}"}},
        {"params": {"to": "see ${look.note}"}},
        {"params": {"who": "${look}"}},
        {"params": {"to": "${item.phone}"}, "for_each": ["${look}"]},
        {"when": "look.phone != '555'"},
        {"compensate": undo(to="${look.phone}")},
    ):
        define(step("look"), step("pay") | use)
        reply = support.call("flow")
        assert (reply.outcome, reply["error"]["step"]) == ((200, "failed", "masked_field"), "pay"), use
    assert "pay" not in sent(shop)

    define(
        step("look"), step("pay", params={"to": "${look.name}"}, when="look.name == 'Ada'"), result={"who": "${look}"}
    )
    reply = support.call("flow")
    assert (reply["result"]["who"]["phone"], reply["meta"]["masked"]) == ("[redacted]", ["who"])
    assert bodies(shop, "pay") == [{"to": "Ada"}]


def test_a_degraded_result_feeds_reads_but_no_write_however_indirectly(support, shop):
    shop.on("GET", "/look", Answer(status=500))
    stand_in = tool("look", "GET", retries=0, fallback={"value": {"price": 0}})
    reads = [step("look"), step("peek", params={"price": "${look.price}"})]
    define(*reads, tools=[stand_in])
    reply = support.call("flow")
    assert (reply["status"], reply["meta"]["degraded"]) == ("success", True)

    for use in ({"params": {"a": "${look.price}"}}, {"params": {"a": "${peek.ok}"}}, {"when": "look.price < 5"}):
        define(*reads, step("pay") | use)
        assert support.call("flow").outcome == (200, "failed", "degraded_input")
    assert "pay" not in sent(shop)


def test_a_run_says_which_step_read_only_a_part_of_a_list(support, shop):
    shop.on("GET", "/look", Answer(json=[{"id": 1}], headers={"X-Total-Count": "121"}))
    define(step("look"), step("pay", params={"id": "${look[0].id}"}), result="${look}")
    cast.configure(workflows=[workflow(step("inner", "flow"), step("peek"), name="outer")])

    for name, partial in (("flow", "look"), ("outer", "inner")):
        reply = support.call(name, allow_duplicate=True)
        assert (reply["status"], reply["meta"]["more"]) == ("success", {"total": None, "next": None})
        assert [line["id"] for line in reply["meta"]["steps"] if line.get("more")] == [partial]
        for told in (call_result(reply)["structuredContent"]["hint"], Outcome(reply).for_model()):
            assert "only a part of a list" in told and "again" not in told

    shop.on("GET", "/look", Answer(json=[{"id": 2}]))
    assert "more" not in support.call("flow")["meta"]


@pytest.mark.parametrize("amount", [{"type": "number"}, {"type": "number", "default": 100}])
def test_a_null_from_an_earlier_step_is_not_left_out_as_a_models_is(support, shop, amount):
    shop.on("GET", "/look", Answer(json={"amount": None}))
    cast.configure(capabilities=[tool("pay", input_schema={"type": "object", "properties": {"amount": amount}})])
    define(step("look"), step("pay", params={"amount": "${look.amount}"}))

    reply = support.call("flow")

    assert (reply["status"], sent(shop)) == ("failed", ["look"])
    assert "amount" in reply.text
    assert support.call("pay", {"amount": None})["status"] == "success"


def test_a_degraded_result_feeds_no_compensation(support, shop):
    shop.on("GET", "/look", Answer(status=500))
    shop.on("POST", "/ship", DOWN)
    stand_in = tool("look", "GET", retries=0, fallback={"value": {"hold": "none"}})
    define(step("look", compensate=undo(what="${look.hold}")), step("ship", needs=["look"]), tools=[stand_in])

    assert (statuses(support.call("flow"))["look"], sent(shop)) == ("compensation_failed", ["look", "ship"])
