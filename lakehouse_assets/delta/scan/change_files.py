"""Detecting incomplete change data files, and computing the true changes from the data files.

delta-rs' UPDATE writes them as a set difference. A row is left out if any row on the other side
equals it, and if that leaves none, there is no change file at all.
"""

from collections.abc import Iterator

import polars as pl

from lakehouse_assets.delta.footers import read_footers
from lakehouse_assets.delta.log.files import Log
from lakehouse_assets.delta.protocol.actions import Commit
from lakehouse_assets.delta.scan.reading import POSITION
from lakehouse_assets.ivm.algebra.multisets import Change, consolidate, take_matching
from lakehouse_assets.memory.slicing import ROW_HASH, with_row_hash
from lakehouse_assets.memory.spill import Spill

_IS_ADDED = "__lh_is_added"
# These record each row as they change it.
_EXACT_ENGINES = ("lakehouse-assets", "Apache-Spark/", "Databricks-Runtime/")
# The change rows that go with one row of each of delta-rs' metrics.
_CHANGE_ROWS = {
    "UPDATE": {"num_updated_rows": 2},
    "DELETE": {"num_deleted_rows": 1},
    "MERGE": {
        "num_target_rows_inserted": 1,
        "num_target_rows_updated": 2,
        "num_target_rows_deleted": 1,
    },
}


def recorded_rows(log: Log, commit: Commit) -> int:
    return sum(it.parquet.num_rows for it in read_footers(log, commit.files("cdc")).values())


def is_in_doubt(log: Log, commit: Commit) -> bool:
    """Whether the change files may be incomplete, going by the engine and the metrics."""
    if str(commit.info.get("engineInfo")).startswith(_EXACT_ENGINES):
        return False
    if not commit.of_kind("cdc") and commit.operation != "UPDATE":
        return False
    metrics, weights = commit.info.get("operationMetrics"), _CHANGE_ROWS.get(commit.operation, {})
    counts = [str(metrics.get(name)) for name in weights] if isinstance(metrics, dict) else []
    if not (counts and all(map(str.isdecimal, counts))):
        return True
    stated = sum(int(count) * each for count, each in zip(counts, weights.values(), strict=True))
    return not stated or stated != recorded_rows(log, commit)


def difference(added: pl.LazyFrame, removed: pl.LazyFrame) -> Change:
    """The multiset difference of two frames, in row order."""
    parts = [(part.added, part.removed) for part in uncancelled(added, removed)]
    sides = zip(*parts, strict=True)
    return Change(*(pl.concat(side).sort(POSITION).drop(POSITION) for side in sides))


def uncancelled(added: pl.LazyFrame, removed: pl.LazyFrame) -> Iterator[Change]:
    """As `difference`, with each row's position, in slices that fit in memory."""
    columns, spill = added.collect_schema().names(), Spill({ROW_HASH: pl.UInt64()})
    for side, is_added in ((added, True), (removed, False)):
        marked = side.with_row_index(POSITION).with_columns(pl.lit(is_added).alias(_IS_ADDED))
        spill.extend(with_row_hash(marked, columns))
    for both in spill.by_slice(without=[ROW_HASH]):
        new, old = (both.filter(it).drop(_IS_ADDED) for it in (both[_IS_ADDED], ~both[_IS_ADDED]))
        change = consolidate(new.drop(POSITION), old.drop(POSITION))
        yield Change(take_matching(new, change.added), take_matching(old, change.removed))
