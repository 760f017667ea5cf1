"""Whether a streaming table's first input still holds all that the table took in.

Each refresh reads that from the commits which it consumes, and stores it with its cursor, so
that it outlasts the input's log.
"""

from collections.abc import Sequence

import polars as pl

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.operations.retyping import is_retyping
from lakehouse_assets.delta.protocol.actions import Commit
from lakehouse_assets.delta.scan.scanning import skipping_scan
from lakehouse_assets.delta.state.files import MissingStateError, standing
from lakehouse_assets.delta.state.removals import TRIM, is_retraction, trimmed
from lakehouse_assets.errors import HistoryError
from lakehouse_assets.refresh.bronze.files.delivery_log import DeliveryLog, is_mend
from lakehouse_assets.refresh.bronze.retracted import RetractedLoads
from lakehouse_assets.refresh.steps.cursors import Input
from lakehouse_assets.refresh.steps.erasing import ERASE
from lakehouse_assets.refresh.streaming.inputs.new_rows import is_unseen
from lakehouse_assets.state.bronze import BronzeState
from lakehouse_assets.state.inputs import Deliveries, Retained
from lakehouse_assets.state.kinds import QuarantineState, ViewState
from lakehouse_assets.state.streaming import StreamingState

# How a reset's reason tells the tables below that it may have removed rows for good.
FORCED = "It was reset by force"
WITH_NEW_ROWS = "It also takes in what is new."

_WHOLE_ROWS = ("DELETE", "RESTORE", TRIM)


def retained(source: Input, deliveries: Deliveries | None, *, is_erasing: bool = False) -> Retained:
    """What the input has lost since the first load. `deliveries` are those taken from bronze."""
    if source.stored is None:
        return Retained()
    if not source.is_same_table:
        return Retained(level="changed", cause=f"{source.stored.name} was recreated or replaced")
    before = source.stored.retained or _by_the_log(source.snapshot, source.stored.version)
    if before.level == "less" or source.has_same_files or (is_erasing and not deliveries):
        return before
    return before.then(_since(source, deliveries))


def stored_kind(snapshot: Snapshot) -> str | None:
    """What wrote the table: bronze, a view, a write mode with keys or without (a log), or none."""
    try:
        content = standing(snapshot).content
    except MissingStateError:
        return None
    if isinstance(content, StreamingState):
        return "keyed" if content.write.kind.has_keys else "log"
    kinds = {BronzeState: "bronze", ViewState: "view", QuarantineState: "quarantine"}
    return kinds.get(type(content))


def _since(source: Input, deliveries: Deliveries | None) -> Retained:
    snapshot, name = source.snapshot, source.snapshot.name
    try:
        commits = source.changes.data_commits
    except HistoryError:
        commits, found = [], _expired(name)
    else:
        removals = _removals(snapshot, commits)
        if not removals:
            return Retained()
        is_counted = deliveries and all(it.operation in _WHOLE_ROWS for it in removals)
        found = Retained() if is_counted else _changed(name, removals[0])
    if deliveries and (gone := _rows_gone(source, deliveries, commits)) > 0:
        how = ", as keep= trims it" * (
            trimmed(snapshot) > (source.stored.trimmed if source.stored else 0)
        )
        cause = f"{gone:,} row(s) that it took in have left {name}{how}"
        return Retained(level="less", cause=cause)
    return found


def _by_the_log(snapshot: Snapshot, consumed: int) -> Retained:
    """Read it from the input's log, for a cursor that was stored without `retained`."""
    oldest = snapshot.log.listing().oldest_commit
    commits = [*snapshot.log.commits(range(oldest, consumed + 1))]
    # A reset of that time was not checked either.
    if removal := next(filter(_removes, commits), None):
        return _changed(snapshot.name, removal)
    return _expired(snapshot.name) if oldest else Retained()


def _removals(snapshot: Snapshot, commits: Sequence[Commit]) -> list[Commit]:
    removals = [*filter(_removes, commits)]
    if any(map(_is_plain_rebuild, removals)) and stored_kind(snapshot) not in ("view", None):
        return [it for it in removals if not _is_plain_rebuild(it)]  # A reset that lost nothing.
    return removals


def _removes(commit: Commit) -> bool:
    removes = any(file.changes_data for file in commit.files("remove"))
    is_harmless = is_mend(commit) or is_retyping(commit) or is_retraction(commit)
    return removes and commit.changes_data and commit.operation != ERASE and not is_harmless


def _is_plain_rebuild(commit: Commit) -> bool:
    stated = commit.parameters
    is_rebuild = commit.operation == "REFRESH" and stated.get("mode") == "rebuild"
    return is_rebuild and not any(it in str(stated.get("reason")) for it in (FORCED, WITH_NEW_ROWS))


def _rows_gone(source: Input, deliveries: Deliveries, commits: Sequence[Commit]) -> int:
    """How many consumed rows have left bronze, other than by an erasure, a mend or a retraction."""
    assert source.stored is not None
    rows = skipping_scan(source.snapshot).filter(is_unseen(deliveries))
    new = rows.select(pl.len()).collect().item()
    erasures = [it.info["operationMetrics"] for it in commits if it.operation == ERASE]
    erased = sum(int(it["numRowsRemoved"]) - int(it["numRowsAdded"]) for it in erasures)
    mended = DeliveryLog.of(source.snapshot).taken_half(source.stored, deliveries)
    erased += sum(it.lost or 0 for it in mended)
    for load in RetractedLoads.of(source.snapshot).all:
        is_since = load.retraction > source.stored.retractions
        erased += load.rows * (is_since and load.delivery <= deliveries.last)
    return int((source.stored.rows or 0) - erased - (source.rows - new))


def _changed(name: str, commit: Commit) -> Retained:
    return Retained(level="changed", cause=f"{name} had rows removed or overwritten in {commit}")


def _expired(name: str) -> Retained:
    cause = f"the log of {name} no longer shows whether it lost rows"
    return Retained(level="unknown", cause=cause)
