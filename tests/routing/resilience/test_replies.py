"""Services that report errors inside a 200, and services that answer with a job."""

import pytest
from django.utils import timezone

from reach_base.problems import InvalidInput
from routing.calls.models import Call
from tests.support.cast import ORDER, REFUND, SHOP_SECRET, configure, query_order, refund_order, shop_key
from tests.support.http_service import Answer
from tests.support.programs import wait_until

TESTS = {"success_when": "result.code == 0", "fault_when": "result.code >= 500"}
JOB = {
    "poll": {"path": "/jobs/{id}"},
    "params": {"id": "job.id"},
    "done_when": "result.state == 'done'",
    "failed_when": "result.state == 'failed'",
    "interval_sec": 1,
}
STARTED, WORKING = Answer(status=202, json={"job": {"id": "J/7"}}), Answer(json={"state": "working"})
DONE = Answer(json={"state": "done", "paid": 25})


def with_options(capability, **options):
    configure(capabilities=[capability | {"endpoint_config": capability["endpoint_config"] | options}])


@pytest.mark.parametrize(
    ("body", "status", "code"),
    [
        ({"code": 0}, "success", None),
        ({"code": 40, "msg": "period closed"}, "failed", "service_refused"),
        ({"code": 500}, "unknown", "service_fault"),
        ({"other": 1}, "unknown", "unexpected_reply"),
    ],
)
def test_a_success_test_reads_the_body(support, shop, body, status, code):
    with_options(refund_order(), **TESTS)
    shop.on("POST", "*", Answer(json=body))

    reply = support.call("refund_order", REFUND)

    assert (reply.outcome, len(shop.requests)) == ((200, status, code), 1)
    assert (reply["result"] or reply["error"]["upstream"]["body"]) == body


def test_a_fault_inside_a_200_is_retried_for_a_read(support, shop):
    with_options(query_order(), **TESTS)
    shop.on("GET", "*", Answer(json={"code": 503}), Answer(json={"code": 0}))

    assert support.call("query_order", ORDER)["result"] == {"code": 0}


def test_a_job_is_started_once_and_polled_until_done_through_failures(support, shop):
    with_options(refund_order(), job=JOB)
    shop.on("POST", "*", STARTED)
    shop.on("GET", "*", WORKING, Answer(status=503), DONE)

    reply = support.call("refund_order", REFUND, background=True)

    wait_until(Call.objects.filter(status="queued", waits_for="job").exists)
    assert (support.task(reply)["status"], support.cancel(reply).http) == ("running", 409)
    assert support.finished(reply)["result"] == DONE.json
    assert [request.target for request in shop.requests] == ["/refunds", *["/jobs/J%2F7"] * 3]


def test_a_waiting_caller_gets_a_quick_jobs_result(support, shop):
    with_options(query_order(), job=JOB)
    shop.on("GET", "*", STARTED, DONE)

    assert support.call("query_order", ORDER)["result"] == DONE.json


def test_a_crash_while_polling_does_not_start_the_job_again(support, shop, held):
    with_options(refund_order(), job=JOB)
    shop.on("POST", "*", STARTED)
    shop.on("GET", "*", held, DONE)
    reply = support.call("refund_order", REFUND, background=True)
    held.wait_for()

    wait_until(lambda: not Call.objects.filter(finished_at=None).update(due_at=timezone.now()))

    assert support.task(reply)["status"] == "success"
    assert [request.method for request in shop.requests].count("POST") == 1
    held.release()


@pytest.mark.parametrize(
    ("started", "polled", "code"),
    [
        (Answer(json={}), DONE, "unexpected_reply"),
        (STARTED, Answer(json={"state": "failed"}), "job_failed"),
        (STARTED, Answer(status=404), "service_refused"),
        (STARTED, WORKING, "job_timeout"),
    ],
)
def test_a_write_whose_job_does_not_end_well_is_unknown(support, shop, started, polled, code):
    with_options(refund_order(), job=JOB | {"timeout_sec": 3 if polled is WORKING else 60})
    shop.on("POST", "*", started)
    shop.on("GET", "*", polled)

    assert support.finished(support.call("refund_order", REFUND)).outcome == (200, "unknown", code)
    assert [request.method for request in shop.requests].count("POST") == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"success_when": "body.ok"}, "success_when: uses 'body'"),
        ({"job": JOB | {"poll": {"path": "/jobs/{other}"}}}, "job.poll.path"),
        ({"job": JOB | {"poll": {"method": "DELETE", "path": "/jobs/{id}"}}}, "job.poll: is repeated"),
    ],
)
def test_options_are_checked_when_saved(shop, options, message):
    with pytest.raises(InvalidInput, match=message):
        with_options(query_order(), **options)


AT_LOCATION = {"done_when": "result.state == 'done'", "interval_sec": 1}


def test_a_job_is_polled_at_its_location_with_the_credential(support, shop):
    configure(credentials=[shop_key(config={"location": "query", "name": "key"})])
    with_options(refund_order(), job=AT_LOCATION, headers={"X-Version": 2})
    shop.on("POST", "*", Answer(status=202, headers={"Location": "jobs/7?v=1&key=echo"}))
    shop.on("GET", "*", Answer(status=202), Answer(json={"state": "done"}, headers={"Location": "/refunds/9"}))

    reply = support.finished(support.call("refund_order", REFUND))

    assert (reply["result"], reply["meta"]["headers"]) == ({"state": "done"}, {"location": "/refunds/9"})
    asked = [(each.method, each.path, each.query, each.headers["X-Version"], each.body) for each in shop.requests[1:]]
    assert asked == [("GET", "/jobs/7", {"v": ["1"], "key": [SHOP_SECRET]}, "2", b"")] * 2


@pytest.mark.parametrize(
    ("first", "status"),
    [
        (Answer(json={"state": "done"}), "success"),
        (Answer(status=202), "unknown"),
        (Answer(status=202, headers={"Location": "http://127.0.0.1:9/jobs/7"}), "unknown"),
    ],
)
def test_a_job_with_no_location_at_the_service_is_not_polled(support, shop, first, status):
    with_options(refund_order(), job=AT_LOCATION)
    shop.on("POST", "*", first)

    assert (support.call("refund_order", REFUND)["status"], len(shop.requests)) == (status, 1)


def test_a_write_by_get_is_not_made_again_by_polling_its_own_location(support, shop):
    with_options(refund_order(action="write"), job=AT_LOCATION, method="GET")
    shop.on("GET", "*", lambda request: Answer(status=202, headers={"Content-Location": request.target}))

    assert (support.call("refund_order", REFUND)["status"], len(shop.requests)) == ("unknown", 1)


def test_a_job_needs_both_its_poll_and_its_params_or_neither(shop):
    with pytest.raises(InvalidInput, match=r"job\.poll: is required"):
        with_options(refund_order(), job=AT_LOCATION | {"params": {"id": "id"}})
