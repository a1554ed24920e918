"""A request in words, whichever entrance it came by."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

MAX_QUERY_LENGTH = 4000
# Models choose badly among many more.
MAX_RESULTS = 12


@dataclass(frozen=True)
class Query:
    text: str
    tags: Collection[str] = ()
    limit: int = MAX_RESULTS
    trace_id: str = ""
    context: dict[str, Any] = field(default_factory=dict)


def split_tags(text: str) -> list[str]:
    return [tag.strip() for tag in text.split(",") if tag.strip()]
