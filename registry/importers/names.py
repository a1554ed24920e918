"""Names the capabilities of an import after their operations."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import count

from registry.importers.operations import Operation

# Cursor hides a tool whose name and its server's reach 60 characters together.
MAX_NAME_LENGTH = 48
# What a manifest allows, and so what an exported store may hold.
_LONGEST_NAME = 64
_SHORTEST_CLIP = 4

# Each word with the separators before it. A version such as V1beta2 is one word.
_WORD = re.compile(r"([_-]*)([A-Z]+(?![a-z])[0-9]*|[A-Za-z0-9][a-z0-9]*)")
_FILLERS = {"a", "an", "the", "of", "api", "controller"}


class Names:
    """The names that a description's operations may have. They do not depend on the operations' order."""

    def __init__(self, operations: list[Operation], service: str) -> None:
        self._service = service
        own = {operation.key: _own_name(operation) for operation in operations}
        self._short, self._long = _distinct(own, _shortened, MAX_NAME_LENGTH), _distinct(own, _cut, _LONGEST_NAME)

    def choices(self, operation: Operation) -> Iterator[str]:
        """List names for a new capability without end, the best first."""
        yield (wanted := self._short[operation.key])
        yield _shortened(prefixed := f"{self._service}_{wanted}")
        for number in count(2):
            numbered = f"{prefixed}_{number}"
            yield numbered if len(numbered) <= MAX_NAME_LENGTH else _suffixed(_shortened(prefixed), numbered)

    def unshortened(self, operation: Operation) -> list[str]:
        """List the longer names under which a manifest may have registered the operation."""
        return [wanted := self._long[operation.key], _cut(f"{self._service}_{wanted}")]


def _distinct(own: dict[str, str], fit: Callable[[str], str], limit: int) -> dict[str, str]:
    """Fit each name. All that would share one get a suffix, but for one that has it as its own."""
    fitted = {key: fit(name) for key, name in own.items()}
    wanted, given = Counter(own.values()), Counter(fitted.values())
    return {
        key: name if (wanted if name == own[key] else given)[name] == 1 else _suffixed(name, key, limit)
        for key, name in fitted.items()
    }


def _own_name(operation: Operation) -> str:
    letters = unicodedata.normalize("NFKD", operation.identifier)
    # Without its Chinese words, say, a name would mean nothing or something else.
    readable = all(letter.isascii() or not letter.isalpha() for letter in letters)
    name = _slug("".join(letter for letter in letters if not unicodedata.combining(letter))) if readable else ""
    if re.match("[A-Za-z]", name):
        return name
    return _slug(f"{operation.method.lower()}_{name or operation.path.replace('{', 'by_')}".replace("_/", "_"))


def _slug(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]+", "_", text).strip("_-")


def _shortened(name: str) -> str:
    if len(name) <= MAX_NAME_LENGTH:
        return name
    for words in _ever_shorter(_WORD.findall(name[:400])):
        if len(short := "".join(gap[:1] + word for gap, word in words)) <= MAX_NAME_LENGTH:
            return short
    # The end of a name says most, after its verb.
    while words[2:] and len(_suffixed(short, name, _LONGEST_NAME)) > MAX_NAME_LENGTH:
        del words[1]
        short = "".join(gap[:1] + word for gap, word in words)
    return _suffixed(short, name)


def _ever_shorter(words: list[tuple[str, str]]) -> Iterator[list[tuple[str, str]]]:
    """Drop fillers, then repeats, and then clip the longest words. The first and last word stay whole."""
    yield words
    yield (words := words[:1] + [(gap, word) for gap, word in words[1:] if word.lower() not in _FILLERS])
    for at in reversed(range(1, len(words) - 1)):
        if any(word.lower() == words[at][1].lower() for _, word in words[:at]):
            yield (words := words[:at] + words[at + 1 :])
    # Clipped, v1alpha1 would read as v1alpha2.
    clippable = [at for at in range(1, len(words) - 1) if words[at][1].isalpha()]
    for length in (6, _SHORTEST_CLIP):
        for at in sorted(clippable, key=lambda at: -len(words[at][1])):
            gap, word = words[at]
            if len(word) > length + 1:
                yield (words := [*words[:at], (gap, word[:length]), *words[at + 1 :]])


def _cut(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else _suffixed(name, name, _LONGEST_NAME)


def _suffixed(name: str, seed: str, limit: int = MAX_NAME_LENGTH) -> str:
    suffix = hashlib.sha256(seed.encode()).hexdigest()[:8]
    return f"{name[: limit - len(suffix) - 1]}_{suffix}"
