"""Writing rows into Parquet files of the target size, with bounded memory."""

import uuid
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from contextvars import ContextVar
from urllib.parse import quote

import polars as pl

from lakehouse_assets.delta.protocol import partitions, statistics
from lakehouse_assets.delta.protocol.actions import DataFile, Json
from lakehouse_assets.delta.protocol.metadata import Metadata
from lakehouse_assets.delta.scan.changes import CHANGE_TYPE_COLUMN
from lakehouse_assets.delta.transaction import file_layout
from lakehouse_assets.delta.transaction.encoding import (
    COMPRESSION,
    ROW_GROUP_ROWS,
    in_utc,
    table_bytes,
)
from lakehouse_assets.memory import budget
from lakehouse_assets.memory.sizes import compacted
from lakehouse_assets.model.properties import (
    DELETION_VECTORS,
    INDEXED_COLUMNS,
    TARGET_FILE_SIZE,
    TUNED_FOR_REWRITES,
)
from lakehouse_assets.storage import clock

_TARGET_FILE_BYTES = 64 << 20
# Where one changed row costs its whole file. Beyond so many files, they grow with the table.
_REWRITTEN_FILE_BYTES, _REWRITTEN_FILES = 2_500_000, 1000
_SIZE_UNITS = {"k": 10, "m": 20, "g": 30}

_Partition = tuple[str | None, ...]

ON_WRITE: ContextVar[Callable[[int], None] | None] = ContextVar("on_write", default=None)
"""Is told the number of rows before they go into a data file. It may raise, to stop the work."""


class FileWriter:
    """Writes a table's data files or, with `changes`, its change files.

    The columns in `order_by` and `indexed` get statistics wherever they stand.
    """

    def __init__(
        self,
        metadata: Metadata,
        put: Callable[[str, memoryview], None],
        *,
        order_by: Sequence[str] = (),
        indexed: Collection[str] = (),
        changes: bool = False,
    ) -> None:
        self._metadata, self._put, self._changes = metadata, put, changes
        self._order_by = [name for name in order_by if name not in metadata.partition_by]
        stored = [c for c in metadata.columns.values() if c.name not in metadata.partition_by]
        stored = [c for c in stored if c.dtype != pl.Null]  # No file may hold a void column.
        self._columns = [*stored, CHANGE_TYPE_COLUMN] if changes else stored
        count = int(metadata.properties.get(INDEXED_COLUMNS, 32))
        self._indexed = [
            column
            for index, column in enumerate(stored)
            if count < 0 or index < count or column.name in (*order_by, *indexed)
        ]
        self._target = _TARGET_FILE_BYTES if changes else target_bytes(metadata)
        # Change files are filled beside data files, and gain little by being large.
        self._most_bytes = budget.FILE_BYTES // 4 if changes else budget.FILE_BYTES
        self._filled_bytes = 0
        self._compression_ratio: float | None = None
        self._waiting: dict[_Partition, list[pl.DataFrame]] = defaultdict(list)
        self._sizes: dict[_Partition, float] = defaultdict(float)
        self._has_rows = False
        self._name = uuid.uuid4()
        self._files: list[DataFile] = []

    def write(self, rows: pl.DataFrame) -> None:
        if rows.is_empty():
            return
        if not self._changes and (listener := ON_WRITE.get()):
            listener(rows.height)
        rows = compacted(rows) if self._has_rows else rows  # The first are often all.
        self._has_rows = True
        rows = in_utc(rows, self._columns)  # Once, and not for each file.
        table, by = self._metadata.table, self._metadata.partition_by
        # `as_dict` would run a query for each partition.
        for part in rows.partition_by(by) if by else [rows]:
            self._take(tuple(partitions.to_text(table, it, part[it][0]) for it in by), part)
        while sum(self._sizes.values()) > 2 * self._most_bytes:
            self._flush(max(self._sizes, key=self._sizes.__getitem__))

    def close(self) -> list[DataFile]:
        for key in list(self._waiting):
            self._flush(key)
        return self._files

    def encode(self, rows: pl.DataFrame, sorted_by: Sequence[str] = ()) -> memoryview:
        # A table with deletion vectors needs a recent reader anyway, and is searched by key.
        may_pack = self._metadata.is_on(DELETION_VECTORS)
        key = None if self._changes else sorted_by
        return table_bytes(
            rows, self._columns, self._metadata.mapping, may_pack=may_pack, index_by=key
        )

    def _take(self, key: _Partition, rows: pl.DataFrame) -> None:
        row_bytes = max(rows.estimated_size() / rows.height, 1)
        while rows.height:
            limit = min(self._target * (self._compression_ratio or 1), self._most_bytes)
            room = max(1, int((limit - self._sizes[key]) / row_bytes) + 1)
            self._waiting[key].append(rows.head(room))
            self._sizes[key] += min(room, rows.height) * row_bytes
            rows = rows.slice(room)
            if self._sizes[key] >= limit and self._compression_ratio is None:
                sample = pl.concat(self._waiting[key]).head(ROW_GROUP_ROWS)
                self._compression_ratio = max(
                    sample.height * row_bytes / len(self.encode(sample)), 1
                )
            elif self._sizes[key] >= limit:
                self._flush(key, is_full=True)

    def _flush(self, key: _Partition, *, is_full: bool = False) -> None:
        rows, in_memory = pl.concat(self._waiting.pop(key)), self._sizes.pop(key)
        if self._order_by and not _is_sorted(rows[self._order_by[0]]):
            rows = rows.sort(self._order_by)
        names = (self._metadata.columns[name].physical_name for name in self._metadata.partition_by)
        sorted_by = file_layout.Layout("sortedBy", tuple(self._order_by))
        extras = sorted_by.action_fields(self._metadata, self._target if is_full else None)
        file = self.write_file(rows, dict(zip(names, key, strict=True)), extras)
        self._compression_ratio = max(in_memory / file.size, 1)
        if is_full:
            self._filled_bytes += file.size
            self._target = max(self._target, target_bytes(self._metadata, self._filled_bytes))

    def write_file(
        self, rows: pl.DataFrame, values: Mapping[str, str | None], extras: Json
    ) -> DataFile:
        """Write exactly these rows as one file of a partition. `extras` go into its action."""
        folder = "_change_data/" * self._changes + partitions.folder(values)
        kind = "cdc" if self._changes else "part"
        path = f"{folder}{kind}-{len(self._files):05}-{self._name}.{COMPRESSION}.parquet"
        content = self.encode(rows, file_layout.sort_columns(self._metadata, extras))
        self._put(path, content)
        action = {"path": quote(path, safe="/="), "partitionValues": values, "size": len(content)}
        if not self._changes:
            stats = statistics.describe(rows, self._indexed)
            action |= {"modificationTime": clock.now_ms(), "stats": stats, **extras}
        self._files.append(DataFile(action))
        return self._files[-1]


def _is_sorted(values: pl.Series) -> bool:
    return values.dtype.is_nested() or values.is_sorted()


def keeps_its_place(metadata: Metadata, file: DataFile) -> bool:
    """Whether a file that loses rows is rewritten on its own, and so keeps its narrow bounds."""
    target = target_bytes(metadata)
    is_tuned = metadata.is_on(TUNED_FOR_REWRITES) and target <= _REWRITTEN_FILE_BYTES
    return is_tuned and target / 2 <= file.size <= target * 1.5


def target_bytes(metadata: Metadata, stored: int = 0) -> int:
    """The size of a full data file, in a table that has `stored` bytes."""
    text = metadata.properties.get(TARGET_FILE_SIZE, "").lower().rstrip("b")
    number = text.rstrip("kmg")
    if number.isdigit():
        return int(number) << _SIZE_UNITS.get(text[len(number) :], 0)
    if not metadata.is_on(TUNED_FOR_REWRITES):
        return _TARGET_FILE_BYTES
    return min(max(_REWRITTEN_FILE_BYTES, stored // _REWRITTEN_FILES), _TARGET_FILE_BYTES)
