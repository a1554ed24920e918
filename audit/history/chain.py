"""The keyed hash chain: its links, its signed head, and reading entries that someone may have tampered with.

The sealer runs these queries for every batch, so they are plain SQL: the ORM takes longer to build one than the
database takes to answer it.
"""

import secrets
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from django.core.exceptions import EmptyResultSet
from django.db import DataError, OperationalError, connection, transaction
from django.db.models import QuerySet

from audit.history.entries import Anchor, is_authentic, last_seen, same_mac
from audit.models import ChainHead, Entry
from reach_base import exact_json
from reach_base.problems import InvalidInput
from reach_base.store import statements
from reach_base.store.keyring import DataKey, SigningKeys, keyring

# Starts the link of an entry that was already false when the sealer came to it. It has a position, so that it cannot
# vanish, but no link that would ever verify.
REFUSED = "!"
# Stands for the previous link when the head could not be trusted, which leaves the break in the chain for good.
LOST_HEAD = "lost head"
# No real chain gets this far, and one that went on from a planted position would overflow.
MAX_POSITION = 2**62

# What the JSON codec and the drivers raise for a column that holds something no entry was written with.
_UNDECODABLE = (InvalidInput, ValueError, TypeError, AttributeError, ArithmeticError, RecursionError)
GARBLED = (*_UNDECODABLE, DataError, OperationalError)

COLUMNS = tuple(field.name for field in Entry._meta.concrete_fields)
_ENDS = ("chain_id", "position", "link", "pruned_position", "pruned_link")
_SELECT_HEAD = f"""SELECT "{'", "'.join(_ENDS)}", mac FROM audit_chainhead WHERE id = 1"""


def _in_utc(moment: datetime) -> datetime:
    """SQLite keeps no time zone."""
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


# For the columns that the drivers do not give in their final form.
_DECODERS = {
    **{field.name: field.from_db_value for field in Entry._meta.concrete_fields if hasattr(field, "from_db_value")},
    **dict.fromkeys(("at", "accepted_at"), _in_utc),
}


@dataclass
class Stored:
    """A row of the history. `entry` is None if its columns cannot even be read."""

    id: int
    position: int | None
    link: str
    entry: Entry | None
    # As they were when the row was read.
    keys: SigningKeys

    @cached_property
    def is_authentic(self) -> bool:
        try:
            return self.entry is not None and is_authentic(self.entry, self.keys)
        except GARBLED:
            return False

    def link_after(self, previous: str, position: int, mac: str) -> str:
        """The link that the row would have at that position. It covers the id too, since lists are sorted by that."""
        return self.keys.at(position).sign("chain link", f"{previous} {position} {self.id} {mac}".encode())


class Anchors:
    """Checks that the chain still has the links to which the authentic entries of a batch were anchored."""

    def __init__(self, batch: Iterable[Stored], head: ChainHead) -> None:
        positions = {Anchor.parse(row.entry.anchor).position for row in batch if row.entry and row.is_authentic}
        self.links = dict(_select_among('"position", link', '"position"', positions))
        self._chain_id = head.chain_id if is_trusted(head) else ""

    def hold(self, entry: Entry, position: int) -> bool:
        anchor = Anchor.parse(entry.anchor)
        if anchor.chain_id and self._chain_id and anchor.chain_id != self._chain_id:
            return True
        # An entry that is not there was pruned, or is reported as missing.
        link = self.links.get(anchor.position, anchor.link_start)
        return anchor.position < position and str(link).startswith(anchor.link_start)


def open_history() -> None:
    """Load the keys. A new store gets them and the chain's head together, so a missing head never passes for a new one.

    The caller holds the set-up lock.
    """
    if not DataKey.objects.exists() and not Entry.objects.exists():
        with transaction.atomic():
            keyring.create()
            begin()
    keyring.load()
    note_end()


def begin() -> None:
    """Start a new, empty chain."""
    save_head(ChainHead(pk=1, chain_id=secrets.token_hex(4)))


def current_head() -> ChainHead:
    if (head := _read_head(_SELECT_HEAD)) is None:
        head = ChainHead(pk=1)
        head.signing_key = keyring.signing_keys.current
    return head


def locked_head() -> ChainHead:
    """Lock the head until the transaction ends.

    This is the history's only lock. Sealing, following, pruning, erasing and changing the signing key all take it
    first, so they cannot deadlock with each other over the rows that they share.
    """
    lock = " FOR UPDATE" if connection.features.has_select_for_update else ""
    while (head := _read_head(_SELECT_HEAD + lock)) is None:
        ChainHead.objects.get_or_create(pk=1)
    return head


def save_head(head: ChainHead) -> None:
    head.signing_key = keyring.signing_keys.current
    head.mac = _head_mac(head)
    if not statements.update(ChainHead, {"id": 1}, {name: getattr(head, name) for name in (*_ENDS, "mac")}):
        head.save()


def is_trusted(head: ChainHead) -> bool:
    return same_mac(_head_mac(head), head.mac)


def note_end() -> None:
    """Anchor the entries that this process writes from now on to where the chain ends."""
    if is_trusted(head := current_head()):
        last_seen.note(head)


def last_position() -> int:
    """Where the chain ends by the entries themselves, for when the head cannot be believed."""
    sql = 'SELECT max("position") FROM audit_entry WHERE "position" BETWEEN 1 AND %s'
    return statements.first_value(sql, [MAX_POSITION]) or 0


def first_positions(batch: Iterable[Stored]) -> dict[str, int]:
    """Where each entry first stands in the chain, by uid. A later row with the same uid is a copy."""
    rows = _select_among('"position", uid', "uid", [row.entry.uid for row in batch if row.entry])
    sealed = sorted((row for row in rows if isinstance(row[0], int)), reverse=True)
    return {uid: position for position, uid in sealed}


def read(entries: QuerySet[Entry], columns: Sequence[str] = COLUMNS) -> list[Stored]:
    """Read the rows of a query. Columns that are left out get their defaults, and such an entry is never authentic."""
    columns = list(dict.fromkeys(["id", "position", "link", *columns]))
    try:
        sql, values = entries.values_list(*columns).query.sql_with_params()
    except EmptyResultSet:
        return []
    return _read(columns, sql, values)


def read_unsealed(limit: int) -> list[Stored]:
    """The oldest rows that have no position yet."""
    return _read(COLUMNS, _selecting(COLUMNS, '"position" IS NULL ORDER BY id LIMIT %s'), [limit])


def id_batches(entries: QuerySet[Entry], size: int) -> Iterator[list[int]]:
    """The ids of a query's rows in ascending order, some at a time."""
    ids = entries.order_by("pk").values_list("pk", flat=True)
    batch = list(ids[:size])
    while batch:
        yield batch
        batch = list(ids.filter(pk__gt=batch[-1])[:size])


def _read(columns: Sequence[str], sql: str, values: Sequence[Any]) -> list[Stored]:
    def read_rows() -> list[tuple[int, int | None, str, Entry | None]]:
        try:
            entries = [_decoded(columns, row) for row in statements.select(sql, values)]
            return [(entry.id, entry.position, entry.link, entry) for entry in entries]
        except GARBLED:
            # One garbled row must not hide the rows around it.
            rows = statements.select(f'SELECT id, "position", link FROM ({sql}) AS batch', values)
            return [(pk, position, link, _read_alone(columns, pk)) for pk, position, link in rows]

    found, keys = keyring.read_with_keys(read_rows)
    return [Stored(pk, position, str(link), entry, keys) for pk, position, link, entry in found]


def _read_alone(columns: Sequence[str], pk: int) -> Entry | None:
    try:
        rows = statements.select(_selecting(columns, "id = %s"), [pk])
        return _decoded(columns, rows[0]) if rows else None
    except OperationalError as error:
        # SQLite reports a column that is not UTF-8 as it does a failing disk, which is no fault of the entry.
        if "decode" not in str(error):
            raise
    except GARBLED:
        pass
    return None


def _decoded(columns: Sequence[str], row: Sequence[Any]) -> Entry:
    values = dict(zip(columns, row, strict=True))
    for name, decode in _DECODERS.items():
        if values.get(name) is not None:
            values[name] = decode(values[name])
    return statements.new(Entry, **values)


def _selecting(columns: Sequence[str], condition: str) -> str:
    return f"""SELECT "{'", "'.join(columns)}" FROM audit_entry WHERE {condition}"""


def _select_among(columns: str, key: str, values: Collection[Any]) -> list[Any]:
    sql = f"SELECT {columns} FROM audit_entry WHERE {key} IN ({','.join(['%s'] * len(values))})"
    return statements.select(sql, list(values)) if values else []


def _read_head(sql: str) -> ChainHead | None:
    rows, keys = keyring.read_with_keys(lambda: statements.select(sql))
    if not rows:
        return None
    head = statements.new(ChainHead, id=1, **dict(zip((*_ENDS, "mac"), rows[0], strict=True)))
    head.signing_key = keys.current
    return head


def _head_mac(head: ChainHead) -> str:
    return head.signing_key.sign("chain head", exact_json.dumps([str(getattr(head, name)) for name in _ENDS]))
