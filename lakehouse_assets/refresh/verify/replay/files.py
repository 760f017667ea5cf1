"""A replay's events in the order of their files, and as the snapshots that they make up."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from lakehouse_assets.delta.operations.merging import IS_DELETE
from lakehouse_assets.ivm.expectations import Rules
from lakehouse_assets.ivm.streaming.arrival import BATCH, ROW
from lakehouse_assets.model.writes import VALID_FROM, VALID_TO, Scd2
from lakehouse_assets.refresh.steps.slices import Slice
from lakehouse_assets.refresh.streaming.files.dumps import Dump
from lakehouse_assets.refresh.streaming.files.increments import Increments
from lakehouse_assets.refresh.streaming.files.landed import Landed, Sequencing
from lakehouse_assets.refresh.streaming.files.snapshot_events import (
    Comparison,
    Version,
    of_dumps,
    version_of,
)
from lakehouse_assets.refresh.streaming.files.snapshots import Snapshots
from lakehouse_assets.refresh.verify.replay.function import Replay
from lakehouse_assets.refresh.verify.replay.input import WAS_TAKEN


@dataclass(frozen=True, eq=False)
class ReplayedFiles:
    replay: Replay
    landed: Landed

    def in_rank(self, events: pl.DataFrame) -> pl.DataFrame:
        """Of increments. A rank says nothing of when an event was taken, so that is noted first."""
        if not self._increments.is_reordered:
            return events
        broken = max(self.replay.consumed.basis.breaks.values(), default=-1)
        is_sure = pl.when(pl.col(BATCH) > broken).then(WAS_TAKEN).otherwise(0).alias(WAS_TAKEN)
        return self._increments.in_rank(events.with_columns(is_sure), self.sequencing)

    def ranked_truncates(self, truncates: pl.DataFrame) -> pl.DataFrame:
        return truncates.with_columns(self._increments.rank)

    @cached_property
    def sequencing(self) -> Sequencing:
        return Sequencing.of(self.landed.write, self.replay.function)

    @cached_property
    def dumps(self) -> Sequence[Dump]:
        """Those that the table has taken, and that give a row with a key."""
        landed = self.landed
        snapshots = Snapshots(landed.dataset, landed.source, landed.stored)
        by_arrival = isinstance(landed.write, Scd2) and not self.sequencing.own
        series = snapshots.taken() or snapshots.current(by_arrival=by_arrival)
        keyed = set(self.replay.batches_with(landed.write.keys))
        return [it for it in series.dumps if not keyed.isdisjoint(it.parts)]

    @cached_property
    def history_events(self) -> pl.DataFrame:
        """Of all keys, since any row of a snapshot may date the rows that it lacks."""
        write, table = self.landed.write, self.replay.target.snapshot
        assert isinstance(write, Scd2)
        assert table is not None
        flagged = self.replay.run(Slice(), table.metadata.schema).flagged.drop_nulls(write.keys)
        kept = Rules(table.name, self.landed.dataset.expect).kept(flagged)
        kept = kept.drop_nulls(write.sequence_by)
        schema = {k: v for k, v in table.metadata.schema.items() if k != VALID_TO}
        events = pl.DataFrame(schema=schema | {IS_DELETE: pl.Boolean()})
        versions: list[Version] = []
        for dump in self.dumps:
            rows, listed = (of_dumps(it, [dump]) for it in (kept, flagged))
            version = version_of(write, self.sequencing, dump, rows, listed)
            versions.append(version.fitted(table.name, events.schema))
        columns = [it for it in schema if it != VALID_FROM and it in self.replay.schema]
        events = Comparison(table.name, write, self.sequencing, columns).extended(events, versions)
        # Each depends on all the snapshots before it, so none is sure after any break.
        return events.with_columns(**{BATCH: 0, ROW: 0, WAS_TAKEN: 1})

    @cached_property
    def _increments(self) -> Increments:
        landed = self.landed
        return Increments(landed, [it for it in landed.deliveries if it.delivery <= landed.last])
