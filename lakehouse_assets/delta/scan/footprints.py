"""Estimating how much memory the rows of data files take, before they are read."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import accumulate

from lakehouse_assets.delta.footers import read_footers, stored_rows
from lakehouse_assets.delta.protocol.actions import DataFile
from lakehouse_assets.delta.scan.changes import Changes
from lakehouse_assets.delta.scan.reading import Reader
from lakehouse_assets.delta.scan.scanning import reader
from lakehouse_assets.memory.sizes import bytes_of

# Snappy cannot shrink text further. Other codecs seldom do.
_MOST_COMPRESSION = 32
_PROBES, _PROBED_ROWS = 8, 256
_BYTES_WORTH_A_FOOTER = 1 << 20


def rough_bound(files: Iterable[DataFile]) -> int:
    """A generous figure from the log alone, which shows at no cost that files are small."""
    return _MOST_COMPRESSION * sum(file.size for file in files)


def files_of(changes: Changes) -> list[DataFile]:
    """The files that the changes are read from."""
    return [
        file
        for commit in changes.data_commits
        for file in commit.files("cdc") or (*commit.files("add"), *commit.files("remove"))
    ]


def bytes_in(source: Reader, files: Sequence[DataFile]) -> int:
    """The bytes of the reader's columns, in the files' live rows.

    Footers count a repeated value once, and a sample can miss wide rows, so the higher counts.
    """
    live = [stored_rows(source.log, file) - file.dead_rows for file in files]
    names = {column.physical_name for column in source.columns}
    stated = 0
    large = [file for file in files if file.size >= _BYTES_WORTH_A_FOOTER]
    for file, footer in read_footers(source.log, large).items():
        parquet = footer.parquet
        paths = (parquet.schema.column(at).path for at in range(parquet.num_columns))
        leaves = [at for at, it in enumerate(paths) if {it, it.partition(".")[0]} & names]
        groups = map(parquet.row_group, range(parquet.num_row_groups))
        size = sum(group.column(at).total_uncompressed_size for group in groups for at in leaves)
        stated += size * (parquet.num_rows - file.dead_rows) // max(parquet.num_rows, 1)
    return max(stated, int(sum(live) * _sampled_width(source, files, live)))


def bytes_of_changes(changes: Changes, columns: Iterable[str] | None = None) -> int:
    """The bytes of these columns of the change rows."""
    source, files = reader(changes.snapshot, columns), files_of(changes)
    rows = sum(stored_rows(source.log, file) - file.dead_rows for file in files)
    return bytes_in(source, files) * changes.size() // max(rows, 1)


def row_width(source: Reader, files: Sequence[DataFile]) -> float:
    """The bytes of an average row, from a few files."""
    few = files[:: len(files) // _PROBES + 1]
    return _sampled_width(source, few, [stored_rows(source.log, it) - it.dead_rows for it in few])


def _sampled_width(source: Reader, files: Sequence[DataFile], live: Sequence[int]) -> float:
    """Sampled evenly, since later files may have wider rows."""
    if not sum(live):
        return 0
    ends = list(accumulate(live))
    places = (ends[-1] * (2 * number + 1) // (2 * _PROBES) for number in range(_PROBES))
    total = 0.0
    for file, times in Counter(files[bisect_right(ends, at)] for at in places).items():
        probe = source.scan([file]).head(_PROBED_ROWS).collect()
        total += times * bytes_of(probe) / max(probe.height, 1)
    return total / _PROBES
