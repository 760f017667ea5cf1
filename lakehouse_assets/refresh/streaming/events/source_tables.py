"""Keeping the change events of several source tables from overwriting each other's rows."""

from collections.abc import Callable

import polars as pl

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.state.files import standing
from lakehouse_assets.errors import DataError
from lakehouse_assets.ingest.change_events.origins import source_table
from lakehouse_assets.ivm.algebra.multisets import having_keys
from lakehouse_assets.ivm.streaming.arrival import BATCH, ROW, ParsedFunction, RowFunction
from lakehouse_assets.model.quoting import quoted
from lakehouse_assets.model.writes import ByKey
from lakehouse_assets.refresh.bronze.event_order import has_several_tables
from lakehouse_assets.refresh.streaming.events.function import ColumnUse
from lakehouse_assets.refresh.streaming.events.placeholders import without_placeholders

_NAMING = {"_event", "_file", "_key", "_headers", "_partition"}
_TABLE, _OTHER, _OP, _PLACE = "__lh_table", "__lh_other", "__lh_op", "__lh_place"


def may_mix(source: Snapshot, write: ByKey, function: RowFunction) -> bool:
    """Whether bronze has several tables' events, and no filter or key reads where they are from."""
    if write.snapshot or not has_several_tables(standing(source).content):
        return False
    if not isinstance(function, ParsedFunction):
        return False
    reads = ColumnUse(function, source.metadata.schema)
    return _NAMING.isdisjoint(reads.deciding.union(*(reads.origins[it] for it in write.keys)))


def check_unmixed(
    table: str,
    write: ByKey,
    function: RowFunction,
    new: pl.LazyFrame,
    held: Callable[[], pl.LazyFrame],
) -> None:
    """Refuse a key that two source tables hold at once, or a truncate of only one of them.

    Shards, partitions and a renamed table pass. `held` is all of bronze. Both have `ARRIVAL`.
    """
    keys = list(write.keys)
    origins = ColumnUse(function, new.collect_schema()).origins
    read = sorted({it for key in keys for it in origins[key]})
    cuts = _taken(write, function, new.filter(pl.col("_op") == "t"))
    is_whole = cuts.height > 0 or not read
    related = held() if is_whole else having_keys(held(), new.select(read).unique().collect())
    events = _taken(write, function, related).remove(pl.col(_OP).is_in(["t", "m"]))
    for cut, place in cuts.select(_TABLE, _PLACE).drop_nulls(_TABLE).rows():
        is_later = (pl.col(_PLACE) > pl.lit(place, pl.String)).fill_null(False)
        if (others := events.filter(pl.col(_TABLE) != cut, ~is_later)).height:
            other = quoted(others[_TABLE][0])
            raise _mixed(table, f"a truncate of {quoted(cut)} would delete the rows of {other}")
    events = having_keys(events, _taken(write, function, new).select(keys))
    if (found := _clashes(events, keys)).height:
        key, (one, other) = found.select(keys).row(0, named=True), found[_OTHER, _TABLE].row(0)
        raise _mixed(table, f"{quoted(one)} and {quoted(other)} both have the key {quoted(key)}")


def _taken(write: ByKey, function: RowFunction, rows: pl.LazyFrame) -> pl.DataFrame:
    """The keys of the events that the function hands on, and where each event is from."""
    rows = rows.with_columns(pl.col("_delivery").alias(BATCH), pl.col("_row").alias(ROW))
    about = {_OP: pl.col("_op"), _PLACE: pl.col("_position")}
    about[_TABLE] = source_table(rows.collect_schema())
    given = function.marked(without_placeholders(rows), list(write.keys))
    origins = rows.select(BATCH, ROW, **about)
    return given.select(*write.keys, BATCH, ROW).join(origins, [BATCH, ROW]).collect()


def _clashes(events: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    """The events that create a key which another table has, or take one back from it."""
    table, op = pl.col(_TABLE), pl.col(_OP)
    # A tombstone has no table and no place, and a row that moves is deleted first.
    events = events.drop_nulls([*keys, _TABLE]).sort(_PLACE, op != "d", BATCH, ROW)
    other = pl.when(op != "d").then(table).shift().over(keys)
    has_returned = pl.int_range(pl.len()).over(*keys, _TABLE) > 0
    events = events.with_columns(other.alias(_OTHER))
    return events.filter(pl.col(_OTHER) != table, op.is_in(["c", "r"]) | has_returned)


def _mixed(table: str, cause: str) -> DataError:
    return DataError(
        f"{table}: its input has the events of several tables, and {cause}. Begin the function "
        "with a filter for the tables that are meant, as in "
        '.filter(pl.col("_event").str.json_path_match("$.source.table") == "orders") or, for '
        "DMS's files, on _file. Or add the table to keys. Reset it if it has rows of another."
    )
