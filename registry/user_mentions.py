"""Finds and erases the places where the configuration and its history name an end user."""

import re
from typing import Any

from audit.history.retention import ERASED
from registry.manifests.kinds import KINDS, kind_of
from registry.models import Agent, Credential, Grant, Rule


def configuration_naming(user_id: str) -> list[str]:
    """List the entries that still name this end user."""
    subject = f"user:{user_id}"
    rows = [
        *(row for kind in KINDS.values() if "user_id" in kind.columns for row in kind.rows().filter(user_id=user_id)),
        *Grant.objects.filter(subject=subject),
        *(agent for agent in Agent.objects.all() if subject in agent.personal_keys),
        *(credential for credential in Credential.objects.all() if subject in credential.mapped_to),
        *(rule for rule in Rule.objects.all() if _without_literal(rule.when, user_id) != rule.when),
    ]
    return [f"{kind_of(type(row)).label} {row}" for row in rows]


def change_without(user_id: str, subject: str, detail: Any) -> tuple[str, Any]:
    """Erase the user from a history entry's subject and detail. An agent or service of the same name is left alone."""
    if subject == f"end user {user_id}":
        return f"end user {ERASED}", {}
    grant = rf"\A(grant \w+ user:){re.escape(user_id)}(?= \S+ \S+\Z)"
    return re.sub(grant, rf"\1{ERASED}", subject), _without(detail, user_id)


def _without(value: Any, user_id: str, name: str = "") -> Any:
    if isinstance(value, dict):
        return {key: _without(item, user_id, key) for key, item in value.items()}
    if isinstance(value, list):
        return [_without(item, user_id, name) for item in value]
    if value == f"user:{user_id}":
        return f"user:{ERASED}"
    if name == "user_id" and value == user_id:
        return ERASED
    return _without_literal(value, user_id) if name == "when" and isinstance(value, str) else value


def _without_literal(condition: str, user_id: str) -> str:
    if not re.search(r"user\.id|user_id", condition):
        return condition
    return re.sub(rf"""(["']){re.escape(user_id)}\1""", rf"\1{ERASED}\1", condition)
