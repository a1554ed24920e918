"""Bytes that are read and written in pieces, so that the memory they take does not grow with their size."""

import base64
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from reach_base.files.references import Description

# Bytes inside a result that have no type and are no longer than this are a value, such as an id or a hash, and no file.
MAX_VALUE_BYTES = 1024


@dataclass(frozen=True)
class Stream:
    """Bytes of a known length that can be read more than once. Reading blocks, so it belongs on a thread."""

    size: int
    pieces: Callable[[], Iterator[bytes]] = field(repr=False)

    def __len__(self) -> int:
        return self.size

    def __bool__(self) -> bool:
        return True

    def in_base64(self) -> "Stream":
        def encoded() -> Iterator[bytes]:
            rest = b""
            for piece in self.pieces():
                data = rest + piece
                whole = len(data) - len(data) % 3
                yield base64.b64encode(data[:whole])
                rest = data[whole:]
            yield base64.b64encode(rest)

        return Stream(base64_length(self.size), encoded)


@dataclass(frozen=True)
class File(Stream):
    """A stored file, as an adapter is given it."""

    filename: str
    content_type: str
    sha256: str


class NewFile(NamedTuple):
    """A file that is in memory, to be stored."""

    filename: str
    content_type: str
    content: bytes


class Writer(Protocol):
    """Takes in one new file. Each method blocks, and the first two discard the file if they raise."""

    def write(self, piece: bytes) -> None: ...

    def finish(self) -> Description: ...

    def discard(self) -> None: ...


# Starts a new file, given its name, its type, and its size if that is known. It blocks.
OpenWriter = Callable[[str, str, int | None], Writer]


def write_all(writer: Writer, pieces: Iterable[bytes]) -> Description:
    try:
        for piece in pieces:
            writer.write(piece)
    except BaseException:
        writer.discard()
        raise
    return writer.finish()


def pieces_of(data: bytes | Stream) -> Iterator[bytes]:
    return data.pieces() if isinstance(data, Stream) else iter([data])


def concatenated(parts: list[bytes | Stream]) -> Stream:
    return Stream(sum(map(len, parts)), lambda: (piece for part in parts for piece in pieces_of(part)))


def base64_length(size: int) -> int:
    return (size + 2) // 3 * 4
