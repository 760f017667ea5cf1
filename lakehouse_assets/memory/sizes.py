"""Measuring rows in memory, and cutting them by size."""

import io
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Protocol, TypeVar

import polars as pl
import pyarrow as pa

# Polars has a view of this size for each text, and leaves it out of its estimate.
VIEW_BYTES = 16
_SLACK_BYTES = 64 << 10


class _Sized(Protocol):
    @property
    def size(self) -> int: ...


_Item = TypeVar("_Item", bound=_Sized)


def batched_by_size(items: Iterable[_Item], most_bytes: int) -> Iterator[list[_Item]]:
    """Consecutive items, in batches of at most this size. A larger item is a batch of its own."""
    batch: list[_Item] = []
    size = 0
    for item in items:
        if batch and size + item.size > most_bytes:
            yield batch
            batch, size = [], 0
        batch.append(item)
        size += item.size
    if batch:
        yield batch


def bytes_of(rows: pl.DataFrame) -> int:
    views = sum(it in (pl.String, pl.Binary) for it in rows.dtypes)
    return int(rows.estimated_size()) + VIEW_BYTES * views * rows.height


def even_places(rows: pl.DataFrame, count: int) -> pl.Series:
    """The numbers of `count` rows that lie equally many bytes apart. A wide row may repeat."""
    ends = _row_bytes(rows).cum_sum()
    marks = (pl.int_range(count, eager=True) + 0.5) * (ends[-1] / count)
    places: pl.Series = ends.search_sorted(marks)
    return places.clip(upper_bound=rows.height - 1)


def chunks(rows: pl.DataFrame, most: int) -> Iterator[pl.DataFrame]:
    """The rows in order, in frames of about `most` bytes, however unequal their widths."""
    if rows.height < 2 or bytes_of(rows) <= most:
        yield rows
        return
    lengths = (_row_bytes(rows).cum_sum() // max(most, 1)).rle().struct.field("len")
    for start, end in pairwise([0, *lengths.cum_sum()]):
        yield rows.slice(start, end - start)


def compacted(rows: pl.DataFrame) -> pl.DataFrame:
    """The rows, copied if they were filtered from much more text, which they would keep alive."""
    if not _holds_more(rows):
        return rows
    buffer = io.BytesIO()
    rows.write_ipc(buffer, compression="uncompressed")
    return pl.read_ipc(buffer.getvalue())


def _holds_more(rows: pl.DataFrame) -> bool:
    """Columns may share their text, as those cut from one block of JSON do. It counts once."""
    columns = [it for it in rows if it.dtype in (pl.String, pl.Binary) or it.dtype.is_nested()]
    if not columns:
        return False
    try:
        arrays = {it.name: it.to_arrow(compat_level=pl.CompatLevel.newest()) for it in columns}
    except pa.ArrowException:  # One has a type that only Polars knows.
        return True
    own = sum(it.estimated_size() + VIEW_BYTES * len(it) for it in columns)
    return bool(pa.table(arrays).get_total_buffer_size() > 1.5 * own + _SLACK_BYTES * len(columns))


def _row_bytes(rows: pl.DataFrame) -> pl.Series:
    total = pl.repeat(1.0, rows.height, eager=True)
    for values in rows:
        total += _value_bytes(values)
    return total


def _value_bytes(values: pl.Series) -> pl.Series | float:
    """Each value's size. A list's elements are taken to be of one size."""
    if values.dtype in (pl.String, pl.Binary):
        sizes = values.str.len_bytes() if values.dtype == pl.String else values.bin.size()
        return sizes.fill_null(0).cast(pl.Float64) + VIEW_BYTES
    if values.dtype == pl.Struct:
        return _row_bytes(values.struct.unnest())
    if values.dtype == pl.List:
        lengths = values.list.len().fill_null(0).cast(pl.Float64) + 1
        return lengths * (values.estimated_size() / max(float(lengths.sum()), 1))
    return values.estimated_size() / max(len(values), 1)
