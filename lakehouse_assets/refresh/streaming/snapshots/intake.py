"""One refresh of a table with `snapshot=`: which snapshots it reads, and the checks on them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import polars as pl

from lakehouse_assets.delta.operations.merging import IS_DELETE
from lakehouse_assets.delta.state.removals import retractions
from lakehouse_assets.errors import DataError
from lakehouse_assets.ingest.names.file_order import orders_by_name
from lakehouse_assets.ivm.algebra.multisets import consolidate, having_keys, lacking_keys
from lakehouse_assets.ivm.streaming.arrival import BATCH, ROW
from lakehouse_assets.model.quoting import quoted
from lakehouse_assets.model.writes import VALID_FROM
from lakehouse_assets.refresh.steps.decisions import reset_advice
from lakehouse_assets.refresh.streaming.files.delivery_order import order_error
from lakehouse_assets.refresh.streaming.files.file_input import Sequencing
from lakehouse_assets.refresh.streaming.modes.upsert import LatestRows
from lakehouse_assets.refresh.streaming.snapshots.events import (
    SnapshotRows,
    are_steps,
    of_snapshots,
    or_its_load,
    snapshot_rows,
)
from lakehouse_assets.refresh.streaming.snapshots.grouping import (
    FullSnapshot,
    are_numbered_parts,
    may_be_parts,
)
from lakehouse_assets.refresh.streaming.snapshots.history import SnapshotHistory
from lakehouse_assets.refresh.streaming.snapshots.series import Snapshots
from lakehouse_assets.refresh.streaming.snapshots.source import Share, SnapshotSource
from lakehouse_assets.state.inputs import TakenSnapshots

_AGE = "__lh_age"


class SnapshotIntake:
    """Decides from all keys at once, and then gives the write mode for each slice of them."""

    def __init__(self, snapshots: Snapshots, sequencing: Sequencing, source: SnapshotSource):
        self._snapshots, self._sequencing, self._source = snapshots, sequencing, source
        self._files = files = snapshots.files
        self._table, self._write = files.dataset.name, files.write
        self._keys = [*files.write.keys]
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

    def modes(self) -> Iterator[LatestRows | SnapshotHistory]:
        """Raises if the snapshots cannot be taken."""
        if self._counted and not (self._only_adds and self._start == len(self._counted)):
            self._check()
        if self._write.keeps_history:
            return self._histories()
        window = self._counted[self._start :] if self._only_adds else self._for_rebuild()
        # A file that only grew says nothing that the next one does not.
        window = [a for a, b in pairwise(window) if a.parts != b.parts[:-1]] + [*window[-1:]]
        window = self._source.with_keys(window)
        return (self._latest_rows(share, window) for share in self._source.shares())

    def _latest_rows(self, share: Share, window: Sequence[FullSnapshot]) -> LatestRows:
        """For an upsert: each key's events since the last snapshot that lacked it."""
        if not window:
            return LatestRows(share.events(()))
        listed = of_snapshots(share.listed, window).unique()
        stamps = pl.Series(BATCH, [it.stamp for it in window], listed[BATCH].dtype)
        stamps = stamps.unique().sort(descending=True)
        lasting = listed
        if len(stamps) > 1:
            aged = listed.join(stamps.to_frame().with_row_index(_AGE), on=BATCH).sort(_AGE)
            is_lasting = pl.col(_AGE) == pl.int_range(pl.len()).over(self._keys)
            lasting = aged.filter(is_lasting).drop(_AGE)
        events = share.events(window)
        rows = having_keys(events.rows, lasting)
        unbroken = lasting.filter(pl.col(BATCH) == stamps[-1]).select(self._keys)
        if self._sequencing.arrival and not self._sequencing.own:
            # The newest snapshot wins, whichever bronze loaded last.
            rows = rows.filter(pl.col(BATCH) == pl.col(BATCH).max().over(self._keys))
            unbroken = lacking_keys(unbroken, rows.select(self._keys))
        unbroken = unbroken if self._only_adds else unbroken.clear()
        return LatestRows(events.with_rows(rows), unbroken, self._provenance())

    def _provenance(self) -> Sequence[str]:
        """None if the function may compute them, or if bronze has deleted half rows or
        retracted a file, which no row of the table may go on naming."""
        files, sequencing = self._files, self._sequencing
        if not sequencing.is_traced or files.log.taken_half(files.cursor, files.taken):
            return ()
        if files.cursor and files.cursor.retractions < retractions(files.source):
            return ()
        return sequencing.provenance

    def _for_rebuild(self) -> Sequence[FullSnapshot]:
        """The newest, and the others too if a key may keep the row that one of them gave it."""
        newest = self._counted[-1:]
        if self._sequencing.own:
            return self._counted
        self._source.load(newest)
        for share in self._source.shares(only_keys=True):
            listed, admitted = (of_snapshots(it, newest) for it in (share.listed, share.admitted))
            if lacking_keys(listed, admitted.select(self._keys)).height:
                return self._counted
        return newest

    def _histories(self) -> Iterator[SnapshotHistory]:
        """For a history: the new snapshots, or all from the first that was late or has changed."""
        counted, start, source = self._counted, self._start, self._source
        if not self._only_adds and not self._is_stepwise:
            start = 0
        has_work = start < len(counted) or not self._only_adds
        before = source.with_keys(counted[start - 1 : start]) if start and has_work else []
        if not self._only_adds:
            start = start if before else 0
            self._check_held(counted[start:])
        window = source.with_keys(counted[start:])
        chain = [*before, *window]
        loads = self._loads(chain)
        sequences = self._sequences(chain, loads)
        self._is_stepwise = (start == 0 or self._is_stepwise) and are_steps(sequences)
        moments = [it.top_k(1) for it in sequences]
        until = None if self._only_adds else moments[0] if before else pl.Series()
        for share in source.shares():
            taken = [
                replace(self._rows_of(share, chain[at], loads[at]), highest=moments[at])
                for at in range(len(before), len(chain))
            ]
            yield SnapshotHistory(share.events(()), self._sequencing, taken, until)

    def _loads(self, chain: Sequence[FullSnapshot]) -> Sequence[pl.Series | None]:
        """Each snapshot's first and last load time, where that dates its rows."""
        arrival = self._sequencing.arrival
        if arrival is None or self._sequencing.is_numbered or not chain:
            return [None] * len(chain)
        ends = pl.col(arrival).min().append(pl.col(arrival).max())
        found = [
            [share.events([it]).rows.select(ends).to_series() for it in chain]
            for share in self._source.shares(only_keys=True)
        ]
        return [pl.concat(each) for each in zip(*found, strict=True)]

    def _sequences(
        self, chain: Sequence[FullSnapshot], loads: Sequence[pl.Series | None]
    ) -> list[pl.Series]:
        """Some of each snapshot's sequence values: its highest, and another if there is one."""
        found = []
        for share in self._source.shares(only_keys=True) if chain else ():
            rows = [self._rows_of(share, *each) for each in zip(chain, loads, strict=True)]
            for older, newer in pairwise(zip(chain, rows, strict=True)):
                self._check_forward(*older, *newer)
            found.append([it.rows[VALID_FROM].unique().top_k(2) for it in rows])
        sequences = (pl.concat(each) for each in zip(*found, strict=True))
        return [
            or_its_load(self._write, self._sequencing, *it)
            for it in zip(chain, sequences, strict=True)
        ]

    def _rows_of(
        self, share: Share, snapshot: FullSnapshot, loads: pl.Series | None
    ) -> SnapshotRows:
        rows, listed = share.events([snapshot]).rows, of_snapshots(share.listed, [snapshot])
        return snapshot_rows(self._write, self._sequencing, snapshot, rows, listed, loads)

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
        if not self._source.with_keys([newest]):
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
            if len(self._source.with_keys([one, other])) < 2:
                return
            way_out += " If each is a whole snapshot, say which is newer with order= in lh.Files."
        self._source.load([one, other])
        shares = self._source.shares(only_keys=True)
        if all(having_keys(it.keys_of(one), it.keys_of(other)).is_empty() for it in shares):
            raise DataError(
                f"{self._table}: {one.head.name} and {other.head.name} share no key, and look like "
                "parts of one snapshot. Taken each for the full set, one would delete the other's "
                f"rows. {way_out}"
            )

    def _differ(self, one: FullSnapshot, other: FullSnapshot) -> bool:
        if one not in self._source.with_keys([one, other]):
            return bool(self._files.lost(one.parts))
        for share in self._source.shares():
            columns = [*self._sequencing.values(self._write, share.admitted), IS_DELETE]
            sides = (of_snapshots(share.admitted, [it]).sort(ROW)[columns] for it in (one, other))
            if not consolidate(*(it.unique(self._keys, keep="last") for it in sides)).is_empty:
                return True
        return False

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
