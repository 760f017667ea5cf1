"""Choosing the small files that one Polars scan reads together, and what goes beside their rows.

A scan of its own costs a small file far more than decoding it. One scan of many does not say
which file a row is of, so that follows from the files' row counts.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import groupby
from types import SimpleNamespace

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from pyroaring import BitMap64

from lakehouse_assets.delta.footers import read_footer
from lakehouse_assets.delta.log.deletion_vectors import to_series
from lakehouse_assets.delta.log.files import Log
from lakehouse_assets.delta.protocol.actions import DataFile
from lakehouse_assets.model.locations import is_url

# Larger files gain more from a filter inside their scan.
_SMALL_BYTES, _SMALL_ROWS = 512 << 10, 1 << 16
_FEWEST_TOGETHER = 4
# Files that are read together may be held in memory.
_BYTES_TOGETHER, _VALUES_TOGETHER = 8 << 20, 4_000_000
_MOST_COMPRESSION = 25  # More than Snappy reaches.


def is_small(file: DataFile) -> bool:
    """A change file states no row count, so its size alone decides."""
    return 0 < file.size <= _SMALL_BYTES and (file.stored_rows or 0) <= _SMALL_ROWS


def stays_small(file: DataFile, footer: pq.FileMetaData) -> bool:
    """Whether the file's size bounds its rows' memory."""
    groups = map(footer.row_group, range(footer.num_row_groups))
    return bool(sum(it.total_byte_size for it in groups) <= _MOST_COMPRESSION * file.size)


def decoded(log: Log, file: DataFile, columns: Mapping[str, pl.DataType]) -> pl.DataFrame | None:
    """Flat columns of one small local file, in a third of the time that a scan takes to start.

    None unless the file holds them in these types. After any damage too, which a scan reports.
    """
    if not (columns and is_small(file)) or is_url(log.store.uri):
        return None
    footer = read_footer(log, file)
    is_flat = footer.parquet.num_columns == len(footer.polars)
    is_plain = all(
        it == footer.polars.get(name) and not it.is_nested() for name, it in columns.items()
    )
    is_few = footer.parquet.num_rows <= _SMALL_ROWS and stays_small(file, footer.parquet)
    # Polars reads such a decimal from a file, but panics if pyarrow hands it one.
    is_wide = any(map(pa.types.is_decimal256, footer.arrow.types))
    if is_wide or not (is_flat and is_plain and is_few):
        return None
    leaves = [number for number, name in enumerate(footer.polars) if name in columns]
    with suppress(OSError, pa.ArrowException), log.store.open(file.path, file.size) as source:
        reader = pq.ParquetReader(memory_pool=pa.system_memory_pool())
        reader.open(source, metadata=footer.parquet, pre_buffer=False)
        table = reader.read_all(leaves, use_threads=False)
        table.validate(full=True)
        if table.num_rows == footer.parquet.num_rows > 0:
            # Handed a pyarrow table itself, Polars first imports pyarrow.compute.
            return pl.DataFrame(SimpleNamespace(__arrow_c_stream__=table.__arrow_c_stream__))
    return None


def many_small(files: Sequence[DataFile]) -> list[DataFile]:
    """The small files, if there are enough to gain by reading them together."""
    small = list(filter(is_small, files))
    return small if len(small) >= _FEWEST_TOGETHER else []


def fit_in_one(files: Sequence[DataFile], width: int, most_bytes: int) -> bool:
    """Whether all are small, and together few enough to hold and at most this large."""
    rows = sum(file.stored_rows or _VALUES_TOGETHER for file in files)
    is_light = sum(file.size for file in files) <= min(most_bytes, _BYTES_TOGETHER)
    return is_light and rows * width < _VALUES_TOGETHER and all(map(is_small, files))


def stretches(
    files: Sequence[DataFile], heights: Mapping[DataFile, int], width: int
) -> Iterator[tuple[list[DataFile], bool]]:
    """Cut the files into stretches, in order, each with whether to read it together.

    `heights` has the row counts of the files that may be.
    """
    for may, alike in groupby(files, lambda it: heights.get(it, _SMALL_ROWS + 1) <= _SMALL_ROWS):
        stretch: list[DataFile] = []
        size = values = 0
        for file in alike:
            if may and (size >= _BYTES_TOGETHER or values >= _VALUES_TOGETHER):
                yield stretch, len(stretch) >= _FEWEST_TOGETHER
                stretch, size, values = [], 0, 0
            stretch.append(file)
            size, values = size + file.size, values + heights.get(file, 0) * width
        yield stretch, may and len(stretch) >= _FEWEST_TOGETHER


def spread(of_files: Sequence[pl.Series], heights: Sequence[int], position: str) -> pl.LazyFrame:
    """Each file's values once for each of its rows, with the row's position. None is empty."""
    kind = pl.get_index_type()
    counted = pl.LazyFrame([*of_files, pl.Series(position, heights, kind)])
    return counted.with_columns(pl.int_ranges(0, position, dtype=kind).alias(position)).explode(
        position
    )


def mask(heights: Sequence[int], marks: Sequence[tuple[BitMap64, bool]]) -> pl.Series:
    """Which rows to keep. Each file has some positions, and whether to keep those or the others."""
    dropped, start = BitMap64(), 0
    for height, (positions, keep) in zip(heights, marks, strict=True):
        if keep:
            dropped.add_range(start, start + height)
        if positions:
            dropped ^= BitMap64([start + at for at in positions if at < height])
        start += height
    return pl.repeat(True, start, eager=True).scatter(to_series(dropped), False)
