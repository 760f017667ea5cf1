"""OPTIMIZE and REORG: compaction, Z-ordering, clustering, and purging deletion vectors."""

import json
from collections.abc import Sequence

import polars as pl

from lakehouse_assets.delta.features import clustering
from lakehouse_assets.delta.log.files import Log
from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.optimize.packing import plan_compaction, plan_zorder
from lakehouse_assets.delta.protocol.actions import DataFile
from lakehouse_assets.delta.scan.skipping import partitions_matching
from lakehouse_assets.delta.transaction.rearranging import PURGE, Optimized, rearrange
from lakehouse_assets.delta.transaction.rewriting import Batch, plan_purge
from lakehouse_assets.errors import DeclarationError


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
    parameters = PURGE | _predicate(where)
    return rearrange(log, lambda now: plan_purge(_picked(now, where)), "REORG", parameters)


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
