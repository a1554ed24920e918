"""Chooses the credential for an attempt."""

from registry.compiled import CapabilityEntry, CredentialEntry, ServiceEntry
from registry.models import Credential


class NoUsableCredential(Exception):
    pass


def choose_credential(service: ServiceEntry, capability: CapabilityEntry) -> CredentialEntry | None:
    """The weakest one that will do. A broken one is never replaced by a stronger one, or by none."""
    if not service.credentials:
        return None
    by_access = {credential.access: credential for credential in service.credentials}
    chosen = (capability.is_read and by_access.get(Credential.Access.READ)) or by_access.get(Credential.Access.WRITE)
    if not chosen:
        raise NoUsableCredential(f"{service.name} has no credential that may write")
    if chosen.stale:
        raise NoUsableCredential(f"{service.name} has moved since the secret of {chosen.name} was entered")
    if chosen.login is None:
        raise NoUsableCredential(f"the secret of {chosen.name} cannot be decrypted")
    return chosen
