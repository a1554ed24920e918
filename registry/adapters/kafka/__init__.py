"""Kafka topics."""

from registry.adapters.kafka.adapter import KafkaAdapter

ADAPTER = KafkaAdapter
