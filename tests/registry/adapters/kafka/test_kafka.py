import itertools
import socket
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import pytest

from reach_base import addresses
from reach_base.deadline import Deadline
from registry.adapters import adapter_class
from registry.adapters.base import Login
from registry.adapters.errors import AuthenticationRefused, BusinessRefusal, NoAnswer, NotSent, RolledBack
from tests.support.adapter_checks import endpoint_problems, service_problems
from tests.support.contract import Contract
from tests.support.contract_calls import Driver
from tests.support.gate_calls import calling, example_of
from tests.support.programs import free_port
from tests.support.subjects import REPLY_CAP, SECRET, Case, Subject

pytest.importorskip("kafka")
pytest.importorskip("confluent_kafka")
from confluent_kafka import Consumer, KafkaError, Producer, TopicPartition
from kafka.record.default_records import DefaultRecordBatchBuilder

from registry.adapters.kafka.cluster import _VERSIONS, broker_at, is_listed, pattern_at
from registry.adapters.kafka.consumer import Message, _from_the_end, committed_messages
from tests.support.kafka import OFFSET_COMMIT, PRODUCE, USER, MockCluster, run_kafka

_numbers = itertools.count()
LOGIN = {"type": "basic", "config": {"username": USER}, "secret": SECRET}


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
    return Driver(adapter_class("kafka"), Subject(kafka.config, None, LOGIN))


@pytest.fixture
def plain():
    """A cluster with no TLS and no login. `other` has the settings for librdkafka's own clients."""
    with closing(MockCluster()) as cluster:
        address = f"127.0.0.1:{cluster.ports[0]}"
        cluster.driver = Driver(adapter_class("kafka"), Subject({"brokers": [address], "tls": False}, None))
        cluster.other = {"bootstrap.servers": address}
        yield cluster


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
def test_nothing_is_resent_whatever_the_broker_answers(kafka, client, topic_of, error, kind):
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
        config = {"brokers": [f"127.0.0.1:{free_port()}", f"127.0.0.1:{cluster.ports[-1]}"], "tls": False}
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


def test_a_broker_that_the_cluster_names_must_pass_the_address_rule(plain, monkeypatch):
    """The rule is made to forbid the name localhost."""
    topic = plain.create_topic("orders")
    plain.steer("broker_set_host_port", 1, b"localhost", plain.ports[0])
    monkeypatch.setattr(addresses, "allowed_answers", refusing_localhost)

    assert plain.driver.error(publish(topic)).code == "address_refused"


def refusing_localhost(host, answers):
    if host == "localhost":
        raise addresses.AddressRefused("forbidden")
    return list(answers)


@pytest.mark.parametrize("role", ["leader", "coordinator"])
def test_a_broker_that_the_service_does_not_list_gets_no_login(role):
    with run_kafka(brokers=2) as cluster:
        driver = Driver(adapter_class("kafka"), Subject(cluster.config, None, LOGIN))
        topic, unlisted = cluster.create_topic("orders"), cluster.fronts[1]
        cluster.steer("partition_set_leader", b"orders", 0, 2 if role == "leader" else 1)
        cluster.steer("coordinator_set", b"group", b"agents", 2)
        case, address = (
            publish(topic) if role == "leader" else read(topic, group="agents"),
            f"127.0.0.1:{unlisted.port}",
        )

        error = driver.outcome(case)

        assert (unlisted.logins, unlisted.requests) == (0, 0)
        assert (error.code, error.may_have_acted, address in error.message) == ("address_refused", False, True)
        with pytest.raises(NotSent, match=address):
            driver.adapter(cluster.config).probe(Login(**LOGIN), Deadline.after(20))

        listing_it = cluster.config | {"other_brokers": [address]}
        driver.reply(replace(case, config=listing_it))
        assert unlisted.logins == 1 and address in adapter_class("kafka").addresses(listing_it)


@pytest.mark.parametrize(
    ("address", "listed"),
    [
        ("b12.kafka.example:9093", True),
        ("B0.Kafka.Example:9093", True),
        ("b1.kafka.example:9092", False),
        ("c1.kafka.example:9093", False),
        ("b1.other.kafka.example:9093", False),
        ("b1.kafka.example.other.example:9093", False),
        ("b1.kafka-example:9093", False),
    ],
)
def test_a_star_stands_only_for_part_of_the_first_label(address, listed):
    assert is_listed(broker_at(address), [pattern_at("b*.kafka.example:9093")]) is listed


@pytest.mark.parametrize("mechanism", ["SCRAM-SHA-256", "SCRAM-SHA-512"])
def test_a_login_by_scram(client, subject, mechanism):
    login = LOGIN | {"config": {"username": USER, "mechanism": mechanism}}

    assert "offset" in client.outcome(subject.success, login).value
    assert isinstance(client.outcome(subject.success, login | {"secret": "wrong"}), AuthenticationRefused)


def test_a_broker_that_stays_silent_leaves_time_for_the_next(plain, monkeypatch):
    monkeypatch.setattr("registry.adapters.kafka.cluster.NEXT_BROKER_SECONDS", 0.1)
    monkeypatch.setattr("random.shuffle", lambda _: None)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        brokers = [f"127.0.0.1:{port}" for port in (silent.getsockname()[1], plain.ports[0])]

        assert plain.driver.reply(replace(publish(plain.create_topic("t")), config={"brokers": brokers, "tls": False}))


@pytest.mark.parametrize("compression", ["gzip", "snappy", "lz4", "zstd"])
def test_what_another_producer_compressed_is_read_from_the_middle_of_its_batch(plain, compression):
    topic, producer = (
        plain.create_topic("t"),
        Producer(plain.other | {"compression.type": compression, "linger.ms": 1000}),
    )
    for number in range(5):
        producer.produce(topic, f'"{number}{"x" * 500}"')
    assert producer.flush(20) == 0

    reply = plain.driver.reply(read(topic, {"partition": 0, "offset": 2}, max_messages=2))

    assert ([body[0] for body in bodies(reply)], reply.value["remaining"]) == (["2", "3"], 1)


def test_another_consumer_gets_what_was_published_and_sees_the_commit(plain):
    topic = plain.create_topic("t")
    plain.driver.reply(publish(topic, key="{id}", headers={"for": "é"}))
    plain.driver.reply(commit(topic, 0))

    with closing(Consumer(plain.other | {"group.id": "agents", "check.crcs": True})) as consumer:
        [committed] = consumer.committed([TopicPartition(topic, 0)], 20)
        consumer.assign([TopicPartition(topic, 0, 0)])
        message = consumer.poll(20)

    assert (message.key(), message.value(), message.headers()) == (b"A1", b'{"id":"A1"}', [("for", "é".encode())])
    assert committed.offset == 1


def test_a_broker_that_offers_only_the_oldest_versions_is_served(plain):
    for kind, (oldest, _) in _VERSIONS.items():
        if not kind.name.startswith(("Sasl", "ApiVersions")):
            plain.steer("set_apiversion", kind.API_KEY, oldest, oldest)
    topic = plain.create_topic("t")
    for value in "ab":
        plain.driver.reply(publish(topic, {"value": value}, body="value"))
    plain.driver.reply(commit(topic, 0))

    assert bodies(plain.driver.reply(read(topic, group="agents"))) == ["b"]


def test_a_message_that_no_reply_could_hold_holds_up_none_behind_it(client, topic_of):
    reply = client.reply(read(topic_of("x" * REPLY_CAP, "behind"), group="agents"))

    assert bodies(reply) == [None, "behind"] and "over the limit" in reply.value["messages"][0]["unreadable"]
    assert reply.truncated


def test_when_the_newest_do_not_all_fit_it_is_the_older_that_are_left_out(client, topic_of):
    reply = client.reply(read(topic_of(*[letter * (REPLY_CAP // 3) for letter in "abc"])))

    assert [body[0] for body in bodies(reply)] == ["c"] and reply.truncated


@pytest.mark.parametrize(("fields", "shown"), [({"group": "agents"}, 1), ({}, 2)])
def test_a_read_ends_before_the_limit_on_values(plain, monkeypatch, fields, shown):
    topic = plain.create_topic("t")
    for number in (1, 2):
        plain.driver.reply(publish(topic, {"value": [number] * 30}, body="value"))
    monkeypatch.setattr("reach_base.reply_limits.limits.max_values", 50)

    reply = plain.driver.reply(read(topic, **fields))

    assert bodies(reply) == [[shown] * 30] and reply.truncated


def test_the_newest_are_found_behind_offsets_that_hold_no_message():
    """As a transaction's marker does. The mock cluster writes none."""
    held = {0, 1, 5}
    topic = SimpleNamespace(messages=lambda spans: (Message(0, offset) for offset in spans[0] if offset in held))

    assert [each.offset for each in _from_the_end(topic, {0: range(9)}, 1)] == [5]
    assert sorted(each.offset for each in _from_the_end(topic, {0: range(9)}, 5)) == [0, 1, 5]


def batch(offset, value=b"", producer=-1, marker=None, headers=()):
    """As a broker stores it. A transaction's marker is 0 for an abort and 1 for a commit."""
    builder = DefaultRecordBatchBuilder(2, 0, producer >= 0, producer, 0, 0, 2**20)
    builder.append(0, 0, None if marker is None else bytes([0, 0, 0, marker]), value, list(headers))
    built = builder.build()
    built[:8] = offset.to_bytes(8)
    built[22] |= 0 if marker is None else 0x20
    return bytes(built)


def test_an_aborted_transactions_messages_and_all_markers_are_passed_over():
    log = [
        batch(0, b"aborted", producer=7),
        batch(1, b"of another", producer=8),
        batch(2, b"plain"),
        batch(3, producer=7, marker=0),
        batch(4, b"tried again", producer=7),
        batch(5, producer=7, marker=1),
        batch(6, b"aborted too", producer=7),
        batch(7, producer=7, marker=0),
        batch(8, b"cut off by the fetch")[:-3],
    ]
    aborted = [SimpleNamespace(producer_id=7, first_offset=offset) for offset in (6, 0)]

    passed = list(committed_messages(0, b"".join(log), aborted))

    assert [message.value for _, message in passed if message] == [b"of another", b"plain", b"tried again"]
    assert passed[-1][0] == 7


def test_a_batch_that_cannot_be_decoded_is_named_and_holds_up_none_behind_it():
    odd = batch(0, b"1", headers=[("name", b"")]).replace(b"name", b"\xff\xfe\xfd\xfc")

    first, second = (message for _, message in committed_messages(0, odd + batch(1, b"2"), []) if message)

    assert ("offsets 0 to 0" in first.unreadable, second.value) == (True, b"2")


def test_unfit_settings_are_refused_on_saving():
    assert "link-local" in service_problems("kafka", brokers=["169.254.0.1:9092"])
    assert service_problems("kafka", brokers=["a:1,b:2"])
    for too_wide in ("*", "*.com:9093", "a.*.example", "*.0.0.1:9093", "**.a.example", "b*.a.example:*"):
        assert "other_brokers" in service_problems("kafka", brokers=["a:1"], other_brokers=[too_wide])
    assert "group: is required" in endpoint_problems(
        "kafka", {"operation": "commit", "topic": "t"}, "partition", "offset"
    )
    assert "'partition'" in endpoint_problems("kafka", read("t").endpoint, "offset")
    assert "does not apply" in endpoint_problems("kafka", read("t", key="k").endpoint)
    assert list(adapter_class("kafka").check_action(commit("t", 0).endpoint, "read"))


def test_the_manuals_example_runs(store, kafka, monkeypatch):
    monkeypatch.setenv("KAFKA_PASSWORD", SECRET)
    manifest = example_of("kafka", {"kafka.internal:9093": kafka.config["brokers"][0]})
    manifest["services"][0]["config"]["ca_cert"] = kafka.config["ca_cert"]
    kafka.create_topic("returns")

    with calling(manifest) as call:
        assert call("report_return", order_id="A1")["result"] == {"topic": "returns", "partition": 0, "offset": 0}
        [message] = call("latest_returns")["result"]["messages"]

    assert (message["key"], message["body"]) == ("A1", {"order_id": "A1"})
