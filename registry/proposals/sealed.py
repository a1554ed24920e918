"""Encrypts a pending credential's secrets, bound to the proposal and to the addresses they were given for."""

from reach_base import exact_json
from reach_base.encryption import DecryptionFailed
from reach_base.store.keyring import keyring
from registry.models import Proposal


def seal(proposal: Proposal, secrets: dict[str, str]) -> None:
    """The row must have been saved, since its id is part of the binding."""
    keyring.refresh()
    proposal.sealed_secrets = keyring.encrypt(exact_json.dumps(secrets), _binding(proposal))
    proposal.save(update_fields=["sealed_secrets"])


def secrets_of(proposal: Proposal) -> dict[str, str]:
    """Empty if it has none, or if its row was tampered with."""
    if not proposal.sealed_secrets:
        return {}
    try:
        return exact_json.loads(keyring.decrypt(proposal.sealed_secrets, _binding(proposal)))
    except DecryptionFailed:
        return {}


def encrypt_all_again() -> int:
    readable = [(each, secrets) for each in Proposal.objects.exclude(addresses=[]) if (secrets := secrets_of(each))]
    for proposal, secrets in readable:
        seal(proposal, secrets)
    return len(readable)


def _binding(proposal: Proposal) -> str:
    entry = proposal.document or {}
    return exact_json.dumps_text(["proposal", proposal.pk, entry.get("service"), entry.get("type"), proposal.addresses])
