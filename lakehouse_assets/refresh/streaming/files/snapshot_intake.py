"""A refresh of a table of snapshots: which of them it reads, and may it take them."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import polars as pl

from lakehouse_assets.delta.operations.merging import IS_DELETE
from lakehouse_assets.errors import DataError
from lakehouse_assets.ingest.names.file_order import orders_by_name
from lakehouse_assets.ivm.algebra.multisets import consolidate, having_keys, lacking_keys
from lakehouse_assets.ivm.expectations import Rules
from lakehouse_assets.ivm.streaming.arrival import BATCH, ROW
from lakehouse_assets.model.quoting import quoted
from lakehouse_assets.model.writes import Scd2
from lakehouse_assets.refresh.steps.decisions import reset_advice
from lakehouse_assets.refresh.streaming.events.events import Events
from lakehouse_assets.refresh.streaming.files.chronology import order_error
from lakehouse_assets.refresh.streaming.files.dumps import Dump, are_numbered_parts, may_be_parts
from lakehouse_assets.refresh.streaming.files.landed import Reread, Sequencing
from lakehouse_assets.refresh.streaming.files.snapshot_events import (
    Version,
    are_steps,
    of_dumps,
    version_of,
)
from lakehouse_assets.refresh.streaming.files.snapshot_history import SnapshotHistory
from lakehouse_assets.refresh.streaming.files.snapshots import Snapshots
from lakehouse_assets.refresh.streaming.modes.upsert import LatestRows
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
        self._landed = landed = snapshots.landed
        self._table, self._write, self._keys = (
            landed.dataset.name,
            landed.write,
            [*landed.write.keys],
        )
        self._rules = Rules(self._table, landed.dataset.expect)
        self._listed, self._admitted = flagged.select(*self._keys, BATCH).drop_nulls(), admitted
        self._read = set(flagged[BATCH].unique())
        self._by_arrival = isinstance(self._write, Scd2) and not sequencing.own
        self._series = snapshots.current(by_arrival=self._by_arrival)
        self._dumps, taken = self._series.dumps, snapshots.taken()
        # The dumps before `_start` are as the table took them.
        self._start, self._only_adds = 0, False
        if taken is not None:
            for old, new in zip(taken.dumps, self._dumps, strict=False):
                if (old.stamp, old.parts) != (new.stamp, new.parts):
                    break
                self._start += 1
            self._only_adds = self._start == len(taken.dumps)
        self._known = {it.parts for it in taken.dumps} if taken else set()
        self._is_stepwise = snapshots.is_stepwise
        self.warnings = [*snapshots.warnings(self._series)]

    @property
    def state(self) -> TakenSnapshots:
        return self._snapshots.state(
            self._series, by_arrival=self._by_arrival, is_stepwise=self._is_stepwise
        )

    def mode(self) -> LatestRows | SnapshotHistory:
        """Raises if the snapshots cannot be taken."""
        write = self._write
        if self._dumps and not (self._only_adds and self._start == len(self._dumps)):
            self._check()
        return self._history(write) if isinstance(write, Scd2) else self._latest_rows()

    def _latest_rows(self) -> LatestRows:
        window = self._dumps[self._start :] if self._only_adds else self._to_start_afresh()
        # A file that only grew says nothing that the next one does not.
        window = [a for a, b in pairwise(window) if a.parts != b.parts[:-1]] + [*window[-1:]]
        self._load(window)
        listed = of_dumps(self._listed, window).unique()
        stamps = listed[BATCH].unique().sort(descending=True)
        if stamps.is_empty():
            return LatestRows(Events(self._table, self._write, self._admitted.clear()))
        lasting = listed
        if len(stamps) > 1:
            aged = listed.join(stamps.to_frame().with_row_index(_AGE), on=BATCH).sort(_AGE)
            is_lasting = pl.col(_AGE) == pl.int_range(pl.len()).over(self._keys)
            lasting = aged.filter(is_lasting).drop(_AGE)
        events = Events(self._table, self._write, of_dumps(self._admitted, window))
        rows = having_keys(events.rows, lasting)
        unbroken = lasting.filter(pl.col(BATCH) == stamps[-1]).select(self._keys)
        if self._sequencing.arrival and not self._sequencing.own:
            # The newest dump wins, whichever bronze loaded last.
            rows = rows.filter(pl.col(BATCH) == pl.col(BATCH).max().over(self._keys))
            unbroken = lacking_keys(unbroken, rows.select(self._keys))
        return LatestRows(events.with_rows(rows), unbroken if self._only_adds else unbroken.clear())

    def _to_start_afresh(self) -> Sequence[Dump]:
        """The newest, and the others too if a key may keep the row that one of them gave it."""
        newest = self._dumps[-1:]
        self._load(newest)
        listed, admitted = (of_dumps(it, newest) for it in (self._listed, self._admitted))
        is_whole = lacking_keys(listed, admitted.select(self._keys)).is_empty()
        return newest if is_whole and not self._sequencing.own else self._dumps

    def _history(self, write: Scd2) -> SnapshotHistory:
        dumps, start = self._dumps, self._start
        if not self._only_adds and not self._is_stepwise:
            start = 0
        self._load(dumps[max(start - 1, 0) :] if start < len(dumps) or not self._only_adds else [])
        before = self._version(dumps[start - 1]) if start else None
        if not self._only_adds and before is None:
            start = 0
            self._load(dumps)
        if not self._only_adds:
            self._check_held(dumps[start:])
        window = [(it, found) for it in dumps[start:] if (found := self._version(it))]
        chain = [(dumps[start - 1], before), *window] if before else window
        for older, newer in pairwise(chain):
            self._check_forward(*older, *newer)
        self._is_stepwise = (start == 0 or self._is_stepwise) and are_steps([it for _, it in chain])
        until = None if self._only_adds else before.moment if before else pl.Series()
        events = Events(self._table, write, self._admitted.clear())
        return SnapshotHistory(events, write, self._sequencing, [it for _, it in window], until)

    def _version(self, dump: Dump) -> Version | None:
        assert isinstance(self._write, Scd2)
        listed = of_dumps(self._listed, [dump])
        if listed.is_empty():
            return None
        events = Events(self._table, self._write, of_dumps(self._admitted, [dump]))
        return version_of(self._write, self._sequencing, dump, events.rows, listed)

    def _load(self, dumps: Sequence[Dump]) -> None:
        parts = {part for it in dumps for part in it.parts} - self._read
        if wanted := set(filter(self._landed.gave_rows, parts)):
            flagged = self._reread(wanted)
            listed = flagged.select(*self._keys, BATCH).drop_nulls()
            self._listed = pl.concat([self._listed, listed], how="vertical_relaxed")
            self._admitted = pl.concat(
                [self._admitted, self._rules.kept(flagged)], how="diagonal_relaxed"
            )
        self._read |= parts

    def _keys_of(self, dump: Dump) -> pl.DataFrame:
        self._load([dump])
        return of_dumps(self._listed, [dump]).select(self._keys)

    def _check(self) -> None:
        newest, chronology = self._dumps[-1], self._series.chronology
        neighbours = [*pairwise(self._dumps)][None if isinstance(self._write, Scd2) else -1 :]
        for one, other in self._open(neighbours):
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
        if self._landed.lost(newest.parts):
            raise DataError(
                f"{self._table}: the newest snapshot, {newest.head.name}, must be read again, but "
                f"some of its rows have left {self._landed.source.name}. Deliver a newer one."
            )
        for one, other in self._open([*neighbours, *((it, newest) for it in self._dumps[:-2])]):
            if chronology.is_in_doubt(one.head, other.head) and self._differ(one, other):
                raise self._order_error(one, other)

    def _open(self, pairs: Sequence[tuple[Dump, Dump]]) -> Iterator[tuple[Dump, Dump]]:
        """Those that no earlier refresh has judged."""
        return (pair for pair in pairs if not all(it.parts in self._known for it in pair))

    def _check_apart(self, one: Dump, other: Dump) -> None:
        """Whole snapshots of one table share keys. The parts of one share none."""
        by_file, markers = self._write.snapshot != "folder", self._snapshots.markers
        way_out = (
            f'Give {self._write.label} snapshot="folder".'
            if by_file
            else "Put a _SUCCESS file in the dated or numbered folder that holds them both."
        )
        if not (by_file and are_numbered_parts(one.head.name, other.head.name)):
            if self._series.chronology.order or not may_be_parts(one.head, other.head, markers):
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

    def _differ(self, one: Dump, other: Dump) -> bool:
        self._load([one, other])
        columns = [*self._sequencing.values(self._write, self._admitted), IS_DELETE]
        sides = [of_dumps(self._admitted, [it]).sort(ROW).select(columns) for it in (one, other)]
        if self._keys_of(one).is_empty():
            return bool(self._landed.lost(one.parts))
        return not consolidate(*(it.unique(self._keys, keep="last") for it in sides)).is_empty

    def _check_forward(self, older: Dump, before: Version, newer: Dump, after: Version) -> None:
        """Where only their arrival orders two dumps, their rows must not say otherwise."""
        is_named = orders_by_name(older.head.name, newer.head.name) == {True}
        if self._series.chronology.order or self._by_arrival or is_named:
            return
        if any(self._open([(older, newer)])) and (back := after.going_back(before)).height:
            cause = f" The sequence of the key {quoted(back.row(0, named=True))} goes back."
            raise self._order_error(older, newer, cause)

    def _check_held(self, window: Sequence[Dump]) -> None:
        parts = [part for it in window for part in it.parts]
        if self._landed.lost(parts):
            raise DataError(
                f"{self._table}: a late or changed snapshot means working its history out again "
                f"from {window[0].head.name} on, but some of those rows have left "
                f"{self._landed.source.name}. Nothing was committed. " + reset_advice(self._table)
            )

    def _order_error(self, one: Dump, other: Dump, cause: str = "") -> DataError:
        bronze = self._landed.source.name
        return order_error(self._table, bronze, "which rows exist", one.head, other.head, cause)
