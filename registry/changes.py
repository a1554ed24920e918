"""`apply_changes`, the one validated, atomic and audited write behind forms, manifests and the API, and its diffs."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from django.db import transaction

from reach_base import exact_json
from reach_base.problems import InvalidInput, Problem, join_path, printable
from registry.access import ownership
from registry.manifests.kinds import KINDS
from registry.manifests.kinds.base import WriteContext
from registry.manifests.kinds.grants import omitted_grant_notes
from registry.manifests.writer import Change, Item, Outcome, Writer, check_items, load_checks, warnings
from registry.models import Capability, CapabilityVersion, Configured, Person
from registry.proposals.submissions import Intent, Submitter
from registry.proposals.transitions import reconcile_proposals
from registry.roles import Author, sees_everything
from registry.version import changing_registry, current_version, note_capability_edit, read_unlocked

MAX_VALUE_LENGTH = 200
ABSENT = object()
_KIND = KINDS["capabilities"]


def apply_changes(
    author: Author,
    items: Sequence[Item] = (),
    *,
    delete: Iterable[Configured] = (),
    from_manifest: bool = False,
    prune: bool = False,
    edits_only: bool = False,
    unattended: bool = False,
    dry_run: bool = False,
    intent: Intent = Intent.REPLACE,
    lock: Callable[[], AbstractContextManager[None]] = changing_registry,
) -> Outcome:
    """Write the items and delete the rows. Raises `InvalidInput`, having changed nothing.

    Most of what an owner writes becomes a proposal instead, as `intent` says: see `registry.proposals`.
    `lock` is `changing_registry`, or something that enters it and then checks what the change relies on.
    """
    check_items(items)
    if prune:
        author.require_admin()
    # On SQLite every call waits for the lock, so as much as can be is done before and after it.
    version = current_version()
    if author.person and not author.is_admin:
        prepare = partial(Submitter, author, author.person, items, list(delete))
        submitter = read_unlocked(prepare)
        with lock():
            if current_version() != version + 1:  # Someone else came in between.
                submitter = prepare()
            stored, outcome = submitter.store(intent), submitter.outcome
            _commit_or_roll_back(stored and not dry_run, all(each.label == "capability" for each in outcome.changes))
        return outcome

    def prepared() -> Writer:
        writer = Writer(WriteContext(author, unattended), items, from_manifest)
        writer.prepare()
        return writer

    writer = read_unlocked(prepared)
    edits = list(writer.edits) if delete == () and not prune else None
    warned = set(read_unlocked(lambda: warnings(edits)))
    if author.on_host:
        read_unlocked(lambda: load_checks(edits))
    with lock():
        if current_version() != version + 1:  # Someone else came in between.
            writer, edits, warned = prepared(), None, set(warnings())
        writer.write(delete, prune)
        outcome = Outcome(writer.changes, writer.context.notes)
        may_omit = from_manifest and not (prune or edits_only)
        omitted = list(omitted_grant_notes(set(writer.origins))) if may_omit else []
        if writer.changes:
            reconcile_proposals(author, writer.changes)
        predicted = warnings(edits) if dry_run else []
        _commit_or_roll_back(bool(writer.changes) and not dry_run, writer.only_capabilities)
    if writer.changes:
        present = predicted if dry_run else read_unlocked(lambda: warnings(edits))
        outcome.notes += [text for text in present if text not in warned]
    outcome.notes += omitted
    return outcome


def _commit_or_roll_back(keep: bool, confined_to_capabilities: bool) -> None:
    if not keep:
        transaction.set_rollback(True)
    elif confined_to_capabilities:
        note_capability_edit()


def describe_outcome(outcome: Outcome) -> str:
    lines = [line for change in outcome.changes for line in describe_change(change)]
    lines += [f"Note: {note}." for note in outcome.notes]
    count = len(outcome.changes)
    return "\n".join([*lines, f"{count or 'No'} change{'' if count == 1 else 's'}."])


def describe_change(change: Change) -> Iterator[str]:
    sign = "+" if change.before is None else "-" if change.after is None else "~"
    yield f"{sign} {change.label} {change.name}"
    if sign == "~":
        yield from (f"    {field}: {old} -> {new}" for field, old, new in changed_fields(change.before, change.after))


def changed_fields(before: Any, after: Any, under: str = "") -> Iterator[tuple[str, str, str]]:
    """Yield the path, old text and new text of each value that differs."""
    for path, *values in changed_values(before, after, under):
        old, new = ("(not set)" if value is ABSENT else exact_json.dumps_text(value) for value in values)
        # Whoever accepts a tool's new definition must be able to read all of it.
        limit = len(old + new) if path.startswith("endpoint_config.definition") else MAX_VALUE_LENGTH
        yield path, printable(old, limit), printable(new, limit)


def changed_values(before: Any, after: Any, path: str = "") -> Iterator[tuple[str, Any, Any]]:
    """Yield the path, old value and new value of each value that differs. One side may be `ABSENT`."""
    if isinstance(before, dict) and isinstance(after, dict):
        for name in before | after:
            inner = join_path(path, printable(name, len(name)))
            yield from changed_values(before.get(name, ABSENT), after.get(name, ABSENT), inner)
    elif not exact_json.same(before, after):
        yield path, before, after


def visible_versions(person: Person | None, capability: Capability) -> Iterator[CapabilityVersion]:
    """Yield a capability's versions, newest first. An owner sees none from when it used another team's service."""
    versions = capability.versions.iterator(chunk_size=20)
    if person is None or sees_everything(person):
        return versions
    own = set(ownership.owned_services(person).values_list("name", flat=True))
    return (version for version in versions if own.issuperset(_KIND.services_in(version.document)))


def roll_back(author: Author, capability: Capability, number: int) -> Outcome:
    """Write an old version's entry as a new version. An owner's rollback leaves out what only admins may set."""
    version = next((each for each in visible_versions(author.person, capability) if each.number == number), None)
    if version is None:
        raise InvalidInput(Problem("version", f"{capability} has no version {number}"))
    entry = version.document
    kind = KINDS["workflows"] if capability.steps else _KIND
    if not author.is_admin:
        entry = {name: value for name, value in entry.items() if not _KIND.is_for_admins(name, value)}
    return apply_changes(author, [Item(kind, entry)])
