"""Checking for late files and half rows when other tables lie between a table and bronze.

Its input's rows need not say which file they came from. So where bronze's log shows a late file or
a half row, bronze's rows pass through the functions between again, to see what they gave.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Literal

import polars as pl
from msgspec import structs

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.scan.changes import Changes
from lakehouse_assets.delta.scan.scanning import scan, skipping_scan
from lakehouse_assets.errors import DataError, HistoryError
from lakehouse_assets.ivm.errors import Unprovable
from lakehouse_assets.ivm.expectations import Rules
from lakehouse_assets.ivm.streaming.arrival import ARRIVAL, ParsedFunction, RowFunction
from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.model.writes import ByKey
from lakehouse_assets.refresh.bronze.extract.source import has_only_cursor
from lakehouse_assets.refresh.bronze.files.delivery_log import DeliveryLog
from lakehouse_assets.refresh.steps.decisions import reset_advice
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.refresh.streaming.events.function import EventFunction
from lakehouse_assets.refresh.streaming.feeds.function import Find, with_only
from lakehouse_assets.refresh.streaming.files.delivery_order import load_order_error
from lakehouse_assets.refresh.streaming.files.file_input import ABOUT_FILE, FileInput, Sequencing
from lakehouse_assets.refresh.streaming.files.increments import Increments
from lakehouse_assets.refresh.streaming.inputs.new_rows import (
    NewRows,
    as_feed_rows,
    as_stored,
    half_rows,
)
from lakehouse_assets.refresh.streaming.inputs.row_function import read_function
from lakehouse_assets.state.inputs import BronzeCheck, Deliveries, UpstreamCursor
from lakehouse_assets.state.streaming import StreamingState


def checked_upstream(
    target: Target, stored: StreamingState | None, find: Find, new: NewRows, function: RowFunction
) -> tuple[NewRows, UpstreamCursor | None]:
    """The rows to take, and how far each bronze is checked. Raises if the table would be wrong."""
    first, cursors = stored.upstream if stored else None, []
    earlier = (first, *first.others) if first else ()
    for chain in _chains(target.dataset.inputs[0]):
        if len(chain) > 1 or target.dataset.reads_feed:
            new, cursor = _Upstream(target, earlier, chain, find).checked(new, function)
            cursors += [cursor] if cursor else []
    if not cursors:
        return new, None
    return new, UpstreamCursor(**structs.asdict(cursors[0]), others=tuple(cursors[1:]))


def _chains(last: Dataset) -> Iterator[list[Dataset]]:
    """Each way from a bronze table of files to `last`."""
    if last.kind == "view" or (last.write and not last.write.keeps_history):
        for feed in last.feeds if last.write else last.inputs[:1]:
            yield from ([*it, last] for it in _chains(feed))
    elif last.source and last.source.has_delivery_log:
        yield [last]


@dataclass(frozen=True, eq=False)
class _Upstream:
    """`chain` starts with a bronze table of files, and ends with the target's first input."""

    target: Target
    stored: Sequence[BronzeCheck]
    chain: Sequence[Dataset]
    find: Find

    def checked(self, new: NewRows, function: RowFunction) -> tuple[NewRows, BronzeCheck | None]:
        dataset, between = self.target.dataset, self.chain[1:]
        assert dataset.write is not None
        last = version = mend = None
        if dataset.by_key and not any(it.by_key for it in between):
            last = self._check_order(dataset.by_key, function)
        keeps_images = dataset.write.keeps_every_image and not dataset.reads_feed
        if keeps_images and any(it.by_key or not it.write for it in between) and self._bronze:
            new, (version, mend) = self._without_half_rows(self._bronze, new, function)
        if (last is None and mend is None) or not self._bronze:
            return new, None
        return new, BronzeCheck(
            id=self._bronze.metadata.id, last=last, version=version, mend=mend, via=self._via
        )

    def _check_order(self, write: ByKey, function: RowFunction) -> int | None:
        """Raise if a late file would win, as rows come here in load order. Gives the cursor."""
        sequencing = Sequencing.of(write, function)
        if sequencing.own or (bronze := self._bronze) is None:
            return None
        log = DeliveryLog.of(bronze).frame()
        is_old = pl.col("found").is_null()
        numbers = pl.col("delivery")
        newest, old = log.select(numbers.max(), old=numbers.filter(is_old).max()).row(0)
        checked = Deliveries(last=old or 0 if self._own.last is None else self._own.last)
        direct = replace(self.target.dataset, inputs=(self.chain[0],))
        files = FileInput(direct, write, bronze, checked)
        rules = Rules(direct.name, direct.expect)

        def events(deliveries: Collection[int]) -> pl.DataFrame:
            rows = self._as_input_of(direct, self._passed_on(files.rows(deliveries)))
            return rules.kept(EventFunction(rules, write, function, rows).flagged().collect())

        increments = Increments.up_to(files, checked)
        with suppress(Unprovable):  # A view that looks at several rows has its own order.
            if found := increments.misloaded(sequencing, events):
                raise load_order_error(direct.name, bronze.name, *found)
        return newest or 0

    def _without_half_rows(
        self, bronze: Snapshot, new: NewRows, function: RowFunction
    ) -> tuple[NewRows, tuple[int, int]]:
        """Drop the half rows that come through an upsert or a view, and raise if one was taken.

        Also gives the version and the mend of bronze up to which that is done.
        """
        mend = DeliveryLog.of(bronze).last_mend
        state, own = (bronze.version, mend), self._own
        if own.version is None or own.mend is None or own.mend == mend or new.deleted is not None:
            return new, state
        # A function that fails on a half row has handed none on.
        with suppress(Unprovable, HistoryError, pl.exceptions.PolarsError):
            cut = half_rows(Changes(bronze, own.version + 1)).collect()
            names = cut["_file"].unique(maintain_order=True).to_list()
            rest = skipping_scan(bronze).filter(pl.col("_file").is_in(names))
            half, whole = (
                self._passed_on(as_stored(it, bronze.metadata.schema)).drop(ARRIVAL)
                for it in (cut.lazy(), rest)
            )
            half = _joined(half, whole.drop(ABOUT_FILE, strict=False), "anti").collect().lazy()
            held = self.find(self.chain[-1])
            if held and _has_rows(_joined(scan(held), half, "semi")):
                # The input has yet to get the whole row.
                state = own.version, own.mend
            lasting = None if new.lasting is None else _joined(new.lasting, half, "anti")
            new = replace(new, rows=_joined(new.rows, half, "anti"), lasting=lasting)
            self._check_gone(function.plain(half), function.plain(whole), names)
        return new, state

    def _check_gone(self, half: pl.LazyFrame, whole: pl.LazyFrame, names: Sequence[str]) -> None:
        target, write = self.target, self.target.dataset.by_key
        assert target.snapshot is not None
        if write:  # In a history, a version with the same sequence takes its place.
            half = _joined(half, whole.select(*write.keys, *write.sequence_by), "anti")
        else:
            half = _joined(half, whole, "anti")
        if _has_rows(_joined(scan(target.snapshot), half, "semi")):
            by_hand = "" if write else ", or delete what they gave"
            raise DataError(
                f"{target.name}: through {self.chain[-1].name}, it took in rows of "
                f"{', '.join(names[:5])} that were read while the file was half written. Nothing "
                f"was committed. The change feed of {self.chain[0].name} has them as deletes. "
                f"Restore {target.name} to a version from before it took them{by_hand}, and it "
                f"carries on without them. {reset_advice(target.name)}"
            )

    @cached_property
    def _bronze(self) -> Snapshot | None:
        return self.find(self.chain[0])

    @property
    def _via(self) -> tuple[str, ...]:
        return tuple(feed.name for feed, it in pairwise(self.chain) if it.streams)

    @property
    def _own(self) -> BronzeCheck:
        # Any way from that bronze will do once a table between has gained or lost a feed.
        same = [it for it in self.stored if self._bronze and it.id == self._bronze.metadata.id]
        return min(same, key=lambda it: it.via != self._via, default=BronzeCheck(id=""))

    def _with_columns(self, dataset: Dataset) -> Snapshot | None:
        found = self.find(dataset)
        return None if found and has_only_cursor(dataset, found) else found

    def _passed_on(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        """What these rows of bronze give in the first input. Both have `ARRIVAL`."""
        for feed, whole in pairwise(self.chain):
            dataset = with_only(whole, feed, self._with_columns) if whole.streams else whole
            assert dataset.function is not None
            lookups = [scan(it) for it in map(self.find, dataset.inputs[1:]) if it]
            rows = self._as_input_of(dataset, rows)
            function = read_function(dataset.function, rows.drop(ARRIVAL).collect_schema(), lookups)
            if not (dataset.write or isinstance(function, ParsedFunction)):
                raise Unprovable("its plan cannot be read")
            rows = function.marked(rows, function.schema.names()[:1])
            if dataset.write:
                rules = Rules(dataset.name, dataset.expect)
                rows = rules.kept(rows.with_columns(rules.for_new_rows(function.schema)))
                rows = rows.drop(dataset.write.exclude, strict=False)
        return rows

    def _as_input_of(self, dataset: Dataset, rows: pl.LazyFrame) -> pl.LazyFrame:
        bronze = self._bronze
        return as_feed_rows(rows, bronze, 0, 0) if dataset.reads_feed and bronze else rows


def _joined(rows: pl.LazyFrame, others: pl.LazyFrame, how: Literal["semi", "anti"]) -> pl.LazyFrame:
    """A semi or anti join on the columns that both have."""
    types = rows.collect_schema()
    shared = {name: types[name] for name in others.collect_schema() if name in types}
    others = others.select(pl.col(name).cast(it, strict=False) for name, it in shared.items())
    return rows.join(others, [*shared], how, nulls_equal=True, maintain_order="left")


def _has_rows(rows: pl.LazyFrame) -> bool:
    return not rows.head(1).collect().is_empty()
