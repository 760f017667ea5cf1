"""Writing one part of a state, and reading it whole or by key.

A large keyed part gets the index that large data files have, so a lookup decodes a few pages.
"""

import io
import uuid
from collections.abc import Iterator, Sequence
from contextlib import suppress
from contextvars import Context
from itertools import groupby
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from lakehouse_assets.delta.footers import read_footer
from lakehouse_assets.delta.index.embedding import add_index
from lakehouse_assets.delta.index.hash_table import is_hashable
from lakehouse_assets.delta.log.files import Log
from lakehouse_assets.delta.protocol.actions import DataFile
from lakehouse_assets.delta.scan.index_search import IndexSearch
from lakehouse_assets.delta.scan.reading import POSITION, Reader, label_column
from lakehouse_assets.delta.transaction.encoding import COMPRESSION, ROW_GROUP_ROWS, parquet_bytes
from lakehouse_assets.delta.transaction.transaction import Transaction
from lakehouse_assets.errors import StorageError
from lakehouse_assets.ivm.algebra.multisets import roughly_having
from lakehouse_assets.memory import budget
from lakehouse_assets.memory.sizes import bytes_of
from lakehouse_assets.model.locations import is_url
from lakehouse_assets.state.records import STATE_FOLDER, Part, PartIndex
from lakehouse_assets.storage.store import fetch_each

# A smaller part is scanned as soon as an index is searched.
_ROWS_WORTH_INDEXING = 32 * 1024
_PAGE_ROWS, _PAGE_BYTES = 1024, 16 << 10
_LOW = "__lh_low_"
_HALF, _MIDDLE = pl.lit(1 << 64, pl.Int128), pl.lit(1 << 63, pl.Int128)
_PAGED_TYPES = (
    *(pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.UInt8, pl.UInt16, pl.UInt32, pl.UInt64),
    *(pl.Float32, pl.Float64, pl.Decimal, pl.Boolean, pl.String, pl.Binary, pl.Date, pl.Datetime),
)


def put_part(transaction: Transaction, rows: pl.DataFrame, keys: Sequence[str] = ()) -> Part:
    """Stage rows as a part. Pass `keys` if it is sorted by them, and will be searched by them."""
    path, size = f"{STATE_FOLDER}/parts/{uuid.uuid4().hex}.parquet", bytes_of(rows)
    is_worth_it = rows.height >= _ROWS_WORTH_INDEXING and not is_url(transaction.log.store.uri)
    indexed = _indexed(rows, keys, size) if is_worth_it else None
    content, index = indexed or (parquet_bytes(rows), None)
    transaction.put(path, content)
    return Part(path=path, rows=rows.height, memory=size, index=index)


def scan_part(log: Log, part: Part) -> pl.LazyFrame:
    pieces = part.pieces or [part]
    # Or each query of a small part would fetch its footer, and then its rows.
    list(fetch_each(log.store, lambda it: log.store.prefetch(it.path, it.memory or 0), pieces))
    return pl.concat(
        _whole(log.store.scan_parquet([it.path for it in alike]), index)
        for index, alike in groupby(pieces, lambda it: it.index)
    )


def search_part(log: Log, part: Part, keys: pl.DataFrame) -> pl.LazyFrame:
    """All rows that have one of the keys, and perhaps others."""
    pieces = part.pieces or [part]
    found: dict[Part, pl.LazyFrame] = {}
    if not is_url(log.store.uri):
        # A scan reports any damage. In a context of its own, a part is not noted as a data file.
        with suppress(OSError, StorageError):
            Context().run(found.update, _searched(log, pieces, keys))
    if not found:
        return roughly_having(scan_part(log, part), keys)
    rest = (roughly_having(scan_part(log, it), keys) for it in pieces if it not in found)
    return pl.concat([*found.values(), *rest])


def _searched(
    log: Log, pieces: Sequence[Part], keys: pl.DataFrame
) -> Iterator[tuple[Part, pl.LazyFrame]]:
    """The rows of those pieces whose index can serve the search."""
    for index in {it.index: None for it in pieces if it.index}:
        files = {DataFile({"path": it.path}): it for it in pieces if it.index == index}
        types = read_footer(log, next(iter(files))).polars
        columns = [label_column(name, it) for name, it in types.items() if name not in index.nulls]
        nulls = [pl.lit(None, types[name]).alias(name) for name in index.nulls]
        for served in IndexSearch(Reader(log, columns, "none"), keys, None).run([*files]):
            for file, rows in served.items():
                filled = rows.lazy().drop(POSITION).with_columns(nulls).select(*types)
                yield files[file], _whole(filled, index)


def _indexed(
    rows: pl.DataFrame, keys: Sequence[str], size: int
) -> tuple[memoryview, PartIndex] | None:
    """None unless there is a key to index, and every type comes back from pyarrow as it went."""
    halved = tuple(name for name, dtype in rows.schema.items() if dtype == pl.Int128)
    for name in halved:
        high = pl.col(name) // _HALF
        low = (pl.col(name) - high * _HALF - _MIDDLE).alias(_LOW + name)
        rows = rows.with_columns(high.cast(pl.Int64), low.cast(pl.Int64))
    key = [name for name in keys if name not in halved and is_hashable(rows.schema[name])]
    if not key or not all(map(_is_paged, rows.dtypes)):
        return None
    buffer, table = io.BytesIO(), rows.to_arrow()
    pq.write_table(
        table,
        buffer,
        row_group_size=max(1, min(ROW_GROUP_ROWS, budget.ROW_GROUP_BYTES * rows.height // size)),
        compression=COMPRESSION,
        use_dictionary=False,  # A page would need all of its dictionary.
        store_decimal_as_integer=True,
        data_page_version="2.0",
        write_page_index=True,  # It takes the statistics out of the pages' headers.
        max_rows_per_page=_PAGE_ROWS,
        data_page_size=_PAGE_BYTES,
        write_batch_size=128,
    )
    footer = pq.read_metadata(pa.BufferReader(buffer.getvalue()))
    if pl.Schema(footer.schema.to_arrow_schema()) != rows.schema:
        return None
    add_index(buffer, rows, key)
    # Nested columns are read by the row group, so it pays to know which need no reading.
    nulls = tuple(it.name for it in rows if it.dtype.is_nested() and not it.count())
    return buffer.getbuffer(), PartIndex(halved=halved, nulls=nulls)


def _whole(stored: pl.LazyFrame, index: PartIndex | None) -> pl.LazyFrame:
    """Put the halves of 128-bit integers together."""
    for name in index.halved if index else ():
        high, low = (pl.col(it).cast(pl.Int128) for it in (name, _LOW + name))
        stored = stored.with_columns(high * _HALF + (low + _MIDDLE)).drop(_LOW + name)
    return stored


def _is_paged(dtype: Any) -> bool:
    if isinstance(dtype, pl.List):
        return _is_paged(dtype.inner)
    if isinstance(dtype, pl.Struct):
        return bool(dtype.fields) and all(_is_paged(it.dtype) for it in dtype.fields)
    return dtype in _PAGED_TYPES
