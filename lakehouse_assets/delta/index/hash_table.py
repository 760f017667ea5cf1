"""A hash table from keys to the positions of a file's rows, which is searched where it lies.

It is a directory of buckets, then an entry for each row, in order of bucket. An entry has the row's
position in its low bits and some of the key's hash in the rest, so a match is only a candidate.
Each bucket has its own checksum, since a search reads few of them.
"""

import numpy as np
import polars as pl
from xxhash import xxh3_64_intdigest

from lakehouse_assets.delta.index.arrays import Array, is_whole_number, numbers, runs

_ROWS_A_BUCKET = 8
_TEXTS_AT_ONCE = 1 << 16
_BUCKET = np.dtype([("start", "<u4"), ("checksum", "<u4")])


def is_hashable(dtype: pl.DataType) -> bool:
    return is_whole_number(dtype) or dtype in (pl.String, pl.Binary, pl.Boolean)


def hashes(keys: pl.DataFrame) -> Array:
    """A hash of each row. It is stored, and Polars' own differs between releases and machines."""
    mixed = np.zeros(keys.height, np.uint64)
    for values in keys.iter_columns():
        mixed ^= _of_texts(values) if values.dtype in (pl.String, pl.Binary) else _bits(values)
        # SplitMix64's finalizer.
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
            mixed ^= mixed >> np.uint64(shift)
            mixed *= np.uint64(factor)
    return mixed


def encode_table(keys: pl.DataFrame) -> bytes:
    rows, count = keys.height, _bucket_count(keys.height)
    buckets, marks = _split(hashes(keys), rows)
    sizes = np.bincount(buckets, minlength=count)
    ordered = buckets << 32 | marks | np.arange(rows)
    ordered.sort()
    entries = ordered.astype("<u4")
    directory = np.zeros(count + 1, _BUCKET)
    directory["start"][1:] = np.cumsum(sizes)
    directory["checksum"][:-1] = _checksums(np.arange(count), sizes, entries)
    return b"".join([directory.tobytes(), entries.tobytes()])


def candidates(table: memoryview, rows: int, wanted: Array) -> Array:
    """The positions that may have these hashes, ascending. Raises `ValueError` at any damage."""
    directory = np.frombuffer(table, _BUCKET, _bucket_count(rows) + 1)
    entries = np.frombuffer(table, "<u4", rows, directory.nbytes)
    buckets, marks = _split(wanted, rows)
    starts, ends = (directory["start"][at].astype(np.int64) for at in (buckets, buckets + 1))
    if ((ends < starts) | (ends > rows)).any():
        raise ValueError("a bucket lies outside the hash table")
    sizes = ends - starts
    found = entries[runs(starts, sizes)]
    if (_checksums(buckets, sizes, found) != directory["checksum"][buckets]).any():
        raise ValueError("a bucket's checksum is wrong")
    positions = found ^ np.repeat(marks, sizes)
    return np.sort(positions[positions < 1 << rows.bit_length()])


def _bits(values: pl.Series) -> Array:
    return numbers(values).view(np.uint64)


def _of_texts(values: pl.Series) -> Array:
    """Null hashes as the empty text does."""
    texts, hashed = values.cast(pl.Binary).fill_null(b""), np.empty(len(values), np.uint64)
    for start in range(0, len(texts), _TEXTS_AT_ONCE):
        some = texts.slice(start, _TEXTS_AT_ONCE).to_list()
        hashed[start : start + len(some)] = np.fromiter(map(xxh3_64_intdigest, some), np.uint64)
    return hashed


def _bucket_count(rows: int) -> int:
    return rows // _ROWS_A_BUCKET + 1


def _split(hashed: Array, rows: int) -> tuple[Array, Array]:
    """Each hash's bucket, and the bits of it that an entry keeps above the position."""
    buckets = (hashed >> np.uint64(32)) * np.uint64(_bucket_count(rows)) >> np.uint64(32)
    marks = hashed & np.uint64((1 << 32) - (1 << rows.bit_length()))
    return buckets.view(np.int64), marks.view(np.int64)


def _checksums(buckets: Array, sizes: Array, entries: Array) -> Array:
    """The bucket's number and size count too, so that zeroed or shifted bytes do not pass."""
    totals = np.zeros(len(entries) + 1, np.uint32)
    np.cumsum(entries, dtype=np.uint32, out=totals[1:])
    ends = np.cumsum(sizes)
    salts = ((buckets + 1) * 0x9E3779B1 + sizes * 0x85EBCA6B).astype(np.uint32)
    return np.asarray(totals[ends] - totals[ends - sizes] + salts)
