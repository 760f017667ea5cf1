"""Holding any amount of rows: in memory up to a slice's size, and beyond that on disk."""

import io
import weakref
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from errno import EDQUOT, ENOSPC
from functools import cached_property
from tempfile import TemporaryFile, gettempdir
from threading import Lock
from typing import IO

import polars as pl
from polars.io.plugins import register_io_source

from lakehouse_assets.errors import StorageError
from lakehouse_assets.memory import budget
from lakehouse_assets.memory.sizes import batched_by_size, bytes_of, chunks, compacted, even_places
from lakehouse_assets.memory.slicing import SAMPLES_A_SLICE, Slices, sample_columns

_BLOCKS_A_SLICE = 8
_NUMBER = "__lh_slice"


@dataclass(frozen=True)
class _Block:
    """Rows in the file, as Arrow IPC."""

    start: int
    length: int
    size: int
    """In memory."""
    columns: tuple[str, ...]
    numbers: frozenset[int] = field(default_factory=frozenset)
    """The slices that it has rows of."""


class Spill:
    """Takes rows, and gives them back in order, or a slice of their `keys` at a time.

    Keys are compared in the types given here. Frames may differ in their other columns.
    """

    def __init__(self, keys: Mapping[str, pl.DataType] | None = None) -> None:
        self._keys = dict(keys or {})
        self.height = self.size = 0
        self._shapes: list[pl.DataFrame] = []
        self._held: list[pl.DataFrame] = []
        self._held_size = self._reserved = self._reserved_height = 0
        self._blocks: list[_Block] = []
        self._samples: list[pl.DataFrame] = []
        self._slices: Slices | None = None
        self._lock = Lock()

    def add(self, rows: pl.DataFrame) -> None:
        if all(it.schema != rows.schema for it in self._shapes):
            self._shapes.append(rows.clear())
        if rows.is_empty():
            return
        size, self._slices = bytes_of(rows), None
        self.height, self.size = self.height + rows.height, self.size + size
        self._held_size += size
        is_full = self._held_size * (_BLOCKS_A_SLICE if self._blocks else 1) > budget.SLICE_BYTES
        # The first frame is most often the only one, and then not worth a look.
        self._held.append(rows if is_full or not self._held else compacted(rows))
        if is_full:
            self._write_held()

    def extend(self, rows: pl.LazyFrame) -> None:
        self.add(pl.DataFrame(schema=rows.collect_schema()))
        for batch in rows.collect_batches():
            self.add(batch)

    def reserve(self, size: int, keys: pl.LazyFrame | None = None, height: int = 0) -> None:
        """Leave room in the slices for other rows: with these `height` keys, or with our own."""
        self._reserved, self._slices = self._reserved + size, None
        if keys is not None and self._keys and size * _BLOCKS_A_SLICE > budget.SLICE_BYTES:
            self._reserved_height += height
            step = max(1, height // _sample_count(size))
            self._samples.append(self._sampled(keys.gather_every(step)))

    @property
    def slices(self) -> Slices:
        """They hold until more rows are added."""
        if self._slices is None:
            count = self._count if self._keys else 1
            self._cut(Slices() if count == 1 else Slices.of(self._keys, self._sample(), count))
        assert self._slices is not None
        return self._slices

    def by_slice(self, without: Collection[str] = ()) -> Iterator[pl.DataFrame]:
        """Each of `slices`, with its rows in the order in which they were added."""
        slices, columns = self.slices, None
        if without:
            columns = [name for name in self._joined([]).columns if name not in without]
        if slices.count == 1:
            yield self._joined([*(self._read(it) for it in self._blocks), *self._held], columns)
            return
        own: list[list[_Block]] = [[] for _ in range(slices.count)]
        for block in self._blocks:
            for number in block.numbers:
                own[number].append(block)
        for number, blocks in enumerate(own):
            yield self._joined([self._share(it, number, columns) for it in blocks], columns)

    def in_order(self) -> Iterator[pl.DataFrame]:
        """The rows as they were added, unless they have been sliced. At least one frame."""
        for group in batched_by_size(self._blocks, budget.SLICE_BYTES):
            yield self._joined([self._read(it) for it in group])
        if self._held or not self._blocks:
            yield self._joined(self._held)

    def ascending(self) -> Iterator[pl.DataFrame]:
        """The rows, in a stable sort by the only key."""
        [key] = self._keys
        if self._slices is None:
            count = self._count
            self._cut(Slices() if count == 1 else Slices.ranges(self._sample()[key], count))
        return (rows.sort(key, maintain_order=True) for rows in self.by_slice())

    def scan(self, *, ascending: bool = False) -> pl.LazyFrame:
        """`in_order` or `ascending`, for a query."""
        read = self.ascending if ascending else self.in_order
        if not self._blocks:
            return pl.concat(read()).lazy()

        def batches(
            columns: list[str] | None, where: pl.Expr | None, limit: int | None, _size: int | None
        ) -> Iterator[pl.DataFrame]:
            for rows in read():
                # Where Polars pushes down both, the limit applies before the filter.
                if limit is not None:
                    rows, limit = rows.head(limit), max(limit - rows.height, 0)
                rows = rows if where is None else rows.filter(where)
                for chunk in chunks(rows.select(columns or rows.columns), budget.ROW_GROUP_BYTES):
                    yield compacted(chunk)
                if limit == 0:
                    return

        if ascending:
            self.ascending()  # Cut now, and not in one of Polars' threads.
        return register_io_source(batches, schema=self._joined([]).schema)

    @property
    def _count(self) -> int:
        count = (self.size + self._reserved) // max(budget.SLICE_BYTES, 1) + 1
        return max(min(count, self.height + self._reserved_height), 1)

    def _sample(self) -> pl.DataFrame:
        self._write_held()
        return pl.concat(self._samples)

    def _sampled(self, keys: pl.LazyFrame) -> pl.DataFrame:
        return compacted(keys.select(sample_columns(self._keys)).collect())

    def _cut(self, slices: Slices) -> None:
        """Write again, a slice at a time, the blocks that many slices would each have to read."""
        blocks: list[_Block] = []
        for group in batched_by_size(self._blocks, budget.SLICE_BYTES) if slices.count > 1 else ():
            numbers = [slices.numbers(self._read(it, list(slices.types))) for it in group]
            spans = [frozenset(it.unique()) for it in numbers]
            if max(map(len, spans)) <= 2:
                blocks += [replace(it, numbers=own) for it, own in zip(group, spans, strict=True)]
                continue
            rows = self._joined([self._read(it) for it in group])
            rows = rows.with_columns(pl.concat(numbers).alias(_NUMBER))
            shares = rows.partition_by(_NUMBER, as_dict=True, include_key=False)
            blocks += [replace(self._write(it), numbers=frozenset(n)) for n, it in shares.items()]
        self._blocks, self._slices = blocks or self._blocks, slices

    def _share(self, block: _Block, number: int, columns: Sequence[str] | None) -> pl.DataFrame:
        rows = self._read(block, None if columns is None else [*columns, *self._keys])
        return rows.filter(self.slices.numbers(rows) == number) if len(block.numbers) > 1 else rows

    def _joined(
        self, frames: Sequence[pl.DataFrame], columns: Sequence[str] | None = None
    ) -> pl.DataFrame:
        if len(self._shapes) > 1 or not frames:
            frames = [*self._shapes, *frames]
        if columns is not None:
            frames = [it[[name for name in columns if name in it.columns]] for it in frames]
        if len(self._shapes) > 1:
            return pl.concat(frames, how="diagonal_relaxed")
        return pl.concat(frames) if len(frames) > 1 else frames[0]

    def _write_held(self) -> None:
        held, self._held, self._held_size = self._held, [], 0
        most = budget.SLICE_BYTES // _BLOCKS_A_SLICE
        for rows in chunks(self._joined(held), 2 * most) if held else ():
            self._blocks.append(block := self._write(rows))
            if self._keys:
                places = even_places(rows, _sample_count(block.size))
                self._samples.append(self._sampled(rows[list(self._keys)][places].lazy()))

    def _write(self, rows: pl.DataFrame) -> _Block:
        buffer = io.BytesIO()
        rows.write_ipc(buffer, compression="lz4")
        try:
            with self._lock:
                start = self._file.seek(0, io.SEEK_END)
                length = self._file.write(buffer.getbuffer())
                self._file.flush()
        except OSError as error:
            if error.errno not in (ENOSPC, EDQUOT):
                raise
            raise StorageError(
                f"its rows pass through {gettempdir()}, which has no space left. Nothing was "
                "committed. Set TMPDIR to a folder on a disk with room for the rows."
            ) from error
        return _Block(start, length, bytes_of(rows), tuple(rows.columns))

    def _read(self, block: _Block, columns: Sequence[str] | None = None) -> pl.DataFrame:
        with self._lock:
            self._file.seek(block.start)
            content = self._file.read(block.length)
        wanted = None if columns is None else [it for it in block.columns if it in columns]
        return pl.read_ipc(content, columns=wanted)

    @cached_property
    def _file(self) -> IO[bytes]:
        # It has no name, so that not even a kill leaves rows behind.
        file = TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, _close, file)
        return file


def _close(file: IO[bytes]) -> None:
    with suppress(OSError):  # After a full disk, closing tries to write again.
        file.close()


def _sample_count(size: int) -> int:
    return min(size * SAMPLES_A_SLICE // max(budget.SLICE_BYTES, 1) + 1, size)
