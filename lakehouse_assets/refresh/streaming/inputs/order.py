"""The order in which a table's rows arrived.

Commits have an order, and so have the rows of a file. Where an appended table's files do not say
it all, as when a commit has several partitions, its refresh stores the order in its state.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import groupby

import polars as pl

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.operations.state_parts import put_part
from lakehouse_assets.delta.protocol.actions import Commit, Json
from lakehouse_assets.delta.protocol.schema import COMMIT_VERSION
from lakehouse_assets.delta.protocol.schema_enforcement import fit
from lakehouse_assets.delta.scan.changes import IS_ADDED, Changes
from lakehouse_assets.delta.scan.footprints import files_of, rough_bound
from lakehouse_assets.delta.state.files import standing
from lakehouse_assets.delta.transaction.transaction import Transaction
from lakehouse_assets.ivm.streaming.arrival import ARRIVAL, BATCH, LANE, ROW
from lakehouse_assets.memory import budget
from lakehouse_assets.memory.sorting import sorted_by
from lakehouse_assets.refresh.steps.erasing import without_redactions
from lakehouse_assets.state.records import Part
from lakehouse_assets.state.streaming import StreamingState
from lakehouse_assets.state.tables import DerivedState

ORDER = "order"
"""The commit parameter that has the path of that part."""
NO_LANE = pl.lit(None, pl.UInt64)
ONE_LANE = pl.lit(0, pl.UInt64)

_FEW_ROWS = 20_000
_BATCH_OF_COMMIT = (pl.col(COMMIT_VERSION) * 2 + IS_ADDED) * 2**32


def has_deliveries(schema: pl.Schema) -> bool:
    return {"_delivery", "_row"} <= set(schema)


def is_merged(snapshot: Snapshot) -> bool:
    """Whether it has rows of several feeds, whose deliveries' numbers do not compare."""
    state = StreamingState.of(standing(snapshot).content)
    return bool(state and state.feeds)


def is_appended(snapshot: Snapshot) -> bool:
    state = StreamingState.of(standing(snapshot).content)
    return state is not None and not state.write.kind.has_keys


def is_derived(snapshot: Snapshot) -> bool:
    """Whether it is a view, an upsert or a history, whose commits show no order of arrival."""
    return isinstance(standing(snapshot).content, DerivedState) and not is_appended(snapshot)


@dataclass(frozen=True, eq=False)
class _Chosen(Changes):
    """The changes of the given commits."""

    chosen: Sequence[Commit] = ()

    @cached_property
    def commits(self) -> list[Commit]:
        return list(self.chosen)


def history(snapshot: Snapshot) -> Changes:
    """The changes that made the table: of an appended one, those since it last started over."""
    if is_appended(snapshot):
        commits = Changes(snapshot, snapshot.log.listing().oldest_commit).commits
        for at, commit in reversed(list(enumerate(commits))):
            if _parameters(commit).get("mode") == "rebuild" and commit.changes_data:
                added = [it for it in commit.actions if "add" in it or "commitInfo" in it]
                chosen = [Commit(commit.version, added), *commits[at + 1 :]]
                return _Chosen(snapshot, commit.version + 1, chosen=chosen)
    return Changes(snapshot, 0)


def are_few(changes: Changes) -> bool:
    """Whether the log shows the changes to be small enough to take at once."""
    return changes.size() <= _FEW_ROWS and rough_bound(files_of(changes)) <= budget.SLICE_BYTES // 2


def marked_feed(changes: Changes, *, is_erasing: bool) -> pl.LazyFrame:
    """The change rows with `ARRIVAL`. What a commit removes arrives before what it adds."""
    snapshot, commits = changes.snapshot, changes.data_commits
    if is_appended(snapshot) and not all(map(_is_as_stored, commits)):
        runs = groupby(commits, partial(_order_kept, snapshot))
        return pl.concat(_of_run(snapshot, [*run], *how, is_erasing) for how, run in runs)
    return _as_stored(changes, is_known=not is_derived(snapshot), is_erasing=is_erasing)


def _order_kept(snapshot: Snapshot, commit: Commit) -> tuple[bool, bool, bool]:
    """Whether a part has the commit's order, whether its files do, and whether it only adds."""
    path = _parameters(commit).get(ORDER)
    only_adds = not any(file.changes_data for file in commit.files("remove"))
    has_part = path is not None and only_adds and _exists(snapshot, path)
    return has_part, _is_as_stored(commit), only_adds


def _of_run(
    snapshot: Snapshot,
    commits: Sequence[Commit],
    has_parts: bool,
    is_known: bool,
    _only_adds: bool,
    is_erasing: bool,
) -> pl.LazyFrame:
    changes = _Chosen(snapshot, commits[0].version, chosen=commits)
    if not has_parts:
        return _as_stored(changes, COMMIT_VERSION, is_known=is_known, is_erasing=is_erasing)
    log = snapshot.log
    parts = log.store.scan_parquet([log.path_of(_parameters(it)[ORDER]) for it in commits])
    # The sum runs on from one commit to the next, which keeps the order within each.
    stored = parts.select(BATCH, pl.col(ROW).cum_sum(), LANE)
    rows = pl.concat([changes.scan(), stored], how="horizontal")
    return rows.with_columns((_BATCH_OF_COMMIT + pl.col(BATCH)).alias(BATCH))


def _as_stored(changes: Changes, *within: str, is_known: bool, is_erasing: bool) -> pl.LazyFrame:
    """`is_known` says that each partition of a commit holds its rows as they arrived.

    Deliveries order the rows `within` these columns' values.
    """
    metadata, feed = changes.snapshot.metadata, without_redactions(changes, is_erasing=is_erasing)
    columns, partitions = feed.collect_schema(), metadata.partition_by
    lane = NO_LANE if not is_known else pl.struct(partitions).hash() if partitions else ONE_LANE
    if has_deliveries(metadata.schema) and not is_merged(changes.snapshot):
        if partitions or not (is_known and changes.only_adds and is_appended(changes.snapshot)):
            by = [*within, "_delivery", "_row"]
            feed = feed.sort(by, maintain_order=True) if are_few(changes) else sorted_by(feed, by)
        lane = ONE_LANE
    arrival = _BATCH_OF_COMMIT.alias(BATCH), pl.col(ROW).cast(pl.Int64), lane.alias(LANE)
    return feed.with_row_index(ROW).with_columns(arrival).select(*columns, *ARRIVAL)


def _is_as_stored(commit: Commit) -> bool:
    """Whether its files hold the rows in arrival order. A reset's change files do not."""
    stated = _parameters(commit)
    return ORDER not in stated and not (stated and commit.of_kind("cdc"))


def _parameters(commit: Commit) -> Json:
    return commit.parameters if commit.operation == "REFRESH" else {}


def _exists(snapshot: Snapshot, path: str) -> bool:
    try:
        snapshot.log.store.modified_ms(snapshot.log.path_of(path))
    except FileNotFoundError:
        return False
    return True


class OrderRecord:
    """Records the arrival order of an appended table's new rows, where its files lose it."""

    def __init__(self, transaction: Transaction) -> None:
        self._transaction, metadata = transaction, transaction.metadata
        self._partitions = {name: metadata.schema[name] for name in metadata.partition_by}
        self._runs: list[pl.Series] = []

    def take(self, rows: pl.DataFrame) -> None:
        """The rows that are inserted, in order, with their `BATCH` and `LANE`."""
        taken = rows.select(BATCH, LANE)
        if self._partitions:
            values = fit(self._transaction.log.name, rows[[*self._partitions]], self._partitions)
            taken = taken.hstack(values)
        if taken.height:
            self._runs.append(taken.to_struct().rle())

    def stage(self) -> Part | None:
        """Write the part, if one is needed. It holds no value of any row."""
        if not self._runs:
            return None
        lengths, values = pl.concat(self._runs).struct.unnest()
        runs, names = values.struct.unnest(), [*self._partitions]
        is_lane = runs[LANE].n_unique() == 1 and not runs[LANE].has_nulls()
        is_split = bool(names) and runs[names].n_unique() > 1
        if lengths.sum() == 1 or (is_lane and not is_split):
            return None
        if not is_lane and has_deliveries(self._transaction.metadata.schema):
            return None
        batch, lane = pl.col(BATCH).rle_id(), pl.col(LANE).rank("dense")
        if is_lane:
            batch, lane = pl.lit(0), ONE_LANE
        runs = runs.with_columns(batch.alias(BATCH), lane.alias(LANE))
        copies = pl.int_range(runs.height, eager=True).repeat_by(lengths).explode()
        arrived = runs[copies].with_row_index(ROW)
        if is_split:
            arrived = pl.concat(self._as_written(arrived))
        place = pl.col(ROW).cast(pl.Int64)
        steps = place - place.shift(fill_value=0)  # They compress far better than the places.
        rows = arrived.select(pl.col(BATCH).cast(pl.Int64), steps, pl.col(LANE).cast(pl.UInt64))
        return put_part(self._transaction, rows)

    def _as_written(self, arrived: pl.DataFrame) -> Iterator[pl.DataFrame]:
        """Each partition's files keep its order, so its nth row there was its nth to arrive."""
        names = [*self._partitions]
        waiting = arrived.partition_by(names, as_dict=True, include_key=False)
        files = self._transaction.written_rows().select(pl.struct(names).rle()).collect()
        for count, values in files.to_series().struct.unnest().rows():
            rows = waiting[key := tuple(values.values())]
            waiting[key] = rows.slice(count)
            yield rows.head(count)
