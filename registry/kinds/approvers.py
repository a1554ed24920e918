"""The `approvers` field of services and capabilities."""

from guardian.shortcuts import assign_perm

from registry.approvers import Guarded, permission_name
from registry.kinds.base import Writing, named
from registry.kinds.teams import PEOPLE, person_named
from registry.models import Team
from registry.roles import Role, roles_of

APPROVERS = PEOPLE


def set_approvers(row: Guarded, names: list[str], writing: Writing) -> None:
    permission = permission_name(row)
    row.user_permissions.filter(permission__codename=permission).delete()
    row.group_permissions.filter(permission__codename=permission).delete()
    for index, name in enumerate(names):
        field = f"approvers[{index}]"
        if name.startswith("team:"):
            assign_perm(permission, named(Team, name.removeprefix("team:"), field).group, row)
            continue
        person = person_named(name, field, writing)
        assign_perm(permission, person, row)
        if roles_of(person).isdisjoint((Role.APPROVER, Role.ADMIN)):
            writing.notes.append(f"{name} can approve nothing before `reach user {name} --role approver`")
