"""The Kafka adapter: connects to the cluster, and runs one operation."""

from contextlib import ExitStack

from reach_base.deadline import Deadline
from registry.adapters.base import Adapter, Attempt, Login, Reply
from registry.adapters.kafka import consumer, publisher
from registry.adapters.kafka.cluster import Cluster
from registry.adapters.kafka.settings import KafkaSettings


class KafkaAdapter(KafkaSettings, Adapter):
    keeps_deadline = True

    def execute(self, attempt: Attempt) -> Reply:
        with ExitStack() as cleanup:
            cluster = Cluster(self.config, attempt.login, attempt.deadline, cleanup)
            match attempt.endpoint["operation"]:
                case "read":
                    return consumer.read(cluster, attempt, self.limits.reply_bytes)
                case "commit":
                    return consumer.commit(cluster, attempt)
            return publisher.publish(cluster, attempt)

    def probe(self, login: Login | None, deadline: Deadline, path: str | None = None) -> None:
        with ExitStack() as cleanup:
            Cluster(self.config, login, deadline, cleanup).check()
