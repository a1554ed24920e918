"""An agent's registered addresses, as lanes of the outbox. Each is looked up again before every attempt."""

from collections.abc import Iterable
from typing import Any

from django.db.models import Q
from django.utils import timezone

from audit.alerts import outbox
from reach_base import exact_json
from reach_base.encryption import DecryptionFailed
from reach_base.messages import Message, callback
from reach_base.messages.base import Sender, SendFailed, Target
from reach_base.store.keyring import keyring
from registry import channels
from registry.models import Channel
from registry.models.access import Callbacks

# No channel's name has this in it.
_SEPARATOR = "#"
# What a lane's name has room for.
_NAME_LENGTH = 47


def is_registered(agent_id: int, url: str) -> bool:
    row = Callbacks.objects.filter(pk=agent_id).first()
    return row is not None and url in row.urls


def post(agent_id: int, agent: str, url: str, event: str, data: dict[str, Any], about: str = "") -> None:
    """Queue it, encrypted, in the caller's transaction. It leaves only while the address is the agent's."""
    outbox.post(_lane(agent_id, agent, url), event, Message(event, data=data), recipient=url, about=about)


def directory(lane: str) -> tuple[Sender, Target]:
    """For the courier: finds a callback address or a channel."""
    if _SEPARATOR not in lane:
        return channels.directory(lane)
    if address := _address(lane):
        return callback.SENDER, _target(*address)
    raise SendFailed("The address was removed, or its agent was disabled or deleted.", permanent=True)


def is_in_use(lane: str) -> bool:
    """Whether the lane still leads to a callback address or an enabled channel."""
    return bool(_address(lane)) if _SEPARATOR in lane else Channel.objects.filter(name=lane, enabled=True).exists()


def withdraw(row: Callbacks, urls: Iterable[str]) -> None:
    for url in urls:
        outbox.withdraw_all(_lane(row.pk, row.agent.name, url))


def retry_now(row: Callbacks) -> None:
    for url in row.urls:
        outbox.end_pause(_lane(row.pk, row.agent.name, url))


def read_secret(row: Callbacks) -> str | None:
    """None if the row was changed behind our back, as by adding an address to it."""
    try:
        return keyring.decrypt(row.sealed_secret, _binding(row)).decode()
    except DecryptionFailed:
        return None


def save_with_secret(row: Callbacks, secret: str) -> None:
    keyring.refresh()
    row.sealed_secret = keyring.encrypt(secret.encode(), _binding(row))
    row.save()


def encrypt_all_again() -> int:
    """Returns how many agents have a secret. One that is already unreadable must not block a rotation."""
    readable = [(row, secret) for row in Callbacks.objects.all() if (secret := read_secret(row)) is not None]
    for row, secret in readable:
        save_with_secret(row, secret)
    return sum(bool(secret) for _, secret in readable)


def _address(lane: str) -> tuple[Callbacks, str] | None:
    agent = lane.partition(_SEPARATOR)[0]
    rows = Callbacks.objects.filter(agent__name__startswith=agent, agent__enabled=True).select_related("agent")
    return next(((row, url) for row in rows for url in row.urls if _lane(row.pk, row.agent.name, url) == lane), None)


def _target(row: Callbacks, url: str) -> Target:
    # The address is the application's, so someone's personal key says nothing for it.
    own = row.agent.keys.filter(end_user=None)
    live = own.filter(Q(expires_at=None) | Q(expires_at__gt=timezone.now()), revoked_at=None)
    # Both can be put right, so the message waits. An agent that only runs on schedules never had a key to lose.
    if own.exists() and not live.exists():
        raise SendFailed("Every key of the agent is revoked or has expired.")
    if not (secret := read_secret(row)):
        raise SendFailed("The agent's callback secret cannot be decrypted; enter it again.")
    return Target(url, secret, row.config.get("callback_proxy", ""), row.config.get("callback_ca_cert", ""))


def _lane(agent_id: int, agent: str, url: str) -> str:
    """One for each address, so that a dead one holds up no other. By id, as a new agent may take an old name."""
    return f"{agent[:_NAME_LENGTH]}{_SEPARATOR}{exact_json.digest([agent_id, url]).hex()[:16]}"


def _binding(row: Callbacks) -> str:
    return exact_json.dumps_text(["callbacks", row.pk, exact_json.digest(row.config).hex()])
