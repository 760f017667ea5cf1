"""Committing the same rows in new files, and keeping the Iceberg metadata up with each commit.

Each needs the other: Iceberg readers know no deletion vectors, so those are purged first.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass

from lakehouse_assets.delta.failures import explained, summary
from lakehouse_assets.delta.features import clustering
from lakehouse_assets.delta.features.table_features import check_writable
from lakehouse_assets.delta.iceberg import compatibility, publishing
from lakehouse_assets.delta.log.files import Log
from lakehouse_assets.delta.log.snapshot import Snapshot, load_snapshot
from lakehouse_assets.delta.protocol.actions import DataFile
from lakehouse_assets.delta.state.files import carried_over
from lakehouse_assets.delta.transaction.drafts import Draft, FileActions
from lakehouse_assets.delta.transaction.rewriting import Batch, plan_purge, rewrite_all
from lakehouse_assets.delta.transaction.staging import Staging
from lakehouse_assets.errors import ConflictError
from lakehouse_assets.model.properties import ICEBERG
from lakehouse_assets.storage.backoff import attempts

_ROUNDS = 8
_COMMIT_ATTEMPTS = 25
PURGE = {"applyPurge": "true"}
_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Optimized:
    snapshot: Snapshot
    """The table after the rewrite."""
    removed: Sequence[DataFile]
    added: Sequence[DataFile]

    @property
    def version(self) -> int:
        return self.snapshot.version


def commit_and_publish(draft: Draft, operation: str, parameters: Mapping[str, str]) -> Snapshot:
    result = draft.commit(operation, parameters)
    for warning in sync_iceberg(result, draft.read):
        _logger.warning(warning)
    return result


def sync_iceberg(snapshot: Snapshot, before: Snapshot | None = None) -> list[str]:
    """Publish Iceberg metadata. A failure is returned as a warning, since the commit stands."""
    if not any(each and ICEBERG in each.metadata.properties for each in (snapshot, before)):
        return []
    try:
        compatibility.check_table(snapshot.metadata)
        if snapshot.metadata.is_on(ICEBERG) and any(file.vector for file in snapshot.files):
            purged = rearrange(snapshot.log, lambda now: plan_purge(now.files), "REORG", PURGE)
            snapshot = purged.snapshot
        publishing.publish(snapshot)
    except Exception as error:
        warning = (
            f"{snapshot.name}: its Iceberg metadata does not follow version {snapshot.version} "
            f"({summary(error)}). The next write or refresh tries again."
        )
        return [warning]
    return []


def rearrange(
    log: Log,
    plan: Callable[[Snapshot], Sequence[Batch]],
    operation: str,
    parameters: Mapping[str, str],
) -> Optimized:
    """Rewrite the planned batches in one commit. Any that another writer changes are redone."""
    removed: list[DataFile] = []
    added: list[DataFile] = []
    with explained(log.name):
        for _ in attempts(_ROUNDS):
            snapshot = load_snapshot(log)
            check_writable(snapshot.protocol, snapshot.metadata)
            keys = clustering.stored_keys(snapshot.domains)
            clustering.check_table(snapshot.metadata, snapshot.protocol, keys)
            if not (batches := plan(snapshot)):
                return Optimized(snapshot, removed, added)
            written = _write(snapshot, batches)
            snapshot, landed = _commit(snapshot, written, operation, parameters)
            for batch, files in written.items():
                if batch in landed:
                    removed += batch.files
                    added += files
                else:
                    _discard(log, [file.path for file in files])
            if len(landed) == len(batches):
                return Optimized(snapshot, removed, added)
    raise ConflictError(
        f"{log.name}: other writers changed the files that were being rewritten, {_ROUNDS} times "
        "over. The rows are unharmed. Try again when the table is quieter."
    )


def _write(snapshot: Snapshot, batches: Sequence[Batch]) -> dict[Batch, list[DataFile]]:
    with closing(Staging(snapshot.log.store)) as staging:
        written = rewrite_all(snapshot, batches, staging.put)
        staging.make_durable()
        staging.may_be_committed = True
        return written


def _commit(
    read: Snapshot,
    written: Mapping[Batch, Sequence[DataFile]],
    operation: str,
    parameters: Mapping[str, str],
) -> tuple[Snapshot, set[Batch]]:
    """Commit the batches whose files are still as they were read."""
    for _ in attempts(_COMMIT_ATTEMPTS):
        now = load_snapshot(read.log)
        if _shape(now) != _shape(read):
            break
        live = {file.identity for file in now.files}
        intact = [batch for batch in written if all(it.identity in live for it in batch.files)]
        if not intact:
            break
        check_writable(now.protocol, now.metadata)
        compatibility.check_table(now.metadata)
        files, state = FileActions(), carried_over(now)
        for batch in intact:
            files.move(batch.files, written[batch])
        with suppress(ConflictError), closing(Staging(now.log.store)) as staging:
            draft = Draft(now.log, now, now.protocol, now.metadata, staging, files, state)
            return commit_and_publish(draft, operation, parameters), set(intact)
    return now, set()


def _shape(snapshot: Snapshot) -> object:
    metadata = snapshot.metadata
    # An erasure changes a property before it removes the files that no commit names.
    return (
        metadata.id,
        metadata.struct,
        metadata.partition_by,
        metadata.properties,
        snapshot.domains,
    )


def _discard(log: Log, paths: Sequence[str]) -> None:
    for path in paths:
        with suppress(OSError):
            log.store.delete(path)
