"""Bringing back an earlier version as a new commit."""

from lakehouse_assets.delta.metadata import MAX_COLUMN_ID, Metadata
from lakehouse_assets.delta.snapshot import Snapshot
from lakehouse_assets.delta.state import STATE_APP, StateDraft, standing
from lakehouse_assets.delta.transaction import Transaction
from lakehouse_assets.errors import UnsupportedTableError
from lakehouse_assets.model.properties import CHANGE_FEED, COMMIT_TIMESTAMPS

# Taking these back would cut off the table's consumers, or break the protocol.
_KEPT = (CHANGE_FEED, COMMIT_TIMESTAMPS, "delta.inCommitTimestampEnablement", MAX_COLUMN_ID)


def restored_metadata(current: Snapshot, target: Snapshot) -> Metadata:
    if current.metadata.mapping != target.metadata.mapping:
        raise UnsupportedTableError(
            f"{current.name}: column mapping changed after version {target.version}, so it cannot "
            "be restored. Overwrite the table with a scan of that version instead."
        )
    kept = {k: v for k, v in current.metadata.properties.items() if k.startswith(_KEPT)}
    restored = target.metadata.with_properties(kept)
    same = all(
        getattr(restored, part) == getattr(current.metadata, part)
        for part in ("struct", "partition_by", "properties")
    )
    return current.metadata if same else restored


def restore(transaction: Transaction, current: Snapshot, target: Snapshot, *, replay: bool) -> None:
    now, then = ({file.identity for file in each.files} for each in (current, target))
    transaction.concerns = list
    transaction.swap_files(
        (file for file in current.files if file.identity not in then),
        (file for file in target.files if file.identity not in now),
    )
    if STATE_APP not in current.transactions or target.version == current.version:
        return
    latest = standing(current)
    undone = latest.undone.id if latest.undone else None
    if replay:
        undone = undone or current.transactions[STATE_APP]
    content = standing(target).content if replay else latest.content
    transaction.state = StateDraft(content, f"version {current.version + 1} (RESTORE)", undone)
