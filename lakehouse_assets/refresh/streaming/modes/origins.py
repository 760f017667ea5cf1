"""Merging partial updates into an upsert's rows.

An origin says that a row's value in one column is older than the row: it has the key, the column's
name and the sequence of the event that gave the value. It lets a late event replace just that
value. With `ignore_nulls`, an origin that names no column is the key's last delete. The values
themselves are only in the table.
"""

from dataclasses import replace

import polars as pl

from lakehouse_assets.delta.operations.keyed_state import KeyedRows
from lakehouse_assets.delta.operations.merging import IS_DELETE
from lakehouse_assets.delta.protocol.schema_enforcement import fit
from lakehouse_assets.delta.scan.scanning import PLACE, collect_keys
from lakehouse_assets.delta.transaction.transaction import Transaction
from lakehouse_assets.ivm.algebra.multisets import changes_key, differs, having_keys, lacking_keys
from lakehouse_assets.refresh.steps.renames import Alteration
from lakehouse_assets.refresh.streaming.events.events import Events
from lakehouse_assets.refresh.streaming.events.flags import LEFT_OUT
from lakehouse_assets.refresh.streaming.events.partial_updates import (
    PARTIAL,
    check_known,
    filled,
    later_names,
    padded,
)
from lakehouse_assets.refresh.streaming.events.text_order import check_sorted
from lakehouse_assets.refresh.streaming.modes.mode import renamed_rows
from lakehouse_assets.state.records import Parts

_COLUMN, _OLDER = "__lh_column", "__lh_older"


class Origins:
    """`tombstones` is None if the table's rows do not count: on a first load, or for snapshots."""

    def __init__(
        self, events: Events, transaction: Transaction, parts: Parts, tombstones: KeyedRows | None
    ) -> None:
        self._events, self._transaction, self._tombstones = events, transaction, tombstones
        self._keys, self._sequence = list(events.write.keys), list(events.write.sequence_by)
        self._known = KeyedRows(transaction.log, self._keys, parts)

    @property
    def parts(self) -> Parts:
        return self._known.parts

    def follow(self, altered: Alteration) -> None:
        """Rewrite the origins for renamed and dropped columns."""
        if altered.only_adds or not self._known.parts:
            return
        rows = renamed_rows(self._known, altered).select(*self._keys, *self._sequence, _COLUMN)
        name, names = pl.col(_COLUMN), later_names(altered)
        rows = rows.filter(name.is_null() | name.is_in(list(names))).with_columns(
            name.replace(names)
        )
        self._known = replace(self._known, parts=()).replacing(self._transaction, rows)

    def completed(self, values: pl.DataFrame, winners: pl.DataFrame) -> pl.DataFrame:
        """Fill in the values that `winners` leave out. `values` has a row for each event."""
        events, keys, sequence = self._events, self._keys, self._sequence
        if not (events.is_partial or self._known.parts) or winners.is_empty():
            return winners
        known = winners.select(*keys, *sequence).clear().with_columns(pl.lit("").alias(_COLUMN))
        if self._known.parts:
            known = fit(events.table, self._known.scan(winners[keys]).collect(), known.schema)
        new = events.in_order(values, sequence, also=known[keys])
        if new.is_empty():
            return winners
        touched = new.select(keys).unique()
        earlier = self._earlier(touched, known, values.schema)
        timeline = padded(pl.concat([new.clear(), *earlier, new], how="diagonal"))
        timeline = timeline.sort(*keys, *sequence, maintain_order=True)
        check_sorted(events.table, timeline[keys], timeline.select(sequence))
        whole, donors = filled(events.write, timeline, keys)
        is_last = changes_key(whole[keys], -1)
        check_known(events.table, events.write, latest := whole.filter(is_last))
        if sequence:
            self._remember(timeline, is_last & ~whole[IS_DELETE], donors, known[keys].unique())
        return pl.concat([lacking_keys(winners, touched), latest.select(winners.columns)])

    def _earlier(
        self, touched: pl.DataFrame, known: pl.DataFrame, schema: pl.Schema
    ) -> list[pl.DataFrame]:
        """Turn the stored rows, origins and tombstones back into events. Ties are in order."""
        snapshot, keys, sequence = self._transaction.snapshot, self._keys, self._sequence
        if self._tombstones is None or snapshot is None:
            return []
        found = self._transaction.fit(collect_keys(snapshot, touched).drop(PLACE))
        rows, deletes = found.unique(keys), [known.filter(pl.col(_COLUMN).is_null()).drop(_COLUMN)]
        if self._tombstones.parts:
            tombstones = self._tombstones.scan(touched).collect()
            tombstones = fit(self._events.table, tombstones, deletes[0].schema)
            deletes.append(lacking_keys(tombstones, rows[keys]))
            rows = rows.join(tombstones.select(*keys, *{*sequence} - {*rows.columns}), keys, "left")
        rows = fit(self._events.table, rows, schema).with_columns(pl.lit(False).alias(IS_DELETE))
        older = known.drop_nulls(_COLUMN)
        others = pl.lit([it for it in schema if it not in (*keys, *sequence)], PARTIAL[LEFT_OUT])
        donors = older.group_by(*keys, *sequence).agg(pl.col(_COLUMN).alias(_OLDER))
        donors = donors.join(rows.drop(sequence), keys)
        last = rows.join(older.group_by(keys).agg(pl.col(_COLUMN).alias(_OLDER)), keys, "left")
        return [
            pl.concat(deletes).with_columns(pl.lit(True).alias(IS_DELETE)),
            self._without(donors, others.list.set_difference(pl.col(_OLDER))),
            self._without(last, pl.col(_OLDER)),
        ]

    def _without(self, rows: pl.DataFrame, names: pl.Expr) -> pl.DataFrame:
        if not self._events.write.ignore_nulls or rows.is_empty():
            return rows.with_columns(names.alias(LEFT_OUT)).drop(_OLDER)
        lacked = rows.select(names.explode().drop_nulls().unique()).to_series()
        nulled = (
            pl.when(names.list.contains(pl.lit(it))).then(None).otherwise(it) for it in lacked
        )
        return rows.with_columns(map(pl.Expr.alias, nulled, lacked)).drop(_OLDER)

    def _remember(
        self,
        timeline: pl.DataFrame,
        is_row: pl.Series,
        donors: dict[str, pl.Series],
        outdated: pl.DataFrame,
    ) -> None:
        keys, sequence = self._keys, self._sequence
        places = timeline.select(*keys, *sequence)
        rows = places.filter(is_row)
        deletes = places.filter(timeline[IS_DELETE]).unique(keys, keep="last")
        deletes = (
            having_keys(deletes, rows[keys]) if self._events.write.ignore_nulls else rows.clear()
        )
        found = [deletes.with_columns(pl.lit(None, pl.String).alias(_COLUMN))]
        for name, donor in donors.items():
            given = places.select(pl.all().gather(donor.filter(is_row)))
            older = given.filter(differs(given, rows) & donor.filter(is_row).is_not_null())
            found.append(older.with_columns(pl.lit(name).alias(_COLUMN)))
        if (origins := pl.concat(found)).height or outdated.height:
            self._known = self._known.replacing(self._transaction, origins, outdated)
