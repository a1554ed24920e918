"""Valid, distinct capability names that do not depend on the order of operations."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from itertools import count

from registry.importers.operations import Operation

MAX_LENGTH = 64


def wanted_names(operations: list[Operation]) -> dict[str, str]:
    """By key. Operations that want the same name all get a suffix, so that none has it by luck."""
    names = {operation.key: _own_name(operation) for operation in operations}
    uses = Counter(names.values())
    return {key: _fitted(name) if uses[name] == 1 else _suffixed(name, key) for key, name in names.items()}


def alternatives(name: str, service: str) -> Iterator[str]:
    yield name
    yield _fitted(f"{service}_{name}")
    yield from (_fitted(f"{service}_{name}_{number}") for number in count(2))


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


def _fitted(name: str) -> str:
    return name if len(name) <= MAX_LENGTH else _suffixed(name, name)


def _suffixed(name: str, seed: str) -> str:
    suffix = hashlib.sha256(seed.encode()).hexdigest()[:8]
    return f"{name[: MAX_LENGTH - len(suffix) - 1]}_{suffix}"
