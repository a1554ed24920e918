"""Message brokers that speak AMQP 0-9-1, such as RabbitMQ."""

from registry.adapters.amqp.adapter import AmqpAdapter

ADAPTER = AmqpAdapter
