"""Searching one local data file through its index."""

import mmap
from dataclasses import dataclass
from functools import cached_property
from typing import IO, Self

import numpy as np
import polars as pl
import pyarrow.parquet as pq

from lakehouse_assets.delta.index.arrays import Array, as_series, numbers, runs
from lakehouse_assets.delta.index.embedding import BOUNDS, Index, flat_leaves, read_index
from lakehouse_assets.delta.index.hash_table import candidates
from lakehouse_assets.delta.index.pages import PAGE, PagedColumn, first_rows

# For a smaller share of the pages, most of what the disk reads ahead is wasted.
_SHARE_WORTH_READING_AHEAD = 1 / 4
_MANY_PAGES = 32


@dataclass(frozen=True, eq=False)
class IndexedFile:
    """Columns go by their names in the file. The file stays mapped as long as this lives."""

    mapped: mmap.mmap
    index: Index
    footer: pq.FileMetaData
    types: pl.Schema

    @classmethod
    def of(cls, source: IO[bytes], footer: pq.FileMetaData, types: pl.Schema) -> Self | None:
        mapped = mmap.mmap(source.fileno(), 0, access=mmap.ACCESS_READ)
        _advise(mapped, reads_ahead=False)
        index = read_index(memoryview(mapped))
        is_sound = index is not None and index.rows == footer.num_rows
        return cls(mapped, index, footer, types) if index and is_sound else None

    def hashed(self, hashes: Array) -> Array:
        """The ascending positions whose key may have one of these hashes."""
        assert self.index.table is not None
        table = memoryview(self.mapped)[slice(*self.index.table)]
        self._expect(len(hashes), len(table) // mmap.PAGESIZE)
        return candidates(table, self.index.rows, hashes)

    def matching(self, name: str, wanted: Array, most: float) -> Array | None:
        """The ascending positions that have one of these ascending numbers, or null for zero.

        None if there are more than `most`.
        """
        column, (bounds, is_run) = self._column(name), self._bounds(name)
        starts, counts = _within(bounds, wanted)
        offsets = (first_rows(column.pages) - bounds["low"])[is_run]
        found = [wanted[runs(starts[is_run], counts[is_run])] + np.repeat(offsets, counts[is_run])]
        pages = np.flatnonzero(column.pages["rows"])[(counts > 0) & ~is_run]
        self._expect(len(pages), len(column.pages))
        for chosen, values in column.numbers(pages):
            if sum(map(len, found)) > most:
                break
            found.append(column.positions(chosen, _indices(values, wanted)))
        return None if sum(map(len, found)) > most else np.sort(np.concatenate(found))

    def share_of_pages(self, name: str, wanted: Array) -> float:
        """The share of a column's pages whose bounds hold one of these ascending numbers."""
        return float((_within(self._bounds(name)[0], wanted)[1] > 0).mean())

    def is_scattered(self, name: str, wanted: Array) -> bool:
        """Whether each of these ascending numbers lies within the bounds of most of many pages."""
        counts = _within(self._bounds(name)[0], wanted)[1]
        return len(counts) >= _MANY_PAGES and bool(counts.mean() > len(wanted) / 2)

    def take(self, name: str, positions: Array) -> pl.Series:
        """The values at these ascending positions, of which there must be some."""
        column = self._column(name)
        self._expect(len(positions), len(column.pages))
        if self.index.columns[name].bounds is None or not (known := self._bounds(name))[1].any():
            return column.take(positions)
        (bounds, is_run), firsts = known, first_rows(column.pages)
        page_of = firsts.searchsorted(positions, "right") - 1
        values, is_stored = bounds["low"][page_of] + (positions - firsts[page_of]), ~is_run[page_of]
        if is_stored.any():  # A column with a run has no nulls.
            values[is_stored] = numbers(column.take(positions[is_stored]))
        return as_series(values).cast(column.dtype)

    def _bounds(self, name: str) -> tuple[Array, Array]:
        """Each data page's bounds, and whether it is a run of ids, which needs no decoding."""
        column = self.index.columns[name]
        bounds = np.frombuffer(column.bounds or b"", BOUNDS)
        return bounds, np.frombuffer(column.is_run or bytes(len(bounds)), bool)

    def _expect(self, wanted: int, pages: int) -> None:
        _advise(self.mapped, reads_ahead=wanted > pages * _SHARE_WORTH_READING_AHEAD)

    @cached_property
    def _leaves(self) -> dict[str, int]:
        return flat_leaves(self.footer)

    def _column(self, name: str) -> PagedColumn:
        leaf = self._leaves[name]
        return PagedColumn(
            memoryview(self.mapped),
            np.frombuffer(self.index.columns[name].pages, PAGE),
            self.footer.schema.column(leaf),
            self.footer.row_group(0).column(leaf).compression,
            self.types[name],
            self.index.columns[name].has_nulls,
        )


def _within(bounds: Array, wanted: Array) -> tuple[Array, Array]:
    """For each page, the first of the wanted numbers within its bounds, and how many there are."""
    starts = np.searchsorted(wanted, bounds["low"], "left")
    return starts, np.searchsorted(wanted, bounds["high"], "right") - starts


def _indices(stored: Array, wanted: Array) -> Array:
    if (stored[1:] < stored[:-1]).any():
        return as_series(stored).is_in(as_series(wanted).implode()).arg_true().to_numpy()
    near = wanted[np.searchsorted(wanted, stored[0]) : np.searchsorted(wanted, stored[-1], "right")]
    starts = np.searchsorted(stored, near, "left")
    return runs(starts, np.searchsorted(stored, near, "right") - starts)


def _advise(mapped: mmap.mmap, *, reads_ahead: bool) -> None:
    if hasattr(mapped, "madvise"):  # Windows has none.
        mapped.madvise(mmap.MADV_NORMAL if reads_ahead else mmap.MADV_RANDOM)
