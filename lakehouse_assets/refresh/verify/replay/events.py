"""What truncates and events that lack values mean, stated plainly over all events at once."""

import polars as pl

from lakehouse_assets.delta.operations.merging import IS_DELETE
from lakehouse_assets.ivm.streaming.arrival import ARRIVAL, BATCH, ROW
from lakehouse_assets.model.sources.schema import RESERVED_START
from lakehouse_assets.model.writes import ByKey
from lakehouse_assets.refresh.streaming.events.flags import (
    IS_TRUNCATE,
    LEFT_OUT,
    leaves_out,
    left_out_names,
    with_left_out,
)
from lakehouse_assets.refresh.verify.replay.input import WAS_TAKEN

_LIFE, _NUMBER = "__lh_life", "__lh_number"


def with_truncates(write: ByKey, events: pl.DataFrame, truncates: pl.DataFrame) -> pl.DataFrame:
    """Each truncate as a delete of every key. In an upsert, only the last one counts."""
    order = [*write.sequence_by, BATCH, ROW]
    events = events.remove(IS_TRUNCATE).drop(IS_TRUNCATE)
    truncates = truncates.select(*write.sequence_by, *ARRIVAL).drop_nulls(order).sort(order)
    truncates = truncates if write.keeps_every_image else truncates.tail(1)
    deletes = events.select(write.keys).unique().join(truncates, how="cross")
    deletes = deletes.with_columns(pl.lit(True).alias(IS_DELETE))
    return pl.concat([events, deletes], how="diagonal_relaxed")


def plain_events(
    write: ByKey, events: pl.DataFrame, truncates: pl.DataFrame | None, *, has_breaks: bool
) -> pl.DataFrame:
    """Turn truncates into deletes, and fill in the values that events leave out."""
    keys, order = list(write.keys), [*write.sequence_by, BATCH, ROW]
    events = events if truncates is None else with_truncates(write, events, truncates)
    stored = events.drop(pl.selectors.starts_with(RESERVED_START), *write.exclude).schema
    events = with_left_out(events, stored)
    lacks = {name: leaves_out(name) for name in left_out_names(events)}
    if write.ignore_nulls:
        lacks = {name: pl.col(name).is_null() for name in stored if events[name].has_nulls()}
    if not lacks:
        return events
    # A life of a key lasts from one delete to the next, and holds neither.
    edges = pl.col(IS_DELETE) | pl.col(IS_DELETE).shift(fill_value=False)
    events = events.sort(*keys, *order, maintain_order=True).with_row_index(_NUMBER)
    events = events.with_columns(edges.cum_sum().alias(_LIFE))
    latest = (
        pl.col(name).gather(pl.when(~it).then(_NUMBER).forward_fill().over(*keys, _LIFE))
        for name, it in lacks.items()
    )
    # After a break, the table may have had such a value from an event that the replay lacks.
    is_unsure = pl.any_horizontal(lacks.values()) & ~pl.col(IS_DELETE) & has_breaks
    sure = pl.when(~is_unsure).then(WAS_TAKEN).otherwise(0).alias(WAS_TAKEN)
    return events.with_columns(*latest, sure).drop(_LIFE, _NUMBER, LEFT_OUT, strict=False)
