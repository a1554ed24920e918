import time
from email.utils import formatdate

import pytest

from audit.models import Alert, Entry
from registry.models import Grant
from tests.support.cast import ORDER, REFUND, configure, grant, http_service, query_order, refund_order
from tests.support.http_service import CLOSE, HANG, RESET, Answer, run_http_service
from tests.support.programs import free_port

LOGIN_PAGE = Answer(body="<html>Please log in</html>", headers={"Content-Type": "text/html"})
DONE = Answer(json={"done": True})


@pytest.mark.parametrize(
    "answer",
    [
        *(Answer(status=status) for status in (500, 502, 503, 504)),
        *(RESET, CLOSE, HANG, LOGIN_PAGE),
        Answer(status=307, headers={"Location": "/refunds"}),
    ],
    ids=lambda answer: str(getattr(answer, "status", answer)),
)
def test_a_write_without_a_clear_answer_is_sent_once_and_ends_unknown(support, shop, answer):
    shop.on("POST", "/refunds", answer, DONE)

    reply = support.call("refund_order", REFUND, timeout_ms=1000)

    assert (reply.http, reply["status"], len(shop.requests)) == (200, "unknown", 1)
    assert (reply["error"]["side_effect"], reply["error"]["retryable"]) == ("unknown", False)
    assert Entry.objects.get(task_id=reply["task_id"]).status == "unknown"
    assert Alert.objects.get().task_id == reply["task_id"]


def test_a_business_refusal_is_kept_and_not_retried(support, shop):
    shop.on("*", "*", Answer(status=422, json={"faults": ["period closed"]}))

    for name, params in (("refund_order", REFUND), ("query_order", ORDER)):
        reply = support.call(name, params)
        assert reply.outcome == (200, "failed", "service_refused")
        error = reply["error"]
        assert (error["kind"], error["side_effect"], error["retryable"]) == ("business", "none", False)
        assert (error["upstream"]["status"], error["upstream"]["body"]) == (422, {"faults": ["period closed"]})
    assert len(shop.requests) == 2


def test_a_write_that_never_left_is_retried_and_then_fails_cleanly(support):
    configure(services=[http_service("gone", f"http://127.0.0.1:{free_port()}")], grants=[grant(resource="gone/*")])
    configure(capabilities=[refund_order(endpoint_config={"service": "gone", "method": "POST", "path": "/"})])

    reply = support.call("refund_order", REFUND)

    assert (reply.outcome, reply["meta"]["retry_count"]) == ((200, "failed", "service_unreachable"), 2)
    assert (reply["error"]["side_effect"], reply["error"]["retryable"]) == ("none", True)
    assert not Alert.objects.exists()


def test_a_write_refused_with_401_did_nothing(support, shop):
    shop.on("POST", "/refunds", Answer(status=401))

    reply = support.call("refund_order", REFUND)

    assert (reply.outcome, reply["error"]["side_effect"]) == ((200, "failed", "service_auth_failed"), "none")


@pytest.mark.parametrize("as_date", [False, True])
def test_a_throttled_write_is_sent_again_no_sooner_than_the_service_asks(support, shop, as_date):
    not_before, arrivals = [], []

    def throttle(_request):
        not_before.append(int(time.time()) + 2 if as_date else time.time() + 1)
        return Answer(status=429, headers={"Retry-After": formatdate(not_before[0], usegmt=True) if as_date else "1"})

    shop.on("POST", "/refunds", throttle, lambda _request: arrivals.append(time.time()) or DONE)

    reply = support.call("refund_order", REFUND)

    assert (reply["status"], reply["meta"]["retry_count"]) == ("success", 1)
    assert arrivals[0] >= not_before[0]


def test_a_retry_after_beyond_the_deadline_is_passed_to_the_caller(support, shop):
    shop.on("POST", "/refunds", Answer(status=429, headers={"Retry-After": "120"}))

    reply = support.call("refund_order", REFUND)

    assert (reply.outcome, reply["error"]["retry_after_ms"]) == ((200, "failed", "service_throttled"), 120_000)
    assert (reply["error"]["side_effect"], len(shop.requests)) == ("none", 1)


def test_a_revocation_stops_a_write_that_is_waiting_to_be_retried(support, shop):
    shop.on("POST", "/refunds", Answer(status=429, headers={"Retry-After": "3"}), DONE)
    reply = support.call("refund_order", REFUND, background=True)
    support.reaches(reply, "retrying")

    configure(delete=Grant.objects.all())

    assert (support.finished(reply).outcome, len(shop.requests)) == ((200, "denied", "not_granted"), 1)


def test_a_read_is_retried_as_often_as_its_capability_allows(support, shop):
    shop.on("GET", "/orders/*", Answer(status=503), RESET, DONE, Answer(status=503))
    assert support.call("query_order", ORDER)["meta"]["retry_count"] == 2

    configure(capabilities=[query_order(retries=0)])
    assert support.call("query_order", ORDER).outcome == (200, "failed", "service_fault")
    assert len(shop.requests) == 4


def test_an_idempotent_write_is_resent_with_one_key(support, shop):
    configure(capabilities=[refund_order(idempotent=True)])
    shop.on("POST", "/refunds", Answer(status=502), RESET, DONE)

    reply = support.call("refund_order", REFUND)

    assert reply["status"] == "success"
    assert [request.headers["Idempotency-Key"] for request in shop.requests] == [f'"{reply["task_id"]}"'] * 3


@pytest.mark.parametrize("later", ["unreachable", 422, 401])
def test_a_later_clean_failure_does_not_clear_a_write_that_was_possibly_sent(support, shop, later):
    configure(capabilities=[refund_order(idempotent=True)])
    first = (lambda _request: shop.stop() or RESET) if later == "unreachable" else Answer(status=502)
    shop.on("POST", "/refunds", first, Answer(status=later))

    reply = support.call("refund_order", REFUND)

    assert (reply["status"], reply["error"]["side_effect"]) == ("unknown", "unknown")
    assert reply["meta"]["retry_count"] > 0


@pytest.fixture
def backup(shop):
    """A second route for both capabilities."""
    with run_http_service() as service:
        capabilities = [query_order(), refund_order(), refund_order(name="repeatable_refund", idempotent=True)]
        for capability in capabilities:
            first = capability["endpoint_config"]
            capability["endpoint_config"] = [first, first | {"service": "backup"}]
        configure(
            services=[http_service("backup", service.url)],
            capabilities=capabilities,
            grants=[grant(resource="backup/*")],
        )
        yield service


def test_a_read_moves_to_the_next_route_without_the_first_ones_credential(support, shop, backup):
    shop.on("GET", "*", Answer(status=500))

    reply = support.call("query_order", ORDER)

    assert (reply["status"], reply["meta"]["service"]) == ("success", "backup")
    assert "X-API-Key" not in backup.requests[0].headers


def test_a_write_moves_to_the_next_route_only_if_it_never_left(support, shop, backup):
    shop.on("POST", "*", Answer(status=502))
    assert support.call("refund_order", REFUND)["status"] == "unknown"
    assert support.call("repeatable_refund", REFUND)["status"] == "unknown"
    assert backup.requests == []

    shop.stop()
    time.sleep(0.1)
    reply = support.call("refund_order", REFUND | {"amount": 1})
    assert (reply["status"], reply["meta"]["service"], len(backup.requests)) == ("success", "backup", 1)


def test_a_route_without_a_grant_is_never_taken(support, shop, backup):
    configure(delete=Grant.objects.filter(resource="backup/*"))
    shop.on("GET", "*", Answer(status=500))

    assert support.call("query_order", ORDER)["status"] == "failed"
    assert backup.requests == []


@pytest.mark.parametrize("answer", [HANG, Answer(body="x" * 9999, drip=0.05), Answer(json={}, drip_head=5)])
def test_one_deadline_ends_a_call_however_the_service_stalls(support, shop, answer):
    configure(capabilities=[query_order(timeout_ms=300)])
    shop.on("GET", "/orders/*", answer)

    reply = support.call("query_order", ORDER, timeout_ms=600_000)

    assert reply.outcome == (200, "failed", "timeout")
