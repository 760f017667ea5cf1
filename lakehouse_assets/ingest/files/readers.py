"""`READERS` maps each format to a function from a file's content to chunks."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager
from functools import partial
from typing import IO, NamedTuple

import polars as pl

from lakehouse_assets.ingest.change_events.debezium import read_debezium
from lakehouse_assets.ingest.change_events.dms import read_dms, read_dms_parquet
from lakehouse_assets.ingest.formats.avro import read_avro
from lakehouse_assets.ingest.formats.compression import blocks, first_bytes, seekable
from lakehouse_assets.ingest.formats.csv.reader import LineBuffer, read_csv
from lakehouse_assets.ingest.formats.decoding import utf8_blocks
from lakehouse_assets.ingest.formats.json.reader import read_json
from lakehouse_assets.ingest.formats.parquet import read_parquet
from lakehouse_assets.ingest.formats.workbooks.reader import read_workbook
from lakehouse_assets.ingest.formats.workbooks.sheet_process import isolated_sheets
from lakehouse_assets.ingest.formats.workbooks.sheets import Sheet
from lakehouse_assets.ingest.formats.workbooks.xlsx_sheets import xlsx_sheets
from lakehouse_assets.ingest.schema.chunk import Chunk
from lakehouse_assets.ingest.schema.columns import Columns
from lakehouse_assets.ingest.schema.limits import Expansion
from lakehouse_assets.model.sources.files import FileOptions, Format


class Reading(NamedTuple):
    """One pass over a file, or over a member of an archive."""

    name: str
    stream: IO[bytes]
    source: FileOptions
    columns: Columns
    expansion: Expansion
    as_sent: Collection[str]
    folders: Collection[str]
    """The keys in the names of its folders."""

    @property
    def schema(self) -> Mapping[str, pl.DataType]:
        return self.source.schema or {}

    def text(self) -> Iterator[bytes]:
        return utf8_blocks(blocks(self.stream, self.expansion), self.source.encoding)


def _json(it: Reading) -> Iterator[Chunk]:
    return read_json(it.text(), it.schema, it.columns, it.source.records, it.folders)


def _parquet(it: Reading) -> Iterator[Chunk]:
    with seekable(it.stream, it.expansion) as whole:
        yield from read_parquet(whole, it.schema, it.columns)


def _avro(it: Reading) -> Iterator[Chunk]:
    with seekable(it.stream, it.expansion) as whole:
        yield from read_avro(whole, it.schema, it.columns, it.expansion)


def _dms(it: Reading) -> Iterator[Chunk]:
    if first_bytes(it.stream).startswith(b"PAR1"):
        with seekable(it.stream, it.expansion) as whole:
            yield from read_dms_parquet(whole, it.name, it.source, it.columns)
    else:
        yield from read_dms(it.text(), it.name, it.source, it.columns)


def _workbook(
    opened: Callable[[IO[bytes], Expansion], AbstractContextManager[list[Sheet]]], it: Reading
) -> Iterator[Chunk]:
    with seekable(it.stream, it.expansion) as whole, opened(whole, it.expansion) as sheets:
        yield from read_workbook(sheets, it.source, it.columns, it.expansion)


READERS: Mapping[Format, Callable[[Reading], Iterator[Chunk]]] = {
    "csv": lambda it: read_csv(LineBuffer(it.text()), it.source, it.columns, tabs=False),
    "tsv": lambda it: read_csv(LineBuffer(it.text()), it.source, it.columns, tabs=True),
    "json": _json,
    "jsonl": _json,
    "parquet": _parquet,
    "avro": _avro,
    "xlsx": partial(_workbook, xlsx_sheets),
    "xls": partial(_workbook, partial(isolated_sheets, "xls")),
    "ods": partial(_workbook, partial(isolated_sheets, "ods")),
    "debezium": lambda it: read_debezium(it.text(), it.source, it.columns, it.as_sent),
    "dms": _dms,
}
