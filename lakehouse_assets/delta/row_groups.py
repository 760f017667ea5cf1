"""Which row groups of a file can hold the rows that are wanted."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import polars as pl
import pyarrow.parquet as pq

from lakehouse_assets.delta.schema import Column
from lakehouse_assets.delta.skipping import Wanted, can_hold
from lakehouse_assets.delta.statistics import HAS_NULLS, HAS_VALUES, HIGH, LOW

Ranges = list[tuple[int, int]]
"""The first and last position of each run of row groups."""

_UNKNOWN = (None, None, True)


def row_ranges(
    footers: Sequence[pq.FileMetaData], columns: Mapping[str, Column], wanted: Wanted
) -> list[Ranges]:
    groups = [[each.row_group(n) for n in range(each.num_row_groups)] for each in footers]
    leaves = [{each.schema.column(n).path: n for n in range(each.num_columns)} for each in footers]
    possible = pl.repeat(True, sum(map(len, groups)), eager=True)
    for name, values in wanted.items():
        dtype, physical = values.dtype, columns[name].physical_name
        if len(possible) and (dtype.is_integer() or dtype.is_temporal() or dtype == pl.String):
            found = [
                bounds
                for of_file, indexes in zip(groups, leaves, strict=True)
                for bounds in _bounds(of_file, indexes.get(physical), dtype)
            ]
            possible &= can_hold(_as_frame(found, dtype), values)
    keep = iter(possible.to_list())
    return [_runs(of_file, list(islice(keep, len(of_file)))) for of_file in groups]


def _bounds(
    groups: Sequence[pq.RowGroupMetaData], index: int | None, dtype: pl.DataType
) -> Iterator[tuple[Any, Any, bool]]:
    is_usable = None
    for group in groups:
        stats = None if index is None else group.column(index).statistics
        if stats is None or not stats.has_min_max:
            yield _UNKNOWN
            continue
        is_usable = _means_the_same(stats, dtype) if is_usable is None else is_usable
        has_nulls = not stats.has_null_count or stats.null_count > 0
        yield (stats.min_raw, stats.max_raw, has_nulls) if is_usable else _UNKNOWN


def _means_the_same(stats: pq.Statistics, dtype: pl.DataType) -> bool:
    """Whether the stored numbers are the column's: a file may have another unit or type."""
    logical = str(stats.logical_type)
    if dtype.is_integer():
        is_integer = stats.physical_type in ("INT32", "INT64")
        return is_integer and (logical == "None" or "isSigned=true" in logical)
    if dtype == pl.Datetime:
        return logical.startswith("Timestamp") and "microseconds" in logical
    return logical == ("Date" if dtype == pl.Date else "String")


def _as_frame(found: Sequence[tuple[Any, Any, bool]], dtype: pl.DataType) -> pl.DataFrame:
    lows, highs, has_nulls = zip(*found, strict=True)
    try:
        raw = pl.Binary if dtype == pl.String else pl.Int64
        sides = [pl.Series(side, dtype=raw).cast(dtype) for side in (lows, highs)]
    except pl.exceptions.PolarsError:  # Text that was cut inside a character.
        sides = [pl.Series([None] * len(found), dtype=dtype)] * 2
    columns = {LOW: sides[0], HIGH: sides[1], HAS_NULLS: has_nulls, HAS_VALUES: [True] * len(found)}
    return pl.DataFrame(columns)


def _runs(groups: Sequence[pq.RowGroupMetaData], keep: Sequence[bool]) -> Ranges:
    ranges: Ranges = []
    start = 0
    for group, is_kept in zip(groups, keep, strict=True):
        if is_kept and group.num_rows:
            first = ranges.pop()[0] if ranges and ranges[-1][1] == start - 1 else start
            ranges.append((first, start + group.num_rows - 1))
        start += group.num_rows
    return ranges
