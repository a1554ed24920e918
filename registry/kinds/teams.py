from django.contrib.auth.models import Group

from reach_base.problems import InvalidInput, Problem, invalid
from reach_base.schemas import object_schema
from registry.approvers import approved_by
from registry.kinds.base import DESCRIPTION, NAME, Document, Kind, Writing
from registry.models import Person, Team
from registry.people import save_person

PEOPLE = {"type": "array", "items": {"type": "string", "minLength": 1}, "uniqueItems": True, "default": []}


class TeamKind(Kind[Team]):
    section = "teams"
    label = "team"
    model = Team
    schema = object_schema({"name": NAME, "description": DESCRIPTION, "members": PEOPLE}, "name")
    columns = ("name", "description")

    def related_values(self, row: Team) -> Document:
        return {"members": sorted(row.group.user_set.values_list("username", flat=True))}

    def save(self, row: Team, document: Document, writing: Writing) -> None:
        row.group = Group.objects.get_or_create(name=f"team:{document['name']}")[0]
        super().save(row, document, writing)
        members = enumerate(document["members"])
        row.group.user_set.set([person_named(name, f"members[{index}]", writing) for index, name in members])

    def delete(self, row: Team) -> None:
        # With its last named approver gone, a tool would fall to every approver.
        if guarded := approved_by(row.group):
            raise invalid(f"team {row} is still an approver of {', '.join(guarded[:5])}")
        row.delete()
        row.group.delete()


def person_named(username: str, field: str, writing: Writing) -> Person:
    """Someone unknown is created with no role and no password, so that an export applies to a fresh store."""
    if person := Person.objects.filter(username=username).first():
        return person
    try:
        person = save_person(writing.author, username)
    except InvalidInput as error:
        raise InvalidInput(Problem(field, error.problems[0].message)) from None
    writing.notes.append(f"{username} is new and cannot log in before `reach user {username} --role ...`")
    return person
