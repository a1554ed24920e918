"""The AMQP adapter: opens a session, and runs one operation in it."""

from reach_base.deadline import Deadline
from registry.adapters import errors
from registry.adapters.amqp import connection, consumer, publisher
from registry.adapters.amqp.settings import AmqpSettings
from registry.adapters.base import Adapter, Attempt, Config, Limits, Login, Reply


class AmqpAdapter(AmqpSettings, Adapter):
    keeps_deadline = True

    def __init__(self, config: Config, limits: Limits) -> None:
        super().__init__(config, limits)
        self._quorum_queues = consumer.QuorumQueues()

    def execute(self, attempt: Attempt) -> Reply:
        limit = self.limits.reply_bytes
        try:
            with connection.session(self.config, attempt.login, attempt.deadline, limit) as session:
                match attempt.endpoint["operation"]:
                    case "read":
                        return consumer.read(session, attempt, limit, self._quorum_queues)
                    case "acknowledge":
                        return consumer.acknowledge(session, attempt, limit, self._quorum_queues)
                    case "request":
                        return publisher.request(session, attempt)
                return publisher.publish(session, attempt)
        except connection.Overflow:
            raise errors.too_large("The message", limit) from None

    def probe(self, login: Login | None, deadline: Deadline, path: str | None = None) -> None:
        with connection.session(self.config, login, deadline, self.limits.reply_bytes):
            pass
