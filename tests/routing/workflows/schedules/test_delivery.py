import itertools
from contextlib import suppress
from decimal import Decimal

import pytest
from django.db import OperationalError, connection
from django.utils import timezone
from standardwebhooks import Webhook

from audit.alerts import delivery, outbox
from audit.models import Alert, Delivery
from reach_base import exact_json, exact_yaml
from registry import callbacks
from registry.models import Grant
from routing.calls.models import Call
from routing.workflows.schedules import runs
from routing.workflows.schedules.runs import tick
from tests.support.cast import HOST, configure, query_order
from tests.support.http_service import Answer
from tests.support.programs import wait_until
from tests.support.receivers import SECRET, channel, run_vendors
from tests.support.samples import assert_like, samples
from tests.support.schedules import delivered_of, ended, entry, run_once, schedule, take_tick, work_on
from tests.support.sockets import open_socket

pytestmark = pytest.mark.usefixtures("gateway", "shop")


@pytest.fixture
def receivers(shop):
    with run_vendors() as vendors:
        vendors.callback = f"{vendors.url}/webhook/app"
        agent = {"name": "support", "callback_urls": [vendors.callback], "callback_secret": SECRET}
        configure(agents=[agent], channels=[channel(vendors, "slack", name="ops")])
        yield vendors


def arrived(receivers, count):
    """Callbacks first. It takes the courier's part, so as not to wait for its next look."""

    def all_sent():
        for name in set(outbox.waiting().values_list("channel", flat=True)):
            delivery.send_next(name, callbacks.directory)
        return len(receivers.requests) >= count

    wait_until(all_sent, what="the messages")
    return sorted(receivers.requests, key=lambda request: request.path, reverse=True)


def test_the_manual(shop, receivers, support, gateway):
    first, second, posted, exchange = samples("schedules.md", "yaml", "yaml", "json", "jsonl")
    shop.on("GET", "*", Answer(json={"status": "late"}))
    for text in (first, second.replace("https://app.example.com/reach", receivers.callback)):
        [manifest] = exact_yaml.load_all(text.encode())
        row = schedule(**{"cron": None} | manifest["schedules"][0])
        run = ended(runs.run_now(HOST, row))
        assert run.status == "success"
    shown = exact_json.loads(posted)
    shown["data"]["run"] = run.pk
    assert_like(shown, arrived(receivers, 2)[0].json())
    with open_socket(gateway.url, support.key) as socket:
        for line in exchange.splitlines():
            if line.startswith(">"):
                socket.wire.send(line[2:])
            else:
                assert_like(exact_json.loads(line[2:]), socket.next("a"))


def test_an_agent_without_a_key_and_a_chat_get_the_masked_result_as_text(shop, receivers):
    configure(capabilities=[query_order(mask=["phone"])])
    total = Decimal("12345678901234567.10")
    shop.on("GET", "*", Answer(json={"phone": "555-0100-77", "total": total, "note": "<!channel> https://a.example"}))
    schedule(callback_url=receivers.callback, channels=["ops"])
    run = run_once()
    posted, chat = arrived(receivers, 2)
    Webhook(SECRET).verify(posted.body, dict(posted.headers))
    result = posted.json()["data"]["result"]
    assert result == Call.objects.get(pk=run.task_id).outcome["result"] and result["total"] == total
    assert b"555-0100-77" not in posted.body + chat.body and str(total).encode() in chat.body
    assert b"<!channel>" not in chat.body and b"https://a.example" not in chat.body


def test_by_default_every_outcome_is_delivered(shop):
    schedule()
    assert delivered_of(shop, {"a": 1}, {"a": 1}, Answer(status=404)) == [True] * 3


def test_a_change_is_one_that_the_agent_could_see_even_if_it_is_cut(shop):
    configure(capabilities=[query_order(mask=["phone"], max_output_size=600)])
    schedule(only_changes=True)
    long, missing = ["x" * 50] * 50, Answer(status=404)
    results = [{"phone": "1", "a": [*long, 1]}, {"a": [*long, 1], "phone": "2"}, {"phone": "2", "a": [*long, 2]}]
    assert delivered_of(shop, *results, missing, missing) == [True, False, True, True, False]


def test_a_condition_is_told_each_time_it_comes_true(shop):
    schedule(only_when="result.qty < 10 && params.order_id == 'A1'", only_changes=True)
    answers = [{"qty": 12}, {"qty": 3}, {"qty": 3}, {"qty": 12}, {"qty": 3}, Answer(status=404)]
    assert delivered_of(shop, *answers) == [False, True, False, False, True, False]


def test_a_condition_that_fails_alerts_and_a_stand_in_is_never_judged(shop):
    configure(capabilities=[query_order(retries=0, fallback={"value": {"qty": 0}})])
    schedule(only_when="result.qty < 10")
    alerts = Alert.objects.filter(kind="schedule_condition", closed_at=None)
    assert delivered_of(shop, {"units": 3}, Answer(status=500)) == [False, False]
    assert alerts.get().message == "Schedule hourly delivered nothing, because its condition failed: 'qty' is missing."
    assert delivered_of(shop, {"qty": 3}) == [True] and not alerts.exists()


@pytest.mark.parametrize("change", ["grant", "agent"])
def test_a_result_is_not_delivered_once_the_right_to_it_has_gone(shop, receivers, held, in_parallel, change):
    shop.on("GET", "*", held)
    schedule(channels=["ops"])
    run = take_tick()
    in_parallel.submit(work_on, run)
    wait_until(lambda: shop.requests)
    if change == "grant":
        configure(delete=Grant.objects.all())
    else:
        allowed = {"subject": "stranger", "action": "read", "resource": "*/*"}
        configure(grants=[allowed], schedules=[entry(agent="stranger", channels=["ops"])])
    held.release()
    assert (ended(run).status, ended(run).delivered, Delivery.objects.count()) == ("success", False, 0)


def test_a_run_is_delivered_once_wherever_its_ending_breaks_off(receivers):
    schedule(callback_url=receivers.callback, channels=["ops"], only_changes=True)
    run = take_tick()
    work_on(run)
    wait_until(Call.objects.exclude(finished_at=None).exists)
    for statements in itertools.count(1):
        left = iter(range(statements, -1, -1))

        def break_off(execute, sql, *more, left=left):
            if not next(left, 1):
                raise OperationalError("The connection was lost.")
            return execute(sql, *more)

        with suppress(OperationalError), connection.execute_wrapper(break_off):
            tick()
            break
    assert ended(run).delivered and Delivery.objects.count() == 2


def test_deleting_a_schedule_withdraws_what_waits(receivers):
    receivers.on("POST", "/webhook/*", Answer(status=503, headers={"Retry-After": "3600"}))
    row = schedule(callback_url=receivers.callback)
    run_once()
    arrived(receivers, 1)
    wait_until(Delivery.objects.filter(due_at__gt=timezone.now()).exclude(error="").exists)
    configure(delete=[row])
    assert Delivery.objects.get().state == "withdrawn"
