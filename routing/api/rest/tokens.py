"""Minting task tokens."""

from django.http import HttpRequest, HttpResponse
from drf_spectacular.utils import extend_schema

from reach_base.problems import printable
from reach_base.schemas import Schema, object_schema
from reach_base.times import timestamp
from routing.api.rest import openapi
from routing.api.rest.base import JsonReply, ReachView
from routing.calls.errors import forbidden
from routing.calls.gate.authentication import in_context, require_key
from routing.calls.history import record_token
from routing.calls.request import ID
from routing.policy import tokens
from routing.policy.access import decide, standing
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
_validator = Schema(_BODY)


class TokensView(ReachView):
    @extend_schema(
        operation_id="mint_token",
        summary="Mint a task token",
        description="The token is never wider than the key that minted it, and stops working when that key does.",
        tags=["Tokens"],
        request={"application/json": _BODY},
        responses={200: openapi.component("Token"), **openapi.envelopes(400, 401, 403, 413, 503)},
    )
    def post(self, request: HttpRequest) -> HttpResponse:
        snapshot, caller = self.authenticate_agent()
        require_key(caller, "minting a token")
        body = self.json_body(_validator)
        caller, _ = in_context(snapshot, caller, body)
        if denial := standing(caller):
            raise forbidden(denial)
        names = body.get("capabilities")
        for name in names or ():
            if name not in snapshot.capabilities or not decide(snapshot, caller, snapshot.capabilities[name]).routes:
                raise forbidden(
                    Decision([f"the key cannot call '{printable(name)}' for that user"], code="not_granted")
                )
        scope = TokenScope(
            body.get("user_id", ""), body.get("purpose", ""), None if names is None else frozenset(names)
        )
        assert caller.key
        token, expires_at = tokens.mint(caller.key, scope, int(body.get("expires_in", DEFAULT_SECONDS)))
        record_token(caller, scope, expires_at)
        return JsonReply({"token": token, "expires_at": timestamp(expires_at)})
