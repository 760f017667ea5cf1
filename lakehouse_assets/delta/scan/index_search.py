"""Finding keys in the local data files that have an index, and reading only their rows' pages."""

import array
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import filterfalse

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from pyroaring import BitMap64

from lakehouse_assets.delta.footers import read_footer
from lakehouse_assets.delta.index.arrays import Array, as_series, distinct, numbers
from lakehouse_assets.delta.index.hash_table import hashes
from lakehouse_assets.delta.index.indexed_file import IndexedFile
from lakehouse_assets.delta.log.deletion_vectors import dead_positions
from lakehouse_assets.delta.protocol import partitions
from lakehouse_assets.delta.protocol.actions import DataFile
from lakehouse_assets.delta.protocol.reshaping import stored_name
from lakehouse_assets.delta.protocol.schema import Column
from lakehouse_assets.delta.scan.reading import POSITION, Reader
from lakehouse_assets.delta.scan.row_groups import row_ranges, row_starts
from lakehouse_assets.delta.scan.small_files import is_small
from lakehouse_assets.model.locations import is_url

# A larger share of a file's rows is sooner scanned for.
_MOST_SHARE = 1 / 8
# Where a column's bounds leave more of its pages to search, another column may do better.
_MOST_PAGES = 1 / 2
# With that share, this bounds the rows in memory by those of one file.
_FILES_AT_ONCE = 8
# For fewer, most of a search is Python, which threads only slow down.
_KEYS_WORTH_THREADS = 32
# Where one row in so many is wanted, as with recent keys, all pages are needed anyway.
_DENSE_ROWS, _FEW_ROWS, _MOST_SPAN_BYTES = 32, 512, 16 << 20


def indexed_key(source: Reader, files: Sequence[DataFile]) -> list[str]:
    """The columns by which the largest of the files is indexed, if `source` reads them all."""
    opened = _open(source, max(files, key=lambda file: file.size)) if files else None
    names = {column.physical_name: column.name for column in source.columns}
    key = opened.index.key if opened else ()
    return [names[it] for it in key] if set(key) <= set(names) else []


class IndexSearch:
    """A search for `keys`, whose columns `source` reads. Rows with other keys may come too.

    `selective` is the column to go by where a file's own key is not among them.
    """

    def __init__(self, source: Reader, keys: pl.DataFrame, selective: str | None) -> None:
        self._source, self._count = source, keys.height
        columns = [it for it in source.columns if keys.schema.get(it.name) == it.dtype]
        self._keys = {it.physical_name: keys[it.name] for it in columns}
        self._selective = [it.physical_name for it in columns if it.name == selective]
        self._hashes: dict[tuple[str, ...], Array] = {}
        self._numbers: dict[str, Array] = {}

    def run(self, files: Sequence[DataFile]) -> Iterator[Mapping[DataFile, pl.DataFrame]]:
        """For a few files at a time, their live rows with `POSITION`. The others need a scan."""
        for start in range(0, len(files) if _has_access(self._source) else 0, _FILES_AT_ONCE):
            some = files[start : start + _FILES_AT_ONCE]
            large = [*filterfalse(is_small, some)]
            is_shared = self._count >= _KEYS_WORTH_THREADS and len(large) > 1
            with ThreadPoolExecutor(pl.thread_pool_size()) as pool:
                found = list((pool.map if is_shared else map)(self._rows, some))
            if served := {
                it: rows for it, rows in zip(some, found, strict=True) if rows is not None
            }:
                yield served

    def _rows(self, file: DataFile) -> pl.DataFrame | None:
        # After any damage the file is scanned, which fails only if its rows are damaged.
        with suppress(ValueError, OSError, pa.ArrowException, pl.exceptions.PolarsError):
            opened = _open(self._source, file)
            if opened and (positions := self._positions(file, opened)) is not None:
                return self._read(file, opened, _live(self._source, file, positions))
        return None

    def _positions(self, file: DataFile, opened: IndexedFile) -> Array | None:
        index, most = opened.index, opened.index.rows * _MOST_SHARE
        usable = {
            name
            for name, values in self._keys.items()
            if name not in file.partition_values and _is_alike(opened.types.get(name), values.dtype)
        }
        if index.table and set(index.key) <= usable:
            found = opened.hashed(self._hashed(index.key)) if self._count <= most else None
            return None if found is None or len(found) > most else distinct(found)
        bounded = [
            name
            for name in self._keys
            if name in usable and name in index.columns and index.columns[name].bounds is not None
        ]
        preferred = (*index.key[: len(index.key) == 1], *self._selective)
        if (name := next((it for it in preferred if it in bounded), None)) is None:
            return None

        def share(name: str) -> float:
            return opened.share_of_pages(name, self._ascending(name))

        # Of an order's number and its items, the items are more, but lie all over the file.
        if len(bounded) > 1 and (own := share(name)) > _MOST_PAGES:
            best = min(bounded, key=share)
            name = best if share(best) < own * _MOST_PAGES else name
        if len(self._source.columns) > 1 and opened.is_scattered(name, self._ascending(name)):
            return None  # All of the column must be decoded, and Polars does that sooner.
        return opened.matching(name, self._ascending(name), most)

    def _hashed(self, key: tuple[str, ...]) -> Array:
        if key not in self._hashes:
            columns = [self._keys[name] for name in key]
            self._hashes[key] = distinct(np.sort(hashes(pl.DataFrame(columns))))
        return self._hashes[key]

    def _ascending(self, name: str) -> Array:
        if name not in self._numbers:
            self._numbers[name] = distinct(np.sort(numbers(self._keys[name])))
        return self._numbers[name]

    def _read(self, file: DataFile, opened: IndexedFile, positions: Array) -> pl.DataFrame:
        source, places = (
            self._source,
            as_series(positions).cast(pl.get_index_type()).alias(POSITION),
        )
        if places.is_empty():
            return pl.DataFrame(schema={**source.schema, POSITION: places.dtype})
        if len(source.columns) > 1 and _lie_close(opened.footer, positions):
            return _from_span(source, file, places)
        stored, found, unpaged = read_footer(source.log, file).arrow, {}, []
        for column in source.columns:
            name = column.physical_name
            if name in opened.index.columns and name not in file.partition_values:
                values = opened.take(name, positions)
                found[column.name] = (
                    values if values.dtype == column.dtype else values.cast(column.dtype)
                )
            elif name in file.partition_values or not stored_name(
                column.field, stored, source.mapping
            ):
                found[column.name] = _constant(file, column).new_from_index(0, len(places))
            else:
                unpaged.append(column)
        if unpaged:
            found |= _from_row_groups(source, unpaged, file, positions).to_dict()
        return pl.DataFrame([*(found[name].alias(name) for name in source.schema), places])


def _has_access(source: Reader) -> bool:
    """On an object store, each page would take a request."""
    return source.mapping != "id" and not is_url(source.log.store.uri)


def _open(source: Reader, file: DataFile) -> IndexedFile | None:
    if not _has_access(source):
        return None
    footer = read_footer(source.log, file)
    with source.log.store.open(file.path, file.size) as stream:
        return IndexedFile.of(stream, footer.parquet, footer.polars)


def _is_alike(stored: pl.DataType | None, wanted: pl.DataType) -> bool:
    """Whether equal values of the two types have the same bits. A file may predate a widening."""
    if isinstance(stored, pl.Datetime) and isinstance(wanted, pl.Datetime):
        return stored.time_unit == wanted.time_unit and bool(stored.time_zone) == bool(
            wanted.time_zone
        )
    are_integers = stored is not None and stored.is_signed_integer() and wanted.is_signed_integer()
    return are_integers or stored == wanted


def _constant(file: DataFile, column: Column) -> pl.Series:
    """A partition's value, or null for a column that the file lacks."""
    text = file.partition_values.get(column.physical_name)
    return (
        partitions.from_text([text], column.dtype)
        if text
        else pl.Series([None], dtype=column.dtype)
    )


def _live(source: Reader, file: DataFile, positions: Array) -> Array:
    if not (file.vector and len(positions)):
        return positions
    return np.array((_bitmap(positions) - dead_positions(source.log, file)).to_array(), np.int64)


def _bitmap(positions: Array) -> BitMap64:
    return BitMap64(array.array("Q", positions.astype(np.uint64).tobytes()))


def _lie_close(footer: pq.FileMetaData, positions: Array) -> bool:
    first, last = int(positions[0]), int(positions[-1])
    if len(positions) < max(_FEW_ROWS, (last - first) / _DENSE_ROWS):
        return False
    start, end = np.searchsorted(row_starts(footer), [first, last], "right") - 1
    groups = map(footer.row_group, range(start, end + 1))
    return sum(group.total_byte_size for group in groups) <= _MOST_SPAN_BYTES


def _from_span(source: Reader, file: DataFile, places: pl.Series) -> pl.DataFrame:
    """Read all rows from the first to the last in one query, and take the wanted ones."""
    first, whole = places[0], DataFile({**file.action, "deletionVector": None})
    rows = source.positioned(whole).slice(first, places[-1] - first + 1).select(*source.schema)
    found: pl.DataFrame = rows.collect()[places - first]
    return found.hstack([places])


def _from_row_groups(
    source: Reader, columns: Sequence[Column], file: DataFile, positions: Array
) -> pl.DataFrame:
    """Nested columns have no list of pages."""
    footer = read_footer(source.log, file).parquet
    groups = distinct(np.searchsorted(row_starts(footer), positions, "right") - 1).tolist()
    rows = Reader(source.log, columns, source.mapping).positioned(
        file, ranges=row_ranges(footer, groups), only=_bitmap(positions)
    )
    return rows.sort(POSITION).collect()
