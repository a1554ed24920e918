"""A whole store on its way from one place to another, in a form that is neither SQLite's nor PostgreSQL's."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from reach_site.schema import Schema


@dataclass(frozen=True)
class Table:
    name: str
    columns: list[str]
    # The highest id that was ever given out. Calls name agents and keys by id, so a deleted one's must not come back.
    last_id: int
    # To be read to the end before the next table.
    rows: Iterator[list[Any]]


@dataclass(frozen=True)
class Contents:
    made_at: str
    schema: Schema
    master_key_ids: list[str]
    tables: Iterator[Table]
