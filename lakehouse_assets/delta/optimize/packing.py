"""Planning which files OPTIMIZE rewrites together. Nothing here does I/O."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.protocol.actions import DataFile
from lakehouse_assets.delta.transaction.file_layout import FILLED_FOR, PROVIDER, Layout, key_order
from lakehouse_assets.delta.transaction.rewriting import Batch, dead_share, plan_purge, target_of

# The ordering columns of a batch are held in memory, and a conflict costs a whole batch.
_MOST_ROWS = 50_000_000
_MOST_BYTES = 8 << 30
# Each clustering of a little data leaves a small file. They are merged once there are so many.
_SMALL_CLUSTERED_FILES = 8
_TRIFLING_BYTES = 256 << 10


def is_small(file: DataFile, target: int) -> bool:
    filled_for = file.tags.get(FILLED_FOR, "")
    if filled_for.isdigit() and int(filled_for) >= target and dead_share(file) < 0.5:
        return False
    return file.size * (1 - dead_share(file)) < target / 2


def is_unclustered(file: DataFile) -> bool:
    return not file.action.get("clusteringProvider")


def by_partition(files: Iterable[DataFile]) -> list[list[DataFile]]:
    partitions = defaultdict(list)
    for file in files:
        values = frozenset((name, text) for name, text in file.partition_values.items() if text)
        partitions[values].append(file)
    return list(partitions.values())


def plan_compaction(
    snapshot: Snapshot, files: Sequence[DataFile], *, full: bool = False
) -> list[Batch]:
    """Batch the small or unclustered files. Any other with a deletion vector is purged alone."""
    metadata, target = snapshot.metadata, target_of(snapshot)
    if keys := snapshot.cluster_by:
        layout = Layout("clusteredBy", keys)
        # The protocol leaves another implementation's clustered files to that implementation.
        ours = [file for file in files if file.action.get("clusteringProvider") == PROVIDER]
        small = {file for file in ours if is_small(file, target)}
        small = small if len(small) >= _SMALL_CLUSTERED_FILES else set()
        pools = [[file for file in files if full or is_unclustered(file) or file in small]]
    else:
        layout = key_order(metadata, snapshot.files)
        pools = by_partition(file for file in files if is_small(file, target))
        pools = [pool for pool in pools if len(pool) > 1]
    merged = {file for pool in pools for file in pool}
    batches = [Batch(part, layout) for pool in pools for part in _bounded(pool)]
    return batches + plan_purge(file for file in files if file not in merged)


def plan_zorder(snapshot: Snapshot, files: Sequence[DataFile], by: Sequence[str]) -> list[Batch]:
    layout, batches = Layout("zOrderedBy", tuple(by)), []
    for partition in by_partition(files):
        if all(layout.describes(snapshot.metadata, file) for file in partition):
            batches += plan_purge(partition)
        else:
            batches += [Batch(part, layout) for part in _bounded(partition)]
    return batches


def without_outsized(batch: Batch, times: int) -> Batch:
    """The batch without files of so many times the rest, which would be copied again and again."""
    by_size = sorted(batch.files, key=lambda file: file.size)
    rest = sum(file.size for file in by_size)
    while by_size and by_size[-1].size > max(_TRIFLING_BYTES, times * (rest - by_size[-1].size)):
        rest -= by_size.pop().size
    peers = set(by_size)
    return Batch([file for file in batch.files if file in peers], batch.layout)


def _bounded(files: Sequence[DataFile]) -> Iterator[list[DataFile]]:
    batch: list[DataFile] = []
    rows = size = 0
    for file in files:
        if rows >= _MOST_ROWS or size >= _MOST_BYTES:
            yield batch
            batch, rows, size = [], 0, 0
        batch.append(file)
        rows, size = rows + (file.stored_rows or 0), size + file.size
    if batch:
        yield batch
