"""The route that mints task tokens."""

from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from reach_base.problems import printable
from reach_base.schemas import object_schema
from reach_base.times import timestamp
from routing.api.rest.base import AgentView
from routing.api.rest.openapi import component
from routing.calls.errors import forbidden
from routing.calls.gate.authentication import in_context, require_key
from routing.calls.history import record_token
from routing.calls.request import ID
from routing.policy import tokens
from routing.policy.access import caller_denial, decide
from routing.policy.caller import Decision, TokenScope

DEFAULT_SECONDS = 3600

_BODY = object_schema(
    {
        "user_id": ID | {"description": "The only end user for whom the token acts."},
        "purpose": ID | {"description": "The purpose of every call made with it."},
        # Few enough that the token fits in a header at common proxies.
        "capabilities": {"type": "array", "items": ID, "maxItems": 64, "description": "Default: all of the key's."},
        "expires_in": {"type": "integer", "minimum": 1, "maximum": tokens.MAX_SECONDS, "default": DEFAULT_SECONDS},
    }
)


class TokensView(AgentView):
    tag = "Tokens"
    body_schema = _BODY

    @extend_schema(operation_id="mint_token", responses=component("Token"))
    def post(self, request: Request) -> Response:
        """Mint a task token.

        The token is never wider than the key that minted it, and stops working when that key does.
        """
        snapshot, caller = self.snapshot, self.caller
        require_key(caller, "minting a token")
        body = self.read_body()
        caller, _ = in_context(snapshot, caller, body)
        if denial := caller_denial(caller):
            raise forbidden(denial)
        names = body.get("capabilities")
        for name in names or ():
            if name not in snapshot.capabilities or not decide(snapshot, caller, snapshot.capabilities[name]).routes:
                reason = f"the key cannot call '{printable(name)}' for that user"
                raise forbidden(Decision([reason], code="not_granted"))
        covered = None if names is None else frozenset(names)
        scope = TokenScope(body.get("user_id", ""), body.get("purpose", ""), covered)
        assert caller.key
        token, expires_at = tokens.mint(caller.key, scope, int(body.get("expires_in", DEFAULT_SECONDS)))
        record_token(caller, scope, expires_at)
        return Response({"token": token, "expires_at": timestamp(expires_at)})
