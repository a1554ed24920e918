"""Chooses the credential for a caller. A missing or broken one is never replaced by a stronger one, or by none."""

from registry.compiled import CapabilityEntry, CredentialEntry, ServiceEntry
from registry.models import Credential, Service
from routing.policy.caller import Caller


class NotMapped(Exception):
    pass


def mapped_credential(service: ServiceEntry, capability: CapabilityEntry, caller: Caller) -> CredentialEntry | None:
    """A read-only one if that will do, and otherwise the one mapped most specifically."""
    if service.credentials_by == Service.CredentialsBy.SHARED:
        if not service.credentials:
            return None
        offered, whose = service.credentials, ""
    else:
        holder = (service.credentials_by == Service.CredentialsBy.USER and caller.user) or caller.agent
        offered = [each for subject in holder.subjects for each in service.credentials if subject in each.mapped_to]
        whose = f" for {caller.agent.name}" if holder is caller.agent else " for the user"
    for access in (Credential.Access.READ, Credential.Access.WRITE)[0 if capability.is_read else 1 :]:
        if chosen := next((each for each in offered if each.access == access), None):
            return chosen
    raise NotMapped(f"{service.name} has no credential{whose}{' that may write' if offered else ''}")
