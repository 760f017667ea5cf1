"""Pinning what a sink has yet to be told: its batches are committed before any is sent."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import polars as pl
from msgspec import structs

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.operations.state_parts import put_part
from lakehouse_assets.delta.protocol.schema import CHANGE_TYPE
from lakehouse_assets.delta.scan.changes import AFTER_UPDATE, DELETE, INSERT, IS_ADDED
from lakehouse_assets.delta.scan.scanning import scan
from lakehouse_assets.delta.state.removals import trimmed
from lakehouse_assets.delta.transaction.transaction import Transaction
from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.memory import budget
from lakehouse_assets.model.sources.schema import FEED_COLUMNS
from lakehouse_assets.refresh.sinks.netting import (
    Frames,
    Signed,
    batched,
    keys_of,
    labelled,
    netted,
    still_fits,
)
from lakehouse_assets.refresh.sinks.outbox import Outbox
from lakehouse_assets.refresh.sinks.trimmed import as_changes, split
from lakehouse_assets.refresh.steps.consuming import note_locations, record_reads
from lakehouse_assets.refresh.steps.cursors import Input
from lakehouse_assets.refresh.steps.decisions import Decision
from lakehouse_assets.refresh.steps.renames import Alteration
from lakehouse_assets.state.kinds import SinkState
from lakehouse_assets.state.records import Part
from lakehouse_assets.state.sinks import Batch

Way = Literal["start", "feed", "compare", "resend"]
"""Send all rows; follow the change feed; compare with what was sent; send all rows again."""

_ERASED = "lakehouse.truncation"
_FEWEST_MERGED, _SPARE_ROWS = 8, 10_000


@dataclass(frozen=True, eq=False)
class Pin:
    """The next pin. `source` must have been opened after the outbox."""

    outbox: Outbox
    source: Snapshot
    reset: bool = False
    forgets: bool = False
    """It starts as a new sink does, but for the ids."""
    is_erasing: bool = False

    @cached_property
    def stored(self) -> SinkState | None:
        return None if self.forgets else self.outbox.state

    @cached_property
    def read(self) -> Input:
        return Input(self.source, self.stored.input if self.stored else None)

    @property
    def decision(self) -> Decision:
        way, reason = self._way
        if way is None:
            return Decision("skip", reason)
        return Decision("rebuild" if way in ("start", "resend") else "incremental", reason)

    @cached_property
    def _way(self) -> tuple[Way | None, str]:
        name, stored = self.source.name, self.stored
        if taken := [it for it in self._schema if it in FEED_COLUMNS]:
            raise DeclarationError(
                f'{self.outbox.target.name}: {name} has a column "{taken[0]}", which is a name of '
                "the change feed. Give the sink a view that renames it."
            )
        if stored is None:
            return "start", f"Every row of {name} is sent as an insert."
        if self.reset:
            return "resend", f"It was reset, so every row of {name} is sent again."
        if not self._fits:
            return "resend", f"The columns of {name} have changed, so its rows are sent again."
        compared = "So its rows are compared with those that were sent."
        if self._follows_erasure:
            return "compare", f"Rows were erased from {name}. {compared}"
        movement = self.read.movement()
        if movement.lost:
            return "compare", f"{movement.lost} {compared}"
        if movement.changed_rows and trimmed(self.source) and self.read.restore:
            return "compare", f"A restore may have brought trimmed rows back to {name}. {compared}"
        if movement.changed_rows:
            return "feed", f"{movement}."
        return None, f"Nothing is new in {name}."

    def carry_out(self, warnings: list[str]) -> Outbox:
        outbox, target, stored = self.outbox, self.outbox.target, self.stored
        note_locations(target, [self.read], [self.source])
        with outbox.writing() as transaction:
            batches, known, aside = self._staged(transaction)
            state = SinkState(
                input=structs.replace(self.read.cursor, columns=self._fields),
                last=max([outbox.last_id, *(it.id for it in batches)]),
                batches=tuple(batches),
                known=tuple(known),
                trimmed=tuple(aside),
                marks=(self._erased_at, trimmed(self.source)),
                purges=self.forgets or self._follows_erasure or bool(stored and stored.purges),
            )
            stated = {"mode": self.decision.mode, "reason": self.decision.reason}
            pinned = outbox.store(transaction, state, **stated)
        assert pinned.target.snapshot is not None
        # Now, since the function may fail for a long time.
        warnings += record_reads(
            target, pinned.target.snapshot, [self.source], [self.source.version]
        )
        return pinned

    def _staged(self, transaction: Transaction) -> tuple[list[Batch], list[Part], Sequence[Part]]:
        """The batches to send, the parts that add up to the input's rows, and the trimmed rows."""
        outbox, stored, schema, (way, _) = self.outbox, self.stored, self._schema, self._way
        pinned, now = outbox.batching(transaction), scan(self.source)

        def stowed(frames: Frames) -> list[Part]:
            return [put_part(transaction, rows) for rows in batched(frames, budget.SLICE_BYTES)]

        if stored is None:
            new = pinned(labelled(now, INSERT))
            return new, [it.part for it in new], ()
        if way == "feed":
            new = pinned(self._from_feed())
            parts = [it.part for it in new]
            if sum(it.rows for it in (*stored.known, *parts)) <= 3 * self.read.rows + _SPARE_ROWS:
                merged = self._merged(transaction, stored.known)
                return [*outbox.pending, *new], [*merged, *parts], stored.trimmed
        known, cut, aside = split(outbox, stored, self.source, schema if self._fits else self._then)
        aside = [*aside, *stowed(netted(cut) if cut else ())]
        if way == "feed":
            return [*outbox.pending, *new], stowed(labelled(now, INSERT)), aside
        kept, sent = self._sent(known)
        if not self._fits:
            kept = [structs.replace(it, is_former=True) for it in kept]
        earlier = (outbox.rows(it).collect() for it in aside)
        if stored.input.id != self.source.metadata.id:
            for rows in as_changes(earlier, schema, DELETE):
                kept += pinned([rows], is_former=True)
            aside = []
        elif not self._altered.only_adds:  # An erasure will search them by the new names.
            aside = [put_part(transaction, self._altered.applied(it)) for it in earlier]
        if way == "compare":
            change = netted(Signed(now, now.clear()) - sent, keys_of(self.source))
            return [*kept, *pinned(change)], stowed(labelled(now, INSERT)), aside
        if self._fits:
            gone = netted(Signed(now, now.clear()) - sent, with_added=False)
        else:  # A row is removed as it was sent. The new columns are there too, as nulls.
            added = [pl.lit(None, v).alias(k) for k, v in schema.items() if k not in self._then]
            every = netted(Signed(sent.removed, sent.added), with_added=False)
            gone = (it.select(*self._then, *added, CHANGE_TYPE) for it in every)
        deletes = pinned(gone, is_former=not self._fits)
        new = pinned(labelled(now, INSERT))
        return [*kept, *deletes, *new], [it.part for it in new], aside

    def _from_feed(self) -> Frames:
        if self.read.has_same_files:
            return ()
        changes = self.read.changes
        feed = changes.scan().select(*self._schema, CHANGE_TYPE)
        sides = Signed(*(feed.filter(it).drop(CHANGE_TYPE) for it in (IS_ADDED, ~IS_ADDED)))
        if changes.only_adds:
            return labelled(sides.added, INSERT)
        return netted(sides, keys_of(self.source))

    def _sent(self, known: Signed) -> tuple[list[Batch], Signed]:
        """The pending batches that stay, and the rows that the target may have after them.

        The first may have been applied, so it must come again, unless a reset overrides that. So
        must the new rows of updates: a target with keys has passed over their old ones.
        """
        outbox, schema = self.outbox, self._schema if self._fits else self._then
        pending, is_update = outbox.pending, pl.col(CHANGE_TYPE) == AFTER_UPDATE

        def updates(batch: Batch) -> bool:
            return bool(outbox.rows(batch.part).select(is_update.any()).collect().item())

        needed = () if self.reset else (*pending[:1], *filter(updates, pending[1:]))
        kept = [it for it in pending if it.is_former or (needed and it.id <= needed[-1].id)]
        undone = [it.part for it in pending if it not in kept]
        sent = known - outbox.signed(undone, schema)
        if self.reset and undone:
            tried = int(pending[0] not in kept)
            first = outbox.scan(undone[:tried], schema).filter(IS_ADDED)
            later = outbox.scan(undone[tried:], schema).filter(is_update)
            in_doubt = pl.concat([first, later]).drop(CHANGE_TYPE)
            sent = Signed(pl.concat([sent.added, in_doubt]), sent.removed)
        return kept, sent

    def _merged(self, transaction: Transaction, parts: Sequence[Part]) -> list[Part]:
        """Join the small parts at the end, so that a row is copied only a few times."""
        start, size = len(parts), 0
        while start and size + parts[start - 1].memory <= budget.SLICE_BYTES // 4:
            if len(parts) - start >= _FEWEST_MERGED and parts[start - 1].memory > size:
                break
            start, size = start - 1, size + parts[start - 1].memory
        tail = parts[start:]
        # One that is larger than all after it waits for its equals.
        if tail and tail[0].memory > size // 2:
            start, tail = start + 1, tail[1:]
        if len(tail) < _FEWEST_MERGED:
            return list(parts)
        rows = self.outbox.scan(tail, self._schema).collect()
        return [*parts[:start], put_part(transaction, rows)]

    @property
    def _schema(self) -> pl.Schema:
        return self.source.metadata.schema

    @property
    def _fields(self) -> tuple[dict[str, object], ...]:
        return tuple(self.source.metadata.struct["fields"])

    @cached_property
    def _altered(self) -> Alteration:
        return Alteration((self.stored and self.stored.input.columns) or (), self._fields)

    @property
    def _then(self) -> pl.Schema:
        return self._altered.schema_before

    @cached_property
    def _fits(self) -> bool:
        return still_fits(self._altered, self._schema)

    @property
    def _erased_at(self) -> int:
        return self.source.transactions.get(_ERASED, 0)

    @property
    def _follows_erasure(self) -> bool:
        stored, erased = self.stored, self._erased_at
        return self.is_erasing or bool(stored and erased and erased != stored.marks[0])
