"""Each file's min/max statistics for each column, as file skipping reads them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import polars as pl

from lakehouse_assets.delta.protocol.actions import DataFile, Json
from lakehouse_assets.delta.protocol.schema import Column
from lakehouse_assets.delta.protocol.statistics import (
    HAS_NULLS,
    HAS_VALUES,
    HIGH,
    LOW,
    bounds,
    is_bounded,
)
from lakehouse_assets.errors import UnsupportedTableError
from lakehouse_assets.explorer.table.faults import or_fault
from lakehouse_assets.explorer.table.replay import Definition, Life, Step
from lakehouse_assets.explorer.text import clipped
from lakehouse_assets.model.cells import page_texts


@dataclass
class _Use:
    column: Column
    is_partition: bool
    index: int
    first: int
    last: int


def describe_ranges(
    steps: Sequence[Step], lives: Sequence[Life], most_columns: int
) -> tuple[list[Json], dict[Definition, list[list[str | int]]]]:
    """Each column's ranges, and for each definition its column names with their range's index."""
    uses: dict[object, _Use] = {}
    named: dict[Definition, list[list[str | int]]] = {}
    last = {step.definition: step.version for step in steps}
    for step in (it for it in steps if it is steps[0] or it.definition is not it.before):
        names = named.setdefault(step.definition, [])
        for column, is_partition in filterable(step.definition)[:most_columns]:
            key = (column.physical_name, str(column.dtype), is_partition)
            new = _Use(column, is_partition, len(uses), step.version, step.version)
            use = uses.setdefault(key, new)
            use.last = last[step.definition]
            names.append([column.name, use.index])
    table = steps[0].definition.metadata.table
    reads = (
        partial(describe_column, it.column, it.is_partition, lives, it.first, it.last)
        for it in uses.values()
    )
    return [or_fault(table, read) for read in reads], named


def filterable(definition: Definition) -> list[tuple[Column, bool]]:
    """The columns by which files can be skipped, each with whether it is a partition column."""
    try:
        columns = definition.metadata.columns.values()
    except UnsupportedTableError:
        return []  # The sample of rows says so.
    marked = ((it, it.name in definition.metadata.partition_by) for it in columns)
    return [
        (it, is_partition)
        for it, is_partition in marked
        if is_bounded(it.dtype) or (is_partition and it.dtype == pl.Boolean)
    ]


def describe_column(
    column: Column, is_partition: bool, lives: Sequence[Life], first: int, last: int
) -> Json:
    """For each file: low, high, has nulls, has values, and the log's text where it differs."""
    places = [index for index, life in enumerate(lives) if life.is_live(first, last)]
    files = [lives[index].file for index in places]
    found = bounds(files, column, partition=is_partition)
    exact = zip(_exact(found[LOW]), _exact(found[HIGH]), strict=True)
    if is_partition:
        stated = [[it, it] for it in page_texts(found[LOW])]
    else:
        stated = [_stated(file, column) for file in files]
    flags = found.select(HAS_NULLS, HAS_VALUES).cast(pl.Int8).iter_rows()
    entries: list[list[str | int | None] | None] = [None] * len(lives)
    for index, pair, words, has in zip(places, exact, stated, flags, strict=True):
        entries[index] = [*pair, *has, *(() if words == list(pair) else words)]
    return {"kind": _kind(column.dtype), "isPartition": is_partition, "files": entries}


def _exact(values: pl.Series) -> list[str | None]:
    """The bounds as exact text, with dates in days and timestamps in microseconds."""
    if values.dtype.is_float():
        return page_texts(values.cast(pl.Float64))
    return page_texts(values.to_physical() if values.dtype.is_temporal() else values)


def _stated(file: DataFile, column: Column) -> list[str | None]:
    sides = (file.statistics.get(side) or {} for side in ("minValues", "maxValues"))
    values = (side.get(column.physical_name) for side in sides)
    return [None if it is None else clipped(str(it), 80) for it in values]


def _kind(dtype: pl.DataType) -> str:
    if dtype.is_float():
        return "float" if dtype == pl.Float32 else "double"
    if dtype.is_temporal():
        return "date" if dtype == pl.Date else "timestamp"
    return "exact" if dtype.is_numeric() else "boolean" if dtype == pl.Boolean else "text"
