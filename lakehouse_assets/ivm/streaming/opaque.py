"""Runs a streaming table's function as a black box, when its plan cannot be parsed."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import polars as pl

from lakehouse_assets.ivm.algebra.multisets import consolidate, differs, has_repeats
from lakehouse_assets.ivm.algebra.nodes import conformed
from lakehouse_assets.ivm.algebra.rounding import beyond_rounding
from lakehouse_assets.ivm.errors import Unprovable
from lakehouse_assets.ivm.query import Function, call
from lakehouse_assets.ivm.streaming.arrival import (
    ARRIVAL,
    BATCH,
    LANE,
    OWN_LANE,
    ROW,
    by_arrival,
)
from lakehouse_assets.ivm.streaming.pieces import in_pieces

Run = Callable[[], pl.DataFrame]

_TRIED_ALONE = 16
_CHUNKS = 7
_MOST_CALLED_ALONE = 256


def agree(expected: Run, found: Run, *, in_order: bool = False) -> bool:
    """Whether two runs give the same rows, ignoring columns that vary by run, such as now()."""
    first, other = expected(), found()
    if _same(first, other, in_order=in_order):
        return True
    if first.height != other.height or first.schema != other.schema:
        return False
    again = expected()
    steady = [it for it in first.columns if _same(first[[it]], again[[it]], in_order=False)]
    return not steady or _same(first[steady], other[steady], in_order=in_order)


def _same(rows: pl.DataFrame, others: pl.DataFrame, *, in_order: bool) -> bool:
    if rows.height != others.height or rows.schema != others.schema:
        return False
    if not differs(rows, others).any():
        return True
    if in_order:
        rows, others = rows.with_row_index(ROW), others.with_row_index(ROW)
    # Polars rounds a division otherwise in a frame of one row.
    return beyond_rounding(consolidate(rows, others)).is_empty


class OpaqueFunction:
    """A `RowFunction` that drops hidden columns, so it is called on slices to keep their order."""

    def __init__(
        self, function: Function, first: pl.Schema, lookups: Sequence[pl.LazyFrame]
    ) -> None:
        self._function, self._first, self._lookups = function, first, lookups
        self._keeps_order = False
        self.schema = self.plain(pl.LazyFrame(schema=first)).collect_schema()

    def plain(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        return call(self._function, [rows.select(*self._first), *self._lookups])

    def try_on(self, sample: pl.DataFrame) -> None:
        """Raise `Unprovable` unless the sample gives the same rows together as one at a time."""
        if self._run(sample.clear()).height:
            raise Unprovable("it gives rows where its first input has none")
        rows = sample.gather_every(sample.height // _TRIED_ALONE + 1)
        rows = pl.concat([rows, rows[::-1]])
        alone, together = partial(self._in_chunks, rows, 1), partial(self._run, rows)
        self._keeps_order = agree(alone, together, in_order=True)
        if not self._keeps_order:
            _check_agreed(alone, together)

    def marked(self, rows: pl.LazyFrame, group: Sequence[str]) -> pl.LazyFrame:
        def settle(piece: pl.DataFrame, given: pl.DataFrame) -> Iterator[pl.DataFrame]:
            """Halve the slice until no two different rows share a group, or one row is left."""
            is_tied = has_repeats(given[list(group)]) and (
                given.select(group).n_unique() < given.n_unique()
            )
            if piece.height == 1 or not is_tied:
                yield given
                return
            for half in piece.iter_slices((piece.height + 1) // 2):
                yield from settle(half, self._run(half))

        parts = [_stamped(pl.DataFrame(schema=self.schema), 0, 0, 0)]
        for piece, batch, lane in _lanes(by_arrival(rows).collect()):
            given, is_in_order = self._checked(piece)
            for part in [given] if is_in_order and lane is not None else settle(piece, given):
                parts.append(_stamped(part, batch, len(parts), lane))
        return pl.concat(parts).lazy()

    def in_order(self, rows: pl.LazyFrame, *, are_few: bool = False) -> Iterator[pl.LazyFrame]:
        rows = by_arrival(rows)
        pieces = [self._ordered(rows.collect())] if are_few else in_pieces(rows, self._ordered)
        return (given.lazy() for given in pieces)

    def _ordered(self, rows: pl.DataFrame) -> pl.DataFrame:
        parts = [_stamped(pl.DataFrame(schema=self.schema), 0, 0, 0)]
        for piece, batch, lane in _lanes(rows):
            given, is_in_order = self._checked(piece)
            if (is_in_order and lane is not None) or piece.height > _MOST_CALLED_ALONE:
                given = _stamped(given, batch, 0, lane if is_in_order else None)
            else:
                given = pl.concat(
                    _stamped(self._run(row), batch, row[ROW][0], lane)
                    for row in piece.iter_slices(1)
                ).with_columns(OWN_LANE)
            parts.append(given)
        return pl.concat(parts).drop(ROW)

    def _checked(self, piece: pl.DataFrame) -> tuple[pl.DataFrame, bool]:
        """Run a slice, check it against smaller ones, and say whether its order was kept."""
        given, runs = self._run(piece), 0
        if piece.height == 1:
            return given, True

        def together() -> pl.DataFrame:
            nonlocal runs
            runs += 1
            return given if runs == 1 else self._run(piece)

        apart = partial(self._in_chunks, piece, piece.height // _CHUNKS + 1)
        if self._keeps_order and agree(together, apart, in_order=True):
            return given, True
        _check_agreed(together, apart)
        return given, False

    def _run(self, rows: pl.DataFrame) -> pl.DataFrame:
        return conformed(self.plain(rows.lazy()), self.schema).collect(engine="in-memory")

    def _in_chunks(self, rows: pl.DataFrame, size: int) -> pl.DataFrame:
        return pl.concat(
            [pl.DataFrame(schema=self.schema), *map(self._run, rows.iter_slices(size))]
        )


def _stamped(rows: pl.DataFrame, batch: int | None, row: int, lane: int | None) -> pl.DataFrame:
    values = pl.lit(batch, pl.Int64), pl.lit(row, pl.Int64), pl.lit(lane, pl.UInt64)
    return rows.with_columns(map(pl.Expr.alias, values, ARRIVAL))


def _check_agreed(expected: Run, found: Run) -> None:
    if not agree(expected, found):
        raise Unprovable("it gives other rows when they come together than when they come apart")


def _lanes(rows: pl.DataFrame) -> Iterator[tuple[pl.DataFrame, int | None, int | None]]:
    """Yield the rows of each batch and lane."""
    for (batch, lane), piece in rows.partition_by(BATCH, LANE, as_dict=True).items():
        yield piece, batch, lane
