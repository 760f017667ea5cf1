"""Steps on frames in memory that wake no thread while the rows are few.

Most of Polars' methods hand their work to its pool of threads, which takes ten times as long as
the work on a typical change does. A refresh makes some hundred such calls.
"""

from collections.abc import Iterable
from functools import reduce
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

# For fewer, the streaming engine takes longer to start than to run.
_FEW_ROWS = 50_000
_FEW_VALUES = 50_000


def collect_sized(frame: pl.LazyFrame, rows: int) -> pl.DataFrame:
    """Collect a query over about so many rows, in the engine that suits them."""
    return frame.collect(engine="in-memory" if rows < _FEW_ROWS else "auto")


def stacked(frames: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """As `pl.concat`."""
    return reduce(pl.DataFrame.vstack, frames)


def taken(rows: pl.DataFrame, places: NDArray[Any]) -> pl.DataFrame:
    """As `rows[places]`."""
    if rows.width and not len(places):
        return rows.clear()
    if not 0 < len(places) * rows.width < _FEW_VALUES:
        return rows[places]
    indices = pl.Series(places.astype(np.uint32))
    return pl.DataFrame([values[indices] for values in rows.get_columns()])


def kept(rows: pl.DataFrame, mask: pl.Series) -> pl.DataFrame:
    """As `rows.filter(mask)`."""
    if not 0 < rows.height * rows.width < _FEW_VALUES:
        return rows.filter(mask)
    return pl.DataFrame([values.filter(mask) for values in rows.get_columns()])


def distinct(rows: pl.DataFrame) -> pl.DataFrame:
    """As `rows.unique()`."""
    if rows.height < 2:
        return rows
    if rows.width != 1:
        return rows.unique()
    values = rows.to_series()
    present = values.filter(values.is_not_null()) if values.has_nulls() else values
    if not are_few_integers(present):
        return rows.unique()
    ascending = np.sort(present.to_numpy())  # `np.unique` takes ten times as long.
    is_new = np.ones(len(ascending), bool)
    is_new[1:] = ascending[1:] != ascending[:-1]
    unique = pl.Series(values.name, ascending[is_new])
    return (unique.append(values.clear(1)) if values.has_nulls() else unique).to_frame()


def are_few_integers(values: pl.Series) -> bool:
    """Whether NumPy can stand in for Polars, and is quicker."""
    is_whole = values.dtype in (pl.Int32, pl.Int64) and not values.has_nulls()
    return is_whole and len(values) < _FEW_VALUES
