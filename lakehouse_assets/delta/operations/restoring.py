"""RESTORE: committing an earlier version's files, schema and state as a new version."""

from lakehouse_assets.delta.footers import stored_rows
from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.protocol import statistics
from lakehouse_assets.delta.protocol.actions import DataFile
from lakehouse_assets.delta.protocol.metadata import MAX_COLUMN_ID, Metadata
from lakehouse_assets.delta.state.files import (
    STATE_APP,
    MissingStateError,
    StateDraft,
    lineage,
    newest_state,
    standing,
)
from lakehouse_assets.delta.transaction.transaction import Transaction
from lakehouse_assets.errors import HistoryError, UnsupportedTableError
from lakehouse_assets.model.properties import (
    CHANGE_FEED,
    COMMIT_TIMESTAMPS,
    DELETION_VECTORS,
    ICEBERG,
)
from lakehouse_assets.state.kinds import AnyState
from lakehouse_assets.state.streaming import StreamingState
from lakehouse_assets.state.tables import NoState

# Taking these back would cut off the table's readers, or break the protocol.
_KEPT = (
    CHANGE_FEED,
    COMMIT_TIMESTAMPS,
    "delta.inCommitTimestampEnablement",
    MAX_COLUMN_ID,
    ICEBERG,
    "lakehouse.project",
)


def restored_metadata(current: Snapshot, target: Snapshot) -> Metadata:
    if current.metadata.mapping != target.metadata.mapping:
        raise UnsupportedTableError(
            f"{current.name}: column mapping changed after version {target.version}, so it cannot "
            "be restored. Overwrite the table with a scan of that version instead."
        )
    kept = {k: v for k, v in current.metadata.properties.items() if k.startswith(_KEPT)}
    restored = target.metadata.with_properties(kept)
    if restored.is_on(ICEBERG) and restored.is_on(DELETION_VECTORS):
        restored = restored.with_properties({DELETION_VECTORS: "false"})
    same = all(
        getattr(restored, part) == getattr(current.metadata, part)
        for part in ("struct", "partition_by", "properties")
    )
    return current.metadata if same else restored


def restore(transaction: Transaction, current: Snapshot, target: Snapshot, *, replay: bool) -> None:
    now, then = ({file.identity for file in each.files} for each in (current, target))
    transaction.read_predicate = list
    transaction.cluster_by(target.cluster_by)
    transaction.swap_files(
        (file for file in current.files if file.identity not in then),
        (_counted(target, file) for file in target.files if file.identity not in now),
    )
    if STATE_APP not in current.transactions or target.version == current.version:
        return
    undone: int | None
    if replay:
        newest = newest_state(current)
        content, undone = _state_at(target), newest.undone or newest.id
    else:
        latest = standing(current)
        content, undone = latest.content, latest.undone_id
        # Operator state belongs with the table's rows. Only the cursor stays.
        if isinstance(content, StreamingState) and (
            earlier := StreamingState.of(_state_at(target))
        ):
            content = earlier.with_progress_of(content)
    transaction.state = StateDraft(content, f"version {current.version + 1} (RESTORE)", undone)


def resume(transaction: Transaction, current: Snapshot, restored_to: int | None) -> None:
    """Choose the state that matches the rows, where expired commits have left that in doubt."""
    found, log = standing(current), current.log
    if not found.doubt:
        return
    content, undone = found.content, found.undone_id
    if restored_to is not None:
        newest = newest_state(current)
        states = list(lineage(log, newest))
        state = next((each for each in states if each.version <= restored_to), None)
        if not 0 <= restored_to <= current.version or (state is None and states[-1].previous):
            raise HistoryError(
                f"{log.name}: there is no state for version {restored_to}. It has that of "
                f"versions {states[-1].version} to {current.version}."
            )
        if state is not newest:
            content, undone = state.content if state else NoState(), undone or newest.id
    transaction.read_predicate = list
    transaction.state = StateDraft(content, found.edited, undone)


def _counted(target: Snapshot, file: DataFile) -> DataFile:
    """The file with `numRecords`, which a deletion vector needs and a checkpoint may leave out."""
    if not file.vector or file.stored_rows is not None:
        return file
    stats = statistics.widened(file, stored_rows(target.log, file))
    return DataFile({**file.action, "stats": stats})


def _state_at(target: Snapshot) -> AnyState:
    try:
        found = standing(target)
        for path in found.content.paths:
            target.log.store.modified_ms(path)
    except (MissingStateError, FileNotFoundError):
        raise HistoryError(
            f"{target.name}: the state of version {target.version} was vacuumed, so there "
            "is no telling what it had consumed. Restore a later version."
        ) from None
    if found.doubt:
        raise HistoryError(
            f"{target.name}: the commits before version {target.version} have expired, so there "
            "is no telling what it had consumed. Restore a later version."
        )
    return found.content
