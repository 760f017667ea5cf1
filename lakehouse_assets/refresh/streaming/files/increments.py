"""Ranking the events of files that each hold some changes, by when the files were written."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property
from typing import Self

import polars as pl

from lakehouse_assets.delta.operations.merging import IS_DELETE
from lakehouse_assets.errors import DataError
from lakehouse_assets.ivm.algebra.multisets import differs, has_repeats, having_keys
from lakehouse_assets.ivm.streaming.arrival import BATCH, ROW
from lakehouse_assets.model.quoting import quoted
from lakehouse_assets.refresh.bronze.files.delivery_log import Delivery
from lakehouse_assets.refresh.streaming.events.flags import IS_TRUNCATE
from lakehouse_assets.refresh.streaming.files.delivery_order import (
    DeliveryOrder,
    all_precede,
    order_error,
)
from lakehouse_assets.refresh.streaming.files.file_input import FileInput, Reread, Sequencing
from lakehouse_assets.state.inputs import Deliveries

_PLACE, _OTHER = "__lh_place", "__lh_other"


class Increments:
    """Puts the events of `deliveries` in their files' order, and raises where that is a guess."""

    def __init__(self, files: FileInput, deliveries: Sequence[Delivery]) -> None:
        self._files, self._write, self._table = files, files.write, files.dataset.name
        self._deliveries = deliveries
        self._order = DeliveryOrder(self._deliveries, files.log.order, files.format)

    @classmethod
    def up_to(cls, files: FileInput, consumed: Deliveries) -> Self:
        """For a refresh whose next cursor is `consumed`.

        If every new file is plainly newer than all that were taken, only the new ones are ranked.
        """
        if files.last and files.format != "dms" and {*files.taken.gaps} <= {*consumed.gaps}:
            log = files.log.frame()
            old = log.head(log["delivery"].search_sorted(files.last, "right"))
            new = [Delivery(*row) for row in log.slice(old.height).rows()]
            if new and all_precede(old, new, files.log.order):
                return cls(files, new)
        return cls(files, files.deliveries)

    @property
    def is_as_numbered(self) -> bool:
        """Whether `_delivery` gives the order, and no name or time contradicts it."""
        return not self.is_reordered and self._order.is_one_series(self._ranked)

    @property
    def is_reordered(self) -> bool:
        return bool(self._moved)

    @property
    def rank(self) -> pl.Expr:
        """The rank of the delivery whose number is in `BATCH`."""
        return pl.col(BATCH).replace(self._moved) if self._moved else pl.col(BATCH)

    def settled(
        self,
        rows: pl.DataFrame,
        sequencing: Sequencing,
        reread: Reread,
        kept: Callable[[pl.DataFrame], pl.DataFrame],
    ) -> pl.DataFrame:
        """The new events, with their files' ranks in `BATCH`. Raises if that is a guess.

        If a file is late, the events that newer files had for its keys are added again.
        """
        numbers = set(rows[BATCH].unique())
        new = [it for it in self._ranked if it.delivery in numbers]
        if not new:
            return rows
        newer, maybe_newer = self._taken_after(new)
        if maybe_newer:
            if not sequencing.own and (lost := self._files.lost(maybe_newer)):
                raise self._lost_error(new[0], self._by_number[max(lost)])
            rows = self._with_same_keys(rows, kept(reread(maybe_newer)))
        if not self._order.declared and (maybe_newer or not self._order.is_one_series(new)):
            for stake, one, other in self._conflicts(rows, sequencing, numbers):
                if self._order.is_in_doubt(one, other):
                    raise order_error(self._table, self._files.source.name, stake, one, other)
        if maybe_newer - newer:
            rows = rows.remove(pl.col(BATCH).is_in(list(maybe_newer - newer)))
        return self.in_rank(rows, sequencing)

    def misloaded(
        self, sequencing: Sequencing, events: Reread
    ) -> tuple[str, Delivery, Delivery] | None:
        """The first of the `_conflicts` whose files may have been loaded in the wrong order."""
        new = [it for it in self._ranked if it.delivery > self._files.last]
        if not new:
            return None
        maybe_newer, numbers = self._taken_after(new)[1], [it.delivery for it in new]
        if not maybe_newer and numbers == sorted(numbers) and self._order.is_one_series(new):
            return None
        rows = events(numbers)
        if maybe_newer:
            rows = self._with_same_keys(rows, events(maybe_newer))
        for stake, older, newer in self._conflicts(rows, sequencing, set(numbers)):
            if older.delivery > newer.delivery or self._order.is_in_doubt(older, newer):
                return stake, older, newer
        return None

    def in_rank(self, events: pl.DataFrame, sequencing: Sequencing) -> pl.DataFrame:
        """Put ranks in `BATCH`, and drop the events that would win only by being loaded later."""
        if not self._moved:
            return events
        if (arrival := sequencing.arrival) is not None:
            number = pl.col(BATCH)
            if sequencing.is_numbered and self._write.keeps_history:
                number = number.replace(self._renumbered)
                events = events.with_columns(pl.col(arrival).replace(self._renumbered))
            events = events.sort(self.rank, ROW, maintain_order=True)
            lowest = number.cum_min(reverse=True).over(*self._write.keys, *sequencing.own)
            events = events.remove(number > lowest)
        return events.with_columns(self.rank)

    @cached_property
    def _ranked(self) -> list[Delivery]:
        return self._order.ranked()

    @cached_property
    def _by_number(self) -> dict[int, Delivery]:
        return {it.delivery: it for it in self._deliveries}

    @cached_property
    def _moved(self) -> dict[int, int]:
        return _shuffled(self._ranked)

    @cached_property
    def _renumbered(self) -> dict[int, int]:
        """The numbers that the files of each bronze refresh would have, if loaded by rank."""
        together: dict[int | None, list[Delivery]] = defaultdict(list)
        for each in self._ranked:
            together[each.found].append(each)
        return {k: v for group in together.values() for k, v in _shuffled(group).items()}

    def _rank(self, number: int) -> int:
        return self._moved.get(number, number)

    def _taken_after(self, new: Sequence[Delivery]) -> tuple[set[int], set[int]]:
        """Of the deliveries taken, those that are newer than one of `new`, and all that may be."""
        taken = [it for it in self._ranked if self._files.gave_rows(it.delivery)]
        start = self._rank(new[0].delivery)
        newer = {it.delivery for it in taken if self._rank(it.delivery) > start}
        older = [it for it in taken if it.delivery not in newer]
        return newer, newer | {it.delivery for it in self._order.maybe_newer(older, new)}

    def _with_same_keys(self, rows: pl.DataFrame, earlier: pl.DataFrame) -> pl.DataFrame:
        """`rows`, and the `earlier` events about their keys."""
        # A truncate that is taken again deletes every key, so all that followed it comes again too.
        if IS_TRUNCATE not in rows or not (rows[IS_TRUNCATE].any() or earlier[IS_TRUNCATE].any()):
            earlier = having_keys(earlier, rows.select(self._write.keys))
        return pl.concat([rows, earlier], how="diagonal_relaxed")

    def _conflicts(
        self, events: pl.DataFrame, sequencing: Sequencing, new: Collection[int]
    ) -> Iterator[tuple[str, Delivery, Delivery]]:
        """A row in words, and the older and the newer delivery, one `new`, that disagree on it."""
        for keys in self._conflicting_keys(events, sequencing):
            for row in keys.unique([BATCH, _OTHER], maintain_order=True).iter_rows(named=True):
                numbers = sorted((row.pop(BATCH), row.pop(_OTHER)), key=self._rank)
                pair = [self._by_number[it] for it in numbers if it in self._by_number]
                if len(pair) == 2 and any(it in new for it in numbers):
                    yield f"the row of the key {quoted(row)}", pair[0], pair[1]

    def _conflicting_keys(
        self, events: pl.DataFrame, sequencing: Sequencing
    ) -> Iterator[pl.DataFrame]:
        """Keys, each beside two deliveries whose order decides its row."""
        write = self._write
        keys, own = list(write.keys), list(sequencing.own)
        group, values = [*keys, *own], [*sequencing.values(write, events), IS_DELETE]
        if IS_TRUNCATE in events.columns:
            cuts = events.filter(IS_TRUNCATE).select(*own, pl.col(BATCH).alias(_OTHER))
            events = events.remove(IS_TRUNCATE)
            beside = events.select(*group, BATCH).unique([*own, BATCH])
            yield (beside.join(cuts, own) if own else beside.join(cuts, how="cross")).drop(own)
        if not has_repeats(events[group]):
            return
        events = events.sort(*group, self.rank, ROW, maintain_order=True)
        events = events.with_row_index(_PLACE)
        place, all_count = pl.col(_PLACE), write.keeps_history or write.ignore_nulls
        if not all_count:
            events = events.filter(place.max().over(group) == place.max().over(keys))
        if not write.ignore_nulls:
            events = events.unique([*group, BATCH], keep="last", maintain_order=True)
        events = events.drop(_PLACE).with_row_index(_PLACE)
        last = place.max().over(group)
        for partner in [last, pl.min_horizontal(place + 1, last)] if all_count else [last]:
            others = events[events.select(partner).to_series()]
            is_apart = differs(events.select(values), others.select(values))
            is_apart &= ~(events[IS_DELETE] & others[IS_DELETE]) & (events[BATCH] != others[BATCH])
            yield events.select(*keys, BATCH, others[BATCH].alias(_OTHER)).filter(is_apart)

    def _lost_error(self, late: Delivery, newer: Delivery) -> DataError:
        bronze = self._files.source.name
        return DataError(
            f"{self._table}: {late.name} may be older than {newer.name}, whose rows have left "
            f"{bronze}, so it could overwrite newer values. Nothing was committed. If it is the "
            f"newer, say so with order= in the lh.Files of {bronze}. Otherwise take it out: "
            f"DELETE FROM {bronze} WHERE _delivery = {late.delivery}."
        )


def _shuffled(ranked: Sequence[Delivery]) -> dict[int, int]:
    """Deal out their numbers again in this order. Gives the old and new ones that differ."""
    numbers = [it.delivery for it in ranked]
    return {old: new for old, new in zip(numbers, sorted(numbers), strict=True) if old != new}
