"""Notification channels: which hear of an event, how each is reached, and the encryption of their secrets."""

import time
from collections.abc import Iterator, Sequence

from django.db import transaction
from django.utils import timezone

from audit.alerts import delivery, outbox
from audit.models import Delivery
from reach_base import exact_json
from reach_base.deadline import Deadline
from reach_base.encryption import DecryptionFailed
from reach_base.http.connection import fixed_login
from reach_base.messages import SENDERS, Message
from reach_base.messages.base import Sender, SendFailed, Target
from reach_base.messages.mail import PORTS
from reach_base.problems import invalid
from reach_base.store.keyring import keyring
from reach_base.store.statements import release_connection
from registry.models import Channel
from registry.roles import Author

# The first word of each event, and the name under which a channel subscribes to it.
SUBSCRIPTIONS = {"approval": "approvals", "alert": "alerts", "report": "reports", "review": "reviews"}
# Enough for one attempt and the pause before it.
TEST_SECONDS = delivery.SEND_SECONDS + 5


def store_secrets(channel: Channel, secrets: dict[str, str]) -> None:
    """Encrypt and store a channel's secrets. The row must have been saved, since its id is part of the binding."""
    keyring.refresh()
    channel.secrets_set_at = timezone.now()
    _encrypt(channel, secrets)


def read_secrets(channel: Channel) -> dict[str, str] | None:
    """Decrypt a channel's secrets. None if they were given for another row or mail server."""
    try:
        return exact_json.loads(keyring.decrypt(channel.sealed_secrets, _binding(channel)))
    except DecryptionFailed:
        return None


def encrypt_all_again() -> int:
    """Re-encrypt the secrets under the current key, skipping unreadable ones, and return how many channels have any."""
    readable = [(channel, secrets) for channel in Channel.objects.all() if (secrets := read_secrets(channel))]
    for channel, secrets in readable:
        _encrypt(channel, secrets)
    return len(readable)


def mail_server(channel: Channel) -> tuple[str, int, str]:
    security = channel.config.get("security", "starttls")
    return channel.config.get("host", ""), int(channel.config.get("port", PORTS[security])), security


def _encrypt(channel: Channel, secrets: dict[str, str]) -> None:
    channel.sealed_secrets = keyring.encrypt(exact_json.dumps(secrets), _binding(channel))
    channel.save(update_fields=["sealed_secrets", "secrets_set_at"])


def _binding(channel: Channel) -> str:
    return exact_json.dumps_text(["channel", channel.pk, channel.type, *mail_server(channel)])


def notify(
    event: str, message: Message, *, service_names: Sequence[str] = (), emails: Sequence[str] = (), about: str = ""
) -> None:
    """Queue the message for each subscribed channel, in the caller's transaction. It is sent once that commits."""
    for channel in subscribers(event):
        if hears_of(channel, service_names):
            for recipient in recipients_of(channel, emails):
                outbox.post(channel.name, event, message, recipient=recipient, about=about)


def subscribers(event: str) -> Iterator[Channel]:
    subscription = SUBSCRIPTIONS[event.partition(".")[0]]
    return (channel for channel in Channel.objects.filter(enabled=True) if subscription in channel.events)


def hears_of(channel: Channel, service_names: Sequence[str]) -> bool:
    return not channel.services or not set(channel.services).isdisjoint(service_names)


def directory(name: str) -> tuple[Sender, Target]:
    """Find the sender and target for a channel's deliveries."""
    channel = Channel.objects.filter(name=name, enabled=True).first()
    if channel is None:
        raise SendFailed("The channel was disabled or deleted.", permanent=True)
    if (secrets := read_secrets(channel)) is None:
        raise SendFailed("The channel's secrets cannot be decrypted; enter them again.", permanent=True)
    host, port, security = mail_server(channel)
    plain = {field: channel.config.get(field, "") for field in ("proxy", "ca_cert", "username")}
    # The password goes only to the proxy that it was encrypted with.
    password, given_for = secrets.pop("proxy_password", ""), secrets.pop("proxy", None)
    login = fixed_login(channel.config.get("proxy_username", ""), password) if given_for == plain["proxy"] else None
    sender = channel.config.get("from", "")
    target = Target(host=host, port=port, security=security, sender=sender, proxy_login=login, **plain, **secrets)
    return SENDERS[channel.type], target


def send_test(author: Author, channel: Channel, link: str) -> list[Delivery]:
    """Send a test message through the outbox, within the rate limit, and wait for the outcome."""
    author.require_admin()
    recipients = recipients_of(channel, [author.person.email] if author.person else [])
    if not recipients:
        raise invalid("This channel has no fixed recipients, and you have no email address.")
    facts = (("Channel", channel.name), ("Sent by", author.name))
    message = Message("Test from Agent-Reach", facts, link, "Open the console")
    with transaction.atomic():
        ids = [outbox.post(channel.name, outbox.TEST_EVENT, message, recipient=each).pk for each in recipients]
    deadline = Deadline.after(TEST_SECONDS)
    while outbox.waiting().filter(pk__in=ids).exists() and not deadline.passed():
        delivery.send_next(channel.name, directory)
        release_connection()
        time.sleep(0.1)
    return list(Delivery.objects.filter(pk__in=ids).order_by("pk"))


def recipients_of(channel: Channel, emails: Sequence[str]) -> list[str]:
    if channel.type != Channel.Type.EMAIL:
        return [""]
    return list(dict.fromkeys(filter(None, channel.config.get("to") or emails)))
