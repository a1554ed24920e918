"""Reads the variables for proxies and single sign-on. Imported by the settings, so it imports no models."""

import ipaddress
import json
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from django.core.exceptions import ImproperlyConfigured

from reach_site.environment import text

_NEEDED = ("REACH_OIDC_ISSUER", "REACH_OIDC_CLIENT_ID", "REACH_OIDC_CLIENT_SECRET", "REACH_OIDC_GROUPS")
TEAM_PREFIX = "team:"


@dataclass(frozen=True)
class Oidc:
    issuer: str
    client_id: str
    client_secret: str = field(repr=False)
    scopes: list[str]
    name_claim: str
    groups_claim: str
    # For each of the provider's groups, role names and `team:NAME`s.
    groups: dict[str, list[str]]


def networks(name: str) -> list[str]:
    try:
        return [str(ipaddress.ip_network(word)) for word in text(name).replace(",", " ").split()]
    except ValueError as error:
        raise ImproperlyConfigured(f"{name} must be addresses or networks such as 10.0.0.0/24: {error}.") from None


def oidc() -> Oidc | None:
    missing = [name for name in _NEEDED if not text(name)]
    if len(missing) == len(_NEEDED):
        return None
    if missing:
        raise ImproperlyConfigured(f"Single sign-on also needs {', '.join(missing)}.")
    issuer = text("REACH_OIDC_ISSUER")
    if not is_private_channel(issuer) or "/.well-known/" in issuer:
        raise ImproperlyConfigured(
            "REACH_OIDC_ISSUER must be an https URL without /.well-known/, as in https://id.example.com/realms/staff."
        )
    scopes = (text("REACH_OIDC_SCOPES") or "profile email").replace(",", " ").split()
    return Oidc(
        issuer=issuer,
        client_id=text("REACH_OIDC_CLIENT_ID"),
        client_secret=text("REACH_OIDC_CLIENT_SECRET"),
        scopes=["openid", *scopes],
        name_claim=text("REACH_OIDC_NAME_CLAIM") or "preferred_username",
        groups_claim=text("REACH_OIDC_GROUPS_CLAIM") or "groups",
        groups=_groups(),
    )


def is_private_channel(url: str) -> bool:
    """An ID token is believed because of where it came from, so that must be TLS or this machine."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    if parts.scheme == "http":
        return parts.hostname in ("localhost", "127.0.0.1", "::1")
    return parts.scheme == "https" and bool(parts.hostname)


def _groups() -> dict[str, list[str]]:
    try:
        given = json.loads(text("REACH_OIDC_GROUPS"))
    except ValueError:
        given = None
    if isinstance(given, dict) and given:
        groups = {group: value if isinstance(value, list) else [value] for group, value in given.items()}
        if all(values and all(isinstance(value, str) for value in values) for values in groups.values()):
            return groups
    raise ImproperlyConfigured(
        'REACH_OIDC_GROUPS must be JSON such as {"it": "admin", "care": ["owner", "team:care"]}.'
    )
