"""A replay's events in the order of their files, and as the snapshots that they make up."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl

from lakehouse_assets.delta.operations.merging import IS_DELETE
from lakehouse_assets.ivm.streaming.arrival import BATCH, ROW
from lakehouse_assets.model.writes import VALID_FROM, VALID_TO
from lakehouse_assets.refresh.steps.slices import Slice
from lakehouse_assets.refresh.streaming.files.file_input import FileInput, Sequencing
from lakehouse_assets.refresh.streaming.files.increments import Increments
from lakehouse_assets.refresh.streaming.snapshots.events import (
    Comparison,
    SnapshotRows,
    of_snapshots,
    or_its_load,
    snapshot_rows,
)
from lakehouse_assets.refresh.streaming.snapshots.grouping import FullSnapshot
from lakehouse_assets.refresh.streaming.snapshots.series import Snapshots
from lakehouse_assets.refresh.verify.replay.function import Replay
from lakehouse_assets.refresh.verify.replay.input import WAS_TAKEN


@dataclass(frozen=True, eq=False)
class ReplayedFiles:
    replay: Replay
    input: FileInput

    def in_rank(self, events: pl.DataFrame) -> pl.DataFrame:
        """Order events by file rank. That hides when each was taken, so it is noted first."""
        if not self.increments.is_reordered:
            return events
        broken = max(self.replay.breaks.values(), default=-1)
        is_sure = pl.when(pl.col(BATCH) > broken).then(WAS_TAKEN).otherwise(0).alias(WAS_TAKEN)
        return self.increments.in_rank(events.with_columns(is_sure), self.sequencing)

    @cached_property
    def sequencing(self) -> Sequencing:
        return Sequencing.of(self.input.write, self.replay.function)

    @cached_property
    def snapshots(self) -> Sequence[FullSnapshot]:
        """The snapshots that the table has taken, and that have a key or are known to be whole."""
        files = self.input
        snapshots = Snapshots(files.dataset, files.source, self.replay.state)
        by_arrival = files.write.keeps_history and not self.sequencing.own
        series = snapshots.taken() or snapshots.current(by_arrival=by_arrival)
        keyed = set(self.replay.batches_with(files.write.keys))
        return [it for it in series.counted if keyed & {*it.parts} or files.is_whole(it.head)]

    @cached_property
    def history_events(self) -> pl.DataFrame:
        """A history's events for all keys: any row of a snapshot may date the rows it lacks."""
        write, table = self.input.write, self.replay.table
        flagged = self.replay.run(Slice()).flagged.drop_nulls(write.keys)
        kept = self.replay.rules.kept(flagged).drop_nulls(write.sequence_by)
        schema = {k: v for k, v in table.metadata.schema.items() if k != VALID_TO}
        events = pl.DataFrame(schema=schema | {IS_DELETE: pl.Boolean()})
        versions: list[SnapshotRows] = []
        for snapshot in self.snapshots:
            rows, listed = (of_snapshots(it, [snapshot]) for it in (kept, flagged))
            version = snapshot_rows(write, self.sequencing, snapshot, rows, listed)
            moment = or_its_load(write, self.sequencing, snapshot, version.moment)
            versions.append(replace(version, highest=moment).fitted(table.name, events.schema))
        columns = [it for it in schema if it != VALID_FROM and it in self.replay.schema]
        events = Comparison(table.name, write, self.sequencing, columns).extended(events, versions)
        # Each depends on all the snapshots before it, so none is sure after any break.
        return events.with_columns(**{BATCH: 0, ROW: 0, WAS_TAKEN: 1})

    @cached_property
    def increments(self) -> Increments:
        files = self.input
        return Increments(files, [it for it in files.deliveries if it.delivery <= files.last])
