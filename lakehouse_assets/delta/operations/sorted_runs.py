"""Weighted rows of state in a few sorted Parquet parts, of which a lookup reads only some pages.

A row's weights in all parts add up. A part is merged into the one before once it nears its size.
"""

import io
import uuid
from collections.abc import Sequence

import polars as pl

from lakehouse_assets.delta.log.files import Log
from lakehouse_assets.delta.transaction.encoding import COMPRESSION
from lakehouse_assets.delta.transaction.transaction import Transaction
from lakehouse_assets.ivm.algebra.multisets import tally
from lakehouse_assets.ivm.arrangements.store import HIGH, LOW, VALUE, in_key_order
from lakehouse_assets.state.records import STATE_FOLDER, Part, Parts

_GROWTH = 4
_PAGE_ROWS = 2048
# A part of fewer pages is read whole. With more than the most, its footer would be slow to read.
_FEWEST_PAGES, _MOST_PAGES = 16, 4096
_PAGE = "__lh_page"
"""Each page is a row group, with its number in this column."""
_FENCES = -1
"""The page, at the part's end, that repeats the first row of each other page."""
_SIDE, _IS_OPEN = "__lh_side", "__lh_is_open"


def find(log: Log, parts: Parts, wanted: pl.DataFrame | None) -> list[pl.DataFrame]:
    """The pages of each part that can match `wanted`, which is as for `Arrangements.find`."""
    found = []
    for part in parts:
        rows, page = log.store.scan_parquet(part.paths), pl.col(_PAGE)
        if wanted is None or not _is_paged(part.rows):
            found.append(rows.filter(page != _FENCES))
        else:
            fences = rows.filter(page == _FENCES).collect()
            found.append(rows.filter(page.is_in(_pages(fences, wanted).implode())))
    return pl.collect_all(rows.drop(_PAGE) for rows in found)


def with_rows(
    transaction: Transaction, parts: Parts, added: Sequence[pl.DataFrame], order: Sequence[str]
) -> Parts:
    """Stage rows as a new part. Each frame of them is sorted by `order`."""
    kept, count = list(parts), sum(rows.height for rows in added)
    if parts and not count:
        return parts
    while kept and kept[-1].rows <= max(_GROWTH * count, _PAGE_ROWS):
        count += kept.pop().rows
    runs = [*find(transaction.log, parts[len(kept) :], None), *added]
    rows = runs[0] if len(runs) == 1 else in_key_order(_tallied(runs), order)
    path = f"{STATE_FOLDER}/parts/{uuid.uuid4().hex}.parquet"
    transaction.put(path, _encoded(rows))
    return (*kept, Part(path=path, rows=rows.height))


def _is_paged(rows: int) -> bool:
    return rows >= _FEWEST_PAGES * _PAGE_ROWS


def _tallied(runs: Sequence[pl.DataFrame]) -> pl.DataFrame:
    return tally(pl.concat(runs).lazy()).collect(engine="in-memory")


def _encoded(rows: pl.DataFrame) -> memoryview:
    least = _PAGE_ROWS * (1 if _is_paged(rows.height) else _FEWEST_PAGES)
    size = max(least, rows.height // _MOST_PAGES)
    paged = rows.with_columns((pl.int_range(pl.len(), dtype=pl.Int32) // size).alias(_PAGE))
    fences = rows.gather_every(size).with_columns(pl.lit(_FENCES, pl.Int32).alias(_PAGE))
    buffer = io.BytesIO()
    paged.vstack(fences).write_parquet(buffer, compression=COMPRESSION, row_group_size=size)
    return buffer.getbuffer()


def _pages(fences: pl.DataFrame, wanted: pl.DataFrame) -> pl.Series:
    """Sort the wanted spans' ends among the fences, which holds for keys of any type."""
    exact, ends = wanted.drop(LOW, HIGH, strict=False).columns, [wanted, fences, wanted]
    order = exact
    if LOW in wanted.columns:
        order, is_closed = [*exact, _IS_OPEN, VALUE], pl.lit(False).alias(_IS_OPEN)
        ends = [
            wanted.with_columns(is_closed, pl.col(LOW).alias(VALUE)),
            fences.with_columns(is_closed),
            wanted.with_columns(pl.col(HIGH).is_null().alias(_IS_OPEN), pl.col(HIGH).alias(VALUE)),
        ]
    # A stable sort leaves a span's start before the fences that equal it, and its end after them.
    marked = (
        it.select(*order, pl.lit(n).alias(_SIDE)) for it, n in zip(ends, (1, 0, -1), strict=True)
    )
    sides = pl.concat(marked).sort(order, maintain_order=True)[_SIDE]
    pages = ((sides == 0).cum_sum().cast(pl.Int32) - 1).filter(sides.cum_sum() > 0).unique()
    return pages.filter(pages != _FENCES)
