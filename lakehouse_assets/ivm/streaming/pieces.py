"""Running a row-wise function on a piece of its input at a time, to bound its memory."""

from collections.abc import Callable, Iterator

import polars as pl
from polars.io.plugins import register_io_source

from lakehouse_assets.memory import budget
from lakehouse_assets.memory.sizes import bytes_of, chunks

_FIRST_ROWS = 1024
_GROWTH = 16


def in_pieces(
    rows: pl.LazyFrame, run: Callable[[pl.DataFrame], pl.DataFrame]
) -> Iterator[pl.DataFrame]:
    """`run` on each piece, in order, and at least once.

    A function may widen or multiply rows, so what one piece gave sets the size of the next.
    """
    limit, most, has_run = budget.SLICE_BYTES // 2, _FIRST_ROWS, False
    waiting, size = pl.DataFrame(schema=rows.collect_schema()), 0
    for batch in rows.collect_batches():
        for chunk in chunks(batch, limit):
            waiting, size = waiting.vstack(chunk), size + bytes_of(chunk)
            while waiting.height >= most or (waiting.height and size >= limit):
                piece, waiting = waiting.head(most), waiting.slice(most)
                given, size, has_run = run(piece), bytes_of(waiting), True
                fitting = piece.height * limit // max(bytes_of(given), 1)
                most = max(min(fitting, piece.height * _GROWTH), 1)
                yield given
    if waiting.height or not has_run:
        yield run(waiting)


def plan_in_pieces(
    rows: pl.LazyFrame, plan: Callable[[pl.LazyFrame], pl.LazyFrame]
) -> Iterator[pl.DataFrame]:
    """As `in_pieces`, reading only the columns that the plan uses."""
    schema = rows.collect_schema()
    used = _columns_used(schema, plan)
    unread = [pl.lit(None, dtype).alias(name) for name, dtype in schema.items() if name not in used]
    return in_pieces(
        rows.select(used), lambda it: plan(it.lazy().with_columns(unread).select(*schema)).collect()
    )


def _columns_used(schema: pl.Schema, plan: Callable[[pl.LazyFrame], pl.LazyFrame]) -> list[str]:
    """Those that Polars asks of a source that has no rows."""
    asked: set[str] = set()

    def note(
        columns: list[str] | None, where: pl.Expr | None, *_: object
    ) -> Iterator[pl.DataFrame]:
        # A plan with a lookup runs queries of its own, which may push a filter down.
        asked.update(columns or schema, () if where is None else where.meta.root_names())
        yield pl.DataFrame(schema=schema).select(columns or schema.names())

    source = register_io_source(note, schema=schema)
    plan(source).collect(optimizations=pl.QueryOptFlags(predicate_pushdown=False))
    return [name for name in schema if name in asked or not asked]
