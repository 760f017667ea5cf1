"""Deletes that stand in for erased events, when an upsert or a history starts over.

The input still has their keys' other events. Without these, an outdated one would take the
erased one's place.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import polars as pl

from lakehouse_assets.delta.log.files import Log
from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.operations.merging import IS_DELETE
from lakehouse_assets.delta.operations.state_parts import put_part, scan_part
from lakehouse_assets.delta.transaction.transaction import Transaction
from lakehouse_assets.ivm.algebra.multisets import having_keys
from lakehouse_assets.ivm.streaming.arrival import BATCH, LANE, ROW
from lakehouse_assets.refresh.bronze.retracted import RetractedLoads
from lakehouse_assets.refresh.steps.renames import Alteration
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.refresh.streaming.feeds.flows import FEED_SPAN
from lakehouse_assets.refresh.streaming.signature import table_alteration
from lakehouse_assets.state.records import Parts
from lakehouse_assets.state.streaming import StreamingState

_COUNT = "__lh_count"


@dataclass(frozen=True)
class ErasedEvents:
    log: Log
    keys: Sequence[str] = ()
    sequence: Sequence[str] = ()
    parts: Parts = ()
    """They hold only `columns` of the events.

    Only bronze keeps a row's arrival. For another input `BATCH` is null and, where there is no
    sequence either, `ROW` counts the key's events that were left, and that are all outdated.
    """
    renamed: Mapping[str, str] = field(default_factory=dict)
    """The columns that the table has renamed since the parts were written."""
    retracted: Sequence[int] = ()
    """The values of `BATCH` whose events outdate no other, as their deliveries were retracted."""

    @classmethod
    def of(cls, target: Target) -> Self:
        """Those in the table's state. They outlast a reset, unless keys or sequence change."""
        if not (write := target.dataset.by_key):
            return cls(target.log)
        none = cls(target.log, write.keys, write.sequence_by)
        stored = StreamingState.of(target.standing_or_blank.content)
        if not (stored and stored.erased):
            return none
        keys, sequence = stored.write.keys, stored.write.sequence_by
        # A reset may keep the names that the table was given since, or go back to the old ones.
        for name_of in (table_alteration(target, stored).renamed, str):
            built = sorted(map(name_of, keys)), [*map(name_of, sequence)]
            if built == (sorted(write.keys), list(write.sequence_by)):
                renamed = {it: name_of(it) for it in (*keys, *sequence) if name_of(it) != it}
                return replace(none, parts=stored.erased, renamed=renamed)
        return none

    def not_retracted(self, feeds: Sequence[Snapshot]) -> Self:
        if not self.parts:
            return self
        loads = ((at, it) for at, feed in enumerate(feeds) for it in RetractedLoads.of(feed).all)
        return replace(self, retracted=[at * FEED_SPAN + it.delivery for at, it in loads])

    @property
    def columns(self) -> list[str]:
        return [*self.keys, *self.sequence, BATCH, ROW]

    def stage(
        self, transaction: Transaction, stored: StreamingState | None, altered: Alteration
    ) -> Parts:
        """The parts for the next state, rewritten if the table's columns were renamed."""
        if self.renamed and not stored:
            return (put_part(transaction, self.read()),)
        if stored and stored.erased and not altered.only_adds:
            rows = ErasedEvents(self.log, parts=stored.erased).read()
            return (put_part(transaction, altered.applied(rows)),)
        return self.parts

    def read(self) -> pl.DataFrame:
        """There must be a part."""
        rows = pl.concat(scan_part(self.log, part) for part in self.parts)
        return rows.rename(dict(self.renamed)).collect()

    def added_to(self, events: pl.DataFrame) -> pl.DataFrame:
        """Add the deletes for the keys in `events`, which may be one slice of a first load."""
        if not self.parts:
            return events
        types = events.schema
        known = self.read().select(pl.col(it).cast(types[it], strict=False) for it in self.columns)
        known = known.remove(pl.col(BATCH).is_in(self.retracted))
        if not self.sequence:
            counted, known = known.filter(pl.col(BATCH).is_null()), known.drop_nulls(BATCH)
            now = having_keys(events, counted.select(self.keys)).group_by(self.keys).len(_COUNT)
            outdated = counted.join(now, self.keys).filter(pl.col(_COUNT) <= pl.col(ROW))
            events = events.join(outdated, self.keys, "anti", maintain_order="left")
        lanes = having_keys(events, known.select(self.keys)).group_by(self.keys).agg(pl.max(LANE))
        deletes = known.join(lanes, self.keys).with_columns(
            pl.col(BATCH, ROW).fill_null(0), pl.lit(True).alias(IS_DELETE)
        )
        return pl.concat([events, deletes], how="diagonal")
