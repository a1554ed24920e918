"""Run in `reach shell`, where one process does the work of six commands."""

from reach_site.store import open_store
from registry.access.keys import create_key
from tests.support import cast


def print_keys():
    """An agent's, an admin's and an owner's."""
    open_store()
    people = cast.person("ann", "admin"), cast.person("olga", "owner")
    cast.configure(agents=[{"name": "support"}])
    print(cast.agent_key("support"), *(create_key(cast.HOST, person) for person in people))
