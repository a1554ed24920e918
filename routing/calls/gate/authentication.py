"""Turns a key or a task token into a caller, and settles for whom that caller acts."""

from dataclasses import replace
from typing import Any

from registry.access import keys
from registry.snapshot import Snapshot
from routing.calls import history
from routing.calls.errors import Failure, Refusal, forbidden
from routing.policy import tokens
from routing.policy.caller import Caller, Decision, TokenScope


def authenticate(snapshot: Snapshot, bearer: str) -> Caller:
    """Find the caller whose key or token this is. Raises a `Refusal`."""
    key, scope = snapshot.keys_by_digest.get(keys.key_digest(bearer)), None
    if key is None and (found := tokens.read(snapshot, bearer)):
        key, scope = found
    if key is None or key.expired:
        message = "The key or token is unknown, expired or revoked." if bearer else "The request has no key."
        hint = "Send the header 'Authorization: Bearer <key>'. `reach key AGENT` makes a key."
        raise Refusal(401, Failure("unauthenticated", message, hint, "authentication"))
    if key.user_id:
        scope = TokenScope(key.user_id, "", None)
    caller = Caller(key.agent, key, scope, snapshot.user(scope.user_id) if scope else None)
    if not caller.agent.enabled:
        raise _recorded(Decision([f"agent {caller.agent.name} is disabled"], code="agent_disabled"), caller)
    if caller.user and not caller.user.enabled:
        raise _recorded(Decision(["the user is disabled"], code="user_disabled"), caller)
    keys.note_use(key.id)
    return caller


def in_context(snapshot: Snapshot, caller: Caller, context: dict[str, Any]) -> tuple[Caller, dict[str, Any]]:
    """Settle the user and purpose of a request. Raises a `Refusal`.

    An agent key's holder may name any user. A token or a personal key has fixed both.
    """
    if caller.token is None:
        user = snapshot.user(context.get("user_id", ""))
        return caller if user is caller.user else replace(caller, user=user), context
    fixed = {"user_id": caller.token.user_id, "purpose": caller.token.purpose}
    for name, value in fixed.items():
        if context.get(name, value) != value:
            raise forbidden(Decision([f"the {_narrowed(caller)} fixes {name}"], code="outside_token"))
    return caller, context | {name: value for name, value in fixed.items() if value}


def require_key(caller: Caller, what: str) -> None:
    """Refuse `what` to a caller who has only a token or a personal key."""
    if caller.token:
        raise forbidden(Decision([f"{what} needs the agent's key, not a {_narrowed(caller)}"], code="key_required"))


def _narrowed(caller: Caller) -> str:
    return "personal key" if caller.key and caller.key.user_id else "token"


def _recorded(decision: Decision, caller: Caller) -> Refusal:
    refusal = forbidden(decision)
    history.refused(refusal, caller)
    return refusal
