"""A kind is one section of a manifest: its schema, and how its entries map to rows.

A field of the schema is stored only if `columns` names it, or the kind's own code saves it.
"""

import copy
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, ClassVar, Generic, Self, TypeVar

from django.db import IntegrityError
from django.db.models import IntegerField, Model, Q, QuerySet
from django.utils import timezone

from reach_base import exact_json
from reach_base.exact_json import value_problems
from reach_base.problems import InvalidInput, Problem, printable, raise_if_any, suggestion
from reach_base.schemas import Schema
from reach_base.schemas.messages import NAME_PATTERN
from reach_base.store import statements
from registry.adapters import adapter_class
from registry.adapters.base import Adapter
from registry.models import Capability, Configured, Person, Route, Service
from registry.roles import Author, sees_everything

Document = dict[str, Any]
Row = TypeVar("Row", bound=Configured)
Other = TypeVar("Other", bound=Model)

# SQLite allows only so many values in one query.
MAX_IN_VALUES = 900

# Every model provider accepts a tool with such a name.
NAME = {"type": "string", "pattern": NAME_PATTERN}
OPTIONAL_NAME = {"type": "string", "pattern": "^([A-Za-z_][A-Za-z0-9_-]{0,63})?$", "default": ""}
WORDS = {"type": "array", "items": {"type": "string", "minLength": 1, "maxLength": 64}, "maxItems": 50, "default": []}
DESCRIPTION = {"type": "string", "maxLength": 4000, "default": ""}
VARIABLE = {"type": "string", "pattern": "^([A-Za-z_][A-Za-z0-9_]{0,199})?$", "default": ""}
SECRET = {"type": "string", "minLength": 1, "maxLength": 2000, "writeOnly": True}

APPLY_ONLY = "on the host, so only `reach apply` may set it"
HOST_ONLY = f"decides what is run or read {APPLY_ONLY}"


@dataclass
class WriteContext:
    """What the kinds share during one change."""

    author: Author
    # Whether a folder watcher makes the change, so that nobody reads its notes.
    unattended: bool = False
    # Who proposed each capability that is being published.
    proposers: dict[str, list[str]] = field(default_factory=dict)
    # Things that are allowed, but that the author should know.
    notes: list[str] = field(default_factory=list)
    # The services whose entries came with the change, so that its author has seen their addresses.
    named_services: set[str] = field(default_factory=set)
    # Unsaved copies of the services that the change adds or edits, as it will leave them.
    changed_services: dict[str, Service] = field(default_factory=dict)
    _stored_services: dict[str, Service] = field(default_factory=dict)

    def service(self, name: str, field: str) -> Service:
        """Return the service as this change will leave it. If there is none, raise an error about `field`."""
        if name not in self.changed_services and name not in self._stored_services:
            if (row := Service.objects.filter(name=name).first()) is None:
                raise InvalidInput(no_such("service", name, field, all_names(Service) | self.changed_services.keys()))
            self._stored_services[name] = row
        return self.changed_services.get(name) or self._stored_services[name]

    @cached_property
    def workflow_names(self) -> set[str]:
        return set(Capability.objects.filter(steps__isnull=False).values_list("name", flat=True))


@dataclass(eq=False, repr=False)
class Write(Generic[Row]):
    """One entry on its way into a new or existing row."""

    row: Row
    # The entry, checked against the kind's schema and with its defaults filled in.
    document: Document
    origin: str
    # The row's `Kind.state` before and after. `after` is None until the kind has worked it out.
    before: Document | None
    after: Document | None = None
    problems: list[Problem] = field(default_factory=list)
    # Prepared by a `BulkKind`: the statement that stores the row, and a capability's routes.
    statement: statements.Statement | None = None
    routes: list[Route] = field(default_factory=list)

    @cached_property
    def is_change(self) -> bool:
        """Whether it makes a difference. Ask only once `after` is set."""
        return not exact_json.same(self.before, self.after)

    @contextmanager
    def collecting_problems(self) -> Iterator[None]:
        """Keep an `InvalidInput` for later, so that the author hears about every entry at once."""
        try:
            yield
        except InvalidInput as error:
            self.problems += [problem.under(self.origin) for problem in error.problems]


@dataclass(frozen=True)
class BrokenRow:
    """A row that is inconsistent with the rest, as when it names something that does not exist."""

    row: Configured
    problem: Problem
    # Whether deleting the row is harmless. If not, the change that led to it is refused.
    removable: bool = False


class Kind(Generic[Row]):
    """One section of a manifest. A subclass sets the attributes below, and overrides only the methods it needs."""

    section: ClassVar[str]
    label: ClassVar[str]
    model: type[Row]
    schema: ClassVar[Document]
    # Fields that are stored in a column of the same name.
    columns: ClassVar[tuple[str, ...]]
    identity: ClassVar[tuple[str, ...]] = ("name",)
    # Whether owners may propose entries, which fields they change without review, and which they never set.
    open_to_owners: ClassVar[bool] = False
    owner_fields: ClassVar[frozenset[str]] = frozenset()
    admin_fields: ClassVar[frozenset[str]] = frozenset()
    # False if no change to a capability can give its rows a fault or a warning.
    depends_on_capabilities: ClassVar[bool] = True

    def rows(self) -> QuerySet[Row]:
        return self.model._default_manager.all()

    def owned_by(self, person: Person) -> QuerySet[Row]:
        return self.rows().none()

    def visible_to(self, person: Person) -> QuerySet[Row]:
        return self.rows() if sees_everything(person) else self.rows().filter(pk__in=self.owned_by(person))

    def is_for_admins(self, name: str, value: Any) -> bool:
        return name in self.admin_fields

    def services_in(self, document: Document) -> list[str]:
        """Name the services whose owners own this entry."""
        return []

    def name_of(self, document: Document) -> str:
        return " ".join(document[name] for name in self.identity)

    def existing(self, documents: Sequence[Document]) -> dict[str, Row]:
        """Return the stored rows of these entries, and possibly others, by `name_of`."""
        return {self.name_of(vars(row)): row for row in self._candidates(documents)} if documents else {}

    def matches(self, row: Row, document: Document) -> bool:
        """Whether the entry, with its defaults filled in, says just what the row holds."""
        return exact_json.same(self.with_defaults(self.state(row)), document)

    def can_skip(self, row: Row, document: Document, context: WriteContext) -> bool:
        """Whether saving the entry as part of this change would certainly change nothing. Writes nothing."""
        return self.matches(row, document)

    def problems(self, document: Any) -> list[Problem]:
        """Validate an entry against the schema and then with `check`. Needs no lock."""
        if problems := exact_json.value_problems(document):
            return problems
        return self._validator.problems(document) or list(self.check(self.with_defaults(document)))

    def check(self, document: Document) -> Iterable[Problem]:
        """Find what the schema cannot, in an entry that fits the schema and has its defaults filled in."""
        return ()

    def with_defaults(self, document: Document) -> Document:
        return self._defaults | document

    def document(self, row: Row) -> Document:
        """Return the row as a manifest entry, without secrets and without fields at their defaults."""
        return self.without_defaults({name: getattr(row, name) for name in self.columns} | self.related_values(row))

    def without_defaults(self, values: Document) -> Document:
        return {
            name: values[name]
            for name in self.schema["properties"]
            if values.get(name) is not None and values[name] != self._defaults.get(name)
        }

    def related_values(self, row: Row) -> Document:
        """Return the entry's fields that are not in `columns`."""
        return {}

    def state(self, row: Row) -> Document:
        """Return what is compared and audited: the entry, plus a stand-in for any secret, such as when it was set."""
        return self.document(row)

    def prepare(self, write: Write[Row], context: WriteContext) -> None:
        """Do the part of a write that needs no lock. It may read the database, but must not write to it."""

    def save_all(self, writes: Sequence[Write[Row]], context: WriteContext) -> None:
        """Store the writes under the lock, and leave each with its `after` or its `problems`."""
        # Read again, since the change may have edited what these rows refer to.
        existing = self.existing([write.document for write in writes if write.before])
        for write in writes:
            with write.collecting_problems():
                write.row = existing.get(self.name_of(write.document), write.row)
                self.save(write.row, write.document, context)
                write.after = self.state(saved := self.rows().get(pk=write.row.pk))
                if write.is_change:
                    self.after_change(saved, context)

    def save(self, row: Row, document: Document, context: WriteContext) -> None:
        """Write one entry to its row. A kind overrides this to store more than its `columns`."""
        for name in self.columns:
            setattr(row, name, document.get(name))
        row.save()

    def after_change(self, row: Row, context: WriteContext) -> None:
        """Do what follows from `save`, if that made a difference."""

    def delete(self, row: Row) -> None:
        row.delete()

    def replacements(self, deleted: Sequence[Document]) -> Iterable[Document]:
        """Yield entries to add so that deleting these does not widen anyone's access."""
        return ()

    def affected_by_edits(self, capabilities: Collection[str]) -> Q:
        """Select at least the rows that an edit of these capabilities can break, or give a warning."""
        return Q()

    def narrowed_to(self, capabilities: Collection[str]) -> Self:
        """Return a copy of this kind that sees only those rows, for `broken_rows` and `warnings`."""
        narrowed = copy.copy(self)
        vars(narrowed)["rows"] = partial(self.rows().filter, self.affected_by_edits(capabilities))
        return narrowed

    def broken_rows(self) -> Iterable[BrokenRow]:
        """Find the rows that are inconsistent with the rest. Runs after all writes and deletions."""
        return ()

    def warnings(self) -> Iterable[str]:
        """Describe the rows that are valid, but will not do what their author expects."""
        return ()

    def _candidates(self, documents: Sequence[Document]) -> QuerySet[Row]:
        if len(documents) > MAX_IN_VALUES // len(self.identity):
            return self.rows()
        return self.rows().filter(**{f"{name}__in": {entry[name] for entry in documents} for name in self.identity})

    @cached_property
    def _validator(self) -> Schema:
        return Schema(self.schema)

    @cached_property
    def _defaults(self) -> Document:
        return {name: rule["default"] for name, rule in self.schema["properties"].items() if "default" in rule}


class BulkKind(Kind[Row]):
    """A kind of which a manifest may hold thousands. Its SQL is prepared before the write lock is taken.

    Its rows are stored without `save` or `after_change`, and are not read back.
    """

    def prepare(self, write: Write[Row], context: WriteContext) -> None:
        self.prepare_row(write, write.document)

    def prepare_row(self, write: Write[Row], document: Document, **more_columns: Any) -> None:
        """Set `write.after` to the entry as it will be read back, and prepare the statement that stores it."""
        document = exact_json.loads(exact_json.dumps(document))
        document |= {name: int(document[name]) for name in self._integer_columns if name in document}
        write.after = self.without_defaults(document)
        if not write.is_change:
            return
        values = {name: document.get(name) for name in self.columns} | more_columns | {"updated_at": timezone.now()}
        vars(write.row).update(values)
        if write.before:
            write.statement = statements.updating(self.model, {"id": write.row.pk}, values, otherwise=_not_stored)
        else:
            write.statement = statements.inserting(write.row, otherwise=_not_stored)

    def save_all(self, writes: Sequence[Write[Row]], context: WriteContext) -> None:
        statements.execute_all(write.statement for write in writes if write.statement)
        if new := [write for write in writes if not write.before]:
            rows = self._candidates([write.document for write in new]).prefetch_related(None)
            ids = {self.name_of(row): row["pk"] for row in rows.values("pk", *self.identity)}
            for write in new:
                write.row.pk = ids[self.name_of(write.document)]

    @cached_property
    def _integer_columns(self) -> list[str]:
        return [name for name in self.columns if isinstance(self.model._meta.get_field(name), IntegerField)]


def _not_stored() -> None:
    raise IntegrityError("A row of the registry was changed by someone who did not hold its lock.")


def named(model: type[Other], name: str, field: str) -> Other:
    """Return the row with this name, or raise an error about `field` that suggests the nearest one."""
    if row := model._default_manager.filter(name=name).first():
        return row
    raise InvalidInput(no_such(str(model._meta.verbose_name), name, field, all_names(model)))


def all_names(model: type[Model]) -> set[str]:
    return set(model._default_manager.values_list("name", flat=True))


def no_such(label: str, name: str, field: str, known: Iterable[str]) -> Problem:
    return Problem(field, f"there is no {label} named '{printable(name)}'{suggestion(name, known)}")


def from_environment(
    label: str, document: Document, name: str, context: WriteContext, can_keep: bool, check: Callable[[str], str | None]
) -> str | None:
    """Read a secret from the variable named in `<name>_env`. None if none is named, or the stored secret is kept."""
    field = f"{name}_env"
    if not (variable := document[field]):
        return None
    if not context.author.on_host:
        if can_keep:
            return None
        raise InvalidInput(Problem(field, "reads the host's environment, so only `reach apply` may use it"))
    if value := os.environ.get(variable, "").strip("\r\n"):
        raise_if_any(problem.under(field) for problem in value_problems(value))
        if problem := check(value):
            raise InvalidInput(Problem(field, f"the value of {variable} {problem}"))
        return value
    if not can_keep:
        raise InvalidInput(Problem(field, f"the environment variable {variable} is not set"))
    context.notes.append(f"{variable} is not set, so {label} {document['name']} keeps its stored {name}")
    return None


def installed_adapter(service: Service, field: str) -> type[Adapter]:
    adapter = adapter_class(service.adapter)
    if adapter.unavailable:
        raise InvalidInput(Problem(field, adapter.unavailable))
    return adapter
