"""Links to tools' home pages, for lists that also name tools which are gone or are someone else's."""

from collections.abc import Iterable

from reach_base.pages.display import tool_link
from registry.access.ownership import visible_capabilities
from registry.models import Person
from registry.proposals.entries import batches


def with_home_page(person: Person, names: Iterable[str]) -> set[str]:
    visible = visible_capabilities(person).values_list("name", flat=True)
    return {name for batch in batches(list(set(names))) for name in visible.filter(name__in=batch)}


def linked_names(person: Person, names: Iterable[str]) -> dict[str, str]:
    """Each name as a link, or as it is if the person could not follow one."""
    homes = with_home_page(person, named := set(names))
    return {name: tool_link(name) if name in homes else name for name in named}
