"""Deleting rows from their files at commit, by deletion vectors or by rewriting the files."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby

import polars as pl
from pyroaring import BitMap64

from lakehouse_assets.delta.footers import read_footers, stored_rows
from lakehouse_assets.delta.log import deletion_vectors
from lakehouse_assets.delta.log.files import Log
from lakehouse_assets.delta.protocol import statistics
from lakehouse_assets.delta.protocol.actions import DataFile
from lakehouse_assets.delta.scan.reading import POSITION, Reader
from lakehouse_assets.delta.scan.scanning import FILE
from lakehouse_assets.delta.scan.small_files import many_small
from lakehouse_assets.ivm.algebra.multisets import without

# Below this a vector costs a reader nothing worth a rewrite.
_ROWS_WORTH_REWRITING = 10_000
_BYTES_WORTH_STREAMING = 256 << 10


class PendingDeletes:
    """The positions of the rows that a transaction has deleted, by file.

    With `may_rewrite`, a mostly deleted file is rewritten instead of getting a deletion vector.
    """

    def __init__(self, log: Log, files: Sequence[DataFile], *, may_rewrite: bool) -> None:
        self._log, self._files, self._may_rewrite = log, files, may_rewrite
        self._positions: dict[DataFile, BitMap64] = defaultdict(BitMap64)

    @property
    def touched(self) -> list[DataFile]:
        return list(self._positions)

    def add(self, located: pl.DataFrame) -> None:
        for rows in located[[FILE, POSITION]].partition_by(FILE):
            file = self._files[rows[FILE][0]]
            self._positions[file] |= deletion_vectors.from_series(rows[POSITION])

    def plan(self, *, use_vectors: bool) -> tuple[dict[DataFile, BitMap64], list[DataFile]]:
        """The files that get a vector, with it, and those to rewrite. The rest have no row left."""
        marked, rewritten = {}, []
        for file, deleted in self._positions.items():
            dead = deleted | deletion_vectors.dead_positions(self._log, file)
            total = stored_rows(self._log, file)
            sparse = total >= _ROWS_WORTH_REWRITING and len(dead) * 2 > total
            if len(dead) == total:
                continue
            if use_vectors and not (sparse and self._may_rewrite):
                marked[file] = dead
            else:
                rewritten.append(file)
        return marked, rewritten

    def survivors(self, reader: Reader, files: Sequence[DataFile]) -> Iterator[pl.DataFrame]:
        """The rows that these files keep, in the files' order."""
        small = set(many_small(files))
        for is_small, run in groupby(files, small.__contains__):
            if is_small:
                footers = read_footers(self._log, run)
                only = {file: self._kept(file, it.parquet.num_rows) for file, it in footers.items()}
                yield from (it.collect() for it in reader.frames([*only], only=only, held=math.inf))
            else:
                yield from (rows for file in run for rows in self._of_file(reader, file))

    def _kept(self, file: DataFile, rows: int) -> BitMap64:
        kept = BitMap64()
        kept.add_range(0, rows)
        return kept - self._positions[file] - deletion_vectors.dead_positions(self._log, file)

    def _of_file(self, reader: Reader, file: DataFile) -> Iterator[pl.DataFrame]:
        deleted = deletion_vectors.to_series(self._positions[file])
        rows = reader.positioned(file, is_held=file.size < _BYTES_WORTH_STREAMING)
        is_kept = ~pl.col(POSITION).is_in(deleted.implode())
        if file.size < _BYTES_WORTH_STREAMING:
            yield without(rows.collect(engine="in-memory").filter(is_kept), POSITION)
        else:
            yield from rows.filter(is_kept).drop(POSITION).collect_batches()


def with_vectors(
    log: Log, marked: dict[DataFile, BitMap64], put: Callable[[str, bytes], None]
) -> list[DataFile]:
    """Stage one file of deletion vectors, and return the data files' new `add` actions."""
    if not marked:
        return []
    path, content, descriptors = deletion_vectors.encode_vectors(list(marked.values()))
    put(path, content)
    stats = (statistics.widened(file, stored_rows(log, file)) for file in marked)
    return [
        DataFile({**file.action, "deletionVector": descriptor, "stats": widened})
        for file, descriptor, widened in zip(marked, descriptors, stats, strict=True)
    ]
