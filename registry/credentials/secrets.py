"""Encrypts a credential's secrets, bound to its row and to the addresses they were given for."""

from collections.abc import Mapping

from django.utils import timezone

from reach_base import exact_json
from reach_base.store.keyring import keyring
from registry.adapters import adapter_class
from registry.models import Credential

# Most credentials have only the first. Each is a field of `Login`.
SECRET_NAMES = ("secret", "refresh_token", "private_key")


def store_secrets(credential: Credential, secrets: Mapping[str, str], addresses: list[str]) -> None:
    """Encrypt and store the secrets. The row must have been saved, since its id is part of the binding."""
    credential.addresses = addresses
    _encrypt(credential, secrets)
    credential.secret_set_at = timezone.now()
    credential.save()


def read_secret(credential: Credential) -> str:
    """Decrypt the main secret, or raise `DecryptionFailed`. Check `is_stale` before sending it anywhere."""
    return keyring.decrypt(credential.sealed_secret, _binding(credential)).decode()


def read_secrets(credential: Credential) -> dict[str, str]:
    """Decrypt all of a credential's secrets, by name. See `read_secret`."""
    secrets = {"secret": read_secret(credential)}
    if credential.sealed_extras:
        secrets |= exact_json.loads(keyring.decrypt(credential.sealed_extras, _binding(credential) + "extras"))
    return {name: value for name, value in secrets.items() if value}


def encrypt_again(credential: Credential) -> None:
    _encrypt(credential, read_secrets(credential))
    credential.save(update_fields=["sealed_secret", "sealed_extras"])


def current_addresses(credential: Credential) -> list[str]:
    adapter = adapter_class(credential.service.adapter)
    if adapter.unavailable:
        return credential.addresses  # Nothing is sent, and the secret will serve again once the adapter is back.
    issuer = adapter.issuer(credential.type, credential.config)
    return adapter.addresses(credential.service.config) + (issuer.addresses if issuer else [])


def is_stale(credential: Credential) -> bool:
    """Whether the service or its token server has moved since the secret was entered."""
    return credential.addresses != current_addresses(credential)


def moved(credential: Credential) -> str:
    """Name what has moved for a stale credential: its service, or its token server."""
    own = adapter_class(credential.service.adapter).addresses(credential.service.config)
    has_issuer = current_addresses(credential) != own
    return "its token server" if has_issuer and credential.addresses[: len(own)] == own else credential.service.name


def _encrypt(credential: Credential, secrets: Mapping[str, str]) -> None:
    binding = _binding(credential)
    extras = {name: value for name, value in secrets.items() if name != "secret"}
    credential.sealed_secret = keyring.encrypt(secrets.get("secret", "").encode(), binding)
    credential.sealed_extras = keyring.encrypt(exact_json.dumps(extras), binding + "extras") if extras else b""


def _binding(credential: Credential) -> str:
    parts = ["credential", credential.pk, credential.service_id, credential.type, credential.addresses]
    # A followed file's secret is not stored. An empty one is encrypted in its place, to bind the path.
    return exact_json.dumps_text([*parts, credential.secret_file] if credential.secret_file else parts)
