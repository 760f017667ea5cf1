"""Building a data file's index, and keeping it in the file, just before Parquet's footer.

Other readers go by the footer's offsets, and never meet it. As part of an immutable file it cannot
go stale, and it is committed, cloned, restored, vacuumed and erased with its rows.
"""

import io
import struct
from collections.abc import Sequence

import msgspec
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from xxhash import xxh3_64_intdigest

from lakehouse_assets.delta.index.arrays import Array, is_whole_number, numbers
from lakehouse_assets.delta.index.hash_table import encode_table, is_hashable
from lakehouse_assets.delta.index.pages import first_rows, list_pages

BOUNDS = np.dtype([("low", "<i8"), ("high", "<i8")])

_MAGIC = b"LHINDEX1"
_TRAILER = struct.Struct("<QQ8s")
"""The size and the checksum of the `Index`, and `_MAGIC`."""
_MOST_BYTES, _MOST_HASHED_ROWS = 1 << 32, 1 << 26
_SAMPLE_ROWS = 4096
# A key that has up to this many rows, or numbers with gaps up to this wide, still find their pages.
_SLACK = 16


class ColumnIndex(msgspec.Struct, frozen=True):
    pages: memoryview
    """Its `PAGE` records."""
    bounds: memoryview | None = None
    """Of whole numbers: the `BOUNDS` of each data page, in which a null counts as zero."""
    is_run: memoryview | None = None
    """With those, a byte for each data page: whether it counts from its low bound to its high."""
    has_nulls: bool = True


class Index(msgspec.Struct, frozen=True):
    """Columns go by their names in the file."""

    rows: int
    columns: dict[str, ColumnIndex]
    key: tuple[str, ...]
    """The columns by which its rows are likely to be looked up."""
    table: tuple[int, int] | None
    """The start and end of the key's hash table. None where the pages' bounds do as well."""


def add_index(file: io.BytesIO, rows: pl.DataFrame, sorted_by: Sequence[str]) -> None:
    """Index the Parquet `file` of these rows, which have their stored names."""
    if file.tell() >= _MOST_BYTES:
        return
    with file.getbuffer() as content:
        start = _footer_start(content)
        ending = bytes(content[start:])
        footer = pq.read_metadata(pa.BufferReader(b"PAR1" + ending))
        listed = {name: list_pages(content, footer, at) for name, at in flat_leaves(footer).items()}
    pages = {name: found for name, found in listed.items() if found is not None}
    bounds = {
        name: _bounds(rows[name], found)
        for name, found in pages.items()
        if is_whole_number(rows.schema[name])
    }
    key, table = _key(rows, sorted_by), b""
    is_dense = len(key) == 1 and key[0] in bounds and _is_dense(bounds[key[0]], rows.height)
    if key and not is_dense and rows.height < _MOST_HASHED_ROWS:
        table = encode_table(rows[key])
    columns = {
        name: ColumnIndex(
            _bytes(found),
            _bytes(bounds[name]) if name in bounds else None,
            _bytes(_runs(rows[name], found)) if name in bounds else None,
            rows[name].has_nulls(),
        )
        for name, found in pages.items()
    }
    padding = bytes(-start % 8)  # NumPy is slow on numbers that are not aligned.
    span = start + len(padding), start + len(padding) + len(table)
    index = msgspec.msgpack.encode(Index(rows.height, columns, tuple(key), span if table else None))
    file.seek(start)
    trailer = _TRAILER.pack(len(index), xxh3_64_intdigest(index), _MAGIC)
    file.writelines([padding, table, index, trailer, ending])


def read_index(content: memoryview) -> Index | None:
    """The index of a whole Parquet file. None if it has none, or a damaged one."""
    end = _footer_start(content) - _TRAILER.size
    if end < 0:
        return None
    size, checksum, magic = _TRAILER.unpack_from(content, end)
    if magic != _MAGIC or size > end or xxh3_64_intdigest(content[end - size : end]) != checksum:
        return None
    return msgspec.msgpack.decode(content[end - size : end], type=Index)


def flat_leaves(footer: pq.FileMetaData) -> dict[str, int]:
    """The number of each column that is not nested, among the file's leaves."""
    leaves = map(footer.schema.column, range(footer.num_columns))
    return {leaf.name: number for number, leaf in enumerate(leaves) if leaf.name == leaf.path}


def _footer_start(content: memoryview) -> int:
    return len(content) - 8 - int.from_bytes(content[-8:-4], "little")


def _bytes(records: Array) -> memoryview:
    return memoryview(records.tobytes())


def _bounds(values: pl.Series, pages: Array) -> Array:
    stored, firsts = numbers(values), first_rows(pages)
    bounds = np.empty(len(firsts), BOUNDS)
    bounds["low"] = np.minimum.reduceat(stored, firsts)
    bounds["high"] = np.maximum.reduceat(stored, firsts)
    return bounds


def _runs(values: pl.Series, pages: Array) -> Array:
    stored, firsts = numbers(values), first_rows(pages)
    follows = np.ones(len(stored), bool)
    follows[1:] = (stored[1:] > stored[:-1]) & (stored[1:] - stored[:-1] == 1)
    follows[firsts] = True
    return np.asarray(np.logical_and.reduceat(follows, firsts) & (not values.has_nulls()))


def _is_dense(bounds: Array, rows: int) -> bool:
    """Whether a number within a page's bounds is likely to be in that page."""
    return bool((bounds["high"].astype(float) - bounds["low"]).sum() <= _SLACK * rows)


def _key(rows: pl.DataFrame, sorted_by: Sequence[str]) -> list[str]:
    """As few of the sort columns as tell rows apart. With none, the first column like an id."""
    if hashable := [name for name in sorted_by if is_hashable(rows.schema[name])]:
        sample = rows.slice(max(rows.height - _SAMPLE_ROWS, 0) // 2, _SAMPLE_ROWS)
        prefixes = (hashable[:count] for count in range(1, len(hashable)))
        return next(
            (it for it in prefixes if sample[it].n_unique() * _SLACK >= sample.height), hashable
        )
    for values in rows.iter_columns():
        if values.dtype.is_signed_integer() or values.dtype in (pl.String, pl.Binary):
            some = values.gather_every(len(values) // _SAMPLE_ROWS + 1)
            if some.n_unique() >= 0.99 * len(some):
                return [values.name]
    return []
