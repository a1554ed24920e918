"""The parts of a manifest that name people: `teams`, `end_users`, and the `approvers` and `publishers` fields."""

from collections.abc import Iterator

from django.contrib.auth.models import Group
from django.db.models import QuerySet
from guardian.shortcuts import assign_perm

from reach_base.problems import InvalidInput, Problem, invalid
from reach_base.schemas import object_schema
from registry.access.approvers import Approvable, approved_by, permission_name
from registry.access.people import save_person
from registry.manifests.kinds.base import DESCRIPTION, NAME, WORDS, Document, Kind, WriteContext, named
from registry.manifests.kinds.grants import NOBODY
from registry.models import EndUser, Person, Team
from registry.roles import Role, roles_of

PEOPLE = {"type": "array", "items": {"type": "string", "minLength": 1}, "uniqueItems": True, "default": []}


class TeamKind(Kind[Team]):
    section = "teams"
    label = "team"
    model = Team
    schema = object_schema({"name": NAME, "description": DESCRIPTION, "members": PEOPLE}, "name")
    columns = ("name", "description")

    def related_values(self, row: Team) -> Document:
        return {"members": sorted(row.group.user_set.values_list("username", flat=True))}

    def save(self, row: Team, document: Document, context: WriteContext) -> None:
        row.group = Group.objects.get_or_create(name=f"team:{document['name']}")[0]
        super().save(row, document, context)
        members = enumerate(document["members"])
        row.group.user_set.set([person_named(name, f"members[{index}]", context) for index, name in members])

    def delete(self, row: Team) -> None:
        # With its last named approver gone, a tool would fall to every approver.
        if names := approved_by(row.group):
            raise invalid(f"team {row} is still an approver of {', '.join(names[:5])}")
        row.delete()
        row.group.delete()


def person_named(username: str, field: str, context: WriteContext) -> Person:
    """Find a person, or create them with no role or password, so that an export applies to a fresh store."""
    if person := Person.objects.filter(username=username).first():
        return person
    try:
        person = save_person(context.author, username)
    except InvalidInput as error:
        raise InvalidInput(Problem(field, error.problems[0].message)) from None
    context.notes.append(f"{username} is new and cannot log in before `reach user {username} --role ...`")
    return person


class EndUserKind(Kind[EndUser]):
    section = "end_users"
    label = "end user"
    model = EndUser
    schema = object_schema(
        {
            "user_id": {"type": "string", "minLength": 1, "maxLength": 200},
            "groups": WORDS,
            "level": {"type": "integer", "minimum": 1, "maximum": 10, "default": 1},
            "enabled": {"type": "boolean", "default": True},
            "person": {"type": "string", "default": ""},
        },
        "user_id",
    )
    columns = ("user_id", "groups", "level", "enabled")
    identity = ("user_id",)

    def rows(self) -> QuerySet[EndUser]:
        return EndUser.objects.select_related("person")

    def check(self, document: Document) -> Iterator[Problem]:
        if NOBODY.removeprefix("group:") in document["groups"]:
            yield Problem("groups", "'nobody' is reserved")

    def related_values(self, row: EndUser) -> Document:
        return {"person": row.person.username if row.person else ""}

    def save(self, row: EndUser, document: Document, context: WriteContext) -> None:
        row.person = person_named(document["person"], "person", context) if document["person"] else None
        super().save(row, document, context)


def set_approvers(row: Approvable, names: list[str], context: WriteContext) -> None:
    for person in set_holders(row, permission_name(row), "approvers", names, context):
        if roles_of(person).isdisjoint((Role.APPROVER, Role.ADMIN)):
            name = person.username
            context.notes.append(f"{name} can approve nothing before `reach user {name} --role approver`")


def set_holders(row: Approvable, permission: str, field: str, names: list[str], context: WriteContext) -> list[Person]:
    """Give a permission on the row to just these people and teams. Returns the people who are named singly."""
    row.user_permissions.filter(permission__codename=permission).delete()
    row.group_permissions.filter(permission__codename=permission).delete()
    people = []
    for index, name in enumerate(names):
        if name.startswith("team:"):
            assign_perm(permission, named(Team, name.removeprefix("team:"), f"{field}[{index}]").group, row)
        else:
            people.append(person_named(name, f"{field}[{index}]", context))
            assign_perm(permission, people[-1], row)
    return people
