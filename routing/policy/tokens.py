"""Task tokens: short-lived JWTs that narrow an agent's key, and stop working when it does."""

from datetime import datetime, timedelta

import jwt
from django.utils import timezone

from reach_base.ids import new_id
from reach_base.store.keyring import keyring
from registry.snapshot import KeyEntry, Snapshot
from routing.policy.caller import TokenScope

MAX_SECONDS = 24 * 3600
_ALGORITHM = "HS256"


def mint(key: KeyEntry, scope: TokenScope, seconds: int) -> tuple[str, datetime]:
    """Sign a token, and return it with its expiry, which is no later than the key's."""
    wanted = timezone.now() + timedelta(seconds=min(seconds, MAX_SECONDS))
    expires_at = min(wanted, key.expires_at or wanted).replace(microsecond=0)
    claims = {
        "jti": new_id(),
        "exp": expires_at,
        "agent": key.agent.name,
        "user_id": scope.user_id,
        "purpose": scope.purpose,
        "capabilities": None if scope.capabilities is None else sorted(scope.capabilities),
    }
    return jwt.encode(claims, _secret(key), _ALGORITHM, headers={"kid": str(key.id)}), expires_at


def read(snapshot: Snapshot, token: str) -> tuple[KeyEntry, TokenScope] | None:
    """Return a token's key and scope, or None if it is forged or expired or its key is revoked."""
    try:
        key = snapshot.keys_by_id[int(jwt.get_unverified_header(token)["kid"])]
        claims = jwt.decode(token, _secret(key), [_ALGORITHM], options={"require": ["exp"]})
    except (jwt.InvalidTokenError, KeyError, ValueError, RecursionError):
        return None
    capabilities = None if claims["capabilities"] is None else frozenset(claims["capabilities"])
    return key, TokenScope(claims["user_id"], claims["purpose"], capabilities)


def _secret(key: KeyEntry) -> str:
    return keyring.sign("task token", key.digest.encode())
