"""Messages to people, by chat or mail."""

from registry.adapters.notify.adapter import NotifyAdapter

ADAPTER = NotifyAdapter
