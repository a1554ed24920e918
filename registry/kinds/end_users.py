from collections.abc import Iterator

from django.db.models import QuerySet

from reach_base.problems import Problem
from reach_base.schemas import object_schema
from registry.kinds.base import WORDS, Document, Kind, Writing
from registry.kinds.grants import NOBODY
from registry.kinds.teams import person_named
from registry.models import EndUser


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

    def save(self, row: EndUser, document: Document, writing: Writing) -> None:
        row.person = person_named(document["person"], "person", writing) if document["person"] else None
        super().save(row, document, writing)
