"""Successive snapshots as the events of a history: what changed, left and came back, and when."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from itertools import pairwise

import polars as pl

from lakehouse_assets.delta.operations.merging import IS_DELETE
from lakehouse_assets.delta.protocol.schema_enforcement import fit
from lakehouse_assets.errors import DataError
from lakehouse_assets.ivm.algebra.multisets import differs, lacking_keys
from lakehouse_assets.ivm.streaming.arrival import BATCH, ROW
from lakehouse_assets.model.quoting import quoted
from lakehouse_assets.model.writes import VALID_FROM, ByKey
from lakehouse_assets.refresh.streaming.files.file_input import Sequencing
from lakehouse_assets.refresh.streaming.snapshots.grouping import FullSnapshot

_STAMP, _PART, _BEFORE = "__lh_stamp", "__lh_part", "__lh_before"


def of_snapshots(rows: pl.DataFrame, snapshots: Sequence[FullSnapshot]) -> pl.DataFrame:
    """The rows of these snapshots, with the stamp in `BATCH`. `ROW` counts on through the parts."""
    members = [(part, it.stamp, place) for it in snapshots for place, part in enumerate(it.parts)]
    if len(members) == len(snapshots):
        stamps = {part: stamp for part, stamp, _ in members}
        if not {*rows[BATCH].unique()} <= {*stamps}:
            rows = rows.filter(pl.col(BATCH).is_in(list(stamps)))
        return rows.with_columns(pl.col(BATCH).replace(stamps)) if stamps else rows
    schema = dict.fromkeys((BATCH, _STAMP, _PART), rows.schema[BATCH])
    rows = rows.join(pl.DataFrame(members, schema, orient="row"), BATCH, maintain_order="left")
    if ROW in rows.columns:
        rows = rows.with_columns(
            pl.struct(_PART, ROW).rank("dense").cast(rows[ROW].dtype).alias(ROW)
        )
    return rows.with_columns(pl.col(_STAMP).alias(BATCH)).drop(_STAMP, _PART)


@dataclass(frozen=True)
class SnapshotRows:
    """One snapshot's rows and keys, as a history takes them."""

    rows: pl.DataFrame
    """One for each key that the rules let through, with its sequence in `valid_from`."""
    listed: pl.DataFrame
    """All of its keys."""
    highest: pl.Series | None = None
    """Its `moment`, if these are only a slice of its keys."""

    @property
    def moment(self) -> pl.Series:
        """Its highest sequence value. Empty if it has none."""
        return self.rows[VALID_FROM].top_k(1) if self.highest is None else self.highest

    def fitted(self, table: str, schema: pl.Schema) -> "SnapshotRows":
        """With the columns and types of stored events."""
        rows = self.rows.select(name for name in schema if name in self.rows.columns)
        keys = {name: schema[name] for name in self.listed.columns}
        moment = fit(table, self.moment.to_frame(), {VALID_FROM: schema[VALID_FROM]}).to_series()
        return SnapshotRows(fit(table, rows, schema), fit(table, self.listed, keys), moment)

    def going_back(self, before: "SnapshotRows") -> pl.DataFrame:
        """The keys whose sequence is lower than it was."""
        keys = self.listed.columns
        earlier = before.rows.select(*keys, pl.col(VALID_FROM).alias(_BEFORE))
        both = self.rows.select(*keys, VALID_FROM).join(earlier, keys)
        return both.filter(is_below(both[VALID_FROM], both[_BEFORE])).select(keys)


def snapshot_rows(
    write: ByKey,
    sequencing: Sequencing,
    snapshot: FullSnapshot,
    rows: pl.DataFrame,
    listed: pl.DataFrame,
    loads: pl.Series | None = None,
) -> SnapshotRows:
    """Keep each key's last row. All get one load time or number, whenever their parts came.

    If the rows are a slice of its keys, `loads` has the first and last load time of them all.
    """
    if (arrival := sequencing.arrival) is not None:
        column = pl.col(arrival) if loads is None else pl.lit(loads)
        # A file that grew is a new snapshot from its last delivery, and a folder from its first.
        loaded = column.max() if snapshot.head.delivery == max(snapshot.parts) else column.min()
        value = pl.lit(snapshot.stamp, rows[arrival].dtype) if sequencing.is_numbered else loaded
        rows = rows.with_columns(value.alias(arrival))
    rows = rows.with_columns(write.moment)
    if rows.select(write.keys).n_unique() < rows.height:
        rows = rows.sort(*write.sequence_by, ROW, maintain_order=True).unique(
            write.keys, keep="last"
        )
    return SnapshotRows(rows.drop(write.exclude), listed.select(write.keys))


def or_its_load(
    write: ByKey, sequencing: Sequencing, snapshot: FullSnapshot, sequence: pl.Series
) -> pl.Series:
    """A snapshot's sequence values. Where the load dates rows, it dates a poll with none too."""
    if len(sequence) or tuple(write.sequence_by) != (sequencing.arrival,):
        return sequence
    value = snapshot.stamp if sequencing.is_numbered else (snapshot.head.modified or 0) // 1000
    return pl.Series(sequence.name, [value]).cast(sequence.dtype)


def are_steps(sequences: Sequence[pl.Series]) -> bool:
    """Whether each snapshot has a single sequence value, above the one before, as a date is."""
    if any(it.n_unique() != 1 or it.dtype.is_nested() for it in sequences):
        return False
    return all((a.head(1) < b.head(1)).all() for a, b in pairwise(sequences))


def is_below(values: pl.Series, others: pl.Series) -> pl.Series:
    """`values < others`, for structs too, which Polars sorts but does not compare."""
    if not values.dtype.is_nested():
        return (values < others).fill_null(False)
    ranks = pl.concat([values, others]).rank("dense")
    return (ranks[: len(values)] < ranks[len(values) :]).fill_null(False)


@dataclass(frozen=True)
class Comparison:
    """Compares each snapshot with the last event of every key."""

    table: str
    write: ByKey
    sequencing: Sequencing
    columns: Sequence[str]
    """Those that the table takes from its events."""

    def extended(self, events: pl.DataFrame, snapshots: Sequence[SnapshotRows]) -> pl.DataFrame:
        """`events`, and what these later snapshots add. Their rows have the events' columns."""
        keys, found = list(self.write.keys), [events]
        last = events.sort(VALID_FROM).unique(keys, keep="last")
        for snapshot in snapshots:
            new = pl.concat(
                [self._changed(snapshot, last), self._left(snapshot, last)], how="diagonal"
            )
            last = pl.concat([lacking_keys(last, new.select(keys)), new])
            found.append(new)
        return pl.concat(found).unique([*keys, VALID_FROM], keep="last")

    def _changed(self, snapshot: SnapshotRows, last: pl.DataFrame) -> pl.DataFrame:
        write, rows = self.write, snapshot.rows
        old = rows.select(write.keys).join(last, write.keys, "left", maintain_order="left")
        values = [
            it for it in self.columns if it not in {*self.sequencing.about_file} - {*write.keys}
        ]
        watched = values if write.track is None else dict.fromkeys([*write.keys, *write.track])
        tracked = [it for it in watched if it not in write.sequence_by]
        was_live, is_live = ~old[IS_DELETE].fill_null(True), ~rows[IS_DELETE]
        moves = was_live != is_live
        is_news = moves | (is_live & differs(rows.select(values), old.select(values)))
        opens = moves | differs(rows.select(tracked), old.select(tracked))
        rows, at, opens = (
            rows.filter(is_news),
            old[VALID_FROM].filter(is_news),
            opens.filter(is_news),
        )
        is_behind = is_below(rows[VALID_FROM], at)
        if not self.sequencing.own:  # Two snapshots may have been loaded at one time.
            is_behind |= (rows[VALID_FROM] == at).fill_null(False)
        held = rows.with_columns(at)
        late = self._after(held.filter(is_behind & opens), snapshot)
        return pl.concat([rows.filter(~is_behind), held.filter(is_behind & ~opens), late])

    def _left(self, snapshot: SnapshotRows, last: pl.DataFrame) -> pl.DataFrame:
        missing = lacking_keys(last.remove(IS_DELETE), snapshot.listed)
        deletes = missing.select(*self.write.keys, VALID_FROM, pl.lit(True).alias(IS_DELETE))
        return self._after(deletes, snapshot)

    def _after(self, events: pl.DataFrame, snapshot: SnapshotRows) -> pl.DataFrame:
        """Date them at the snapshot's moment, or a step after `valid_from` if it is no higher."""
        at, moment = events[VALID_FROM], snapshot.moment
        if events.is_empty():
            return events
        moments = moment.new_from_index(0, len(at)) if len(moment) else at
        if (is_early := is_below(at, moments)).all():
            return events.with_columns(moments)
        if at.dtype.is_integer():
            stepped = at + 1
        elif at.dtype in (pl.Date, pl.Datetime):
            stepped = at + (timedelta(days=1) if at.dtype == pl.Date else timedelta(microseconds=1))
        else:
            key = events.filter(~is_early).select(self.write.keys).row(0, named=True)
            raise DataError(
                f"{self.table}: the key {quoted(key)} left, came back or changed in a snapshot "
                f"that has no sequence_by value above its own, and {at.dtype} has no next value "
                "to date that with. Make sequence_by one whole number, date or time, as by a type "
                'in the source\'s schema, or use "_delivery".'
            )
        return events.with_columns(moments.zip_with(is_early, stepped))
