"""Which end users a person is, so that nobody decides on a call that was made for them."""

from collections.abc import Sequence

from registry.models import EndUser, Person


def folded(user_id: str) -> str:
    """In Python, because SQLite folds only ASCII's case."""
    return user_id.strip().casefold()


def user_ids_of(people: Sequence[Person]) -> dict[Person, set[str]]:
    """A matching name or address counts as well as a link, so that forgetting to link someone is not a loophole."""
    names = {person.pk: [person.username, person.email] for person in people}
    for person_id, user_id in EndUser.objects.filter(person__in=people).values_list("person_id", "user_id"):
        names[person_id].append(user_id)
    return {person: set(map(folded, names[person.pk])) - {""} for person in people}


def people_behind(user_id: str, people: Sequence[Person]) -> list[Person]:
    return [person for person, names in user_ids_of(people).items() if folded(user_id) in names]
