"""Finds a cluster's brokers for one attempt, and logs in only to those that the service lists.

Nothing is pooled or queued, so nothing can be sent after its call has ended.
"""

import random
import re
from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any

from kafka.protocol.metadata import FindCoordinatorRequest, MetadataRequest

from reach_base.deadline import Deadline
from reach_base.http.connection import CONNECT_SECONDS
from reach_base.problems import InvalidInput, Problem
from registry.adapters.base import Config, Login
from registry.adapters.errors import NotSent
from registry.adapters.kafka.connection import Connection, raise_for
from registry.adapters.servers import Server

PORTS = {"kafka": 9092}
# A broker that does not answer must leave time for the next.
NEXT_BROKER_SECONDS = 2

# A star may stand only within the first label of a name that has at least two more.
_WILDCARD_HOST = re.compile(r"[\w-]*\*[\w-]*(\.[\w-]+)+\.[a-z][\w-]*", re.ASCII | re.IGNORECASE)


def broker_at(address: str, field: str = "brokers") -> Server:
    """Raises `InvalidInput`."""
    return Server.at(f"kafka://{address}", PORTS, field)


def pattern_at(address: str) -> Server:
    """One of `other_brokers`, whose host may have a star. Raises `InvalidInput`."""
    broker = broker_at(address.replace("*", "x"), "other_brokers")
    if "*" not in address:
        return broker
    if not _WILDCARD_HOST.fullmatch(host := address.partition(":")[0]):
        raise InvalidInput(
            Problem("other_brokers", "may have one *, in the first part of a name such as b*.kafka.example")
        )
    return Server(broker.scheme, host.lower(), broker.port)


def listed_brokers(config: Config) -> list[Server]:
    return [*map(broker_at, config["brokers"]), *map(pattern_at, config.get("other_brokers", ()))]


def is_listed(broker: Server, listed: Iterable[Server]) -> bool:
    return any(
        broker.port == each.port
        and re.fullmatch(re.escape(each.host).replace(r"\*", "[a-z0-9_-]*"), broker.host, re.ASCII | re.IGNORECASE)
        for each in listed
    )


class Cluster:
    """Its connections are closed by `cleanup`. Its methods raise subclasses of `AdapterError`."""

    def __init__(self, config: Config, login: Login | None, deadline: Deadline, cleanup: ExitStack) -> None:
        self._config, self._login, self._deadline, self._cleanup = config, login, deadline, cleanup
        self._connections: dict[Server, Connection] = {}
        self._named: dict[int, Server] = {}
        self._first = self._any_broker()

    def leaders(self, topic: str) -> dict[int, Server | None]:
        """By partition. One has none while its brokers are down."""
        [described] = self._metadata([(topic,)]).topics
        raise_for(described.error_code, NotSent)
        return dict(sorted((each.partition_index, self._named.get(each.leader_id)) for each in described.partitions))

    def coordinator(self, group: str) -> Connection:
        answer = self._first.ask(FindCoordinatorRequest, key=group)
        raise_for(answer.error_code, NotSent)
        return self.connection(Server("kafka", answer.host, answer.port))

    def connection(self, broker: Server | None) -> Connection:
        if broker is None:
            raise NotSent("The partition has no leader at the moment.")
        if broker not in self._connections:
            self._require_listed([broker])
            self._open(broker)
        return self._connections[broker]

    def check(self) -> None:
        """That every broker which the cluster names could be used."""
        self._metadata([])
        self._require_listed(self._named.values())

    def _metadata(self, topics: list[tuple[str]]) -> Any:
        answer = self._first.ask(MetadataRequest, topics=topics, allow_auto_topic_creation=False)
        self._named = {each.node_id: Server("kafka", each.host, each.port) for each in answer.brokers}
        return answer

    def _require_listed(self, needed: Iterable[Server]) -> None:
        """The password is bound to the listed addresses. Without one, the address rule alone applies."""
        listed = listed_brokers(self._config)
        if self._login and (unlisted := [each for each in needed if not is_listed(each, listed)]):
            unlisted += [each for each in self._named.values() if not is_listed(each, listed)]
            names = ", ".join(sorted({each.authority for each in unlisted}))
            cause = f"The cluster names brokers that the service does not list, so they got no login: {names}."
            raise NotSent(
                f"{cause} If they are yours, add them to `other_brokers`.", code="address_refused", transient=False
            )

    def _any_broker(self) -> Connection:
        brokers = [broker_at(address) for address in self._config["brokers"]]
        random.shuffle(brokers)
        for broker in brokers[:-1]:
            try:
                return self._open(broker, NEXT_BROKER_SECONDS)
            except NotSent:
                continue
        return self._open(brokers[-1])

    def _open(self, broker: Server, seconds: float = CONNECT_SECONDS) -> Connection:
        connecting = self._deadline.for_connecting().within(seconds)
        connection = Connection(broker, broker.connect(connecting), self._deadline, self._cleanup)
        connection.greet(self._config, self._login, connecting)
        self._connections[broker] = connection
        return connection
