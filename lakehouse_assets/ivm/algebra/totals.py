"""Running totals: sums, counts, means, minima and maxima that are updated from a change alone."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import polars as pl

from lakehouse_assets.ivm.algebra import float_sums
from lakehouse_assets.ivm.algebra.float_sums import INEXACT
from lakehouse_assets.ivm.algebra.small_frames import collect_sized, stacked

ROWS = "__lh_rows"
STALE = "__lh_stale"
HELD = "held"
"""The accumulator of a holistic measure: its result, which `Totals.adjust` leaves as it was."""
_ROLE = "__lh_role"
_STORED, _ADDED, _REMOVED = range(3)

# Stands for the count in state that has none, as format 1 wrote it. No change can cancel it.
_UNCOUNTED = 2**40


@dataclass(frozen=True, eq=False)
class Measure:
    """One aggregate of one row-wise value. Its accumulators' names start with `name`."""

    name: str
    kind: Literal["sum", "mean", "count", "min", "max", "holistic"]
    value: pl.Expr
    value_dtype: pl.DataType
    dtype: pl.DataType

    @property
    def is_adjustable(self) -> bool:
        if self.kind in ("count", "min", "max"):
            return not self.value_dtype.is_nested() or self.kind == "count"
        is_number = self.value_dtype.is_numeric() or self.value_dtype == pl.Boolean
        fits = self.value_dtype not in (pl.Int128, pl.UInt128)
        return is_number and fits and (self.kind == "sum" or self.dtype.is_float())

    @property
    def is_extreme(self) -> bool:
        return self.kind in ("min", "max")

    @property
    def is_float_sum(self) -> bool:
        return self.kind in ("sum", "mean") and self.value_dtype.is_float()

    def part(self, suffix: str) -> pl.Expr:
        return pl.col(f"{self.name}_{suffix}")

    def accumulators(self) -> dict[str, pl.Expr]:
        value = pl.col(self.name)
        if self.is_extreme:
            return {"extreme": self.extreme(value)}
        parts = {"count": value.count().cast(pl.Int64)} if self.kind != "sum" else {}
        if self.is_float_sum:
            return parts | float_sums.accumulators(value)
        if self.kind == "count":
            return parts
        scale = self.value_dtype.scale if isinstance(self.value_dtype, pl.Decimal) else None
        return parts | {
            "sum": value.cast(pl.Int128 if scale is None else pl.Decimal(38, scale)).sum()
        }

    def extreme(self, values: pl.Expr) -> pl.Expr:
        return values.min() if self.kind == "min" else values.max()

    @property
    def counted(self) -> pl.Expr:
        """What its value counts hold. NaN sorts last and `max` passes over it, hence the sign."""
        return -self.value if self._is_float_max else self.value

    @property
    def _is_float_max(self) -> bool:
        return self.kind == "max" and self.value_dtype.is_float()

    def ranks(self, count: pl.Expr) -> pl.Expr:
        """A list of the ranks that settle it among `count` values. A negative one is a null."""
        rank = pl.lit(0) if self.kind == "min" or self._is_float_max else (count - 1).clip(0)
        return pl.int_ranges(rank, rank + count.sign())

    def of_ranked(self, values: pl.Expr, count: pl.Expr) -> pl.Expr:
        """Its accumulator, from the values of those ranks."""
        return self.extreme(-values if self._is_float_max else values)

    def result(self) -> pl.Expr:
        if self.is_extreme or self.kind == "count":
            return self.part("extreme" if self.is_extreme else "count").cast(self.dtype)
        total = self.part("sum")
        if self.is_float_sum:
            dtype = self.dtype if self.kind == "sum" else pl.Float64()
            total = float_sums.total(self.part, dtype)
        if self.kind == "mean":
            count = self.part("count")
            return pl.when(count > 0).then(total.cast(pl.Float64) / count).cast(self.dtype)
        return total.cast(self.dtype, wrap_numerical=self.dtype.is_integer())


@dataclass(frozen=True, eq=False)
class Totals:
    keys: Mapping[str, pl.Expr]
    measures: Sequence[Measure]
    results: Mapping[str, pl.Expr]
    """The aggregate's output columns, as expressions over the measures' names."""
    having: Sequence[pl.Expr] = ()

    @property
    def sums_floats(self) -> bool:
        return any(measure.is_float_sum for measure in self.measures)

    @property
    def is_inexact(self) -> pl.Expr:
        """Whether a float sum of a key has to be taken from its rows."""
        counts = (it.part(INEXACT) > 0 for it in self.measures if it.is_float_sum)
        return pl.any_horizontal(pl.lit(False), *counts)

    def only(self, columns: Sequence[str]) -> "Totals":
        results = {name: value for name, value in self.results.items() if name in columns}
        used = {
            name for each in [*results.values(), *self.having] for name in each.meta.root_names()
        }
        return replace(self, measures=[m for m in self.measures if m.name in used], results=results)

    def accumulate(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        """One row of accumulators for each key. Without keys, always one row."""
        parts = [
            value.alias(f"{measure.name}_{suffix}")
            for measure in self.measures
            for suffix, value in measure.accumulators().items()
        ]
        rows = rows.with_columns(measure.value.alias(measure.name) for measure in self.measures)
        return self._grouped(rows, self.keys, [pl.len().cast(pl.Int64).alias(ROWS), *parts])

    def adjust(
        self, stored: pl.DataFrame, added: pl.DataFrame, removed: pl.DataFrame
    ) -> pl.DataFrame:
        """Apply a change to stored accumulators. `STALE` flags the keys to recompute from rows."""
        roles = {_STORED: stored, _ADDED: added, _REMOVED: removed}
        rows = stacked(
            part.hstack([pl.Series(_ROLE, [n], pl.Int32).new_from_index(0, part.height)])
            for n, part in roles.items()
        )
        parts = [_signed_sum(pl.col(ROWS))]
        stale = [self.is_inexact]
        for measure in self.measures:
            parts += self._merged(measure)
            if measure.is_extreme:
                extreme = measure.part("extreme")
                kept = measure.part("added").eq_missing(extreme)
                stale.append((measure.part("removed") == extreme) & ~kept)
        merged = self._grouped(rows.lazy(), {name: pl.col(name) for name in self.keys}, parts)
        flag = pl.any_horizontal(stale).fill_null(False).alias(STALE)
        return collect_sized(merged.with_columns(flag).select(*stored.columns, STALE), rows.height)

    def finish(self, accumulators: pl.LazyFrame) -> pl.LazyFrame:
        measured = accumulators.with_columns(
            each.result().alias(each.name) for each in self.measures
        )
        results = [value.alias(name) for name, value in self.results.items()]
        measured = measured.filter(self.having) if self.having else measured
        return measured.with_columns(results).select(*self.keys, *self.results)

    def _merged(self, measure: Measure) -> Iterator[pl.Expr]:
        role = pl.col(_ROLE)
        for suffix in measure.accumulators():
            part = measure.part(suffix)
            if suffix == "extreme":
                yield measure.extreme(part.filter(role != _REMOVED))
                for name, number in (("added", _ADDED), ("removed", _REMOVED)):
                    yield part.filter(role == number).first().alias(f"{measure.name}_{name}")
            elif suffix == HELD:
                yield part.filter(role == _STORED).first()
            elif suffix == INEXACT:
                yield _signed_sum(part.fill_null(_UNCOUNTED))
            else:
                yield _signed_sum(part)

    @staticmethod
    def _grouped(
        rows: pl.LazyFrame, keys: Mapping[str, pl.Expr], parts: Sequence[pl.Expr]
    ) -> pl.LazyFrame:
        by = [value.alias(name) for name, value in keys.items()]
        return rows.group_by(by).agg(parts) if by else rows.select(parts)


def _signed_sum(part: pl.Expr) -> pl.Expr:
    return (part * pl.when(pl.col(_ROLE) == _REMOVED).then(-1).otherwise(1)).sum()
