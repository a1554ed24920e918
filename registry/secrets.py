"""Encrypts a credential's secret, bound to its row and to the addresses it was given for."""

from django.utils import timezone

from audit.keyring import keyring
from reach_base import exact_json
from registry.adapters import adapter_class
from registry.models import Credential


def store_secret(credential: Credential, secret: str) -> None:
    """The row must have been saved, since its id is part of the binding."""
    credential.addresses = current_addresses(credential)
    credential.sealed_secret = keyring.encrypt(secret.encode(), _binding(credential))
    credential.secret_set_at = timezone.now()
    credential.save()


def read_secret(credential: Credential) -> str:
    """Raises `DecryptionFailed` if the row was tampered with. Check `is_stale` before sending it anywhere."""
    return keyring.decrypt(credential.sealed_secret, _binding(credential)).decode()


def encrypt_again(credential: Credential) -> None:
    credential.sealed_secret = keyring.encrypt(read_secret(credential).encode(), _binding(credential))
    credential.save(update_fields=["sealed_secret"])


def current_addresses(credential: Credential) -> list[str]:
    return adapter_class(credential.service.adapter).addresses(credential.service.config)


def is_stale(credential: Credential) -> bool:
    """Whether the service has moved since the secret was entered."""
    return credential.addresses != current_addresses(credential)


def _binding(credential: Credential) -> str:
    return exact_json.dumps_text(
        ["credential", credential.pk, credential.service_id, credential.type, credential.addresses]
    )
