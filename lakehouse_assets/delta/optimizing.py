"""Compaction, Z-order, clustering and purge: new files for the same rows, beside other writers."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import polars as pl

from lakehouse_assets.delta import clustering
from lakehouse_assets.delta.actions import DataFile
from lakehouse_assets.delta.backoff import attempts
from lakehouse_assets.delta.failures import explained
from lakehouse_assets.delta.features import check_writable
from lakehouse_assets.delta.log import Log
from lakehouse_assets.delta.packing import Batch, plan_compaction, plan_purge, plan_zorder
from lakehouse_assets.delta.rewriting import rewrite
from lakehouse_assets.delta.skipping import partitions_matching
from lakehouse_assets.delta.snapshot import Snapshot, load_snapshot
from lakehouse_assets.delta.state import carried_over
from lakehouse_assets.delta.transaction import Transaction
from lakehouse_assets.errors import ConflictError, DeclarationError

_ROUNDS = 8
_COMMIT_ATTEMPTS = 25


@dataclass(frozen=True)
class Optimized:
    snapshot: Snapshot
    """The table afterwards."""
    removed: Sequence[DataFile]
    added: Sequence[DataFile]

    @property
    def version(self) -> int:
        return self.snapshot.version


def optimize(
    log: Log, *, zorder_by: Sequence[str] = (), where: pl.Expr | None = None, full: bool = False
) -> Optimized:
    def plan(snapshot: Snapshot) -> list[Batch]:
        if zorder_by and snapshot.cluster_by:
            raise DeclarationError(
                f"{log.name}: it is clustered by {', '.join(snapshot.cluster_by)}, which excludes "
                "zorder_by. Leave that out, or change the clustering columns."
            )
        if full and not snapshot.cluster_by:
            raise DeclarationError(
                f"{log.name}: a full optimize clusters a table again, and this one has no "
                "clustering columns. Set some first."
            )
        clustering.check_orderable(snapshot.metadata, zorder_by, "zorder_by")
        files = _picked(snapshot, where)
        if zorder_by:
            return plan_zorder(snapshot, files, zorder_by)
        return plan_compaction(snapshot, files, full=full)

    parameters = {"zOrderBy": json.dumps(list(zorder_by)), **_predicate(where)}
    return rearrange(log, plan, "OPTIMIZE", parameters)


def purge(log: Log, *, where: pl.Expr | None = None) -> Optimized:
    parameters = {"applyPurge": "true", **_predicate(where)}
    return rearrange(log, lambda now: plan_purge(_picked(now, where)), "REORG", parameters)


def rearrange(
    log: Log,
    plan: Callable[[Snapshot], Sequence[Batch]],
    operation: str,
    parameters: Mapping[str, str],
) -> Optimized:
    """One commit, unless another writer changes some of the files: those take another round."""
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
    staged: list[str] = []

    def put(path: str, content: memoryview) -> None:
        staged.append(path)
        snapshot.log.store.write(path, content)
        snapshot.log.store.sync(path)

    try:
        return {batch: rewrite(snapshot, batch, put) for batch in batches}
    except BaseException:
        _discard(snapshot.log, staged)
        raise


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
        with suppress(ConflictError), Transaction(now.log, now, now.metadata) as transaction:
            for batch in intact:
                transaction.rearrange(batch.files, written[batch])
            transaction.state = carried_over(now)
            return transaction.commit(operation, parameters), set(intact)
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


def _picked(snapshot: Snapshot, where: pl.Expr | None) -> Sequence[DataFile]:
    if where is None:
        return snapshot.files
    metadata = snapshot.metadata
    columns = set(where.meta.root_names()) if isinstance(where, pl.Expr) else set()
    if columns and columns <= set(metadata.partition_by):
        picked = partitions_matching(metadata, snapshot.files, where)
        if picked is not None or not snapshot.files:
            return picked or []
    raise DeclarationError(
        f"{snapshot.name}: where picks whole partitions, so it must be an expression on the "
        f"partition columns alone ({', '.join(metadata.partition_by) or 'the table has none'})."
    )


def _predicate(where: pl.Expr | None) -> dict[str, str]:
    return {} if where is None else {"predicate": str(where)}
