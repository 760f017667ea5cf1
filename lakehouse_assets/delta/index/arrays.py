"""Small steps on NumPy arrays. A search takes dozens for each file: too many for Polars queries."""

from typing import Any, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]


def is_whole_number(dtype: pl.DataType) -> bool:
    """Whether the type's values are stored as signed integers of up to 64 bits."""
    return dtype in (pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.Date, pl.Datetime)


def numbers(values: pl.Series) -> Array:
    """The stored integers, with zero for null."""
    values = values if values.dtype == pl.Int64 else values.cast(pl.Int64)
    return (values.fill_null(0) if values.has_nulls() else values).to_numpy()


def runs(starts: Array, lengths: Array) -> Array:
    """All the numbers of these runs, one run after another."""
    before = np.cumsum(lengths) - lengths
    return np.repeat(starts - before, lengths) + np.arange(lengths.sum())


def distinct(ascending: Array) -> Array:
    is_new = np.ones(len(ascending), bool)
    is_new[1:] = ascending[1:] != ascending[:-1]
    return ascending[is_new]
