"""Whether a table lies in about the order of a column, so that a lookup by it reads little."""

from collections.abc import Iterator
from typing import Any

import pyarrow.parquet as pq

from lakehouse_assets.delta.footers import read_footers
from lakehouse_assets.delta.log.snapshot import Snapshot

_FILES_SAMPLED = 4


def lies_in_order(snapshot: Snapshot, column: str) -> bool:
    """Judged by the row groups of the largest files: a typical one overlaps under half of them."""
    if column in snapshot.metadata.partition_by:
        return True
    files = sorted(snapshot.files, key=lambda file: file.size)[-_FILES_SAMPLED:]
    name = snapshot.metadata.columns[column].physical_name
    footers = [it.parquet for it in read_footers(snapshot.log, files).values()]
    groups = [group for footer in footers for group in _bounds(footer, name)]
    if len({type(low) for low, _, _ in groups}) != 1:
        return False
    low, high, _ = sorted(groups)[len(groups) // 2]
    apart = sum(rows for least, most, rows in groups if most <= low or high <= least)
    return 2 * apart > sum(footer.num_rows for footer in footers)


def _bounds(footer: pq.FileMetaData, name: str) -> Iterator[tuple[Any, Any, int]]:
    for leaf in range(footer.num_columns):
        if footer.schema.column(leaf).path == name:
            for group in map(footer.row_group, range(footer.num_row_groups)):
                if (stats := group.column(leaf).statistics) and stats.has_min_max:
                    yield stats.min_raw, stats.max_raw, group.num_rows
