"""A function's rows as events about keys, checked and put in order."""

from collections.abc import Sequence
from copy import copy
from typing import Self

import polars as pl

from lakehouse_assets.delta.operations.merging import IS_DELETE, check_keys, check_unique
from lakehouse_assets.errors import DataError
from lakehouse_assets.ivm.algebra.multisets import has_repeats, having_keys, without
from lakehouse_assets.ivm.streaming.arrival import ARRIVAL, BATCH, LANE, OWN_LANE, ROW
from lakehouse_assets.memory.slicing import KeySlice
from lakehouse_assets.model.quoting import quoted
from lakehouse_assets.model.writes import ByKey
from lakehouse_assets.refresh.expectations.screen import Screen
from lakehouse_assets.refresh.streaming.events.flags import (
    IS_TRUNCATE,
    LEFT_OUT,
    NEEDS_VALUE,
    with_left_out,
)
from lakehouse_assets.refresh.streaming.events.partial_updates import is_partial
from lakehouse_assets.refresh.streaming.events.placeholders import PLACEHOLDER


class Events:
    """Validated change events. `schema` has the function's columns that are not excluded.

    `rows` has all of its columns, `IS_DELETE`, `ARRIVAL` and maybe `LEFT_OUT`. Truncates are not
    among them: `truncates` has their sequence and `ARRIVAL`. Other keys than those `within` are
    another slice's business.
    """

    def __init__(
        self, table: str, write: ByKey, rows: pl.DataFrame, within: KeySlice | None = None
    ) -> None:
        self.table, self.write, self.within = table, write, within or KeySlice()
        self.truncates = rows[[*write.sequence_by, *ARRIVAL]].clear()
        if IS_TRUNCATE in rows.columns and rows[IS_TRUNCATE].any():
            self.truncates = rows.filter(IS_TRUNCATE).select(self.truncates.columns)
            rows = rows.remove(IS_TRUNCATE)
        given = without(rows, IS_DELETE, *ARRIVAL, IS_TRUNCATE, LEFT_OUT, NEEDS_VALUE)
        self._check_keys(given)
        self._check_sequence(given)
        self._check_needs(rows)
        self.schema = without(given, *write.exclude).schema
        self.rows = with_left_out(without(rows, IS_TRUNCATE, NEEDS_VALUE), self.schema)

    @property
    def is_partial(self) -> bool:
        """Whether some event may not carry all of its values."""
        return is_partial(self.write, self.rows)

    def with_deletes(self, deletes: pl.DataFrame) -> Self:
        """Add delete events, given their keys, sequences and `ARRIVAL`."""
        deletes = deletes.with_columns(pl.lit(True).alias(IS_DELETE))
        return self.with_rows(pl.concat([self.rows, deletes], how="diagonal_relaxed"))

    def with_rows(self, rows: pl.DataFrame) -> Self:
        changed = copy(self)
        changed.rows = rows
        return changed

    def _check_keys(self, given: pl.DataFrame) -> None:
        try:
            check_keys(self.table, given, self.write.keys)
        except DataError as error:
            raise DataError(
                f"{error} If such a row stands for a truncate, give {self.write.label} a "
                "truncate_when."
            ) from None

    def _check_sequence(self, given: pl.DataFrame) -> None:
        for name in self.write.sequence_by:
            if count := given[name].null_count():
                key = given.filter(given[name].is_null()).select(self.write.keys).row(0, named=True)
                raise DataError(
                    f'{self.table}: the sequence_by column "{name}" is null in {count} row(s), so '
                    f"they have no place in the order. One has the key {quoted(key)}. Fill it in, "
                    "filter those rows out, or set them aside with lh.quarantine."
                )
            if self.truncates[name].has_nulls():
                raise DataError(
                    f'{self.table}: the sequence_by column "{name}" is null in a truncate, so it '
                    "is unknown which rows are older. Fill it in, or order by a column that every "
                    "event has, such as _position."
                )

    def _check_needs(self, rows: pl.DataFrame) -> None:
        if NEEDS_VALUE not in rows.columns:
            return
        if (needy := rows.drop_nulls(NEEDS_VALUE).remove(IS_DELETE)).height:
            key = needy.select(self.write.keys).row(0, named=True)
            raise DataError(
                f"{self.table}: for the key {quoted(key)}, an event leaves a value out with "
                f"{PLACEHOLDER}, but {needy[NEEDS_VALUE][0]} needs that value. Let it read that "
                "column alone, or move it to a view of this table."
            )

    def has_ties(self, *within: str) -> bool:
        """Whether differing events have one key and sequence, and agree on these of `ARRIVAL`."""
        if self._ties_with_truncate(*within):
            return True
        if not has_repeats(self.rows[list(self.write.keys)]):
            return False
        places = self.rows.select(*self.write.keys, *self.write.sequence_by, *within).n_unique()
        if places == self.rows.height:
            return False
        return places < self.rows.drop({*ARRIVAL} - {*within}).n_unique()

    def _ties_with_truncate(self, *within: str) -> bool:
        if self.truncates.is_empty() or self.rows.is_empty():
            return False
        place = [*self.write.sequence_by, *within]
        return not place or having_keys(self.truncates, self.rows.select(place)).height > 0

    def in_order(
        self, values: pl.DataFrame, sequence: Sequence[str], also: pl.DataFrame | None = None
    ) -> pl.DataFrame:
        """Sort `values`, a row for each event, by arrival, and add `IS_DELETE` and `LEFT_OUT`.

        With `also`, only for those keys and the ones that have an event which lacks a value.
        """
        keys = list(self.write.keys)
        own = [it for it in (IS_DELETE, LEFT_OUT, *ARRIVAL) if it in self.rows.columns]
        events = values.hstack(self.rows.select(own))
        if also is not None and not self.write.ignore_nulls:
            lacking = events.drop_nulls(LEFT_OUT) if LEFT_OUT in own else events.clear()
            events = having_keys(events, pl.concat([lacking[keys], also]))
        events = events.sort(BATCH, ROW, maintain_order=True)
        if events[LANE].n_unique() > 1 or events[LANE].has_nulls():
            self._check_lanes(events, [*keys, *sequence, BATCH])
        return events.drop(ARRIVAL)

    def last_of_each(
        self, values: pl.DataFrame, group: Sequence[str], order: Sequence[str] = ()
    ) -> pl.DataFrame:
        """Each group's last row by `order`, then by arrival. `values` has a row for each event."""
        events = values.hstack(self.rows[[IS_DELETE, *ARRIVAL]])
        if not has_repeats(events[list(group)]):
            return without(events, *ARRIVAL)
        repeated = events.select(group).is_duplicated()
        # The events that come of one input row keep the order that the function gave them.
        ordered = events.filter(repeated).sort(*order, BATCH, ROW, maintain_order=True)
        latest = ordered.unique(group, keep="last")
        if ordered[LANE].n_unique() > 1 or ordered[LANE].has_nulls():
            on = [*group, *order, BATCH]
            rivals = ordered.join(latest, on, "semi", nulls_equal=True, maintain_order="left")
            self._check_lanes(rivals, group)
        return pl.concat([events.filter(~repeated), latest]).drop(ARRIVAL)

    def _check_lanes(self, ordered: pl.DataFrame, group: Sequence[str]) -> None:
        """Refuse tied events from different lanes, unless each lane's last one is the same."""
        lasts = ordered.with_columns(OWN_LANE).unique([*group, LANE], keep="last")
        lasts = lasts.drop({*ARRIVAL} - {*group}).unique()
        advice = (
            "Its rows came in one commit, in different partitions or from a table that keeps "
            "no order, such as a view or an upsert, so none is the last. "
            f"Give {self.write.label} a sequence_by that tells them apart."
        )
        tied = lasts.filter(lasts.select(group).is_duplicated())
        check_unique(self.table, tied.select(self.write.keys), advice)


def admit(screen: Screen, flagged: pl.DataFrame) -> pl.DataFrame:
    """The events that the rules let through. A truncate is no row, so they do not count it."""
    rows = flagged.remove(IS_TRUNCATE) if IS_TRUNCATE in flagged.columns else flagged
    return screen.admit(flagged, counted=rows)
