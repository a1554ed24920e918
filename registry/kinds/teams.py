from django.contrib.auth.models import Group

from reach_base.problems import InvalidInput, Problem
from reach_base.schemas import object_schema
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
        row.group.user_set.set(people_named(document["members"], "members", writing))

    def delete(self, row: Team) -> None:
        row.delete()
        row.group.delete()


def people_named(usernames: list[str], field: str, writing: Writing) -> list[Person]:
    """Someone unknown is created with no role and no password, so that an export applies to a fresh store."""
    people = []
    for index, username in enumerate(usernames):
        person = Person.objects.filter(username=username).first()
        if person is None:
            try:
                person = save_person(writing.author, username)
            except InvalidInput as error:
                raise InvalidInput(Problem(f"{field}[{index}]", error.problems[0].message)) from None
            writing.notes.append(f"{username} is new and cannot log in before `reach user {username} --role ...`")
        people.append(person)
    return people
