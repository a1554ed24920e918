import itertools
import threading
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from amqp import Message

from reach_base.deadline import Deadline
from registry.adapters.amqp import ADAPTER
from registry.adapters.base import Attempt, Login
from registry.adapters.errors import AuthenticationRefused, BusinessRefusal, NoAnswer, NotSent
from tests.support.adapter_checks import endpoint_problems, service_problems
from tests.support.contract import Contract
from tests.support.contract_calls import Driver
from tests.support.fronts import Front, run_front
from tests.support.gate_calls import calling, example_of
from tests.support.programs import free_port, wait_until
from tests.support.rabbitmq import USER, run_rabbitmq
from tests.support.subjects import REPLY_CAP, SECRET, Case, Subject

_numbers = itertools.count()


def publish(queue, params=None, **fields):
    return Case({"operation": "publish", "routing_key": queue} | fields, {"id": "A1"} if params is None else params)


def read(queue, **fields):
    return Case({"operation": "read", "queue": queue} | fields)


def acknowledge(queue, *messages, **fields):
    receipts = [each["receipt"] for each in messages]
    return Case({"operation": "acknowledge", "queue": queue} | fields, {"receipts": receipts})


def bodies(result):
    return [message["body"] for message in result["messages"]]


class Broker:
    """Another client of the server."""

    def __init__(self, server, channel):
        self.server, self.channel = server, channel

    def queue(self, *messages, name=None, **arguments):
        name = name or f"queue-{next(_numbers)}"
        self.channel.queue_declare(name, durable=bool(arguments), auto_delete=False, arguments=arguments)
        for each in messages:
            self.channel.basic_publish(each if isinstance(each, Message) else Message(each), routing_key=name)
        return name

    def holds(self, queue, count):
        return wait_until(lambda: self.channel.queue_declare(queue, passive=True).message_count == count, 10)

    @contextmanager
    def worker(self, queue, answers):
        def answer(request):
            for reply in answers(request):
                channel.basic_publish(reply, routing_key=request.reply_to)

        def work():
            while (request := channel.basic_get(queue, no_ack=True)) is None or request.body != b"stop":
                answer(request) if request else threading.Event().wait(0.005)

        with self.server.connect() as connection:
            channel = connection.channel()
            channel.auto_decode = False
            (thread := threading.Thread(target=work, daemon=True)).start()
            try:
                yield
            finally:
                self.channel.basic_publish(Message(b"stop"), routing_key=queue)
                thread.join(20)


@pytest.fixture(scope="module")
def broker():
    with run_rabbitmq() as server, server.connect() as connection:
        yield Broker(server, connection.channel())


@pytest.fixture(scope="module")
def subject(broker):
    def echo(request):
        return [
            Message(b'"stale"', correlation_id="other"),
            Message(request.body, correlation_id=request.correlation_id),
        ]

    orders, echoes = broker.queue(), broker.queue()
    with run_front(Front(broker.server.port, b"application/json")) as front, broker.worker(echoes, echo):
        echoed = replace(publish(echoes, {}, operation="request"), pick=lambda reply: reply["value"])
        yield Subject(
            config={"url": f"amqp://127.0.0.1:{front.port}"},
            credential={"type": "basic", "config": {"username": USER}, "secret": SECRET},
            received=lambda: front.requests,
            down={"url": f"amqp://127.0.0.1:{free_port()}"},
            success=replace(publish(orders), pick=lambda result: result["confirmed"], expect=True),
            bad_parameter=publish("orders.{region}", {"region": "north.admin"}),
            refusal=replace(publish(orders, exchange="missing"), expect="no exchange 'missing'"),
            slow=replace(publish(orders), during=front.hanging),
            dropped=replace(publish(orders), during=front.dropping),
            oversized=read(broker.queue(b"x" * (REPLY_CAP + 1))),
            text=echoed,
            numbers=echoed,
            leaks=(read(broker.queue(SECRET)),),
        )


@pytest.fixture
def driver(subject):
    return Driver(ADAPTER, subject)


class TestContract(Contract):
    adapter = "amqp"


def test_a_message_is_persistent_and_an_idempotent_one_keeps_its_id(broker, driver, subject):
    queue = broker.queue()
    broker.channel.queue_bind(queue, "amq.topic", "orders.north")
    case = publish("orders.{region}", {"region": "north"}, exchange="amq.topic", headers={"for": "{region}"})
    attempt = Attempt(case.endpoint, case.params, Deadline.after(20), False, Login(**subject.credential), "task-1")

    driver.adapter(subject.config).execute(attempt)

    got = broker.channel.basic_get(queue, no_ack=True)
    assert (got.body, got.headers, got.message_id, got.delivery_mode) == (
        b'{"region":"north"}',
        {"for": "north"},
        "task-1",
        2,
    )


def test_a_message_that_no_queue_stores_is_no_success(broker, driver):
    full = broker.queue(b"1", **{"x-max-length": 1, "x-overflow": "reject-publish"})

    unroutable, rejected = driver.error(publish("nowhere")), driver.error(publish(full))

    assert isinstance(unroutable, BusinessRefusal) and unroutable.code == "unroutable"
    assert rejected.code == "service_fault" and broker.holds(full, 1)


def test_a_request_that_nobody_takes_is_unknown_and_expires(broker, driver):
    queue = broker.queue()

    def unanswered():
        error = driver.error(publish(queue, operation="request"), seconds=0.4)
        return "took the request" in error.message and error

    error = wait_until(unanswered)

    assert isinstance(error, NoAnswer) and error.code == "timeout" and broker.holds(queue, 0)


def test_reads_remove_nothing_and_acknowledging_removes_only_what_is_named(broker, driver):
    queue = broker.queue(b"1", b"2", b"2", b"3")

    first, again = (driver.reply(read(queue, max_messages=3)).value for _ in range(2))
    assert first == again and (bodies(first), first["remaining"]) == ([1, 2, 2], 1)

    one, two, _ = first["messages"]
    assert driver.reply(acknowledge(queue, two)).value == {"removed": 1, "not_found": []}
    assert driver.reply(acknowledge(queue, one, one)).value == {"removed": 1, "not_found": [one["receipt"]]}
    assert bodies(driver.reply(read(queue)).value) == [2, 3]


def test_a_read_whose_answer_is_lost_loses_no_message(broker, driver):
    queue, get = broker.queue(b"1", b"2"), b"\x00\x3c\x00\x46"
    with run_front(Front(broker.server.port, get)) as front:
        driver.error(replace(read(queue), config={"url": f"amqp://127.0.0.1:{front.port}"}, during=front.dropping))

    assert front.requests == 1 and broker.holds(queue, 2)


def test_messages_that_do_not_fit_stay_for_the_next_read(broker, driver):
    queue = broker.queue(*[letter * (REPLY_CAP * 2 // 3) for letter in (b"a", b"b")])

    reply = driver.reply(read(queue, format="text"))
    assert (len(reply.value["messages"]), reply.value["remaining"], bool(reply.truncated)) == (1, 1, True)

    assert broker.holds(queue, 2) and driver.reply(acknowledge(queue, *reply.value["messages"])).value["removed"] == 1
    assert bodies(driver.reply(read(queue, format="text")).value)[0][0] == "b"


def test_a_read_ends_before_the_limit_on_values(broker, driver, monkeypatch):
    monkeypatch.setattr("reach_base.reply_limits.limits.max_values", 50)

    reply = driver.reply(read(broker.queue(*[str([0] * 30).encode()] * 2)))

    assert (len(bodies(reply.value)), reply.value["remaining"], bool(reply.truncated)) == (1, 1, True)


def test_odd_messages_are_shown_and_can_be_removed(broker, driver):
    headers = {"at": datetime(2030, 1, 2, tzinfo=UTC), "raw": b"\xff", "price": Decimal("1.25"), "more": [0.5]}
    queue = broker.queue(Message(b"\x00\xff\x10", application_headers=headers), b"not json", b"")

    binary, text, empty = messages = driver.reply(read(queue)).value["messages"]

    assert binary["headers"] == headers | {
        "at": "2030-01-02T00:00:00+00:00",
        "raw": {"encoding": "base64", "data": "/w=="},
    }
    assert (binary["body"]["data"], text["body"], empty["body"]) == ("AP8Q", "not json", None)
    assert "not valid JSON" in text["unreadable"]
    assert driver.reply(acknowledge(queue, *messages)).value["removed"] == 3


class BeyondTheCalendar(Message):
    """With a time in its headers that is given in milliseconds."""

    def _serialize_properties(self):
        table = b"\x02atT" + (1_900_000_000_000).to_bytes(8)
        return b"\x20\x00" + len(table).to_bytes(4) + table


@pytest.mark.parametrize("arguments", [{}, {"x-queue-type": "quorum"}], ids=["classic", "quorum"])
def test_an_unreadable_message_holds_up_none_behind_it_and_can_be_removed(broker, driver, arguments):
    odd = [Message(b"1", correlation_id=b"\xff\xfe"), BeyondTheCalendar(b"2"), b"x" * (5 * REPLY_CAP)]
    queue = broker.queue(*odd, b"4", **arguments)
    fields = {"dead_letters": bool(arguments)}

    reply = driver.reply(read(queue, **fields))

    odd_id, odd_time, large, last = reply.value["messages"]
    assert bodies(reply.value) == [1, 2, None, 4] and "too large" in large["unreadable"] and reply.truncated
    assert (odd_id["correlation_id"]["data"], odd_time["headers"]["encoding"]) == ("//4=", "base64")
    assert broker.holds(queue, 4) and driver.reply(acknowledge(queue, last, **fields)).value["removed"] == 1
    assert broker.holds(queue, 3)
    assert driver.reply(acknowledge(queue, odd_id, odd_time, large, **fields)).value["removed"] == 3


def test_a_read_of_a_missing_queue_is_refused(driver):
    assert isinstance(driver.error(read("missing")), BusinessRefusal)


@pytest.mark.parametrize("operation", ["read", "acknowledge"])
def test_no_number_of_calls_or_restarts_uses_up_a_quorum_queues_delivery_limit(broker, driver, subject, operation):
    queue = broker.queue(b"1", **{"x-queue-type": "quorum", "x-delivery-limit": 2})
    assert broker.holds(queue, 1)
    case = read(queue) if operation == "read" else acknowledge(queue, {"receipt": "0" * 24})

    outcomes = [Driver(ADAPTER, subject).outcome(case) for _ in range(4)]

    assert broker.holds(queue, 1) and {each.code for each in outcomes} == {"read_only_violation"}
    [message] = driver.reply(read(queue, dead_letters=True)).value["messages"]
    assert not message["headers"].get("x-delivery-count")
    assert broker.holds(queue, 1) and driver.reply(acknowledge(queue, message, dead_letters=True)).value["removed"] == 1


def test_a_queue_that_is_replaced_by_a_quorum_queue_is_read_no_further(broker, driver):
    queue = broker.queue(b"1")
    driver.reply(read(queue))
    broker.channel.queue_delete(queue)
    broker.queue(b"1", name=queue, **{"x-queue-type": "quorum", "x-delivery-limit": 3})

    outcomes = [driver.outcome(read(queue)) for _ in range(6) if broker.holds(queue, 1)]

    assert outcomes[-1].code == "read_only_violation" and broker.holds(queue, 1)


def test_a_read_does_not_set_off_a_queues_auto_deletion(broker, driver):
    queue = broker.channel.queue_declare(f"queue-{next(_numbers)}", auto_delete=True).queue
    driver.reply(publish(queue))

    assert [bodies(driver.reply(read(queue)).value) for _ in range(2) if broker.holds(queue, 1)] == [[{"id": "A1"}]] * 2


def test_an_untrusted_certificate_a_missing_login_and_a_foreign_virtual_host_are_refused(broker, driver, subject):
    untrusted = driver.error(replace(subject.success, config={"url": f"amqps://127.0.0.1:{broker.server.tls_port}"}))
    foreign = driver.error(replace(subject.success, config={"url": subject.config["url"] + "/other"}))

    assert isinstance(untrusted, NotSent) and "not trusted" in untrusted.message
    assert isinstance(foreign, AuthenticationRefused) and "other" in foreign.message
    assert isinstance(Driver(ADAPTER, replace(subject, credential=None)).error(subject.success), AuthenticationRefused)


def test_unfit_settings_are_refused_on_saving():
    assert "password" in service_problems("amqp", url="amqp://guest:guest@host")
    assert "routing_key: is required" in endpoint_problems("amqp", {"operation": "publish"})
    assert "does not apply" in endpoint_problems("amqp", publish("q", max_messages=1).endpoint)
    assert endpoint_problems("amqp", publish("q", max_messages=10).endpoint) == ""
    assert "cannot hold a parameter" in endpoint_problems("amqp", read("{name}").endpoint, "name")
    assert "'receipts'" in endpoint_problems("amqp", acknowledge("q").endpoint)
    assert "body: is required" in endpoint_problems("amqp", publish("q", format="text").endpoint)
    assert list(ADAPTER.check_action(acknowledge("q").endpoint, "read"))
    assert list(ADAPTER.check_action(read("q", dead_letters=True).endpoint, "read"))


def test_the_manuals_example_runs_and_a_result_that_fails_its_schema_loses_nothing(store, broker, monkeypatch):
    monkeypatch.setenv("MQ_PASSWORD", SECRET)
    manifest = example_of("amqp", {"mq.internal": f"127.0.0.1:{broker.server.tls_port}"})
    manifest["services"][0]["config"]["ca_cert"] = broker.server.ca_cert
    manifest["capabilities"].append(
        manifest["capabilities"][1] | {"name": "strict", "output_schema": {"type": "array"}}
    )
    broker.queue(name="pickups")

    with calling(manifest) as call:
        assert call("request_pickup", order_id="A1")["status"] == "success"
        assert call("strict")["status"] == "failed"
        [message] = call("waiting_pickups")["result"]["messages"]
        assert message["body"] == {"order_id": "A1"}
        assert call("finish_pickups", receipts=[message["receipt"]])["result"]["removed"] == 1
        assert call("waiting_pickups")["result"] == {"messages": [], "remaining": 0}
