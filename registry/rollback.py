"""A capability's earlier versions, and going back to one."""

from collections.abc import Iterator

from reach_base.problems import InvalidInput, Problem
from registry import ownership
from registry.author import Author
from registry.changes import Item, Outcome, apply_changes
from registry.kinds import KINDS
from registry.models import Capability, CapabilityVersion, Person
from registry.roles import sees_everything

_KIND = KINDS["capabilities"]


def visible_versions(person: Person | None, capability: Capability) -> Iterator[CapabilityVersion]:
    """Newest first. One from a time when it led to another team's service is not an owner's to read."""
    versions = capability.versions.iterator(chunk_size=20)
    if person is None or sees_everything(person):
        return versions
    own = set(ownership.owned_services(person).values_list("name", flat=True))
    return (version for version in versions if own.issuperset(_KIND.services_in(version.document)))


def roll_back(author: Author, capability: Capability, number: int) -> Outcome:
    """Writes the old entry as a new version. An owner's leaves alone what only admins set."""
    version = next((each for each in visible_versions(author.person, capability) if each.number == number), None)
    if version is None:
        raise InvalidInput(Problem("version", f"{capability} has no version {number}"))
    entry = version.document
    kind = KINDS["workflows"] if capability.steps else _KIND
    if not author.is_admin:
        entry = {name: value for name, value in entry.items() if not _KIND.is_for_admins(name, value)}
    return apply_changes(author, [Item(kind, entry)])
