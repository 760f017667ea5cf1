"""Small steps on NumPy arrays. A search takes dozens for each file: too many for Polars queries."""

from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]


def is_whole_number(dtype: pl.DataType) -> bool:
    """Whether the type's values are stored as signed integers of up to 64 bits."""
    return dtype in (pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.Date, pl.Datetime)


def numbers(values: pl.Series) -> Array:
    """The stored integers, with zero for null."""
    values = values if values.dtype == pl.Int64 else values.cast(pl.Int64)
    return (values.fill_null(0) if values.has_nulls() else values).to_numpy()


def as_series(integers: Array) -> pl.Series:
    """Handed an array itself, Polars first imports numpy.ma, which takes 20 ms."""
    buffer = pa.py_buffer(np.ascontiguousarray(integers, np.int64))
    return from_arrow(pa.Array.from_buffers(pa.int64(), len(integers), [None, buffer]))


def from_arrow(values: pa.Array) -> pl.Series:
    """Handed a pyarrow array itself, Polars first imports pyarrow.compute, which takes 50 ms."""
    return pl.Series(SimpleNamespace(__arrow_c_array__=values.__arrow_c_array__))


def places_among(unique: pl.Series, values: pl.Series) -> pl.Series | None:
    """The index in `unique` of each value, for whole numbers that are all in it. Else None.

    For a batch of keys, that is several times as fast as a join. Of equal ones, any is taken.
    """
    if unique.dtype != values.dtype or not is_whole_number(unique.dtype):
        return None
    if unique.is_empty() or unique.has_nulls() or values.has_nulls():
        return None
    known, wanted = numbers(unique), numbers(values)
    order = known.argsort()
    places = order.take(known[order].searchsorted(wanted), mode="clip")
    return as_series(places).cast(pl.get_index_type()) if (known[places] == wanted).all() else None


def runs(starts: Array, lengths: Array) -> Array:
    """All the numbers of these runs, one run after another."""
    before = np.cumsum(lengths) - lengths
    return np.asarray(np.repeat(starts - before, lengths) + np.arange(lengths.sum()))


def distinct(ascending: Array) -> Array:
    is_new = np.ones(len(ascending), bool)
    is_new[1:] = ascending[1:] != ascending[:-1]
    return ascending[is_new]
