"""The key values of a lookup, for testing against the bounds of files and row groups."""

from bisect import bisect_left
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import polars as pl

from lakehouse_assets.delta.protocol.statistics import is_bounded
from lakehouse_assets.ivm.algebra.multisets import has_repeats

# Beyond this many, neighbouring values are taken as one span.
_MOST_SPANS = 65_536


class Values:
    """The values that are looked up in one column."""

    def __init__(self, values: pl.Series) -> None:
        self.series, self.dtype, self.has_null = values, values.dtype, values.has_nulls()
        self._present = values.drop_nulls() if self.has_null else values

    @cached_property
    def distinct(self) -> int:
        values = self._present
        is_unique = values.dtype.is_integer() and not has_repeats(values.to_frame())
        return len(values) if is_unique else values.n_unique()

    @cached_property
    def ascending(self) -> pl.Series:
        """Each value once, without null."""
        values = self._present if self.distinct == len(self._present) else self._present.unique()
        return values.sort()

    def can_be_within(self, low: Any, high: Any) -> bool:
        """Whether a value may lie within these physical bounds. None is an unknown bound."""
        if self._present.is_empty():
            return False
        least, most = self._extremes
        if most != most:  # NaN, which bounds leave out.
            return True
        if (low is not None and most < low) or (high is not None and high < least):
            return False
        if low is None or high is None or low <= least or most <= high:
            return True
        starts, ends = self._spans
        return bool(starts[bisect_left(ends, low)] <= high)

    @cached_property
    def _extremes(self) -> tuple[Any, Any]:
        """The least and the greatest value. They settle most bounds without a sort."""
        values = physical(self._present)
        return values.min(), values.nan_max() if self.dtype.is_float() else values.max()

    @cached_property
    def _spans(self) -> tuple[list[Any], list[Any]]:
        values = physical(self.ascending)
        step = len(values) // _MOST_SPANS + 1
        if step == 1:
            listed = values.to_list()
            return listed, listed
        starts = values.gather_every(step).to_list()
        return starts, [*values.gather_every(step, step - 1).to_list(), values[-1]][: len(starts)]


def physical(values: pl.Series) -> pl.Series:
    """The values in their physical type, avoiding the query that `to_physical` runs."""
    if values.dtype.is_temporal():
        return values.cast(pl.Int64)
    return values.to_physical() if values.dtype.is_decimal() else values


Wanted = Mapping[str, Values]
"""For some columns, the values of which a row must have one."""


def wanted_values(keys: pl.DataFrame) -> Wanted:
    return {
        values.name: Values(values)
        for values in keys.get_columns()
        if is_bounded(values.dtype) or values.dtype == pl.Boolean
    }
