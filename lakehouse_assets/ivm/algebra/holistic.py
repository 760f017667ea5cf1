"""Aggregates that no running total gives: distinct counts, quantiles and the top values.

Polars computes them from whole groups. After a change they come from counts of the groups' values.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import polars as pl

from lakehouse_assets.ivm.algebra.totals import HELD, Measure


def is_orderable(dtype: pl.DataType) -> bool:
    """Whether sorting, grouping and joining agree on which values of the type are equal."""
    if isinstance(dtype, pl.Struct):
        kinds = [field.dtype for field in dtype.fields]
        return not any(it.is_nested() or it.is_float() or it == pl.Null for it in kinds)
    return not dtype.is_nested() and dtype != pl.Null


@dataclass(frozen=True, eq=False)
class Holistic(Measure):
    @property
    def is_adjustable(self) -> bool:
        return is_orderable(self.value_dtype)

    def result(self) -> pl.Expr:
        return self.part(HELD)


@dataclass(frozen=True, eq=False)
class Distinct(Holistic):
    """The number of distinct values other than null."""

    def accumulators(self) -> dict[str, pl.Expr]:
        value = pl.col(self.name)
        return {HELD: value.n_unique().cast(pl.Int64) - (value.null_count() > 0)}

    def result(self) -> pl.Expr:
        return self.part(HELD).cast(self.dtype)


@dataclass(frozen=True, eq=False)
class Quantile(Holistic):
    share: float = 0.5
    method: Any = "median"

    @property
    def is_adjustable(self) -> bool:
        # We interpolate as Polars does in 64 bits. All else is Polars' own, on the nearest values.
        is_ours = self.method != "linear" or self.dtype == pl.Float64
        return is_ours and 0 <= self.share <= 1 and not self.value_dtype.is_nested()

    def accumulators(self) -> dict[str, pl.Expr]:
        return {HELD: self._of(pl.col(self.name))}

    def ranks(self, count: pl.Expr) -> pl.Expr:
        place = (count - 1) * self.share
        first, last = place.floor(), place.ceil()
        match self.method:
            case "lower":
                last = first
            case "higher":
                first = last
            case "nearest":
                first = last = place.round(mode="half_away_from_zero")
            case "equiprobable":
                first = last = (count * self.share).ceil() - 1
        first, last = (it.cast(pl.Int64).clip(0) for it in (first, last))
        return pl.int_ranges(first, pl.min_horizontal(last + 1, count))

    def of_ranked(self, values: pl.Expr, count: pl.Expr) -> pl.Expr:
        if self.method == "midpoint":
            return values.quantile(0.5, "midpoint")
        if self.method != "linear":
            return self._of(values)
        place = (count - 1) * self.share
        low, high = values.first().cast(pl.Float64), values.last().cast(pl.Float64)
        return (
            pl.when(low == high).then(low).otherwise((place - place.floor()) * (high - low) + low)
        )

    def _of(self, values: pl.Expr) -> pl.Expr:
        if self.method == "median":
            return values.median()
        return values.quantile(self.share, self.method)


@dataclass(frozen=True, eq=False, kw_only=True)
class Ends(Holistic):
    """An aggregate that sees no more than `reach` nulls, and as many values from either end."""

    reach: int
    aggregate: Callable[[pl.Expr], pl.Expr]

    def accumulators(self) -> dict[str, pl.Expr]:
        value = pl.col(self.name)
        return {HELD: self.aggregate(value), "nulls": value.null_count().cast(pl.Int64)}

    def ranks(self, count: pl.Expr) -> pl.Expr:
        nulls, reach = self.part("nulls"), self.reach
        lowest = pl.int_ranges(-nulls.clip(0, reach), count.clip(0, reach))
        return pl.concat_list(lowest, pl.int_ranges((count - reach).clip(reach), count))

    def of_ranked(self, values: pl.Expr, count: pl.Expr) -> pl.Expr:
        return self.aggregate(values)
