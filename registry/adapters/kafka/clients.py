"""A client for one attempt. Nothing is pooled, so nothing that a call left queued can be sent after it."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from confluent_kafka import KafkaError, KafkaException

from reach_base.addresses import resolve
from reach_base.deadline import Deadline
from reach_base.http.connection import CONNECT_SECONDS
from reach_base.phases import phase
from registry.adapters.base import Config, Login
from registry.adapters.errors import AdapterError, AuthenticationRefused, BusinessRefusal, NotSent
from registry.adapters.servers import Server

PORTS = {"kafka": 9092}
# How long librdkafka is left alone before its errors are looked at.
POLL_SECONDS = 0.1

# librdkafka would write to standard error. What matters comes as errors, and is passed on.
_silent = logging.Logger("librdkafka", logging.CRITICAL + 1)
# After these the broker has stored nothing, and would say the same again.
REFUSALS = {
    KafkaError.UNKNOWN_TOPIC_OR_PART,
    KafkaError._UNKNOWN_TOPIC,
    KafkaError._UNKNOWN_PARTITION,
    KafkaError.TOPIC_EXCEPTION,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.MSG_SIZE_TOO_LARGE,
    KafkaError.RECORD_LIST_TOO_LARGE,
    KafkaError.INVALID_RECORD,
    KafkaError.POLICY_VIOLATION,
}


def broker_at(address: str) -> Server:
    """Raises `InvalidInput`."""
    return Server.at(f"kafka://{address}", PORTS, "brokers")


def refusal(error: KafkaError) -> BusinessRefusal:
    return BusinessRefusal(f"Kafka refused: {error.str()}.", status=error.name())


class Cluster:
    def __init__(self, config: Config, login: Login | None, deadline: Deadline) -> None:
        self._config, self._login, self.deadline = config, login, deadline
        self._errors: list[KafkaError] = []

    @contextmanager
    def client(self, kind: Any, settings: dict[str, Any]) -> Iterator[Any]:
        """`kind` is `Producer` or `Consumer`."""
        brokers = self._allowed([broker_at(address) for address in self._config["brokers"]])
        bootstrap = ",".join(broker.authority for broker in brokers)
        client = kind({"bootstrap.servers": bootstrap, **self._settings(), **settings})
        try:
            yield client
        finally:
            # Closing waits for librdkafka's threads, which the caller need not.
            threading.Thread(target=client.close, name="kafka-close", daemon=True).start()

    def partitions(self, client: Any, topic: str | None) -> list[int]:
        """Connects, and applies the address rule to the brokers that the cluster names."""
        with phase("connect"):
            metadata = self._metadata(client, topic)
            self._allowed([Server("kafka", broker.host, broker.port) for broker in metadata.brokers.values()])
        if topic is None:
            return []
        if error := metadata.topics[topic].error:
            raise refusal(error) if error.code() in REFUSALS else NotSent(f"The topic is not ready: {error.str()}.")
        return sorted(metadata.topics[topic].partitions)

    def _metadata(self, client: Any, topic: str | None) -> Any:
        connecting, patience = self.deadline.for_connecting().within(CONNECT_SECONDS), POLL_SECONDS
        while seconds := connecting.remaining():
            try:
                return client.list_topics(topic, timeout=min(seconds, patience))
            except KafkaException:
                client.poll(0)
                if failure := self._failure():
                    raise failure from None
                patience *= 2
        raise NotSent("Could not connect to Kafka in time.", code="timeout")

    def _failure(self) -> AdapterError | None:
        said = {error.code(): error.str() for error in self._errors}
        if refused := said.get(KafkaError._AUTHENTICATION):
            return AuthenticationRefused(f"Kafka refused the login: {refused}")
        if KafkaError._ALL_BROKERS_DOWN not in said:
            return None
        causes = [words for code, words in said.items() if code != KafkaError._ALL_BROKERS_DOWN]
        cause = (causes or [said[KafkaError._ALL_BROKERS_DOWN]])[0]
        return NotSent(f"Could not connect to Kafka: {cause}", transient=KafkaError._SSL not in said)

    def _allowed(self, brokers: list[Server]) -> list[Server]:
        """Those whose names resolve. One forbidden address refuses them all."""
        found, failure = [], None
        for broker in brokers:
            try:
                with broker.connecting(self.deadline):
                    resolve(broker.host, broker.port, self.deadline.for_connecting())
                found.append(broker)
            except NotSent as error:
                if not error.transient:
                    raise
                failure = error
        if failure and not found:
            raise failure
        return found

    def _settings(self) -> dict[str, Any]:
        tls, login = self._config.get("tls", True), self._login
        settings = {
            "client.id": "agent-reach",
            "security.protocol": ("sasl_" if login else "") + ("ssl" if tls else "plaintext"),
            "allow.auto.create.topics": False,
            "enable.metrics.push": False,
            "socket.nagle.disable": True,
            "error_cb": self._errors.append,
            "logger": _silent,
        }
        if "ca_cert" in self._config:
            settings["ssl.ca.pem"] = self._config["ca_cert"]
        if login:
            settings["sasl.mechanism"] = login.config.get("mechanism", "PLAIN")
            settings |= {"sasl.username": login.config["username"], "sasl.password": login.secret}
        return settings
