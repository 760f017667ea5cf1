"""Skipping Parquet row groups by their statistics."""

from collections.abc import Mapping, Sequence
from itertools import accumulate

import polars as pl
import pyarrow.parquet as pq

from lakehouse_assets.delta.protocol.calendars import legacy_calendar
from lakehouse_assets.delta.protocol.schema import Column
from lakehouse_assets.delta.scan.lookup_values import Values, Wanted

# Less is sooner read than set against bounds.
_BYTES_WORTH_SKIPPING = 4 << 20


def groups_with_values(
    footer: pq.FileMetaData, columns: Mapping[str, Column], wanted: Wanted
) -> list[int]:
    groups = [footer.row_group(number) for number in range(footer.num_row_groups)]
    left = [number for number, group in enumerate(groups) if group.num_rows]
    if legacy_calendar(footer):
        return left  # Its bounds are in that calendar.
    stored = map(footer.schema.column, range(footer.num_columns))
    leaves = {leaf.name: index for index, leaf in enumerate(stored) if leaf.name == leaf.path}
    for name, values in wanted.items():
        if sum(groups[number].total_byte_size for number in left) < _BYTES_WORTH_SKIPPING:
            break
        leaf = leaves.get(columns[name].physical_name)
        if leaf is not None and _means_the_same(footer.schema.column(leaf), values.dtype):
            left = [n for n in left if _can_hold(groups[n].column(leaf).statistics, values)]
    return left


def row_starts(footer: pq.FileMetaData) -> list[int]:
    """The position of each row group's first row, and then the number of rows."""
    return [0, *accumulate(footer.row_group(at).num_rows for at in range(footer.num_row_groups))]


def row_ranges(footer: pq.FileMetaData, groups: Sequence[int]) -> list[tuple[int, int]]:
    """The first and last position of each run of these row groups."""
    starts = row_starts(footer)
    ranges: list[tuple[int, int]] = []
    for number in groups:
        start = starts[number]
        first = ranges.pop()[0] if ranges and ranges[-1][1] == start - 1 else start
        ranges.append((first, starts[number + 1] - 1))
    return ranges


def _can_hold(stats: pq.Statistics | None, values: Values) -> bool:
    if stats is None or not stats.has_min_max:
        return True
    if values.has_null and (not stats.has_null_count or stats.null_count):
        return True
    low, high = stats.min_raw, stats.max_raw
    try:
        bounds = (low.decode(), high.decode()) if isinstance(low, bytes) else (low, high)
    except UnicodeDecodeError:  # Text that was cut inside a character.
        return True
    return values.can_be_within(*bounds)


def _means_the_same(stored: pq.ColumnSchema, dtype: pl.DataType) -> bool:
    """Whether the stored bounds are the column's values: a file may have another unit or type."""
    logical = str(stored.logical_type)
    if dtype.is_integer():
        is_integer = stored.physical_type in ("INT32", "INT64")
        return is_integer and (logical == "None" or "isSigned=true" in logical)
    if dtype == pl.Datetime:
        return logical.startswith("Timestamp") and "microseconds" in logical
    return dtype in (pl.Date, pl.String) and logical == str(dtype)
