"""Which channels hear of an event."""

from collections.abc import Sequence

from audit.outbox import queue
from reach_base.messages import Message
from registry.models import Channel

# Each event, and the name under which a channel subscribes to it.
SUBSCRIPTIONS = {"approval.requested": "approvals", "approval.reminder": "approvals"}


def notify(
    event: str, message: Message, *, service_names: Sequence[str] = (), emails: Sequence[str] = (), about: str = ""
) -> None:
    """Queue the message in the caller's transaction. Nothing is sent before that commits."""
    subscription = SUBSCRIPTIONS[event]
    for channel in Channel.objects.filter(enabled=True):
        if subscription in channel.events and (not channel.services or set(channel.services) & set(service_names)):
            for recipient in _recipients(channel, emails):
                queue.post(channel.name, event, message, recipient=recipient, about=about)


def _recipients(channel: Channel, emails: Sequence[str]) -> list[str]:
    if channel.type != Channel.Type.EMAIL:
        return [""]
    return list(dict.fromkeys(filter(None, channel.config.get("to") or emails)))
