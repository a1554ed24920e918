"""An inverted index in one plain table, which SQLite and PostgreSQL read in the same way.

Entries are numbered in blocks. A row says, as a bitmap, which entries of one block have one term. Its key is the term's
keyed hash followed by the block's number, so a term's rows lie together and in order, and no word is stored.
Terms can share a hash, so what comes out are candidates.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from hashlib import blake2b

from django.db import connection

from reach_base.store import statements
from reach_base.store.keyring import SigningKey, keyring

# The bits of a signed 64-bit column.
BLOCK = 63
# Enough for 17 billion entries, which leaves 35 bits for the hash.
_BLOCK_BITS = 28
_HASH_BITS = 63 - _BLOCK_BITS
_BLOCKS_A_READ = 200
_ROWS_A_WRITE = 5000

# By block number.
Bitmaps = dict[int, int]


def add(ids_by_term: Mapping[str, Iterable[int]]) -> None:
    """Note that these entries have these terms."""
    bitmaps: dict[int, int] = defaultdict(int)
    for base, ids in zip(_bases(ids_by_term, keyring.signing_keys.current), ids_by_term.values(), strict=True):
        for entry_id in ids:
            bitmaps[base + entry_id // BLOCK] |= 1 << entry_id % BLOCK
    # Integers only. Written into the statement, they load several times faster than as parameters.
    values = [f"({key},{key % (1 << _BLOCK_BITS)},{bitmaps[key]})" for key in sorted(bitmaps)]
    with connection.cursor() as cursor:
        for start in range(0, len(values), _ROWS_A_WRITE):
            cursor.execute(
                f"INSERT INTO audit_posting (id, block, bits) VALUES {','.join(values[start : start + _ROWS_A_WRITE])} "
                "ON CONFLICT (id) DO UPDATE SET bits = audit_posting.bits | excluded.bits"
            )


def remove(ids: Iterable[int]) -> None:
    """Take entries out of every term's bitmap."""
    masks: Bitmaps = defaultdict(int)
    for entry_id in ids:
        masks[entry_id // BLOCK] |= 1 << entry_id % BLOCK
    with connection.cursor() as cursor:
        for block, mask in masks.items():
            cursor.execute("DELETE FROM audit_posting WHERE block = %s AND bits & %s = 0", [block, ~mask])
            cursor.execute(
                "UPDATE audit_posting SET bits = bits & %s WHERE block = %s AND bits & %s != 0", [~mask, block, mask]
            )


def having(needs: Sequence[Sequence[str]], ids: range) -> Iterator[int]:
    """Those of `ids`, in their order, that have a term of every list. The rarest list leads, so the cost is its."""
    blocks = range(ids[0] // BLOCK, ids[-1] // BLOCK + ids.step, ids.step)
    # Each entry was indexed under the signing key of its time.
    all_bases = [[base for key in keyring.signing_keys for base in _bases(terms, key)] for terms in needs]
    starts = [(_first(bases, blocks), bases) for bases in all_bases]
    (leading, leader), *others = sorted(starts, key=lambda start: _density(start[0], blocks))
    while leading:
        common = leading
        for _, bases in others:
            bitmaps = _among(bases, common)
            common = {block: both for block, bits in common.items() if (both := bits & bitmaps[block])}
        for block, bits in common.items():
            places = [place for place in range(BLOCK) if bits >> place & 1][:: ids.step]
            yield from (entry_id for place in places if (entry_id := block * BLOCK + place) in ids)
        if len(leading) < _BLOCKS_A_READ:
            return
        leading = _first(leader, blocks[blocks.index(next(reversed(leading))) + 1 :])


def _bases(terms: Iterable[str], key: SigningKey) -> list[int]:
    """The key of each term's block 0."""
    secret = key.derive("search terms")
    digests = (blake2b(term.encode(errors="surrogatepass"), key=secret, digest_size=8).digest() for term in terms)
    return [int.from_bytes(digest) >> (64 - _HASH_BITS) << _BLOCK_BITS for digest in digests]


def _density(first: Bitmaps, blocks: range) -> float:
    covered = len(blocks) if len(first) < _BLOCKS_A_READ else blocks.index(next(reversed(first))) + 1
    return sum(bits.bit_count() for bits in first.values()) / covered


def _first(bases: Sequence[int], blocks: range) -> Bitmaps:
    """The first of `blocks` in which any of the terms occurs."""
    if not blocks:
        return {}
    low, high = sorted((blocks[0], blocks[-1]))
    order = f"ORDER BY id {'DESC' if blocks.step < 0 else 'ASC'} LIMIT {_BLOCKS_A_READ}"
    found = _united(f"id BETWEEN {base + low} AND {base + high} {order}" for base in bases)
    return {block: found[block] for block in sorted(found, reverse=blocks.step < 0)[:_BLOCKS_A_READ]}


def _among(bases: Sequence[int], blocks: Bitmaps) -> Bitmaps:
    return _united(f"id IN ({','.join(str(base + block) for block in blocks)})" for base in bases if blocks)


def _united(conditions: Iterable[str]) -> Bitmaps:
    bitmaps: Bitmaps = defaultdict(int)
    for condition in conditions:
        for block, bits in statements.select(f"SELECT block, bits FROM audit_posting WHERE {condition}"):
            bitmaps[block] |= bits
    return bitmaps
