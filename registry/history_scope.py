"""Who may read which part of the history."""

from typing import Any

from audit.search.scope import EVERYTHING, Scope
from registry.ownership import owned_services
from registry.roles import Role, roles_of, sees_everything


def history_scope(person: Any) -> Scope | None:
    """Read once for each loaded person, which means once a request."""
    if sees_everything(person):
        return EVERYTHING
    if Role.OWNER not in roles_of(person):
        return None
    if not hasattr(person, "_history_scope"):
        person._history_scope = Scope(dict(owned_services(person).values_list("name", "created_at")))
    return person._history_scope
