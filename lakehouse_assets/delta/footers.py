"""Reading and caching the Parquet footers of data files."""

from base64 import b64decode
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from threading import Lock

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from cachetools import LRUCache, cached

from lakehouse_assets.delta.damage import damaged, note_read
from lakehouse_assets.delta.log.deletion_vectors import dead_positions
from lakehouse_assets.delta.log.files import Log
from lakehouse_assets.delta.protocol.actions import DataFile
from lakehouse_assets.delta.protocol.calendars import LegacyCalendar, legacy_calendar
from lakehouse_assets.model.locations import is_url
from lakehouse_assets.storage.store import fetch_each


@dataclass(frozen=True)
class Footer:
    parquet: pq.FileMetaData
    arrow: pa.Schema
    polars: pl.Schema
    has_int96: bool
    is_misread: bool
    """Polars gives a column other values or another type than `polars` says."""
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
            # `pq.read_metadata` takes half as long again.
            (opened := pq.ParquetReader()).open(source)
            parquet = opened.metadata
    except pa.ArrowInvalid as error:
        raise damaged(log, file, error) from None
    return Footer(parquet, *_types(parquet), legacy_calendar(parquet))


def _types_key(parquet: pq.FileMetaData) -> object:
    # The first line has the object's address.
    return repr(parquet.schema).partition("\n")[2], (parquet.metadata or {}).get(b"ARROW:schema")


@cached(LRUCache(64), _types_key, Lock())
def _types(parquet: pq.FileMetaData) -> tuple[pa.Schema, pl.Schema, bool, bool]:
    """The first fields of its `Footer`. Files that are alike share these objects."""
    arrow = parquet.schema.to_arrow_schema()
    leaves = [parquet.schema.column(index) for index in range(parquet.num_columns)]
    # Polars reads an INT96 timestamp beyond the year 2262 wrongly, with no error.
    has_int96 = any(it.physical_type == "INT96" for it in leaves)
    # It drops the zone of a timestamp that has only the older kind of annotation.
    loses_zone = any("is_from_converted_type=true" in str(it.logical_type) for it in leaves)
    return arrow, pl.Schema(arrow), has_int96, has_int96 or loses_zone or _had_date64(parquet)


def _had_date64(parquet: pq.FileMetaData) -> bool:
    """Polars reads a date that was written from Arrow's `date64` as a timestamp."""
    with suppress(KeyError, ValueError, OSError):
        written = pa.py_buffer(b64decode((parquet.metadata or {})[b"ARROW:schema"]))
        return any("date64[ms]" in str(it) for it in pa.ipc.read_schema(written).types)
    return False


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
