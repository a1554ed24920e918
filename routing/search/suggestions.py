"""Examples that wait for an owner's yes. None affects a search before that."""

from django.db.models import F, QuerySet

from audit.keyring import keyring
from reach_base.problems import InvalidInput, Problem
from reach_base.triggers import folded
from registry.author import Author
from registry.kinds import KINDS
from registry.kinds.capabilities import MAX_EXAMPLE_LENGTH
from registry.models import Capability, Person
from registry.ownership import owned_capabilities
from registry.proposals.life import holding_lock, reword
from registry.roles import is_admin
from routing.search.models import SuggestedExample
from routing.search.privacy import takes_secrets

MAX_OPEN = 20


def suggest(name: str, text: str, entry_id: int | None = None) -> None:
    text = " ".join(text.split())
    found = Capability.objects.filter(name=name).values_list("pk", "examples", "input_schema").first()
    if not found or not 0 < len(text) <= MAX_EXAMPLE_LENGTH or folded(text) in map(folded, [name, *found[1]]):
        return
    # However low the tool ranked, the request led to a call of it, and so may hold its secret.
    if entry_id is not None and takes_secrets(found[2]):
        return
    own = SuggestedExample.objects.filter(capability=found[0])
    if not own.filter(digest=_digest(text)).update(times=F("times") + 1) and own.exclude(text="").count() < MAX_OPEN:
        row = SuggestedExample(capability_id=found[0], text=text, digest=_digest(text), entry_id=entry_id)
        SuggestedExample.objects.bulk_create([row], ignore_conflicts=True)


def editable_tools(person: Person) -> QuerySet[Capability]:
    return Capability.objects.all() if is_admin(person) else owned_capabilities(person)


def open_suggestions(person: Person) -> QuerySet[SuggestedExample]:
    return SuggestedExample.objects.filter(capability__in=editable_tools(person)).exclude(text="")


def accept(person: Person, suggestion: SuggestedExample, text: str) -> None:
    """`text` is the suggestion as the person has edited it."""
    add_example(person, suggestion.capability.name, text)
    dismiss(suggestion)


def dismiss(suggestion: SuggestedExample) -> None:
    SuggestedExample.objects.filter(pk=suggestion.pk).update(text="")


def add_example(person: Person, name: str, text: str) -> None:
    """An ordinary change, with its version and its history entry. Raises `InvalidInput`."""
    text = " ".join(text.split())
    with holding_lock():
        if (row := editable_tools(person).filter(name=name).first()) is None:
            raise InvalidInput(Problem("capability", "is not one of yours"))
        if folded(text) not in map(folded, row.examples):
            kind = KINDS["workflows" if row.steps else "capabilities"]
            reword(
                Author.of(person), kind, row, lambda entry: {"examples": [*dict.fromkeys([*entry["examples"], text])]}
            )


def _digest(text: str) -> str:
    return keyring.digest("suggested example", folded(text).encode())
