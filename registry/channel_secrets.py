"""Encrypts a channel's URL, signing secret and password, bound to its row and to its mail server."""

from django.utils import timezone

from audit.keyring import keyring
from reach_base import exact_json
from reach_base.encryption import DecryptionFailed
from reach_base.messages.mail import PORTS
from registry.models import Channel


def store(channel: Channel, secrets: dict[str, str]) -> None:
    """The row must have been saved, since its id is part of the binding."""
    keyring.refresh()
    channel.secrets_set_at = timezone.now()
    _seal(channel, secrets)


def read(channel: Channel) -> dict[str, str] | None:
    """None if they were given for another row or server."""
    try:
        return exact_json.loads(keyring.decrypt(channel.sealed_secrets, _binding(channel)))
    except DecryptionFailed:
        return None


def encrypt_all_again() -> int:
    """Returns how many channels hold a secret. One that is already unreadable must not block a rotation."""
    readable = [(channel, secrets) for channel in Channel.objects.all() if (secrets := read(channel))]
    for channel, secrets in readable:
        _seal(channel, secrets)
    return len(readable)


def mail_server(channel: Channel) -> tuple[str, int, str]:
    security = channel.config.get("security", "starttls")
    return channel.config.get("host", ""), int(channel.config.get("port", PORTS[security])), security


def _seal(channel: Channel, secrets: dict[str, str]) -> None:
    channel.sealed_secrets = keyring.encrypt(exact_json.dumps(secrets), _binding(channel))
    channel.save(update_fields=["sealed_secrets", "secrets_set_at"])


def _binding(channel: Channel) -> str:
    return exact_json.dumps_text(["channel", channel.pk, channel.type, *mail_server(channel)])
