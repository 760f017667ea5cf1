"""Data skipping: choosing files by their partition values and statistics."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, reduce
from operator import and_, or_

import polars as pl

from lakehouse_assets.delta.protocol.actions import DataFile
from lakehouse_assets.delta.protocol.metadata import Metadata
from lakehouse_assets.delta.protocol.statistics import (
    HAS_NULLS,
    HAS_VALUES,
    HIGH,
    LOW,
    bounds,
    is_bounded,
)
from lakehouse_assets.delta.scan.lookup_values import Values, Wanted, physical
from lakehouse_assets.ivm.polars_plan.expressions.conditions import (
    AllOf,
    AnyOf,
    Comparison,
    Condition,
    IsNull,
    OneOf,
    Test,
    read_condition,
)


def files_with_values(
    metadata: Metadata, files: Sequence[DataFile], wanted: Wanted
) -> list[DataFile]:
    """The files that can hold the values. A lone file is checked against the first column only."""
    for number, (name, values) in enumerate(wanted.items()):
        if len(files) > 1 or (files and (number == 0 or name in metadata.partition_by)):
            files = _chosen(files, _can_hold(_bounds(metadata, files, name), values))
    return list(files)


def files_matching(metadata: Metadata, files: Sequence[DataFile], where: pl.Expr) -> list[DataFile]:
    if not files:
        return []
    bounds_of = cache(lambda name: _bounds(metadata, files, name))
    condition = read_condition(where, metadata.schema)
    return _chosen(files, _can_match(condition, metadata, bounds_of, len(files)))


def partitions_matching(
    metadata: Metadata, files: Sequence[DataFile], where: pl.Expr
) -> list[DataFile] | None:
    """The files whose rows all match, if `where` looks at partition columns alone."""
    condition = read_condition(where, metadata.schema)
    if not files or not condition.columns or not condition.columns <= set(metadata.partition_by):
        return None
    values = pl.DataFrame({name: _bounds(metadata, files, name)[LOW] for name in condition.columns})
    return _chosen(files, values.select(condition.expression.fill_null(False)).to_series())


def _bounds(metadata: Metadata, files: Sequence[DataFile], name: str) -> pl.DataFrame:
    return bounds(files, metadata.columns[name], partition=name in metadata.partition_by)


def _chosen(files: Sequence[DataFile], mask: Iterable[bool]) -> list[DataFile]:
    return [file for file, keep in zip(files, mask, strict=True) if keep]


def _can_hold(found: pl.DataFrame, wanted: Values) -> list[bool]:
    columns = (physical(found[name]).to_list() for name in (LOW, HIGH, HAS_NULLS, HAS_VALUES))
    return [
        (has_nulls and wanted.has_null) or (has_values and wanted.can_be_within(low, high))
        for low, high, has_nulls, has_values in zip(*columns, strict=True)
    ]


def _can_match(
    condition: Condition, metadata: Metadata, bounds_of: Callable[[str], pl.DataFrame], count: int
) -> pl.Series:
    unknown = pl.Series([True] * count)
    if isinstance(condition.test, AllOf | AnyOf):
        parts = (_can_match(part, metadata, bounds_of, count) for part in condition.test.parts)
        return reduce(and_ if isinstance(condition.test, AllOf) else or_, parts)
    try:
        if condition.columns and condition.columns <= set(metadata.partition_by):
            values = pl.DataFrame({name: bounds_of(name)[LOW] for name in condition.columns})
            return values.select(condition.expression.fill_null(False)).to_series()
        if (test := condition.test) is not None:
            return _passes(test, bounds_of(test.column))
    except pl.exceptions.PolarsError:
        pass  # The scan will report it, if a row is concerned.
    return unknown


def _passes(test: Test, found: pl.DataFrame) -> pl.Series:
    dtype, low, high = found[LOW].dtype, pl.col(LOW), pl.col(HIGH)
    match test:
        case IsNull(negated=negated):
            return found[HAS_VALUES if negated else HAS_NULLS]
        case OneOf(values=values) if is_bounded(dtype):
            return pl.Series(_can_hold(found, Values(values)), dtype=pl.Boolean)
        case Comparison(operator=operator, value=value) if is_bounded(dtype):
            if dtype.is_float():
                # NaN is above every number, and other writers leave it out of the maximum.
                above = pl.lit(operator in (">", ">=")) | value.cast(pl.Float64).is_nan()
                high = pl.when(above).then(None).otherwise(high)
                low = pl.when(value.cast(pl.Float64).is_nan()).then(None).otherwise(low)
            possible = {
                "<": low < value,
                "<=": low <= value,
                ">": high > value,
                ">=": high >= value,
                "==": (low <= value) & (high >= value),
            }[operator]
            return found.select(possible.fill_null(True) & pl.col(HAS_VALUES)).to_series()
    return pl.Series([True] * found.height)
