"""What each write mode means, stated plainly over all events at once, with no merge.

Events have the function's columns, `IS_DELETE`, `BATCH`, `ROW` and `IS_SURE`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from lakehouse_assets.delta.operations.merging import IS_DELETE
from lakehouse_assets.ingest.change_events.debezium import EVENT_COLUMNS
from lakehouse_assets.ivm.algebra.multisets import (
    Change,
    consolidate,
    differs,
    having_keys,
    lacking_keys,
)
from lakehouse_assets.ivm.algebra.rounding import exact_columns
from lakehouse_assets.ivm.streaming.arrival import BATCH, ROW
from lakehouse_assets.model.sources.kafka import MESSAGE_COLUMNS
from lakehouse_assets.model.writes import VALID_FROM, VALID_TO, ByKey
from lakehouse_assets.refresh.verify.comparison import difference

IS_SURE = "__lh_is_sure"
"""The table is known to have taken this very event."""

_HOW_IT_CAME = {"_file", "_delivery", "_row", "_ingested_at", *EVENT_COLUMNS, *MESSAGE_COLUMNS}
_AT, _OWN = "__lh_at", "__lh_own"


@dataclass(frozen=True)
class Doubt:
    """What a replay does not know. Each is the last position concerned, or None."""

    lacking: int | None = None
    """The table may have taken events that the replay lacks."""
    unordered: int | None = None
    """The order in which the events arrived is lost."""


class Appended:
    """Every event is a row."""

    identity: Sequence[str] = ()
    """The columns that identify a row."""
    decisive: Sequence[str] = ()
    """The columns that decide which rows there are."""

    def rows(self, events: pl.DataFrame) -> pl.DataFrame:
        return events

    def faults(
        self, change: Change, events: pl.DataFrame, stored: pl.DataFrame, doubt: Doubt
    ) -> Iterator[pl.DataFrame]:
        """Yield keys or rows that pick out the part of `change` which `doubt` cannot explain."""
        sure, exact = events.filter(IS_SURE).select(stored.columns), exact_columns(stored.schema)
        missing = difference(sure, stored).added
        if len(exact) < stored.width and stored.height > sure.height:
            # Among more rows than its own, a float that was rounded otherwise finds no partner.
            crowded = consolidate(stored[exact], sure[exact]).added if exact else None
            missing = missing.clear() if crowded is None else lacking_keys(missing, crowded)
        yield missing
        if doubt.lacking is None:
            yield change.removed


@dataclass(frozen=True)
class Provenance:
    """With snapshots, a row's `columns` may be those of any delivery that held the same row."""

    columns: Sequence[str]
    delivered: pl.DataFrame | None
    """Every event. None after a break or an erasure: the one that a row names may be gone."""

    def taken_from(
        self, stored: pl.DataFrame, rows: pl.DataFrame, keys: Sequence[str]
    ) -> pl.DataFrame:
        """Give `rows` those columns of the stored rows, wherever that is as right as their own."""
        if not (columns := [it for it in self.columns if it in stored.columns]):
            return rows
        claims, rows = stored.select(*keys, *columns).unique(keys), rows.select(stored.columns)
        claimed = rows.drop(columns).join(claims, keys).select(stored.columns)
        if self.delivered is not None:
            named = having_keys(self.delivered.remove(IS_DELETE), claims).select(stored.columns)
            claimed = lacking_keys(claimed, difference(claimed, named).added.select(keys))
        return pl.concat([lacking_keys(rows, claimed.select(keys)), claimed])


@dataclass(frozen=True)
class Latest:
    """A key's row is its last event, by sequence and then by arrival, unless that deletes it."""

    write: ByKey
    tombstones: pl.DataFrame | None
    """The table's own. They can excuse a difference, but never cause one."""
    complete: pl.DataFrame | None = None
    """The keys of the newest full snapshot, if no break has affected it."""
    provenance: Provenance | None = None

    @property
    def identity(self) -> Sequence[str]:
        return self.write.keys

    @property
    def decisive(self) -> Sequence[str]:
        return [*self.write.keys, *self.write.sequence_by]

    def rows(self, events: pl.DataFrame) -> pl.DataFrame:
        return _last(events, self.write.keys, self.write.sequence_by).remove(IS_DELETE)

    def faults(
        self, change: Change, events: pl.DataFrame, stored: pl.DataFrame, doubt: Doubt
    ) -> Iterator[pl.DataFrame]:
        keys, sequence = self.write.keys, self.write.sequence_by
        yield _repeated(stored, keys)
        if self.complete is not None:
            yield lacking_keys(stored.select(keys), self.complete)
        winners = _last(_settled(events, self.decisive, doubt), keys, sequence)
        if doubt.lacking is None:
            yield lacking_keys(change.both.select(keys), winners.remove(IS_SURE).select(keys))
            return
        winners = winners.filter(IS_SURE)
        if not sequence:
            yield winners.filter(pl.col(BATCH) > doubt.lacking).select(keys)
            return
        # What the table holds stands for an event that is lacking. It is wrong if even that loses.
        held = [
            it
            for it in (stored, self.tombstones)
            if it is not None and {*sequence} <= {*it.columns}
        ]
        rivals = [
            it.select(self.decisive).with_columns(pl.lit(doubt.lacking).alias(BATCH)) for it in held
        ]
        own = winners.select(*self.decisive, BATCH, pl.lit(True).alias(_OWN))
        contest = pl.concat([own, *rivals], how="diagonal_relaxed")
        ordered = contest.sort(*sequence, BATCH, maintain_order=True)
        yield ordered.unique(keys, keep="last").filter(_OWN).select(keys)


@dataclass(frozen=True)
class Spans:
    """A row lasts from an event that changes what is tracked until the next such event."""

    write: ByKey
    columns: Sequence[str]
    """Those that the table takes from its events."""

    @property
    def identity(self) -> Sequence[str]:
        return [*self.write.keys, VALID_FROM]

    @property
    def tracked(self) -> list[str]:
        write = self.write
        untracked = {*write.sequence_by, *_HOW_IT_CAME}
        default = (name for name in self.columns if name not in untracked)
        return list(
            dict.fromkeys([*write.keys, *(default if write.track is None else write.track)])
        )

    @property
    def decisive(self) -> Sequence[str]:
        return [*self.tracked, *self.write.sequence_by]

    def rows(self, events: pl.DataFrame) -> pl.DataFrame:
        versions = _last(events, self.identity, ()).sort(self.identity)
        watched = versions.select(*self.tracked, IS_DELETE)
        opens = differs(watched, watched.shift(), self.write.keys)
        numbered = versions.with_columns(opens.cum_sum().alias(_AT))
        spans = numbered.with_columns(pl.col(VALID_FROM).first().over(_AT))
        spans = spans.unique(_AT, keep="last", maintain_order=True)
        ends = pl.col(VALID_FROM).shift(-1).over(self.write.keys).alias(VALID_TO)
        return spans.with_columns(ends).remove(IS_DELETE)

    def faults(
        self, change: Change, events: pl.DataFrame, stored: pl.DataFrame, doubt: Doubt
    ) -> Iterator[pl.DataFrame]:
        keys = self.write.keys
        yield _repeated(stored, self.identity)
        yield _repeated(stored.filter(pl.col(VALID_TO).is_null()), keys)
        versions = _last(_settled(events, self.identity, doubt), self.identity, ())
        if doubt.lacking is None:
            yield lacking_keys(change.both.select(keys), versions.remove(IS_SURE).select(keys))
        else:
            versions = versions.filter(pl.col(BATCH) > doubt.lacking)
        yield self._contradicted(versions.filter(IS_SURE), stored).select(keys)

    def _contradicted(self, versions: pl.DataFrame, stored: pl.DataFrame) -> pl.DataFrame:
        """The events with which the history disagrees at their own moment."""
        keys, moment = self.write.keys, pl.col(VALID_FROM)
        stored, ends = stored.with_row_index(_OWN), pl.col(VALID_TO)
        # At one moment, a row ends before the next starts, and then the event is asked about.
        timeline = pl.concat(
            [
                stored.filter(ends.is_not_null()).select(
                    *keys, ends.alias(VALID_FROM), pl.lit(-1).alias(_OWN)
                ),
                stored.select(*keys, moment, _OWN),
                versions.with_row_index(_AT).select(*keys, moment, _AT),
            ],
            how="diagonal_relaxed",
        ).sort(self.identity, maintain_order=True)
        in_force = timeline.with_columns(pl.col(_OWN).forward_fill().over(keys).replace(-1, None))
        places = in_force.drop_nulls(_AT).sort(_AT)[_OWN]
        # Polars may round a float otherwise in a batch of another size.
        exact = [it for it in self.tracked if it in keys or it in exact_columns(stored.schema)]
        rows = stored.select(pl.col(exact).gather(places))
        is_other = places.is_null() | differs(versions.select(exact), rows, keys)
        return versions.filter(pl.when(IS_DELETE).then(places.is_not_null()).otherwise(is_other))


Mode = Appended | Latest | Spans


def since_last_missing(listed: pl.DataFrame, keys: Sequence[str], files: pl.Series) -> pl.DataFrame:
    """The pairs of a key and a snapshot such that every later snapshot has the key too."""
    later_files = len(files) - files.sort().search_sorted(listed[BATCH], "left")
    later_with_key = pl.col(BATCH).rank("dense", descending=True).over(keys)
    return listed.filter(later_with_key == later_files)


def _last(events: pl.DataFrame, group: Sequence[str], order: Sequence[str]) -> pl.DataFrame:
    return events.sort(*order, BATCH, ROW, maintain_order=True).unique(group, keep="last")


def _settled(events: pl.DataFrame, place: Sequence[str], doubt: Doubt) -> pl.DataFrame:
    """Clear `IS_SURE` for the events in a tie whose order is lost."""
    if doubt.unordered is None:
        return events
    is_unordered = pl.col(BATCH) <= doubt.unordered
    is_tied = is_unordered & (is_unordered.sum().over(list(dict.fromkeys(place))) > 1)
    return events.with_columns(pl.col(IS_SURE) & ~is_tied)


def _repeated(rows: pl.DataFrame, columns: Sequence[str]) -> pl.DataFrame:
    values = rows.select(columns)
    return values.filter(values.is_duplicated())
