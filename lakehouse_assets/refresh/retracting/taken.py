"""The retracted deliveries that a streaming table has taken from bronze, and what they gave it."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import polars as pl
from msgspec.structs import replace

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.scan.changes import IS_ADDED, Changes
from lakehouse_assets.delta.scan.scanning import scan, skipping_scan
from lakehouse_assets.delta.state.removals import RETRACT
from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.ivm.errors import Unprovable
from lakehouse_assets.ivm.expectations import Rules
from lakehouse_assets.ivm.streaming.arrival import RowFunction
from lakehouse_assets.memory import budget
from lakehouse_assets.refresh.bronze.files.delivery_log import DeliveryLog
from lakehouse_assets.refresh.steps.cursors import Input
from lakehouse_assets.refresh.steps.renames import Alteration
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.refresh.streaming import replay_basis
from lakehouse_assets.refresh.streaming.events.function import EventFunction
from lakehouse_assets.refresh.streaming.inputs.new_rows import as_stored
from lakehouse_assets.refresh.streaming.inputs.row_function import read_function
from lakehouse_assets.refresh.streaming.inputs.set_aside import as_taken
from lakehouse_assets.refresh.streaming.intake import added_columns
from lakehouse_assets.refresh.streaming.signature import (
    alteration_since,
    check_signature,
    table_alteration,
)
from lakehouse_assets.state.inputs import Deliveries
from lakehouse_assets.state.streaming import StreamingState


def among_taken(taken: Deliveries, numbers: Collection[int]) -> list[int]:
    return sorted({it for it in numbers if it <= taken.last} - {*taken.gaps})


def held_at_once(rows: pl.LazyFrame) -> pl.DataFrame:
    return pl.concat([pl.DataFrame(schema=rows.collect_schema()), *bounded(rows.collect_batches())])


def bounded(batches: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Raises `Unprovable` once they are more than a slice of a refresh."""
    size = 0.0
    for batch in batches:
        if (size := size + batch.estimated_size()) > budget.SLICE_BYTES:
            raise Unprovable("the rows concerned are too many to hold at once")
        yield batch


@dataclass(frozen=True, eq=False)
class Taken:
    """What cannot be known exactly raises `Unprovable`, with the reason.

    `target` and `stored` are as if that bronze table were the only feed.
    """

    target: Target
    stored: StreamingState
    first: Input
    lookups: Sequence[Snapshot]
    numbers: Sequence[int]
    is_forecast: bool = False
    """Bronze still has the rows: the retraction is only being planned."""

    @property
    def bronze(self) -> Snapshot:
        return self.first.snapshot

    @cached_property
    def rules(self) -> Rules:
        return Rules(self.target.name, self.target.dataset.expect)

    @cached_property
    def remaining(self) -> Deliveries:
        """What counts as taken afterwards. If a restore brings the others back, they are new."""
        taken = self.stored.deliveries
        assert taken is not None
        return replace(taken, gaps=tuple(sorted({*taken.gaps, *self.numbers})))

    def check_declaration(self) -> None:
        target, stored = self.target, self.stored
        try:
            check_signature(target, stored, Alteration((), ()))
        except DeclarationError:
            raise Unprovable("its write mode or its partitioning has changed") from None
        if not table_alteration(target, stored).is_none:
            raise Unprovable("its columns were altered")
        if target.standing.edited:
            raise Unprovable(f"its rows were changed by {target.standing.edited}")
        if stored.plan_check.misread:
            raise Unprovable("its plan cannot be read")
        if self.first.is_same_table and self.first.retypings:
            raise Unprovable(f"the columns of {self.bronze.name} have changed")
        assert stored.deliveries is not None
        if DeliveryLog.of(self.bronze).taken_half(stored.input, stored.deliveries):
            raise Unprovable("it has also taken rows of a file that was half written")

    def check_repeatable(self, *, since: int, but_for: Collection[str] = ()) -> None:
        """Raise unless the deliveries from `since` on would give now what they gave then."""
        breaks = self._breaks.items()
        if causes := [cause for cause, at in breaks if at >= since and cause not in but_for]:
            raise Unprovable(replay_basis.in_words(causes))

    def check_nothing_erased(self) -> None:
        if self.stored.erased or (self.stored.replay and self.stored.replay.erased):
            raise Unprovable("some of its events were erased")

    @cached_property
    def schema(self) -> pl.Schema:
        """The columns of bronze as the table last saw them, less those that it has lost."""
        first, now = self.first, self.bronze.metadata.schema
        then = alteration_since(first.snapshot, self.stored.input.columns, first.consumed)
        kept = pl.Schema({k: v for k, v in then.schema_before.items() if k in now})
        if any(now[name] != dtype for name, dtype in kept.items()):
            raise Unprovable(f"the columns of {self.bronze.name} have changed")
        return kept

    @cached_property
    def function(self) -> RowFunction:
        function = self.target.dataset.function
        assert function is not None
        return read_function(function, self.schema, [*map(scan, self.lookups)])

    def as_input(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        """Rows of bronze as the function got them, with `ARRIVAL`."""
        return as_taken(as_stored(rows, self.schema), self.stored)

    @cached_property
    def rows(self) -> pl.DataFrame:
        """The retracted rows, with `ARRIVAL`."""
        if lost := self.first.logged_movement().lost:
            raise Unprovable(f"{lost[0].lower()}{lost[1:].rstrip('.')}")
        frames = [skipping_scan(self.bronze)] if self.is_forecast else []
        versions = [it.version for it in self.first.changes.data_commits if it.operation == RETRACT]
        frames += [Changes(self.bronze, at, at).scan().filter(~IS_ADDED) for at in versions]
        if not frames or self.first.restore:
            raise Unprovable(f"{self.bronze.name} was restored")
        is_theirs = pl.col("_delivery").is_in(self.numbers)
        return held_at_once(pl.concat(self.as_input(it.filter(is_theirs)) for it in frames))

    @cached_property
    def flagged(self) -> pl.DataFrame:
        """What the function makes of them, with the rules' flags and each row's delivery."""
        return self.given(self.rows)

    def given(self, rows: pl.DataFrame) -> pl.DataFrame:
        function = self.function
        if write := self.target.dataset.by_key:
            return held_at_once(EventFunction(self.rules, write, function, rows.lazy()).flagged())
        added = added_columns(self.target, function.schema)
        return held_at_once(function.plain(rows.lazy()).with_columns(added))

    @cached_property
    def _breaks(self) -> dict[str, int]:
        stored, inputs = self.stored, [self.bronze, *self.lookups]
        now = replay_basis.basis_of(self.target.dataset, inputs, stored.position)
        return dict(
            replay_basis.past(replay_basis.following(now, stored), self.first, stored).breaks
        )
