"""Encrypts a proposed credential's secrets, bound to the proposal and to the addresses they were given for."""

from collections.abc import Iterable, Mapping

from reach_base import exact_json
from reach_base.encryption import DecryptionFailed
from reach_base.store.keyring import keyring
from registry.adapters import adapter_class
from registry.manifests.kinds import KINDS
from registry.manifests.kinds.base import Document
from registry.models import Proposal, Service
from registry.proposals import entries


def encrypt_secrets(proposal: Proposal, secrets: dict[str, str]) -> None:
    """Encrypt and store the secrets. The row must have been saved, since its id is part of the binding."""
    keyring.refresh()
    proposal.sealed_secrets = keyring.encrypt(exact_json.dumps(secrets), _binding(proposal))
    proposal.save(update_fields=["sealed_secrets"])


def decrypt_secrets(proposal: Proposal) -> dict[str, str]:
    """Return a proposal's secrets, which are empty if it has none or its row was tampered with."""
    if not proposal.sealed_secrets:
        return {}
    try:
        return exact_json.loads(keyring.decrypt(proposal.sealed_secrets, _binding(proposal)))
    except DecryptionFailed:
        return {}


def encrypt_all_again() -> int:
    candidates = Proposal.objects.exclude(addresses=[])
    readable = [(each, secrets) for each in candidates if (secrets := decrypt_secrets(each))]
    for proposal, secrets in readable:
        encrypt_secrets(proposal, secrets)
    return len(readable)


def _binding(proposal: Proposal) -> str:
    entry = proposal.document or {}
    return exact_json.dumps_text(["proposal", proposal.pk, entry.get("service"), entry.get("type"), proposal.addresses])


def addresses_of(service: Service) -> list[str]:
    return adapter_class(service.adapter).addresses(service.config)


def entry_addresses(entry: Document, services: Mapping[str, Service]) -> list[str]:
    """List a service's addresses, or for a credential those of its service and its token server."""
    if "service" not in entry:
        return addresses_of(services[entry["name"]])
    service = services[entry["service"]]
    issuer = adapter_class(service.adapter).issuer(entry["type"], entry["config"])
    return addresses_of(service) + (issuer.addresses if issuer else [])


def as_proposed(live: Mapping[str, Service], proposals: Iterable[Proposal]) -> dict[str, Service]:
    """Return the services as they would be with these proposals published. Nothing is saved."""
    services = dict(live)
    for proposal in proposals:
        if proposal.section == "services" and proposal.document:
            entry = entries.merged_entry(proposal, entries.entry_of(KINDS["services"], live.get(proposal.name))) or {}
            services[proposal.name] = Service(name=proposal.name, adapter=entry["adapter"], config=entry["config"])
    return services
