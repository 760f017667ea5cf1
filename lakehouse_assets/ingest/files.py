"""A landed file into rows."""

from collections.abc import Iterator, Mapping

import polars as pl

from lakehouse_assets.errors import BadFileError
from lakehouse_assets.ingest import limits
from lakehouse_assets.ingest.chunk import Chunk
from lakehouse_assets.ingest.columns import Columns
from lakehouse_assets.ingest.compression import blocks, first_bytes, seekable
from lakehouse_assets.ingest.csv_file import read_csv
from lakehouse_assets.ingest.debezium import EVENT_COLUMNS, read_debezium
from lakehouse_assets.ingest.decoding import utf8_blocks
from lakehouse_assets.ingest.formats import format_of
from lakehouse_assets.ingest.json_file import read_json
from lakehouse_assets.ingest.landing import LandedFile, open_file
from lakehouse_assets.ingest.parquet_file import read_parquet
from lakehouse_assets.ingest.typed import Typer
from lakehouse_assets.ingest.xlsx_file import read_xlsx
from lakehouse_assets.model.sources import Files


def read_file(
    source: Files, file: LandedFile, known: Mapping[str, pl.DataType]
) -> Iterator[pl.DataFrame]:
    """Give the file's rows in chunks: its data columns, then `_row` and `_rescued`.

    `known` has the table's data columns, to which headers in another spelling are mapped. Chunks
    may differ in their columns. A `BadFileError` can come after some have been given.
    """
    if not file.size:
        return
    typer = Typer(source, lambda: _chunks(source, file, known))
    header, has_rows = None, False
    try:
        for chunk in _chunks(source, file, known):
            if chunk.frame.height:
                has_rows = True
                yield from map(typer.rows, _bounded(chunk, len(source.schema or ())))
            else:
                header = chunk
        if header and not has_rows:
            yield typer.rows(header)
    except BadFileError as error:
        raise BadFileError(f"{file.name}: {error}") from error.__cause__


def _chunks(source: Files, file: LandedFile, known: Mapping[str, pl.DataType]) -> Iterator[Chunk]:
    schema = source.schema or {}
    reserved = EVENT_COLUMNS if source.format == "debezium" else ()
    columns = Columns([*schema, *known], reserved)
    columns.names_for(source.columns or (), "columns")  # A header in another spelling finds them.
    with open_file(file) as stream:
        kind = format_of(file.name, source.format, first_bytes(stream))
        if kind in ("parquet", "xlsx"):
            with seekable(stream) as whole:
                if kind == "parquet":
                    yield from read_parquet(whole, schema, columns)
                else:
                    yield from read_xlsx(whole, source, columns)
            return
        text = utf8_blocks(blocks(stream), source.encoding)
        if kind == "debezium":
            yield from read_debezium(text, source, columns)
        elif kind in ("json", "jsonl"):
            yield from read_json(text, schema, columns)
        else:
            yield from read_csv(text, source, columns, tabs=kind == "tsv")


def _bounded(chunk: Chunk, declared: int) -> Iterator[Chunk]:
    """A block of very short rows grows manyfold as columns."""
    step = max(1, 3 * limits.CHUNK_CELLS // (max(chunk.frame.width, declared) + 2))
    for start in range(0, chunk.frame.height, step):
        yield chunk.slice(start, step)
