"""Sends outcomes to an agent's registered addresses through the outbox, in which each address has its own queue."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from django.db.models import Q
from django.utils import timezone

from audit.alerts import outbox
from reach_base import exact_json
from reach_base.encryption import DecryptionFailed
from reach_base.http.connection import fixed_login
from reach_base.messages import Message, webhook
from reach_base.messages.base import Sender, SendFailed, Target
from reach_base.store.keyring import keyring
from registry import channels
from registry.models import Callbacks, Channel

# Tells an address's queue from a channel's, since no channel's name has this in it.
_SEPARATOR = "#"
# With the suffix, this fills the 64 characters of a queue's name.
_NAME_LENGTH = 47


def is_registered(agent_id: int, url: str) -> bool:
    row = Callbacks.objects.filter(pk=agent_id).first()
    return row is not None and url in row.urls


def post(agent_id: int, agent: str, url: str, event: str, data: dict[str, Any], about: str = "") -> None:
    """Queue a callback in the caller's transaction. It is sent only while the address is still the agent's."""
    outbox.post(_queue_name(agent_id, agent, url), event, Message(event, data=data), recipient=url, about=about)


def directory(queue: str) -> tuple[Sender, Target]:
    """Find the sender and target for a queue, be it a callback address's or a channel's. Runs before each attempt."""
    if _SEPARATOR not in queue:
        return channels.directory(queue)
    if address := _address(queue):
        return webhook.CALLBACK, _target(*address)
    raise SendFailed("The address was removed, or its agent was disabled or deleted.", permanent=True)


def is_in_use(queue: str) -> bool:
    """Whether the queue still leads to a callback address or an enabled channel."""
    return bool(_address(queue)) if _SEPARATOR in queue else Channel.objects.filter(name=queue, enabled=True).exists()


def withdraw(row: Callbacks, urls: Iterable[str]) -> None:
    for url in urls:
        outbox.withdraw_all(_queue_name(row.pk, row.agent.name, url))


def retry_now(row: Callbacks) -> None:
    for url in row.urls:
        outbox.end_pause(_queue_name(row.pk, row.agent.name, url))


class Secrets(NamedTuple):
    """What is stored encrypted, one a line. Neither can hold a line break."""

    signing: str = ""
    proxy_password: str = ""


def read_secrets(row: Callbacks) -> Secrets | None:
    """Decrypt the secrets. None if the row was edited in the database, as by adding an address to it."""
    try:
        return Secrets(*keyring.decrypt(row.sealed_secret, _binding(row)).decode().split("\n", 1))
    except DecryptionFailed:
        return None


def read_secret(row: Callbacks) -> str | None:
    return secrets.signing if (secrets := read_secrets(row)) else None


def save_with_secrets(row: Callbacks, secrets: Secrets) -> None:
    keyring.refresh()
    row.sealed_secret = keyring.encrypt("\n".join(secrets).removesuffix("\n").encode(), _binding(row))
    row.save()


def encrypt_all_again() -> int:
    """Re-encrypt the secrets under the current key, skipping unreadable ones, and return how many there are."""
    readable = [(row, secrets) for row in Callbacks.objects.all() if (secrets := read_secrets(row))]
    for row, secrets in readable:
        save_with_secrets(row, secrets)
    return sum(any(secrets) for _, secrets in readable)


def _address(queue: str) -> tuple[Callbacks, str] | None:
    agent = queue.partition(_SEPARATOR)[0]
    rows = Callbacks.objects.filter(agent__name__startswith=agent, agent__enabled=True).select_related("agent")
    pairs = ((row, url) for row in rows for url in row.urls)
    return next(((row, url) for row, url in pairs if _queue_name(row.pk, row.agent.name, url) == queue), None)


def _target(row: Callbacks, url: str) -> Target:
    # The address is the application's, so someone's personal key says nothing for it.
    own = row.agent.keys.filter(end_user=None)
    live = own.filter(Q(expires_at=None) | Q(expires_at__gt=timezone.now()), revoked_at=None)
    # Both can be put right, so the message waits. An agent that only runs on schedules never had a key to lose.
    if own.exists() and not live.exists():
        raise SendFailed("Every key of the agent is revoked or has expired.")
    if not ((secrets := read_secrets(row)) and secrets.signing):
        raise SendFailed("The agent's callback secret cannot be decrypted; enter it again.")
    proxy, ca_cert, username = (
        row.config.get(f"callback_{name}", "") for name in ("proxy", "ca_cert", "proxy_username")
    )
    return Target(url, secrets.signing, proxy, ca_cert, proxy_login=fixed_login(username, secrets.proxy_password))


def _queue_name(agent_id: int, agent: str, url: str) -> str:
    """Name an address's queue, so that a dead address delays no other. It includes the id, as names can be reused."""
    return f"{agent[:_NAME_LENGTH]}{_SEPARATOR}{exact_json.digest([agent_id, url]).hex()[:16]}"


def _binding(row: Callbacks) -> str:
    return exact_json.dumps_text(["callbacks", row.pk, exact_json.digest(row.config).hex()])
