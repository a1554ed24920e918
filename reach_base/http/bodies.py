"""Takes in a reply's body, never holding much more of it than the limit."""

import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping

from reach_base.http.errors import ReplyMissing, ReplyTooLarge, ReplyUnreadable
from reach_base.reply_limits import make_room

_INFLATED = (["gzip"], ["x-gzip"], ["deflate"])
# Any other word is no compression: old servers put `UTF-8` or `none` there.
_COMPRESSIONS = {"gzip", "x-gzip", "deflate", "br", "zstd", "compress"}
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32
_PIECE_BYTES = 256 * 1024


def read_body(
    chunks: Iterable[bytes],
    status: int,
    headers: Mapping[str, str],
    limit: int,
    enough: Callable[[bytes], bool] | None = None,
) -> bytes:
    if encoding := headers.get("content-encoding"):
        chunks = _decompressed(chunks, encoding, status)
    announced = 0 if encoding else int(headers.get("content-length", 0))
    pieces, size = [], 0
    for piece in chunks:
        size += len(piece)
        if max(size, announced) > limit:
            raise ReplyTooLarge(f"The reply is over the limit of {limit:,} bytes.", status=status)
        make_room(len(piece))
        pieces.append(piece)
        if enough and enough(piece):
            break
    return b"".join(pieces)


def _decompressed(chunks: Iterable[bytes], encoding: str, status: int) -> Iterator[bytes]:
    codings = [word for word in encoding.lower().replace(",", " ").split() if word in _COMPRESSIONS]
    if not codings:
        yield from chunks
    elif codings in _INFLATED:
        yield from _inflated(chunks, status)
    elif any(chunks):
        raise ReplyUnreadable(f"The reply is compressed with {codings[-1]}, not plain gzip.", status=status)


def _inflated(chunks: Iterable[bytes], status: int) -> Iterator[bytes]:
    """httpx's decoder inflates a whole chunk at once, and accepts a stream that stops short."""
    inflater = None
    for chunk in chunks:
        while chunk:
            if inflater is None or inflater.eof:  # A gzip body may be several members in a row.
                inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
            try:
                yield inflater.decompress(chunk, _PIECE_BYTES)
            except zlib.error:
                raise ReplyUnreadable("The reply's compressed data is damaged.", status=status) from None
            chunk = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
    if inflater and not inflater.eof:
        raise ReplyMissing("The reply's compressed data stops before its end.", status=status)
