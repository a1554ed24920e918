"""Programs on the gateway's host."""

from registry.adapters.command.adapter import CommandAdapter

ADAPTER = CommandAdapter
