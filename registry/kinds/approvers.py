"""The `approvers` field of services and capabilities, and the `publishers` field of services."""

from guardian.shortcuts import assign_perm

from registry.approvers import Guarded, permission_name
from registry.kinds.base import Writing, named
from registry.kinds.teams import PEOPLE, person_named
from registry.models import Person, Team
from registry.roles import Role, roles_of

APPROVERS = PEOPLE


def set_approvers(row: Guarded, names: list[str], writing: Writing) -> None:
    for person in set_holders(row, permission_name(row), "approvers", names, writing):
        if roles_of(person).isdisjoint((Role.APPROVER, Role.ADMIN)):
            name = person.username
            writing.notes.append(f"{name} can approve nothing before `reach user {name} --role approver`")


def set_holders(row: Guarded, permission: str, field: str, names: list[str], writing: Writing) -> list[Person]:
    """Returns the people who are named one by one."""
    row.user_permissions.filter(permission__codename=permission).delete()
    row.group_permissions.filter(permission__codename=permission).delete()
    people = []
    for index, name in enumerate(names):
        if name.startswith("team:"):
            assign_perm(permission, named(Team, name.removeprefix("team:"), f"{field}[{index}]").group, row)
        else:
            people.append(person_named(name, f"{field}[{index}]", writing))
            assign_perm(permission, people[-1], row)
    return people
