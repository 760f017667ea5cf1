"""Reading data files as Polars frames with the table's current schema."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from threading import Lock

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from cachetools import LRUCache, cached
from polars.io.plugins import register_io_source
from pyroaring import BitMap64

from lakehouse_assets.delta.damage import damaged, note_read
from lakehouse_assets.delta.log.deletion_vectors import dead_positions, to_series
from lakehouse_assets.delta.log.files import Log
from lakehouse_assets.delta.protocol import partitions
from lakehouse_assets.delta.protocol.actions import DataFile
from lakehouse_assets.delta.protocol.calendars import LegacyCalendar, legacy_calendar
from lakehouse_assets.delta.protocol.reshaping import reshape, stored_name
from lakehouse_assets.delta.protocol.schema import Column
from lakehouse_assets.model.locations import is_url
from lakehouse_assets.storage.store import fetch_each

POSITION = "__lh_position"


@dataclass(frozen=True)
class Footer:
    parquet: pq.FileMetaData
    arrow: pa.Schema
    polars: pl.Schema
    has_int96: bool
    calendar: LegacyCalendar | None


def read_footer(log: Log, file: DataFile) -> Footer:
    """A data file's Parquet footer. It is cached, since the file never changes."""
    note_read(log, [file])
    return _fetch_footer(log, file)


def _footer_key(log: Log, file: DataFile) -> object:
    return log.store.uri, file.path, file.size, file.action.get("modificationTime", 0)


@cached(LRUCache(32 << 20, lambda it: 4096 + it.parquet.serialized_size), _footer_key, Lock())
def _fetch_footer(log: Log, file: DataFile) -> Footer:
    log.store.prefetch(file.path, file.size)
    try:
        with log.store.open(file.path, file.size) as source:
            parquet = pq.read_metadata(source)
    except pa.ArrowInvalid as error:
        raise damaged(log, file, error) from None
    arrow = parquet.schema.to_arrow_schema()
    kinds = {parquet.schema.column(index).physical_type for index in range(parquet.num_columns)}
    return Footer(parquet, arrow, pl.Schema(arrow), "INT96" in kinds, legacy_calendar(parquet))


def read_footers(log: Log, files: Iterable[DataFile]) -> dict[DataFile, Footer]:
    """Read footers in parallel, and prefetch small files and deletion vectors with them."""

    def fetch(file: DataFile) -> Footer:
        if is_url(log.store.uri):
            log.store.prefetch(file.path, file.size)
            dead_positions(log, file)
        return read_footer(log, file)

    wanted = list(files)
    note_read(log, wanted)  # Here too, since other threads may fetch them.
    return dict(zip(wanted, fetch_each(log.store, fetch, wanted), strict=True))


def stored_rows(log: Log, file: DataFile) -> int:
    stated = file.stored_rows
    return read_footer(log, file).parquet.num_rows if stated is None else stated


@dataclass(frozen=True)
class Reader:
    """Reads `columns` from files of any earlier schema. A column that a file lacks is null."""

    log: Log
    columns: Sequence[Column]
    mapping: str

    @property
    def schema(self) -> pl.Schema:
        return pl.Schema({column.name: column.dtype for column in self.columns})

    def scan(self, files: Sequence[DataFile]) -> pl.LazyFrame:
        """The live rows of the files, in the files' order."""
        frames = [pl.LazyFrame(schema=self.schema)]
        read_footers(self.log, files)
        for _, alike in groupby(files, self._layout):
            run = list(alike)
            if len(run) == 1:
                frames.append(self.positioned(run[0]).drop(POSITION))
            else:
                frames.append(self._shaped(self._native(run), run[0]).drop(POSITION))
        return pl.concat(frames[1:] or frames)

    def positioned(
        self,
        file: DataFile,
        *,
        ranges: Sequence[tuple[int, int]] | None = None,
        only: BitMap64 | None = None,
    ) -> pl.LazyFrame:
        """A file's live rows (or `only` these positions), each with its position."""
        rows = self._native([file]) if self._is_native(file) else self._through_arrow(file)
        position = pl.col(POSITION)
        if ranges is not None:
            # Polars reads no row group that a filter on the row index rules out.
            rows = rows.filter(pl.any_horizontal(position.is_between(*span) for span in ranges))
        if only is not None:
            rows = rows.filter(position.is_in(to_series(only).implode()))
        elif file.vector:
            rows = rows.filter(~position.is_in(to_series(dead_positions(self.log, file)).implode()))
        return self._shaped(rows, file)

    def _layout(self, file: DataFile) -> object:
        """A key that is equal for files that one Polars scan can read together."""
        if file.vector or not self._is_native(file):
            return file
        footer = read_footer(self.log, file)
        return list(footer.polars.items()), self._stored_names(file), file.partition_values

    def _stored_names(self, file: DataFile) -> dict[str, str]:
        stored = read_footer(self.log, file).arrow
        present = set(stored.names) if self.mapping != "id" else set()
        names = {
            column.name: column.physical_name
            if column.physical_name in present
            else stored_name(column.field, stored, self.mapping)
            for column in self.columns
            if column.physical_name not in file.partition_values
        }
        return {name: found for name, found in names.items() if found is not None}

    def _is_native(self, file: DataFile) -> bool:
        footer = read_footer(self.log, file)
        # Polars reads an INT96 timestamp beyond the year 2262 wrongly, with no error.
        return not (footer.has_int96 or footer.calendar) and all(
            self.mapping == "none" and footer.polars.get(column.physical_name) == column.dtype
            for column in self.columns
            if column.dtype.is_nested()
        )

    def _native(self, files: Sequence[DataFile]) -> pl.LazyFrame:
        return self.log.store.scan_parquet([file.path for file in files], row_index_name=POSITION)

    def _shaped(self, rows: pl.LazyFrame, file: DataFile) -> pl.LazyFrame:
        names = self._stored_names(file)
        types = read_footer(self.log, file).polars if self._is_native(file) else {}

        def value(column: Column) -> pl.Expr:
            if (name := names.get(column.name)) is not None:
                same = types.get(name) == column.dtype
                return pl.col(name) if same else pl.col(name).cast(column.dtype)
            if text := file.partition_values.get(column.physical_name):
                return pl.lit(partitions.from_text([text], column.dtype)).first()
            return pl.lit(None, column.dtype)

        return rows.select(*(value(each).alias(each.name) for each in self.columns), POSITION)

    def _through_arrow(self, file: DataFile) -> pl.LazyFrame:
        names = self._stored_names(file)
        columns = {names[each.name]: each for each in self.columns if each.name in names}
        schema = pl.Schema({name: column.dtype for name, column in columns.items()})
        calendar, place = read_footer(self.log, file).calendar, f"{self.log.name}: {file.path}"

        def convert(leaf: pa.Array) -> pa.Array:
            return calendar.converted(leaf, place) if calendar else leaf

        def shape(batch: pa.RecordBatch, name: str) -> pl.Series:
            kind = columns[name].field["type"]
            values = reshape(batch[name], kind, source=self.mapping, target="none", convert=convert)
            return pl.Series(name, values).cast(schema[name])

        def batches(
            wanted: list[str] | None, where: pl.Expr | None, limit: int | None, _size: int | None
        ) -> Iterator[pl.DataFrame]:
            start = 0
            with self.log.store.open(file.path, file.size) as source:
                parquet = pq.ParquetFile(source, coerce_int96_timestamp_unit="us")
                for batch in parquet.iter_batches(columns=list(columns)):
                    # Polars leaves the limit to its source, and means it before the filter.
                    batch = batch if limit is None else batch.slice(0, limit - start)
                    end = start + batch.num_rows
                    positions = pl.int_range(start, end, dtype=pl.get_index_type(), eager=True)
                    series = [shape(batch, name) for name in columns]
                    rows = pl.DataFrame([*series, positions.alias(POSITION)])
                    rows = rows if where is None else rows.filter(where)
                    yield rows.select(wanted) if wanted else rows
                    if (start := end) == limit:
                        return

        return register_io_source(batches, schema={**schema, POSITION: pl.get_index_type()})
