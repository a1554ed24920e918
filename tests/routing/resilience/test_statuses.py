"""HTTP statuses that do not mean what their class suggests: 303, and the 4xx that are no refusal."""

import time

import pytest

from tests.support.cast import ORDER, REFUND, configure, refund_order
from tests.support.gate_calls import calling
from tests.support.http_service import RESET, Answer, run_http_service

DONE = Answer(json={"id": "R7"})
SEE_OTHER = Answer(status=303, headers={"Location": "/refunds/R7"})
HTML = {"Content-Type": "text/html"}


def methods(service):
    return [request.method for request in service.requests]


def test_a_retry_that_meets_its_own_original_is_repeated_unchanged_until_that_is_done(support, shop):
    configure(capabilities=[refund_order(idempotent=True, retries=1)])
    done_at = []

    def lose_the_reply(_request):
        done_at.append(time.monotonic() + 1.5)
        return RESET

    shop.on("POST", "*", lose_the_reply, lambda _: DONE if time.monotonic() > done_at[0] else Answer(status=409))

    assert support.call("refund_order", REFUND)["result"] == DONE.json
    assert len({(request.headers["Idempotency-Key"], request.body) for request in shop.requests}) == 1


def test_a_first_attempt_that_is_told_its_key_is_in_use_has_not_done_nothing(support, shop):
    """A proxy may have sent it twice."""
    configure(capabilities=[refund_order(idempotent=True, retries=0)])
    in_use = Answer(status=409, json={"title": "A request is outstanding for this Idempotency-Key"})
    shop.on("POST", "*", in_use, DONE, in_use)

    assert support.call("refund_order", REFUND)["result"] == DONE.json
    reply = support.call("refund_order", REFUND | {"amount": 1}, timeout_ms=1500)
    assert (reply["status"], reply["error"]["side_effect"]) == ("unknown", "unknown")


@pytest.mark.parametrize("idempotent", [True, False])
def test_an_ordinary_conflict_on_a_first_attempt_is_a_refusal(support, shop, idempotent):
    configure(capabilities=[refund_order(idempotent=idempotent)])
    shop.on("POST", "*", Answer(status=409, json={"error": "The order is closed."}))

    reply = support.call("refund_order", REFUND)

    assert (reply["status"], reply["error"]["side_effect"], len(shop.requests)) == ("failed", "none", 1)


@pytest.mark.parametrize(
    "answer",
    [
        *(Answer(status=status) for status in (406, 424, 499)),
        Answer(status=400, json={"error": {"message": "The request to the bank timed out."}}),
    ],
)
def test_a_4xx_that_may_come_after_the_work_leaves_a_write_unknown(support, shop, answer):
    shop.on("POST", "*", answer, DONE)

    assert (support.call("refund_order", REFUND)["status"], len(shop.requests)) == ("unknown", 1)


@pytest.mark.parametrize(
    "answer",
    [
        Answer(status=403, headers={"Retry-After": "1"}),
        Answer(status=403, headers={"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "1"}),
    ],
)
def test_a_403_that_asks_for_patience_is_sent_again(support, shop, answer):
    shop.on("POST", "*", answer, DONE)

    assert (support.call("refund_order", REFUND)["result"], len(shop.requests)) == (DONE.json, 2)


def test_a_used_up_allowance_tells_the_caller_when_it_returns(support, shop):
    allowance = {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": str(int(time.time()) + 900)}
    secondary = Answer(status=403, json={"message": "You have exceeded a secondary rate limit."})
    forbidden = Answer(status=403, headers=allowance | {"X-RateLimit-Remaining": "12"})
    shop.on("GET", "*", Answer(status=403, headers=allowance), secondary, forbidden)

    first, second, third = (support.call("query_order", ORDER)["error"] for _ in range(3))

    assert (first["code"], first["retryable"]) == ("service_throttled", True)
    assert 800_000 < first["retry_after_ms"] <= 900_000
    assert (second["code"], second["retry_after_ms"]) == ("service_throttled", 60_000)
    assert (third["code"], "retry_after_ms" in third) == ("service_refused", False)


def test_the_reply_to_a_write_answered_303_is_read_from_its_location(support, shop):
    route = refund_order()["endpoint_config"] | {"headers": {"X-HTTP-Method-Override": "PATCH"}}
    configure(capabilities=[refund_order(idempotent=True, endpoint_config=route)])
    shop.on("POST", "*", SEE_OTHER)
    shop.on("GET", "/refunds/R7", DONE)

    assert support.call("refund_order", REFUND)["result"] == DONE.json
    _, read = shop.requests
    assert (read.body, read.headers["Idempotency-Key"], read.headers["X-HTTP-Method-Override"]) == (b"", None, None)
    assert read.headers["X-API-Key"]


def test_a_refusal_at_the_location_is_the_writes_refusal(support, shop):
    shop.on("POST", "*", SEE_OTHER)
    shop.on("GET", "*", Answer(json={"ok": False, "error": "insufficient_funds"}))

    assert support.call("refund_order", REFUND).outcome == (200, "failed", "service_refused")


@pytest.mark.parametrize(
    "answer",
    [
        *(Answer(status=status) for status in (401, 404, 429)),
        *(Answer(json={"ok": False, "error": error}) for error in ("ratelimited", "not_found", "not_authed")),
        Answer(body="<html>Please log in</html>", headers=HTML),
    ],
)
def test_a_location_that_cannot_be_read_does_not_undo_or_repeat_the_write(support, shop, answer):
    shop.on("POST", "*", SEE_OTHER)
    shop.on("GET", "*", answer)

    assert (support.call("refund_order", REFUND)["status"], methods(shop)) == ("unknown", ["POST", "GET"])


@pytest.mark.parametrize(
    ("location", "page"),
    [
        ("/accounts/login/?next=/refunds", Answer(json={"message": "Who are you?"})),
        ("/welcome", Answer(body="<form><input name=p type='password'></form>", headers=HTML)),
        ("/refunds/R7", Answer(status=302, headers={"Location": "/users/sign_in"})),
    ],
)
def test_a_login_page_at_the_location_is_no_success_even_where_pages_are_expected(support, shop, location, page):
    configure(capabilities=[refund_order(endpoint_config=refund_order()["endpoint_config"] | {"reply": "text"})])
    shop.on("POST", "*", Answer(status=303, headers={"Location": location}))
    shop.on("GET", location.partition("?")[0], page)

    reply = support.call("refund_order", REFUND)

    assert (reply["status"], "login page" in reply["error"]["message"]) == ("unknown", True)


def test_a_303_to_another_origin_reaches_nothing(support, shop):
    with run_http_service() as other:
        shop.on("POST", "*", Answer(status=303, headers={"Location": f"{other.url}/R7"}))

        assert support.call("refund_order", REFUND).outcome == (200, "unknown", "redirect_not_followed")
        assert other.requests == []


@pytest.mark.parametrize(
    ("answer", "status"), [({"data": {"pay": 7}}, "success"), ({"errors": [{"message": "No query"}]}, "unknown")]
)
def test_another_protocol_follows_a_303_alike(store, answer, status):
    tool = {"name": "pay", "endpoint_config": {"service": "till", "query": "mutation { pay }"}}
    with run_http_service() as service:
        service.on("POST", "*", SEE_OTHER)
        service.on("GET", "*", Answer(json=answer))
        services = [{"name": "till", "adapter": "graphql", "config": {"base_url": service.url}}]
        with calling({"services": services, "capabilities": [tool]}) as call:
            assert (call("pay")["status"], methods(service)) == (status, ["POST", "GET"])
