"""Dividing rows into slices, so that rows with equal keys stay together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Self

import polars as pl

SAMPLES_A_SLICE = 256
_SAMPLED_CHARACTERS = 200
ROW_HASH = "__lh_row_hash"


@dataclass(frozen=True, eq=False)
class Slices:
    """Ascending ranges of one key column, which let a scan skip row groups, or else hash buckets.

    Every row of any frame with the key columns is in exactly one.
    """

    count: int = 1
    types: Mapping[str, pl.DataType] = field(default_factory=dict)
    """The key columns. Other types are cast to these, since a hash depends on the type."""
    cuts: pl.Series | None = None
    """The first value of each range but the first, under the column's name."""

    @classmethod
    def of(cls, types: Mapping[str, pl.DataType], sample: pl.DataFrame, count: int) -> Self:
        """About equal shares of `sample`, which has the `sample_columns` of keys of these types."""
        for column in sorted(sample, key=lambda it: (not it.is_sorted(), -it.n_unique())):
            if max(column.unique_counts(), default=1) * count * 4 <= len(column):
                return cls.ranges(column, count)
        return cls(count, types)

    @classmethod
    def ranges(cls, sample: pl.Series, count: int) -> Self:
        ordered = sample.drop_nulls().sort()
        cuts = ordered.gather([len(ordered) * number // count for number in range(1, count)])
        return cls(count, {sample.name: sample.dtype}, cuts)

    @property
    def column(self) -> str | None:
        """Set if the slices are ranges."""
        return None if self.cuts is None else self.cuts.name

    @cached_property
    def filters(self) -> list[pl.Expr]:
        if self.count == 1:
            return [pl.lit(True)]
        if self.cuts is None:
            return [self._bucket == number for number in range(self.count)]
        dtype = self.cuts.dtype
        # Plain literals, which a scan sets against its bounds. Python's dates lack some of them.
        plain = self.cuts.to_physical() if dtype.is_temporal() else self.cuts
        value, cuts = pl.col(self.cuts.name), [pl.lit(it, dtype) for it in plain]
        between = [(value >= low) & (value < high) for low, high in pairwise(cuts)]
        return [(value < cuts[0]) | value.is_null(), *between, value >= cuts[-1]]

    def numbers(self, rows: pl.DataFrame) -> pl.Series:
        """Each row's slice."""
        if self.cuts is None:
            return rows.select(self._bucket).to_series()
        values = rows[self.cuts.name].cast(self.cuts.dtype, strict=False)
        return self.cuts.search_sorted(values, "right").set(values.is_null(), 0)

    @property
    def _bucket(self) -> pl.Expr:
        return pl.struct(_as_types(self.types)).hash() % self.count


@dataclass(frozen=True)
class KeySlice:
    """One of `slices`. By default, all keys."""

    slices: Slices = field(default_factory=Slices)
    number: int = 0

    @property
    def is_all(self) -> bool:
        return self.slices.count == 1

    def stored(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        """Its share of a scan whose keys have the slices' types."""
        return rows if self.is_all else rows.filter(self.slices.filters[self.number])

    def has(self, rows: pl.DataFrame) -> pl.Series:
        if self.is_all:
            return pl.repeat(True, rows.height, eager=True)
        return self.slices.numbers(rows) == self.number


def sample_columns(types: Mapping[str, pl.DataType]) -> list[pl.Expr]:
    """The keys that can be cut into ranges. The start of a text is enough for that."""
    ranged = {name: dtype for name, dtype in types.items() if _has_ranges(dtype)}
    columns = zip(_as_types(ranged), ranged.values(), strict=True)
    return [it.str.head(_SAMPLED_CHARACTERS) if dtype == pl.String else it for it, dtype in columns]


def with_row_hash(rows: pl.LazyFrame, columns: Sequence[str]) -> pl.LazyFrame:
    """Add `ROW_HASH`, a short key by which rows that are equal in these columns stay together."""
    return rows.with_columns(pl.struct(columns).hash().alias(ROW_HASH))


def sampled(keys: pl.LazyFrame, height: int, count: int) -> Slices:
    """Slices with about equally many of these `height` rows."""
    if count == 1:
        return Slices()
    types, step = keys.collect_schema(), max(1, height // (count * SAMPLES_A_SLICE))
    return Slices.of(types, keys.gather_every(step).select(sample_columns(types)).collect(), count)


def _as_types(types: Mapping[str, pl.DataType]) -> list[pl.Expr]:
    return [pl.col(name).cast(dtype, strict=False) for name, dtype in types.items()]


def _has_ranges(dtype: pl.DataType) -> bool:
    return dtype.is_integer() or dtype.is_decimal() or dtype in (pl.String, pl.Date, pl.Datetime)
