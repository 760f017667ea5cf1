"""One refresh of a table with `snapshot=`: which snapshots it reads, and the checks on them."""

from collections.abc import Sequence
from itertools import pairwise

import polars as pl

from lakehouse_assets.delta.operations.merging import IS_DELETE
from lakehouse_assets.errors import DataError
from lakehouse_assets.ingest.names.file_order import orders_by_name
from lakehouse_assets.ivm.algebra.multisets import consolidate, having_keys, lacking_keys
from lakehouse_assets.ivm.expectations import Rules
from lakehouse_assets.ivm.streaming.arrival import BATCH, ROW
from lakehouse_assets.model.quoting import quoted
from lakehouse_assets.refresh.steps.decisions import reset_advice
from lakehouse_assets.refresh.streaming.events.events import Events
from lakehouse_assets.refresh.streaming.files.delivery_order import order_error
from lakehouse_assets.refresh.streaming.files.file_input import Reread, Sequencing
from lakehouse_assets.refresh.streaming.modes.upsert import LatestRows
from lakehouse_assets.refresh.streaming.snapshots.events import (
    SnapshotRows,
    are_steps,
    of_snapshots,
    snapshot_rows,
)
from lakehouse_assets.refresh.streaming.snapshots.grouping import (
    FullSnapshot,
    are_numbered_parts,
    may_be_parts,
)
from lakehouse_assets.refresh.streaming.snapshots.history import SnapshotHistory
from lakehouse_assets.refresh.streaming.snapshots.series import Snapshots
from lakehouse_assets.state.inputs import TakenSnapshots

_AGE = "__lh_age"


class SnapshotIntake:
    """`flagged` are the new rows, and `admitted` those of them that the rules let through."""

    def __init__(
        self,
        snapshots: Snapshots,
        sequencing: Sequencing,
        flagged: pl.DataFrame,
        admitted: pl.DataFrame,
        reread: Reread,
    ) -> None:
        self._snapshots, self._sequencing, self._reread = snapshots, sequencing, reread
        self._files = files = snapshots.files
        self._table, self._write = files.dataset.name, files.write
        self._keys = [*files.write.keys]
        self._rules = Rules(self._table, files.dataset.expect)
        self._listed, self._admitted = flagged.select(*self._keys, BATCH).drop_nulls(), admitted
        self._read = set(flagged[BATCH].unique())
        by_arrival = self._write.keeps_history and not sequencing.own
        self._series = snapshots.current(by_arrival=by_arrival)
        self._counted, taken = self._series.counted, snapshots.taken()
        # The snapshots before `_start` are as the table took them.
        self._start, self._only_adds = 0, False
        if taken is not None:
            for old, new in zip(taken.counted, self._counted, strict=False):
                if (old.stamp, old.parts) != (new.stamp, new.parts):
                    break
                self._start += 1
            self._only_adds = self._start == len(taken.counted)
            if sequencing.own and sequencing.arrival and not self._write.keeps_history:
                # A row that stayed may show an earlier load than its last, and so win no tie.
                had = {part for it in taken.counted for part in it.parts}
                come = {part for it in self._counted for part in it.parts} - had
                self._only_adds &= not (had and come and min(come) < max(had))
        self._known = {it.parts for it in taken.counted} if taken else set()
        self._is_stepwise = snapshots.is_stepwise
        self.warnings = [*snapshots.warnings(self._series)]

    @property
    def state(self) -> TakenSnapshots:
        return self._snapshots.state(self._series, is_stepwise=self._is_stepwise)

    def mode(self) -> LatestRows | SnapshotHistory:
        """Raises if the snapshots cannot be taken."""
        if self._counted and not (self._only_adds and self._start == len(self._counted)):
            self._check()
        return self._history() if self._write.keeps_history else self._latest_rows()

    def _latest_rows(self) -> LatestRows:
        """For an upsert: each key's events since the last snapshot that lacked it."""
        window = self._counted[self._start :] if self._only_adds else self._for_rebuild()
        # A file that only grew says nothing that the next one does not.
        window = [a for a, b in pairwise(window) if a.parts != b.parts[:-1]] + [*window[-1:]]
        self._load(window)
        listed = of_snapshots(self._listed, window).unique()
        stamps = listed[BATCH].unique().sort(descending=True)
        if stamps.is_empty():
            return LatestRows(self._events(()))
        lasting = listed
        if len(stamps) > 1:
            aged = listed.join(stamps.to_frame().with_row_index(_AGE), on=BATCH).sort(_AGE)
            is_lasting = pl.col(_AGE) == pl.int_range(pl.len()).over(self._keys)
            lasting = aged.filter(is_lasting).drop(_AGE)
        events = self._events(window)
        rows = having_keys(events.rows, lasting)
        unbroken = lasting.filter(pl.col(BATCH) == stamps[-1]).select(self._keys)
        if self._sequencing.arrival and not self._sequencing.own:
            # The newest snapshot wins, whichever bronze loaded last.
            rows = rows.filter(pl.col(BATCH) == pl.col(BATCH).max().over(self._keys))
            unbroken = lacking_keys(unbroken, rows.select(self._keys))
        unbroken = unbroken if self._only_adds else unbroken.clear()
        return LatestRows(events.with_rows(rows), unbroken, self._provenance())

    def _provenance(self) -> Sequence[str]:
        """None if bronze has deleted half rows, which no row of the table may go on naming."""
        files = self._files
        return (
            () if files.log.taken_half(files.cursor, files.taken) else self._sequencing.provenance
        )

    def _for_rebuild(self) -> Sequence[FullSnapshot]:
        """The newest, and the others too if a key may keep the row that one of them gave it."""
        newest = self._counted[-1:]
        self._load(newest)
        listed, admitted = (of_snapshots(it, newest) for it in (self._listed, self._admitted))
        is_whole = lacking_keys(listed, admitted.select(self._keys)).is_empty()
        return newest if is_whole and not self._sequencing.own else self._counted

    def _history(self) -> SnapshotHistory:
        """For a history: the new snapshots, or all from the first that was late or has changed."""
        counted, start = self._counted, self._start
        if not self._only_adds and not self._is_stepwise:
            start = 0
        if start < len(counted) or not self._only_adds:
            self._load(counted[max(start - 1, 0) :])
        before = self._rows_of(counted[start - 1]) if start else None
        if not self._only_adds:
            if before is None:
                start = 0
                self._load(counted)
            self._check_held(counted[start:])
        window = [(it, found) for it in counted[start:] if (found := self._rows_of(it))]
        chain = [(counted[start - 1], before), *window] if before else window
        for older, newer in pairwise(chain):
            self._check_forward(*older, *newer)
        self._is_stepwise = (start == 0 or self._is_stepwise) and are_steps([it for _, it in chain])
        until = None if self._only_adds else before.moment if before else pl.Series()
        return SnapshotHistory(self._events(()), self._sequencing, [it for _, it in window], until)

    def _rows_of(self, snapshot: FullSnapshot) -> SnapshotRows | None:
        listed = of_snapshots(self._listed, [snapshot])
        if listed.is_empty():
            return None
        events = self._events([snapshot])
        return snapshot_rows(self._write, self._sequencing, snapshot, events.rows, listed)

    def _load(self, snapshots: Sequence[FullSnapshot]) -> None:
        """Read the rows of these snapshots that an earlier refresh took."""
        parts = {part for it in snapshots for part in it.parts} - self._read
        if wanted := set(filter(self._files.gave_rows, parts)):
            flagged = self._reread(wanted)
            listed = flagged.select(*self._keys, BATCH).drop_nulls()
            self._listed = pl.concat([self._listed, listed], how="vertical_relaxed")
            self._admitted = pl.concat(
                [self._admitted, self._rules.kept(flagged)], how="diagonal_relaxed"
            )
        self._read |= parts

    def _events(self, snapshots: Sequence[FullSnapshot]) -> Events:
        return Events(self._table, self._write, of_snapshots(self._admitted, snapshots))

    def _keys_of(self, snapshot: FullSnapshot) -> pl.DataFrame:
        self._load([snapshot])
        return of_snapshots(self._listed, [snapshot]).select(self._keys)

    def _check(self) -> None:
        """Raise unless the newest snapshot is whole, and certainly the newest."""
        newest, order = self._counted[-1], self._series.order
        neighbours = [*pairwise(self._counted)][None if self._write.keeps_history else -1 :]
        for one, other in neighbours:
            if self._is_unchecked(one, other):
                self._check_apart(one, other)
        if newest.stale:
            raise DataError(
                f"{self._table}: parts of the snapshot in {newest.head.name}/ were written again "
                f"after {newest.stale} had left it, so it is unknown whether that part still "
                "counts. Deliver it again, empty if it does not, or deliver a newer snapshot."
            )
        if self._keys_of(newest).is_empty():
            what = "folder" if self._write.snapshot == "folder" else "file"
            raise DataError(
                f"{self._table}: the newest snapshot, {newest.head.name}, gives no row with a key, "
                f"and would delete every row. Deliver a full {what}; the empty one is then passed "
                "over."
            )
        if self._files.lost(newest.parts):
            raise DataError(
                f"{self._table}: the newest snapshot, {newest.head.name}, must be read again, but "
                f"some of its rows have left {self._files.source.name}. Deliver a newer one."
            )
        for one, other in [*neighbours, *((it, newest) for it in self._counted[:-2])]:
            is_in_doubt = self._is_unchecked(one, other) and order.is_in_doubt(one.head, other.head)
            if is_in_doubt and self._differ(one, other):
                raise self._order_error(one, other)

    def _is_unchecked(self, *pair: FullSnapshot) -> bool:
        """Whether no earlier refresh has compared the two."""
        return not all(it.parts in self._known for it in pair)

    def _check_apart(self, one: FullSnapshot, other: FullSnapshot) -> None:
        """Refuse two that look like parts of one snapshot, and share no key as whole ones would."""
        by_file, markers = self._write.snapshot != "folder", self._snapshots.markers
        way_out = (
            f'Give {self._write.label} snapshot="folder".'
            if by_file
            else "Put a _SUCCESS file in the dated or numbered folder that holds them both."
        )
        if not (by_file and are_numbered_parts(one.head.name, other.head.name)):
            if self._series.order.declared or not may_be_parts(one.head, other.head, markers):
                return
            if self._keys_of(one).is_empty() or self._keys_of(other).is_empty():
                return
            way_out += " If each is a whole snapshot, say which is newer with order= in lh.Files."
        if having_keys(self._keys_of(one), self._keys_of(other)).is_empty():
            raise DataError(
                f"{self._table}: {one.head.name} and {other.head.name} share no key, and look like "
                "parts of one snapshot. Taken each for the full set, one would delete the other's "
                f"rows. {way_out}"
            )

    def _differ(self, one: FullSnapshot, other: FullSnapshot) -> bool:
        self._load([one, other])
        columns = [*self._sequencing.values(self._write, self._admitted), IS_DELETE]
        sides = (of_snapshots(self._admitted, [it]).sort(ROW)[columns] for it in (one, other))
        if self._keys_of(one).is_empty():
            return bool(self._files.lost(one.parts))
        return not consolidate(*(it.unique(self._keys, keep="last") for it in sides)).is_empty

    def _check_forward(
        self, older: FullSnapshot, before: SnapshotRows, newer: FullSnapshot, after: SnapshotRows
    ) -> None:
        """Where only their arrival orders two snapshots, their rows must not say otherwise."""
        is_named = orders_by_name(older.head.name, newer.head.name) == {True}
        if self._series.order.declared or self._series.by_arrival or is_named:
            return
        if self._is_unchecked(older, newer) and (back := after.going_back(before)).height:
            cause = f" The sequence of the key {quoted(back.row(0, named=True))} goes back."
            raise self._order_error(older, newer, cause)

    def _check_held(self, window: Sequence[FullSnapshot]) -> None:
        if self._files.lost([part for it in window for part in it.parts]):
            raise DataError(
                f"{self._table}: a late or changed snapshot means working its history out again "
                f"from {window[0].head.name} on, but some of those rows have left "
                f"{self._files.source.name}. Nothing was committed. " + reset_advice(self._table)
            )

    def _order_error(self, one: FullSnapshot, other: FullSnapshot, cause: str = "") -> DataError:
        bronze = self._files.source.name
        return order_error(self._table, bronze, "which rows exist", one.head, other.head, cause)
