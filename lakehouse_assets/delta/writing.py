"""Rows into Parquet files of a sensible size, with bounded memory."""

import base64
import io
import uuid
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Final
from urllib.parse import quote

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from lakehouse_assets.delta import clock, layout, partitions, statistics
from lakehouse_assets.delta.actions import DataFile, Json
from lakehouse_assets.delta.changes import CHANGE_TYPE_COLUMN
from lakehouse_assets.delta.metadata import Metadata
from lakehouse_assets.delta.reshaping import arrow_field, reshape
from lakehouse_assets.model.properties import INDEXED_COLUMNS, TARGET_FILE_SIZE

_TARGET_FILE_BYTES = 64 << 20
_MOST_BYTES_IN_MEMORY = 128 << 20
# Small row groups let a search by key read little of a file.
ROW_GROUP_ROWS = 32 * 1024
_ROW_GROUP_BYTES = 16 << 20
# Finding scattered keys is mostly decompression, which takes zstd a third longer.
_COMPRESSION: Final = "snappy"
_SIZE_UNITS = {"k": 10, "m": 20, "g": 30}

_Partition = tuple[str | None, ...]


def parquet_bytes(rows: pl.DataFrame, footer: dict[str, str] | None = None) -> memoryview:
    buffer = io.BytesIO()
    rows.write_parquet(
        buffer, compression=_COMPRESSION, row_group_size=_row_group_rows(rows), metadata=footer
    )
    return buffer.getbuffer()


def _row_group_rows(rows: pl.DataFrame) -> int:
    by_size = _ROW_GROUP_BYTES * rows.height // max(int(rows.estimated_size()), 1)
    return max(1, min(ROW_GROUP_ROWS, by_size))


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
        self._columns = [*stored, CHANGE_TYPE_COLUMN] if changes else stored
        count = int(metadata.properties.get(INDEXED_COLUMNS, 32))
        self._indexed = [
            column
            for index, column in enumerate(stored)
            if count < 0 or index < count or column.name in (*order_by, *indexed)
        ]
        self._target = target_bytes(metadata)
        self._compression_ratio: float | None = None
        self._waiting: dict[_Partition, list[pl.DataFrame]] = defaultdict(list)
        self._sizes: dict[_Partition, float] = defaultdict(float)
        self._name = uuid.uuid4()
        self._files: list[DataFile] = []

    def write(self, rows: pl.DataFrame) -> None:
        if rows.is_empty():
            return
        table, by = self._metadata.table, self._metadata.partition_by
        for values, part in (rows.partition_by(by, as_dict=True) if by else {(): rows}).items():
            key = tuple(partitions.to_text(table, *pair) for pair in zip(by, values, strict=True))
            self._take(key, part)
        while sum(self._sizes.values()) > 2 * _MOST_BYTES_IN_MEMORY:
            self._flush(max(self._sizes, key=self._sizes.__getitem__))

    def close(self) -> list[DataFile]:
        for key in list(self._waiting):
            self._flush(key)
        return self._files

    def _take(self, key: _Partition, rows: pl.DataFrame) -> None:
        row_bytes = max(rows.estimated_size() / rows.height, 1)
        while rows.height:
            limit = min(self._target * (self._compression_ratio or 1), _MOST_BYTES_IN_MEMORY)
            room = max(1, int((limit - self._sizes[key]) / row_bytes) + 1)
            self._waiting[key].append(rows.head(room))
            self._sizes[key] += min(room, rows.height) * row_bytes
            rows = rows.slice(room)
            if self._sizes[key] >= limit and self._compression_ratio is None:
                sample = pl.concat(self._waiting[key]).head(ROW_GROUP_ROWS)
                self._compression_ratio = max(
                    sample.height * row_bytes / len(parquet_bytes(sample)), 1
                )
            elif self._sizes[key] >= limit:
                self._flush(key)

    def _flush(self, key: _Partition) -> None:
        rows, in_memory = pl.concat(self._waiting.pop(key)), self._sizes.pop(key)
        if self._order_by and not _is_sorted(rows[self._order_by[0]]):
            rows = rows.sort(self._order_by)
        names = (self._metadata.columns[name].physical_name for name in self._metadata.partition_by)
        sorted_by = layout.Layout("sortedBy", tuple(self._order_by))
        file = self.write_file(
            rows, dict(zip(names, key, strict=True)), sorted_by.marks(self._metadata)
        )
        self._compression_ratio = max(in_memory / file.size, 1)

    def write_file(
        self, rows: pl.DataFrame, values: Mapping[str, str | None], marks: Json
    ) -> DataFile:
        """Write exactly these rows as one file of a partition. `marks` go into its action."""
        rows = pl.DataFrame([rows[column.name] for column in self._columns])
        folder = "_change_data/" * self._changes + partitions.folder(values)
        kind = "cdc" if self._changes else "part"
        path = f"{folder}{kind}-{len(self._files):05}-{self._name}.{_COMPRESSION}.parquet"
        content = self._encode(rows)
        self._put(path, content)
        action = {"path": quote(path, safe="/="), "partitionValues": values, "size": len(content)}
        if not self._changes:
            stats = statistics.describe(rows, self._indexed)
            action |= {"modificationTime": clock.now_ms(), "stats": stats, **marks}
        self._files.append(DataFile(action))
        return self._files[-1]

    def _encode(self, rows: pl.DataFrame) -> memoryview:
        mapping = self._metadata.mapping
        zoned = any("time_zone='" in str(column.dtype) for column in self._columns)
        if zoned:
            rows = rows.cast({name: _in_utc(dtype) for name, dtype in rows.schema.items()})
        schema = pa.schema([arrow_field(column.field, mapping) for column in self._columns])
        if mapping == "none":
            # Polars would note 64-bit lists, in which delta-rs cannot add a struct field later.
            noted = {"ARROW:schema": base64.b64encode(schema.serialize()).decode()}
            return parquet_bytes(rows, noted if any(d.is_nested() for d in rows.dtypes) else None)
        arrays = [
            reshape(
                rows[c.name].rechunk().to_arrow(), c.field["type"], source="none", target=mapping
            )
            for c in self._columns
        ]
        buffer = io.BytesIO()
        table = pa.Table.from_arrays(arrays, schema=schema)
        pq.write_table(
            table, buffer, compression=_COMPRESSION, row_group_size=_row_group_rows(rows)
        )
        return buffer.getbuffer()


def _is_sorted(values: pl.Series) -> bool:
    return values.dtype.is_nested() or values.is_sorted()


def _in_utc(dtype: object) -> pl.DataType:
    """Other readers expect Delta's timestamps in UTC; the zone is in the table's schema."""
    if isinstance(dtype, pl.Datetime) and dtype.time_zone:
        return pl.Datetime("us", "UTC")
    if isinstance(dtype, pl.List):
        return pl.List(_in_utc(dtype.inner))
    if isinstance(dtype, pl.Map):
        return pl.Map(dtype.key, _in_utc(dtype.value))
    if isinstance(dtype, pl.Struct):
        return pl.Struct({field.name: _in_utc(field.dtype) for field in dtype.fields})
    return dtype  # type: ignore[return-value]


def target_bytes(metadata: Metadata) -> int:
    text = metadata.properties.get(TARGET_FILE_SIZE, "").lower().rstrip("b")
    number = text.rstrip("kmg")
    if not number.isdigit():
        return _TARGET_FILE_BYTES
    return int(number) << _SIZE_UNITS.get(text[len(number) :], 0)
