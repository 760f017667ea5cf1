"""AWS DMS's files, with the columns that Debezium's events have."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import IO

import polars as pl

from lakehouse_assets.errors import BadFileError
from lakehouse_assets.ingest.change_events.dms_messages import read_dms_messages
from lakehouse_assets.ingest.formats.csv.dialect import Dialect
from lakehouse_assets.ingest.formats.csv.reader import LineBuffer, read_csv
from lakehouse_assets.ingest.formats.parquet import read_parquet
from lakehouse_assets.ingest.names.dms_names import dms_order
from lakehouse_assets.ingest.schema.chunk import Chunk
from lakehouse_assets.ingest.schema.columns import Columns, loose
from lakehouse_assets.model.quoting import quoted
from lakehouse_assets.model.sources.files import FileOptions
from lakehouse_assets.state.events import LOWEST

_OP = "Op"
_UNNAMED_OP = "(Op)"
_OPS = {"I": "c", "U": "u", "D": "d"}
_NAME = re.compile(r"[^\W\d][\w$#]*")
_SAMPLE_BYTES = 64 << 10


class _WithOp(Columns):
    """Reads DMS's first column as `_op`, so that a table may have an `op` of its own."""

    def __init__(self, columns: Columns) -> None:
        self._columns, self.expected = columns, columns.expected

    def names_for(self, headers: Sequence[str | None], place: str) -> tuple[str, ...]:
        if headers and headers[0] in (_OP, _UNNAMED_OP):
            return ("_op", *self._columns.names_for(headers[1:], place))
        return self._columns.names_for(headers, place)


def read_dms(
    blocks: Iterator[bytes], name: str, source: FileOptions, columns: Columns
) -> Iterator[Chunk]:
    start = b""
    while len(start) < _SAMPLE_BYTES and (block := next(blocks, None)) is not None:
        start += block
    if not start.strip():
        return
    blocks = chain([start], blocks)
    if re.match(rb'\s*(?:\[\s*)?\{\s*"', start):
        yield from read_dms_messages(blocks, source, columns)
        return
    text, first_line = LineBuffer(blocks), start.lstrip(b"\r\n").partition(b"\n")[0]
    layout = _with_layout(source, text, first_line.decode(), name, columns)
    chunks = read_csv(text, layout, _WithOp(columns), tabs=False)
    yield from _as_events(map(_with_nulls, chunks), name)


def read_dms_parquet(
    stream: IO[bytes], name: str, source: FileOptions, columns: Columns
) -> Iterator[Chunk]:
    return _as_events(read_parquet(stream, source.schema or {}, _WithOp(columns)), name)


def _with_layout(
    source: FileOptions, text: LineBuffer, first_line: str, name: str, columns: Columns
) -> FileOptions:
    """Detect the separator, header and Op column, which depend on the endpoint's settings."""
    separator = source.separator or max(",;\t|", key=lambda it: (it in first_line, it == ","))
    source = replace(source, separator=separator)
    if source.header_row:
        return source
    records = text.peek(Dialect(separator, source.quote, source.escape), 2)
    first, *rest = [[cell or "" for cell in it.cells] for it in records] or [[""]]
    names = [it for at, it in enumerate(source.columns or ()) if at or it != _OP]
    if first[0] == _OP or (names and [*map(loose, first)] == [*map(loose, names)]):
        return replace(source, columns=None, header_row=1)
    if names:
        has_op = len(first) > len(names) or not _is_full_load(name)
        is_text = (source.schema or {}).get(names[0]) == pl.String
        if not (has_op or is_text) and all(it[0] == "I" for it in (first, *rest)):
            raise BadFileError(
                'line 1: its first field is "I", so it may have Op and one column too few. Mend '
                f'columns, or if that is a value of "{names[0]}", declare it pl.String in schema.'
            )
        return replace(source, columns=[_UNNAMED_OP] * has_op + names)
    is_known = any(loose(it) in columns.expected for it in first)
    are_names = [all(map(_NAME.fullmatch, record)) for record in (first, *rest)]
    if first[0] not in _OPS and (is_known or are_names == [True, False]):
        return replace(source, header_row=1)
    raise BadFileError(
        "line 1: DMS writes no header unless its endpoint has AddColumnName. Pass the table's "
        'columns in order, as in lh.Files(..., columns=["id", "name"]), or header_row=1 if this '
        "line is a header."
    )


def _with_nulls(chunk: Chunk) -> Chunk:
    """Read NULL, the default of the endpoint's CsvNullValue, as null."""
    return replace(chunk, frame=chunk.frame.with_columns(pl.all().replace("NULL", None)))


def _as_events(chunks: Iterable[Chunk], name: str) -> Iterator[Chunk]:
    if name.rpartition("/")[2].startswith("CDC_TXN"):
        raise BadFileError(
            "it mixes the changes of several tables. Turn off the endpoint's PreserveTransactions."
        )
    order, is_load, before = dms_order(name), _is_full_load(name), 0
    for chunk in chunks:
        frame = chunk.frame
        if "_op" in frame.columns:
            _check_ops(chunk, ["I"] if is_load else list(_OPS))
        elif not is_load:
            raise BadFileError(
                "it has no Op column, and is not named as a full load is, LOAD00000001. For an "
                "endpoint with CdcInsertsOnly or CdcInsertsAndUpdates, set IncludeOpForFullLoad."
            )
        row = pl.int_range(pl.len()).add(before + 1).cast(pl.String).str.zfill(20)
        place = pl.lit(None, pl.String) if order is None else f"{order[1]}:" + row
        events = frame.with_columns(
            _op=pl.lit("r") if is_load else pl.col("_op").cast(pl.String).replace(_OPS),
            _position=pl.lit(LOWEST) if is_load else place,
            _source_ts=pl.lit(None, pl.Datetime("us", "UTC")),
            _event=pl.lit(None, pl.String),
        )
        before += frame.height
        data = (it for it in frame.columns if it != "_op")
        yield replace(chunk, frame=events.select(*data, "_op", "_position", "_source_ts", "_event"))


def _check_ops(chunk: Chunk, allowed: list[str]) -> None:
    ops = chunk.frame["_op"].cast(pl.String)
    if len(wrong := (~ops.is_in(allowed).fill_null(False)).arg_true()):
        raise BadFileError(
            f"{chunk.place(wrong[0])}: the first field is {quoted(ops[wrong[0]])}, where DMS "
            f"writes {' or '.join(allowed)}. Check that columns names each of the table's columns, "
            "and the one that TimestampColumnName adds."
        )


def _is_full_load(name: str) -> bool:
    order = dms_order(name)
    return order is not None and order[0] == 0
