import itertools
from contextlib import closing
from dataclasses import replace
from unittest.mock import Mock

import pytest

from reach_base import addresses
from registry.adapters import adapter_class
from registry.adapters.errors import BusinessRefusal, NoAnswer, NotSent, RolledBack
from tests.support.adapter_checks import endpoint_problems, service_problems
from tests.support.contract import Contract
from tests.support.contract_calls import Driver
from tests.support.gate_calls import calling, example_of
from tests.support.programs import free_port
from tests.support.subjects import REPLY_CAP, SECRET, Case, Subject

KafkaError = pytest.importorskip("confluent_kafka").KafkaError
from tests.support.kafka import OFFSET_COMMIT, PRODUCE, USER, MockCluster, run_kafka  # noqa: E402

_numbers = itertools.count()


def publish(topic, params=None, **fields):
    return Case({"operation": "publish", "topic": topic} | fields, {"id": "A1"} if params is None else params)


def read(topic, params=None, **fields):
    return Case({"operation": "read", "topic": topic} | fields, params or {})


def commit(topic, offset, group="agents"):
    return Case({"operation": "commit", "topic": topic, "group": group}, {"partition": 0, "offset": offset})


def bodies(reply):
    return [message["body"] for message in reply.value["messages"]]


@pytest.fixture(scope="module")
def kafka():
    with run_kafka() as cluster:
        yield cluster


@pytest.fixture(scope="module")
def client(kafka):
    login = {"type": "basic", "config": {"username": USER}, "secret": SECRET}
    return Driver(adapter_class("kafka"), Subject(kafka.config, None, login))


@pytest.fixture(scope="module")
def topic_of(kafka, client):
    def topic_of(*values, partitions=1):
        topic = kafka.create_topic(f"topic-{next(_numbers)}", partitions)
        for value in values:
            client.reply(publish(topic, {"value": value}, body="value", key="{value}"))
        return topic

    return topic_of


@pytest.fixture(scope="module")
def subject(kafka, client, topic_of):
    def stored(place):
        return bodies(client.reply(read(orders, {"partition": 0, "offset": place["offset"]})))[0]

    orders = topic_of()
    echoed = replace(publish(orders, {}, body="value"), pick=stored)
    return replace(
        client.subject,
        received=lambda: kafka.front.requests,
        down={"brokers": [f"127.0.0.1:{free_port()}"]},
        success=replace(publish(orders), pick=stored, expect={"id": "A1"}),
        bad_parameter=publish(orders, {"id": {}}, key="{id}"),
        refusal=replace(publish("missing"), expect="Unknown topic"),
        slow=replace(publish(orders), during=kafka.front.hanging),
        dropped=replace(publish(orders), during=kafka.front.dropping),
        oversized=read(topic_of("x" * REPLY_CAP)),
        text=echoed,
        numbers=echoed,
        leaks=(read(topic_of(SECRET)),),
    )


class TestContract(Contract):
    adapter = "kafka"


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (KafkaError.NOT_LEADER_FOR_PARTITION, NoAnswer),
        (KafkaError.REQUEST_TIMED_OUT, NoAnswer),
        (KafkaError.NOT_ENOUGH_REPLICAS_AFTER_APPEND, NoAnswer),
        (KafkaError.NOT_ENOUGH_REPLICAS, RolledBack),
        (KafkaError.TOPIC_AUTHORIZATION_FAILED, BusinessRefusal),
    ],
)
def test_the_library_resends_nothing_whatever_the_broker_answers(kafka, client, topic_of, error, kind):
    topic, before = topic_of(), kafka.front.requests
    kafka.fail_next(PRODUCE, error)

    for seconds in (0.6, 3, 15):
        if not isinstance(outcome := client.outcome(publish(topic), seconds=seconds), NotSent):
            break

    assert type(outcome) is kind and kafka.front.requests == before + 1


def test_a_key_decides_the_partition_as_in_java_and_headers_arrive(client, topic_of):
    topic = topic_of(partitions=7)

    place = client.reply(publish(topic, {"id": "foobar"}, key="{id}", headers={"for": "{id}"})).value

    # Kafka's own tests give -790332482 as the murmur2 of this key.
    assert place["partition"] == (-790332482 & 0x7FFFFFFF) % 7
    [message] = client.reply(read(topic)).value["messages"]
    assert (message["key"], message["headers"]) == ("foobar", {"for": "foobar"})


def test_the_leader_is_found_among_several_brokers_and_again_once_it_has_moved():
    with closing(MockCluster(brokers=3)) as cluster:
        config = {"brokers": [f"127.0.0.1:{free_port()}", f"127.0.0.1:{cluster.port}"], "tls": False}
        plain, topic = Driver(adapter_class("kafka"), Subject(config, None)), cluster.create_topic("moving")
        for leader in (1, 2, 3):
            cluster.steer("partition_set_leader", topic.encode(), 0, leader)
            plain.reply(publish(topic, {"leader": leader}, body="leader"))

        assert bodies(plain.reply(read(topic))) == [1, 2, 3]


def test_without_a_position_a_read_gives_the_newest_of_all_partitions(client, topic_of):
    assert bodies(client.reply(read(topic_of(1, 2, 3, 4, 5, partitions=3), max_messages=3))) == [3, 4, 5]
    assert bodies(client.reply(read(topic_of()))) == []


def test_only_a_commit_moves_a_group_and_only_forward(client, topic_of):
    topic = topic_of("a", "b", "c")
    waiting = read(topic, group="agents", max_messages=2)

    first, again = client.reply(waiting), client.reply(waiting)
    assert first == again and (bodies(first), first.value["remaining"]) == (["a", "b"], 1)

    assert [client.reply(commit(topic, offset)).value["next_offset"] for offset in (1, 0)] == [2, 2]
    assert isinstance(client.error(commit(topic, 3)), BusinessRefusal)
    assert bodies(client.reply(waiting)) == ["c"]
    assert bodies(client.reply(read(topic, group="others"))) == ["a", "b", "c"]


def test_a_commit_that_the_broker_refuses_is_no_success(kafka, client, topic_of):
    topic = topic_of("a")
    kafka.fail_next(OFFSET_COMMIT, KafkaError.UNKNOWN_MEMBER_ID)

    assert "Other consumers" in client.error(commit(topic, 0)).message
    assert bodies(client.reply(read(topic, group="agents"))) == ["a"]


def test_messages_that_do_not_fit_are_named_and_can_be_read_from_their_offset(client, topic_of):
    topic = topic_of(*[letter * (REPLY_CAP // 3) for letter in "ab"])

    first, second = (client.reply(read(topic, {"partition": 0, "offset": offset})) for offset in (0, 1))

    assert (len(bodies(first)), first.value["remaining"], bool(first.truncated)) == (1, 1, True)
    assert (bodies(second)[0][0], second.truncated) == ("b", None)
    assert client.error(read(topic, {"partition": 0, "offset": -1})).code == "invalid_params"
    assert "no partition 5" in client.error(read(topic, {"partition": 5})).message


def test_an_untrusted_certificate_is_sent_nothing(kafka, client, subject):
    error = client.error(replace(subject.success, config={"brokers": kafka.config["brokers"]}))

    assert isinstance(error, NotSent) and "certificate" in error.message and not error.transient


def test_a_broker_that_the_cluster_names_must_pass_the_address_rule(kafka, client, subject, monkeypatch):
    """The rule is made to forbid the loopback address, once the configured broker has passed it."""
    verdicts, before = Mock(side_effect=[["127.0.0.1"], addresses.AddressRefused("forbidden")]), kafka.front.requests
    monkeypatch.setattr(addresses, "allowed_answers", verdicts)

    assert client.error(subject.success).code == "address_refused"
    assert kafka.front.requests == before


def test_unfit_settings_are_refused_on_saving():
    assert "link-local" in service_problems("kafka", brokers=["169.254.0.1:9092"])
    assert service_problems("kafka", brokers=["a:1,b:2"])
    assert "group: is required" in endpoint_problems(
        "kafka", {"operation": "commit", "topic": "t"}, "partition", "offset"
    )
    assert "'partition'" in endpoint_problems("kafka", read("t").endpoint, "offset")
    assert "does not apply" in endpoint_problems("kafka", read("t", key="k").endpoint)
    assert adapter_class("kafka").check_action(commit("t", 0).endpoint, "read")


def test_the_manuals_example_runs(store, kafka, monkeypatch):
    monkeypatch.setenv("KAFKA_PASSWORD", SECRET)
    manifest = example_of("kafka", {"kafka.internal:9093": kafka.config["brokers"][0]})
    manifest["services"][0]["config"]["ca_cert"] = kafka.config["ca_cert"]
    kafka.create_topic("returns")

    with calling(manifest) as call:
        assert call("report_return", order_id="A1")["result"] == {"topic": "returns", "partition": 0, "offset": 0}
        [message] = call("latest_returns")["result"]["messages"]

    assert (message["key"], message["body"]) == ("A1", {"order_id": "A1"})
