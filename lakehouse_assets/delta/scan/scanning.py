"""Scanning a snapshot: whole, with a filter, or by key."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import polars as pl
from polars.io.plugins import register_io_source

from lakehouse_assets.delta.damage import files_read, naming_bad_files
from lakehouse_assets.delta.footers import read_footers
from lakehouse_assets.delta.index.arrays import places_among
from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.protocol.actions import DataFile
from lakehouse_assets.delta.scan.column_chunks import sparse_copies
from lakehouse_assets.delta.scan.index_search import IndexSearch, indexed_key
from lakehouse_assets.delta.scan.key_probe import can_probe, probe
from lakehouse_assets.delta.scan.lookup_values import Wanted, wanted_values
from lakehouse_assets.delta.scan.reading import POSITION, Reader, label_column, labelled
from lakehouse_assets.delta.scan.row_groups import groups_with_values, row_ranges
from lakehouse_assets.delta.scan.skipping import (
    files_matching,
    files_with_values,
)
from lakehouse_assets.delta.scan.small_files import is_small, many_small
from lakehouse_assets.ivm.algebra.multisets import has_repeats, having_keys, is_among
from lakehouse_assets.ivm.algebra.small_frames import stacked
from lakehouse_assets.memory.sizes import batched_by_size
from lakehouse_assets.model.locations import is_url
from lakehouse_assets.storage.redaction import masking

FILE = "__lh_file"
PLACE = (FILE, POSITION)
"""The columns that locate a stored row: its file's index in the snapshot, and its position."""

# Polars maps the files of a query into memory, so this bounds the memory of a search.
_BYTES_AT_ONCE = 64 << 20
_FEW_FILES = 3


def reader(snapshot: Snapshot, columns: Iterable[str] | None = None) -> Reader:
    known = snapshot.metadata.columns
    chosen = [known[name] for name in (known if columns is None else columns)]
    return Reader(snapshot.log, chosen, snapshot.metadata.mapping)


def scan(snapshot: Snapshot, columns: Iterable[str] | None = None) -> pl.LazyFrame:
    """A native Polars scan of all of the snapshot's files."""
    return reader(snapshot, columns).scan(snapshot.files)


def skipping_scan(snapshot: Snapshot) -> pl.LazyFrame:
    """A scan that opens files only when the query runs, skipping any that its filter excludes."""

    def batches(
        columns: list[str] | None, where: pl.Expr | None, limit: int | None, _size: int | None
    ) -> Iterator[pl.DataFrame]:
        files: Sequence[DataFile] = snapshot.files
        # Where Polars pushes down both, the limit applies before the filter.
        if where is not None and limit is None:
            files = files_matching(snapshot.metadata, files, where)
        with masking(), naming_bad_files(files_read(snapshot.log, files)):
            if limit is None:
                used = {*(columns or ()), *(() if where is None else where.meta.root_names())}
                source = reader(snapshot, used if columns else None)
                frames = source.frames(files, held=math.inf)
            else:
                frames = iter([reader(snapshot).scan(files).head(limit)])
            for rows in frames:
                kept = rows if where is None else rows.filter(where)
                yield from (kept.select(columns) if columns else kept).collect_batches()

    return register_io_source(batches, schema=snapshot.metadata.schema, is_pure=True)


def located(
    snapshot: Snapshot, files: Sequence[DataFile], *, at_once: bool = False
) -> Iterator[pl.LazyFrame]:
    """The files' rows with their `PLACE` columns, in batches of bounded size."""
    source, numbers = reader(snapshot), _numbers(snapshot)
    for batch in [files] if at_once and files else batched_by_size(files, _BYTES_AT_ONCE):
        yield pl.concat(_with_places(source, batch, numbers))


def _with_places(
    source: Reader, files: Sequence[DataFile], numbers: Mapping[DataFile, int], held: float = 0
) -> Iterator[pl.LazyFrame]:
    """As `Reader.frames`, with the `PLACE` columns."""
    numbered = [labelled(file, {FILE: str(numbers[file])}) for file in files]
    placing = source.with_columns(label_column(FILE, pl.UInt32()))
    for rows in placing.frames(numbered, positions=True, held=held):
        yield rows.select(pl.exclude(FILE), FILE)


def find_keys(
    snapshot: Snapshot,
    keys: pl.DataFrame,
    columns: Iterable[str] | None = None,
    among: Sequence[DataFile] | None = None,
) -> Iterator[pl.DataFrame]:
    """The rows that have one of these keys, null matching null, with their `PLACE` columns."""
    if keys.is_empty():
        return
    wanted = wanted_values(keys)
    selective = _most_selective(wanted)
    for rows in _candidates(snapshot, keys, wanted, selective, columns, among):
        yield _having(rows, keys, selective)


def place_known(snapshot: Snapshot, rows: pl.DataFrame) -> pl.DataFrame | None:
    """Add `PLACE` columns to rows that are known to be stored, by reading only a unique key.

    None if neither the files' indexed key nor any one column tells the rows apart.
    """
    wanted, key = wanted_values(rows), indexed_key(reader(snapshot, rows.columns), snapshot.files)
    if not key or any(rows[name].has_nulls() for name in key) or has_repeats(rows[key]):
        column = _most_selective(wanted)
        if column is None or wanted[column].distinct < rows.height:
            return None
        key = [column]
    selective = next((name for name in key if name in wanted), None)
    found = [
        _having(each, rows[key], selective)
        for each in _candidates(snapshot, rows, wanted, selective, key)
    ]
    if sum(each.height for each in found) != rows.height:
        return None
    places = pl.concat(found)
    if has_repeats(places[key]):
        return None
    if len(key) == 1 and (index := places_among(rows[key[0]], places[key[0]])) is not None:
        return rows[index].hstack(places[list(PLACE)])
    return places.join(rows, on=key)


def _candidates(
    snapshot: Snapshot,
    keys: pl.DataFrame,
    wanted: Wanted,
    selective: str | None,
    columns: Iterable[str] | None,
    among: Sequence[DataFile] | None = None,
) -> Iterator[pl.LazyFrame | pl.DataFrame]:
    """Rows that may match, filtered by one column: enough for Polars to decode few of the rest."""
    metadata, source, numbers = snapshot.metadata, reader(snapshot, columns), _numbers(snapshot)
    if selective is not None:
        wanted = {selective: wanted[selective], **wanted}
    files = _files_to_search(snapshot, wanted, snapshot.files if among is None else among)
    if small := many_small(files):
        for rows in _with_places(source, small, numbers, held=math.inf):
            yield rows if selective is None else rows.filter(is_among(wanted[selective].series))
        taken = set(small)
        files = [file for file in files if file not in taken]
    footers = {file: it.parquet for file, it in read_footers(snapshot.log, files).items()}
    for served in IndexSearch(source, keys, selective).run(files):
        some = stacked(_with_number(rows, numbers[file]) for file, rows in served.items())
        if (
            selective is not None
            and places_among(wanted[selective].series, some[selective]) is None
        ):
            some = some.filter(is_among(wanted[selective].series))
        yield some
        files = [file for file in files if file not in served]
    groups = {file: groups_with_values(footers[file], metadata.columns, wanted) for file in files}

    def of_file(file: DataFile, content: bytes | None) -> pl.LazyFrame:
        spans = row_ranges(footers[file], groups[file])
        is_whole = spans == [(0, footers[file].num_rows - 1)]
        ranges = None if is_whole else spans
        rows = source.positioned(file, ranges=ranges, content=content, is_held=True)
        return _numbered(rows, numbers[file])

    def probed(file: DataFile) -> pl.DataFrame:
        assert selective is not None
        return _with_number(probe(source, file, groups[file], wanted[selective]), numbers[file])

    for batch in batched_by_size((file for file in files if groups[file]), _BYTES_AT_ONCE):
        if selective is not None and all(can_probe(source, it, groups[it]) for it in batch):
            with ThreadPoolExecutor(pl.thread_pool_size()) as pool:
                found = list((pool.map if len(batch) > 1 else map)(probed, batch))
            yield pl.concat(found)
            continue
        copies = sparse_copies(source, {file: groups[file] for file in batch})
        rows = pl.concat(of_file(file, copies.get(file)) for file in batch)
        rows = rows if selective is None else rows.filter(is_among(wanted[selective].series))
        yield rows.collect(engine="in-memory") if all(map(is_small, batch)) else rows


def _having(
    rows: pl.LazyFrame | pl.DataFrame, keys: pl.DataFrame, selective: str | None
) -> pl.DataFrame:
    """Of rows that are filtered by `selective`, those that have one of the keys."""
    is_exact = keys.columns == [selective]
    if isinstance(rows, pl.DataFrame):
        return rows if is_exact else having_keys(rows, keys)
    return (rows if is_exact else having_keys(rows, keys)).collect()


def _files_to_search(
    snapshot: Snapshot, wanted: Wanted, files: Sequence[DataFile]
) -> Sequence[DataFile]:
    """Skip files by the log's statistics, until so few are left that local footers are quicker."""
    if is_url(snapshot.log.store.uri) or snapshot.metadata.partition_by:
        return files_with_values(snapshot.metadata, files, wanted)
    for name, values in wanted.items():
        files = files_with_values(snapshot.metadata, files, {name: values})
        if len(files) <= _FEW_FILES:
            break
    return files


def collect_keys(
    snapshot: Snapshot, keys: pl.DataFrame | None, columns: Iterable[str] | None = None
) -> pl.DataFrame:
    """As `find_keys`, in one frame. With no keys, every row."""
    places = {FILE: pl.UInt32, POSITION: pl.get_index_type()}
    names = None if columns is None else list(columns)
    nothing = pl.DataFrame(schema={**reader(snapshot, names).schema, **places})
    everything = (rows.collect() for rows in located(snapshot, snapshot.files))
    found = everything if keys is None else find_keys(snapshot, keys, names)
    return stacked([nothing, *(rows[nothing.columns] for rows in found)])


def _most_selective(wanted: Wanted) -> str | None:
    """The column with the most distinct values. Of those, integers are the cheapest to decode."""
    exact = {name: values for name, values in wanted.items() if not values.dtype.is_float()}
    for name, values in exact.items():
        if values.dtype.is_integer() and values.distinct == len(values.series):
            return name
    return max(exact, key=lambda n: (exact[n].distinct, exact[n].dtype.is_integer()), default=None)


def _numbers(snapshot: Snapshot) -> dict[DataFile, int]:
    return {file: number for number, file in enumerate(snapshot.files)}


def _numbered(rows: pl.LazyFrame, number: int) -> pl.LazyFrame:
    return rows.with_columns(pl.lit(number, pl.UInt32).alias(FILE))


def _with_number(rows: pl.DataFrame, number: int) -> pl.DataFrame:
    return rows.hstack([pl.Series(FILE, [number], pl.UInt32).new_from_index(0, rows.height)])
