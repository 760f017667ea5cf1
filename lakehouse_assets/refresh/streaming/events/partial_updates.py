"""Partial updates: filling in the values that an event leaves out, from its key's earlier ones."""

from collections.abc import Sequence

import polars as pl

from lakehouse_assets.delta.operations.merging import IS_DELETE
from lakehouse_assets.errors import DataError
from lakehouse_assets.ivm.algebra.multisets import changes_key
from lakehouse_assets.model.quoting import quoted
from lakehouse_assets.model.writes import ByKey
from lakehouse_assets.refresh.steps.renames import Alteration
from lakehouse_assets.refresh.streaming.events.flags import (
    LEFT_OUT,
    leaves_out,
    left_out_names,
    named_where,
)
from lakehouse_assets.refresh.streaming.events.placeholders import PLACEHOLDER

IS_FRESH = "__lh_is_fresh"
"""True where the key was deleted at the event's own moment, so that it inherits nothing."""
PARTIAL = {LEFT_OUT: pl.List(pl.String), IS_FRESH: pl.Boolean()}


def padded(events: pl.DataFrame) -> pl.DataFrame:
    """Add the missing columns of `PARTIAL` as nulls."""
    lacking = {name: dtype for name, dtype in PARTIAL.items() if name not in events.columns}
    return events.with_columns(pl.lit(None, dtype).alias(name) for name, dtype in lacking.items())


def later_names(altered: Alteration) -> dict[str, str]:
    """Each column's name after the alteration. Dropped columns are left out."""
    columns = pl.DataFrame(schema=altered.schema_before)
    return {it.name: name for it in columns for name in altered.applied(it.to_frame()).columns}


def is_partial(write: ByKey, events: pl.DataFrame) -> bool:
    return write.ignore_nulls or (LEFT_OUT in events.columns and events[LEFT_OUT].count() > 0)


def filled(
    write: ByKey, events: pl.DataFrame, group: Sequence[str]
) -> tuple[pl.DataFrame, dict[str, pl.Series]]:
    """Fill left-out values forward within each group of `events`, which are sorted and `padded`.

    `LEFT_OUT` then names what no earlier event gave. Also gives, for each column that some event
    lacks, the number of the event that gave its value.
    """
    number, is_delete = pl.int_range(pl.len()), pl.col(IS_DELETE)
    is_first = changes_key(events.select(group), 1)
    is_fresh = (pl.col(IS_FRESH) | (is_delete.shift(1) & ~is_first)).fill_null(False)

    def latest(where: pl.Expr) -> pl.Expr:
        return pl.when(where).then(number).forward_fill()

    start = pl.lit(events.select(latest(is_fresh | is_delete | is_first)).to_series())
    named = [name for name in left_out_names(events) if name in events.columns]
    lacks = {name: leaves_out(name) for name in named}
    if write.ignore_nulls:
        nullable = (it.name for it in events if it.has_nulls() and it.name not in PARTIAL)
        lacks |= {name: pl.col(name).is_null() for name in nullable}
    numbers = events.select(
        pl.when(latest(~it) >= start).then(latest(~it)).alias(name) for name, it in lacks.items()
    )
    donors = numbers.to_dict()
    is_named = {name: (latest(leaves_out(name)) >= start).fill_null(False) for name in named}
    unknown = {name: pl.lit(donors[name]).is_null() & it for name, it in is_named.items()}
    whole = events.with_columns(
        *(events[name].gather(donor) for name, donor in donors.items()),
        (named_where(unknown) if unknown else pl.lit(None, PARTIAL[LEFT_OUT])).alias(LEFT_OUT),
        (latest(is_fresh) >= start).alias(IS_FRESH),
    )
    return whole, donors


def check_known(table: str, write: ByKey, whole: pl.DataFrame) -> None:
    """Refuse an event that still lacks a value after `filled`."""
    if (unknown := whole.filter(pl.col(LEFT_OUT).is_not_null())).is_empty():
        return
    key, name = unknown.select(write.keys).row(0, named=True), unknown[LEFT_OUT][0][0]
    raise DataError(
        f'{table}: for the key {quoted(key)}, an event leaves out "{name}" with {PLACEHOLDER}, and '
        "no earlier event gives its value. Debezium sends that for a large value that an update "
        "did not change, also under the new key when a primary key changes. If the earlier event "
        "is only late, refresh once it has come. Otherwise replace the placeholder in the "
        "function, or set such events aside with lh.quarantine. On PostgreSQL, REPLICA IDENTITY "
        "FULL on the source table prevents it."
    )
