"""How bad input is reported: the field, and what is wrong with it."""

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches

# Names come from callers, so a message quotes no more of one than a person would read.
MAX_NAME_LENGTH = 80
# What text picks up from web pages, chat and word processors: characters that look like a space, and like nothing.
ODD_SPACES = "\xa0\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a\u202f\u205f\u3000"
ZERO_WIDTH = "\xad\u200b\u200c\u200d\u200e\u200f\u202a\u202b\u202c\u202d\u202e\u2060\u2066\u2067\u2068\u2069\ufeff"
INVISIBLE = ODD_SPACES + ZERO_WIDTH


@dataclass(frozen=True)
class Problem:
    field: str
    message: str

    def under(self, parent: str) -> "Problem":
        return Problem(join_path(parent, self.field), self.message)

    def __str__(self) -> str:
        return f"{self.field}: {self.message}" if self.field else self.message


class InvalidInput(Exception):
    def __init__(self, *problems: Problem) -> None:
        super().__init__("\n".join(map(str, problems)))
        self.problems = problems


def raise_if_any(problems: Iterable[Problem]) -> None:
    if found := tuple(problems):
        raise InvalidInput(*found)


def join_path(parent: str, child: str) -> str:
    """Join two parts of a field's path. A parent that ends in `: `, such as a file's name, has its own separator."""
    if not child:
        return parent.removesuffix(": ")
    joined = not parent or parent.endswith(": ") or child.startswith("[")
    return parent + child if joined else f"{parent}.{child}"


def field_path(steps: Iterable[str | int]) -> str:
    """`["items", 0, "sku"]` becomes `items[0].sku`."""
    path = ""
    for step in steps:
        path = join_path(path, f"[{step}]" if isinstance(step, int) else printable(step))
    return path


def printable(text: str, limit: int = MAX_NAME_LENGTH) -> str:
    """A caller's text, short and free of control characters, for use in a message."""
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[:limit])
    return shown + "…" if len(text) > limit else shown


def character_name(character: str) -> str:
    """Name a character for a message, such as `a zero width space (U+200B)`."""
    name = "non-breaking space" if character == "\xa0" else unicodedata.name(character).lower()
    return f"{'an' if name[0] in 'aeio' else 'a'} {name} (U+{ord(character):04X})"


def suggestion(name: str, valid: Iterable[str], cutoff: float = 0.6) -> str:
    """`; did you mean 'x'?` when a valid name is close, else nothing."""
    nearest = get_close_matches(name[:MAX_NAME_LENGTH].lower(), list(valid), n=1, cutoff=cutoff)
    return f"; did you mean '{nearest[0]}'?" if nearest else ""


def invalid(cause: str) -> InvalidInput:
    """Build the error for a problem with the whole of the input."""
    return InvalidInput(Problem("", cause))
