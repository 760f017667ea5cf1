"""Merging the small files that refreshes leave, so that a table does not slow down with age.

A file is merged only with others that are together as large, so each row is copied a number of
times that grows with the logarithm of the writes.
"""

from collections.abc import Iterator

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.optimize.packing import by_partition, plan_compaction, without_outsized
from lakehouse_assets.delta.protocol.actions import DataFile
from lakehouse_assets.delta.transaction.rearranging import rearrange
from lakehouse_assets.delta.transaction.rewriting import Batch
from lakehouse_assets.errors import LakehouseError
from lakehouse_assets.model.properties import AUTO_COMPACT

_FEWEST_FILES = 16
# These bound the pause. Larger files are left to maintenance.
_LARGEST_FILE, _MOST_BYTES = 8 << 20, 64 << 20


def auto_compact(snapshot: Snapshot) -> list[str]:
    """Commit an OPTIMIZE if a partition has enough small files. A failure is given as a warning."""
    try:
        if any(_due(snapshot)):
            rearrange(snapshot.log, lambda now: [*_due(now)], "OPTIMIZE", {"auto": "true"})
    except LakehouseError as error:
        return [f"{snapshot.name}: its small files were not merged ({error})"]
    return []


def _due(snapshot: Snapshot) -> Iterator[Batch]:
    is_off = snapshot.metadata.properties.get(AUTO_COMPACT, "").lower() == "false"
    if is_off or len(snapshot.files) < _FEWEST_FILES:
        return
    partitions = by_partition(file for file in snapshot.files if file.size <= _LARGEST_FILE)
    crowded = [file for files in partitions if len(files) >= _FEWEST_FILES for file in files]
    room = _MOST_BYTES
    for batch in plan_compaction(snapshot, crowded) if crowded else ():
        peers = without_outsized(batch, 1).files if batch.layout else ()
        if len(peers) < _FEWEST_FILES or room <= 0:
            continue
        taken: list[DataFile] = []
        for file in peers:
            if room > 0 or len(taken) < _FEWEST_FILES:
                taken.append(file)
                room -= file.size
        yield Batch(taken, batch.layout)
