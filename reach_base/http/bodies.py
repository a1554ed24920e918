"""Takes in a reply's body, never holding much more of it than the limit, or than a piece if it is a file."""

import asyncio
import zlib
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Mapping

from reach_base.event_loop import in_thread, inline_or_thread
from reach_base.files.content import write_all
from reach_base.files.references import Description
from reach_base.http.messages import Download, ReplyMissing, ReplyTooLarge, ReplyUnreadable
from reach_base.reply_limits import reserve_memory

_INFLATED = (["gzip"], ["x-gzip"], ["deflate"])
# Any other word is no compression: old servers put `UTF-8` or `none` there.
_COMPRESSIONS = {"gzip", "x-gzip", "deflate", "br", "zstd", "compress"}
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32
# Inflating this much holds the loop for under a millisecond.
_PIECE_BYTES = 128 * 1024
# Enough to be worth the hop to a thread.
_STORED_TOGETHER_BYTES = 512 * 1024
_JOINED_ON_LOOP_BYTES = 1024 * 1024


async def read_body(
    chunks: AsyncIterable[bytes],
    status: int,
    headers: Mapping[str, str],
    limit: int,
    enough: Callable[[bytes], Awaitable[bool]] | None = None,
) -> bytes:
    if encoding := headers.get("content-encoding"):
        chunks = _decompressed(chunks, encoding, status)
    announced = 0 if encoding else int(headers.get("content-length", 0))
    pieces, size = [], 0
    async for piece in chunks:
        size += len(piece)
        if max(size, announced) > limit:
            raise ReplyTooLarge(f"The reply is over the limit of {limit:,} bytes.", status=status)
        await inline_or_thread(reserve_memory, len(piece))
        pieces.append(piece)
        if enough and await enough(piece):
            break
    return await in_thread(b"".join, pieces) if size > _JOINED_ON_LOOP_BYTES else b"".join(pieces)


async def store_body(
    chunks: AsyncIterable[bytes], status: int, headers: Mapping[str, str], download: Download, target: str
) -> Description | None:
    """Write a body to a new file as it comes. One that is empty and has no name is no file."""
    size = int(headers["content-length"]) if "content-length" in headers else None
    if encoding := headers.get("content-encoding"):
        chunks, size = _decompressed(chunks, encoding, status), None
    writer, gathered = None, bytearray()
    try:
        async for piece in chunks:
            gathered += piece
            if gathered and not writer:
                writer = await in_thread(download.open, target, headers, size)
            if writer and len(gathered) >= _STORED_TOGETHER_BYTES:
                await in_thread(writer.write, bytes(gathered))
                gathered.clear()
    except Exception:
        if writer:
            await in_thread(writer.discard)
        raise
    if not writer and size == 0 and "content-disposition" in headers:
        writer = await in_thread(download.open, target, headers, size)
    return await in_thread(write_all, writer, [bytes(gathered)]) if writer else None


def _decompressed(chunks: AsyncIterable[bytes], encoding: str, status: int) -> AsyncIterable[bytes]:
    codings = [word for word in encoding.lower().replace(",", " ").split() if word in _COMPRESSIONS]
    if not codings:
        return chunks
    return _inflated(chunks, status) if codings in _INFLATED else _only_if_empty(chunks, codings[-1], status)


async def _only_if_empty(chunks: AsyncIterable[bytes], coding: str, status: int) -> AsyncIterator[bytes]:
    async for chunk in chunks:
        if chunk:
            raise ReplyUnreadable(f"The reply is compressed with {coding}, not plain gzip.", status=status)
        yield chunk


async def _inflated(chunks: AsyncIterable[bytes], status: int) -> AsyncIterator[bytes]:
    """httpx's decoder inflates a whole chunk at once, and accepts a stream that stops short."""
    inflater = None
    async for chunk in chunks:
        while chunk:
            if inflater is None or inflater.eof:  # A gzip body may be several members in a row.
                inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
            try:
                yield inflater.decompress(chunk, _PIECE_BYTES)
            except zlib.error:
                raise ReplyUnreadable("The reply's compressed data is damaged.", status=status) from None
            chunk = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
            if chunk:
                await asyncio.sleep(0)
    if inflater and not inflater.eof:
        raise ReplyMissing("The reply's compressed data stops before its end.", status=status)
