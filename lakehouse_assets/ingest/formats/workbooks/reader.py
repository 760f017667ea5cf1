"""Choosing a workbook's sheet and reading it as a table."""

from collections.abc import Iterator, Mapping
from itertools import chain, dropwhile, islice

import polars as pl

from lakehouse_assets.errors import BadFileError
from lakehouse_assets.ingest.formats.header import SAMPLE_ROWS, Record, find_header, has_header
from lakehouse_assets.ingest.formats.workbooks.sheets import Sheet
from lakehouse_assets.ingest.schema.casts import without_exponent
from lakehouse_assets.ingest.schema.chunk import Chunk, Row, chunks_of
from lakehouse_assets.ingest.schema.columns import Columns
from lakehouse_assets.ingest.schema.json.values import Number
from lakehouse_assets.ingest.schema.limits import Expansion
from lakehouse_assets.model.sources.files import FileOptions


def read_workbook(
    sheets: list[Sheet], source: FileOptions, columns: Columns, expansion: Expansion
) -> Iterator[Chunk]:
    sheet = _choose_sheet(sheets, source.sheet, columns, expansion.anew())
    if sheet is None:
        return
    unit = f'sheet "{sheet.title}", row'
    records = sheet.records(expansion.anew())
    rows = dropwhile(lambda it: it.number < (source.header_row or 1), records)
    sample = list(islice(rows, SAMPLE_ROWS))
    if not sample:
        if source.header_row:
            raise BadFileError(f"{unit} {source.header_row}: it is empty. Check header_row.")
        return
    if source.columns and not has_header(sample, source.columns, unit):
        sample.insert(0, Record(sample[0].number, list(source.columns)))
    is_first = source.header_row or source.columns
    at = 0 if is_first else find_header(sample, columns.expected, unit)
    header = sample[at]
    names = columns.names_for(header.cells[: header.reach], f"{unit} {header.number}")
    named = {name: it for name, it in zip(names, header.cells, strict=False) if it and it.strip()}
    yield Chunk(pl.DataFrame(schema=dict.fromkeys(named, pl.String)), str)
    below = chain(sample[at + 1 :], rows)
    body = _rows(below, header, columns, source.schema or {}, unit)
    for chunk in chunks_of(body, unit):
        used = (it for it in chunk.frame.iter_columns() if it.name in named or it.count())
        yield Chunk(pl.DataFrame(list(used)), chunk.place, chunk.exact, headers=named)


def _choose_sheet(
    sheets: list[Sheet], wanted: str | None, columns: Columns, expansion: Expansion
) -> Sheet | None:
    if wanted is not None:
        fitting = [it for it in sheets if it.title.strip().lower() == wanted.strip().lower()]
        cause = f'there is no sheet "{wanted}"'
    else:
        starts = {
            it: start
            for it in sheets
            if it.is_visible
            and (start := list(islice(it.records(expansion, is_chosen=False), SAMPLE_ROWS)))
        }
        if len(starts) < 2:
            return next(iter(starts), None)
        # A cover or a page of notes has at most one of the table's names in a row.
        enough = min(2, len(columns.expected)) or 1
        fitting = [
            it
            for it, start in starts.items()
            if any(row.matches(columns.expected) >= enough for row in start)
        ]
        cause = "several sheets hold data"
    if len(fitting) == 1:
        return fitting[0]
    titles = ", ".join(f'"{it.title}"' for it in sheets)
    raise BadFileError(f"{cause}. Pass one of {titles} as sheet to lh.Files.")


def _rows(
    body: Iterator[Record],
    header: Record,
    columns: Columns,
    schema: Mapping[str, pl.DataType],
    unit: str,
) -> Iterator[Row]:
    headers = header.cells[: header.reach]
    names: tuple[str, ...] = ()
    for record in body:
        if (reach := record.reach) > len(names):
            padding: list[str | None] = [None] * (reach - len(headers))
            names = columns.names_for(headers + padding, f"{unit} {record.number}")
        cells = (record.cells + [None] * len(names))[: len(names)]
        exact = {
            name: cell if schema[name].is_float() else _as_shown(cell)
            for name, cell in zip(names, cells, strict=True)
            if type(cell) is Number and name in schema and schema[name].is_numeric()
        }
        yield Row(record.number, names, cells, exact, sum(len(it) for it in cells if it))


def _as_shown(number: str) -> str:
    """Round to the 15 digits that a spreadsheet shows, so that 0.1 + 0.2 is 0.3."""
    return without_exponent(
        f"{float(number):.15g}" if "." in number and "e+" not in number else number
    )
