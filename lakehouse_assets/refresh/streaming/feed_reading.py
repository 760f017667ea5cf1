"""One feed's part of a streaming table's step: what is new in it, its rows, and its next cursor."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl
from msgspec import structs

from lakehouse_assets.delta.scan.scanning import scan
from lakehouse_assets.ivm.fingerprint.code_digest import digest_of
from lakehouse_assets.ivm.streaming.arrival import ARRIVAL, RowFunction
from lakehouse_assets.refresh.bronze.files.delivery_log import DeliveryLog
from lakehouse_assets.refresh.steps.cursors import Input
from lakehouse_assets.refresh.steps.decisions import Decision, decide_streaming
from lakehouse_assets.refresh.streaming.declaration import Declaration
from lakehouse_assets.refresh.streaming.events.placeholders import without_placeholders
from lakehouse_assets.refresh.streaming.feeds.flows import Flow
from lakehouse_assets.refresh.streaming.feeds.function import Find
from lakehouse_assets.refresh.streaming.files.upstream import checked_upstream
from lakehouse_assets.refresh.streaming.inputs import new_rows
from lakehouse_assets.refresh.streaming.inputs.first_input import FirstInput
from lakehouse_assets.refresh.streaming.inputs.lookups import searching_function
from lakehouse_assets.refresh.streaming.inputs.retained import retained
from lakehouse_assets.refresh.streaming.inputs.row_function import Reading
from lakehouse_assets.refresh.streaming.inputs.set_aside import SetAside
from lakehouse_assets.refresh.streaming.intake import Inflow
from lakehouse_assets.refresh.streaming.replay_basis import REMOVED, basis_of, following, past
from lakehouse_assets.state.inputs import Cursor, Deliveries, Retained, UpstreamCursor
from lakehouse_assets.state.streaming import Feed, PlanCheck, ReplayBasis


class FeedReading:
    """`flow.stored` is None if the feed is read from its start. `mend` is the last one answered."""

    def __init__(self, flow: Flow, first: Input, find: Find, *, mend: int, grew: bool) -> None:
        target, dataset, stored = flow.target, flow.target.dataset, flow.stored
        assert dataset.function is not None
        self.flow, self._function, self._answered_mend = flow, dataset.function, mend
        self.first = FirstInput(dataset, first, stored)
        self.declared = declared = Declaration(target, first, flow.lookups, stored, grew=grew)
        subject = digest_of([declared.logic.fingerprint, pl.__version__, str(declared.schemas[0])])
        self.plan = Reading(self._function, subject, stored.plan_check if stored else PlanCheck())
        self.set_aside = SetAside.of(dataset, flow.inputs, stored)
        self._find = find
        self._deliveries: Deliveries | None = None
        self._checked_upstream: UpstreamCursor | None = None

    def decision(self) -> Decision:
        """For a table that does not start over."""
        first, name = self.first, self.flow.source.name
        if self.flow.stored is None:
            return Decision("incremental", f"{name} is a new feed, and is read from its start.")
        decision = decide_streaming(
            self.flow.target.name,
            first=first.movement,
            has_deliveries=first.by_delivery and first.input.is_same_table,
        )
        if decision.mode == "skip" and not self.declared.input_altered.is_none:
            return Decision("incremental", f"The columns of {name} have changed.")
        return decision

    def read(self, erased: pl.Expr | None, warnings: list[str]) -> Inflow:
        """`erased` matches the rows that an erasure is removing."""
        flow = self.flow
        self.note_retained(is_erasing=erased is not None)
        new = self.first.read(erased)
        warnings += self.set_aside.warnings(flow.target.name, flow.source.name, new.rows)
        new = replace(new, rows=self.set_aside.without(new.rows))
        function = self.checked_function(new.rows)
        self.declared.check_late_columns(function, self._held_rows)
        new, self._deliveries = self.checked_upstream(new, function), new.deliveries
        return Inflow(flow.target.dataset, flow.stored, flow.source, new, function)

    def note_retained(self, *, is_erasing: bool) -> None:
        if not self.flow.target.dataset.reads_feed:
            source, stored = self.first.input, self.flow.stored
            taken = stored.deliveries if stored else None
            source.note(retained=retained(source, taken, is_erasing=is_erasing))

    def checked_function(self, rows: pl.LazyFrame) -> RowFunction:
        lookups, declared = [*map(scan, self.flow.lookups)], self.declared
        # Without lookups, the plan that was read for the decision is the one to run.
        is_same = not lookups and rows.drop(ARRIVAL).collect_schema() == declared.schemas[0]
        read = declared.function if is_same else None
        if lookups and self.flow.stored:
            first = rows.drop(ARRIVAL).collect_schema()
            read = searching_function(self._function, first, self.flow.lookups)
        return self.plan.checked(rows, self._held_rows, lookups, read)

    def checked_upstream(self, new: new_rows.NewRows, function: RowFunction) -> new_rows.NewRows:
        target, stored = self.flow.target, self.flow.stored
        new, self._checked_upstream = checked_upstream(target, stored, self._find, new, function)
        return new

    def state(self, deliveries: Deliveries | None, earlier: Sequence[Feed]) -> Feed:
        """Once its rows are taken. `deliveries` is set if they were not taken by `read`."""
        stored = self.flow.stored
        feed = Feed(
            input=self._cursor(),
            as_changes=self.flow.target.dataset.reads_feed,
            deliveries=deliveries or self._deliveries,
            upstream=self._checked_upstream,
            plan_check=self.plan.state,
            set_aside_after=self.set_aside.after,
            turns=next((it.turns for it in earlier if stored and it.input == stored.input), ()),
        )
        return structs.replace(feed, replay=self._replay_basis(feed.position))

    def _held_rows(self) -> pl.LazyFrame:
        rows = new_rows.held_rows(self.flow.source, as_feed=self.flow.target.dataset.reads_feed)
        return without_placeholders(self.set_aside.without(rows))

    def _replay_basis(self, position: int) -> ReplayBasis:
        flow = self.flow
        basis = basis_of(flow.target.dataset, flow.inputs, position, self.declared.logic.query)
        if flow.stored:
            return past(following(basis, flow.stored), self.first.input, flow.stored)
        if self.first.starts_with_images:
            return structs.replace(basis, took_images=True).broken(REMOVED, position)
        return basis

    def _cursor(self) -> Cursor:
        source, cursor = self.flow.source, self.first.input.cursor
        if self.first.starts_with_images:
            cause = f"it took in earlier images of the rows of {source.name}"
            cursor = structs.replace(cursor, retained=Retained(level="changed", cause=cause))
        mend = max(DeliveryLog.of(source).last_mend, self._answered_mend)
        return structs.replace(cursor, columns=tuple(source.metadata.struct["fields"]), mend=mend)
