"""Whether a table's files are worth rewriting, and why. Nothing here does I/O."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.optimize.packing import (
    is_unclustered,
    plan_compaction,
    without_outsized,
)
from lakehouse_assets.delta.protocol.actions import DataFile
from lakehouse_assets.delta.transaction.rewriting import Batch, plan_purge
from lakehouse_assets.maintenance.report import Action, in_bytes

_DWARFING = 4


@dataclass(frozen=True)
class Limits:
    """Thresholds for maintenance. A table is healthy below all of them."""

    small_files: int
    """The number of small files in one partition."""
    unclustered_files: int
    dead_share: float
    """The share of one file's rows that its deletion vector hides."""
    dead_rows: int
    """The number of those rows. A purge needs both limits to be reached."""


ROUTINE = Limits(small_files=8, unclustered_files=1, dead_share=0.1, dead_rows=1)
URGENT = Limits(small_files=32, unclustered_files=32, dead_share=0.3, dead_rows=1000)
"""Past these, a table should not wait for its routine maintenance."""


@dataclass(frozen=True)
class Diagnosis:
    batches: Sequence[Batch]
    findings: Mapping[Action, str]
    """What to do, and why. Empty for a healthy table."""


def diagnose(snapshot: Snapshot, limits: Limits = ROUTINE) -> Diagnosis:
    def is_due(batch: Batch) -> bool:
        is_clustering = snapshot.cluster_by and any(map(is_unclustered, batch.files))
        return len(batch.files) >= (
            limits.unclustered_files if is_clustering else limits.small_files
        )

    pools = (batch for batch in plan_compaction(snapshot, snapshot.files) if batch.layout)
    peers = pools if snapshot.cluster_by else (without_outsized(it, _DWARFING) for it in pools)
    merges = list(filter(is_due, peers))
    merged = {file for batch in merges for file in batch.files}
    others = (it for it in snapshot.files if it not in merged and it.dead_rows >= limits.dead_rows)
    purges = plan_purge(others, limits.dead_share)
    unclustered = {file for file in merged if snapshot.cluster_by and is_unclustered(file)}
    findings: dict[Action, str] = {}
    if small := merged - unclustered:
        findings["compact"] = f"{len(small):,} small files hold {_size(small)}."
    if unclustered:
        findings["cluster"] = (
            f"{len(unclustered):,} file(s) of {_size(unclustered)} are not clustered by "
            f"{', '.join(snapshot.cluster_by)} yet."
        )
    if purges:
        dead = sum(batch.files[0].dead_rows for batch in purges)
        findings["purge"] = f"{len(purges):,} file(s) carry {dead:,} dead row(s)."
    return Diagnosis([*merges, *purges], findings)


def _size(files: set[DataFile]) -> str:
    return in_bytes(sum(file.size for file in files))
