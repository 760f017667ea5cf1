"""Reading CSV and TSV files block by block."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice

import polars as pl

from lakehouse_assets.errors import BadFileError
from lakehouse_assets.ingest.formats.csv.ambiguity import DialectCheck, may_be_rows, swallowed_rows
from lakehouse_assets.ingest.formats.csv.dialect import NAME_THE_ESCAPE, Dialect
from lakehouse_assets.ingest.formats.csv.fast import empty_rows, read_block
from lakehouse_assets.ingest.formats.csv.grammar import NAME_THE_QUOTE, Records, whole_records
from lakehouse_assets.ingest.formats.csv.layout import Layout, find_layout
from lakehouse_assets.ingest.formats.decoding import count_lines
from lakehouse_assets.ingest.formats.header import Record
from lakehouse_assets.ingest.schema import limits
from lakehouse_assets.ingest.schema.chunk import Chunk, Row, chunks_of
from lakehouse_assets.ingest.schema.columns import Columns
from lakehouse_assets.model.sources.files import FileOptions

_SAMPLE_BYTES = 256 << 10
_LINE = re.compile(rb"[^\r\n]*(?:\r\n|\n|\r)")
_EXCEL_HINT = re.compile(rb'"?sep=([\t -~])"?[,;\t]*(?:\r\n|\n|\r)', re.IGNORECASE)


class LineBuffer:
    """The unread part of a file, buffered in whole lines."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self.lines, self.line, self.ended = b"", 1, False
        self.lacks_line_end = False
        """Whether the file's last line had none, and so may be cut. `lines` has one anyway."""
        self._blocks, self._partial = blocks, b""

    def extend(self) -> bool:
        """Add a block to `lines`. False at the end of the file."""
        if self.ended:
            return False
        if len(self.lines) + len(self._partial) > limits.RECORD_BYTES:
            if len(self.lines) > len(self._partial):
                raise BadFileError(f"{limits.record_too_long(self.line)} {NAME_THE_QUOTE}")
            raise limits.record_too_long(self.line + count_lines(self.lines))
        block = next(self._blocks, None)
        if block is None:
            # DOS tools end a file with Ctrl-Z.
            last = self._partial.removesuffix(b"\x1a")
            self.lines += last + b"\n" if last else b""
            self.ended, self.lacks_line_end = True, bool(last) and not last.endswith(b"\r")
            return True
        # A CR at the very end may be half of a CRLF.
        cut = block.rfind(b"\n") + 1 or block.rfind(b"\r", 0, -1) + 1
        if cut:
            self.lines = b"".join((self.lines, self._partial, memoryview(block)[:cut]))
            self._partial = b""
        self._partial += block[cut:]
        return True

    def consume(self, size: int, line: int) -> None:
        self.lines, self.line = self.lines[size:], line

    def fill(self, size: int) -> None:
        while len(self.lines) < size and self.extend():
            pass

    def peek(self, dialect: Dialect, count: int) -> list[Record]:
        """The first `count` records, or fewer if they are very long, without consuming them."""
        size = _SAMPLE_BYTES
        while True:
            self.fill(size)
            records = Records(self.lines.decode(), dialect, self.line, final=self.ended)
            if (found := list(islice(records.with_blanks(), count))) or self.ended:
                return found
            size = len(self.lines) + 1


def read_csv(
    text: LineBuffer, source: FileOptions, columns: Columns, *, tabs: bool
) -> Iterator[Chunk]:
    layout = _read_header(text, source, columns, tabs)
    if layout is None:
        return
    names = columns.names_for(layout.headers, f"line {layout.line - layout.has_header}")
    headers = {
        name: it for name, it in zip(names, layout.headers, strict=True) if it and it.strip()
    }
    nameless = [name for name in names if name not in headers]
    no_rows = Chunk(pl.DataFrame(schema=dict.fromkeys(names, pl.String)), str)
    semicolons = layout.dialect.separator == ";"
    for chunk in chain([no_rows], _read_rows(text, layout, names)):
        unused = [name for name in nameless if not chunk.frame[name].str.len_bytes().sum()]
        frame = chunk.frame.drop(unused) if unused else chunk.frame
        yield replace(chunk, frame=frame, semicolons=semicolons, headers=headers)


def _read_header(
    text: LineBuffer, source: FileOptions, columns: Columns, tabs: bool
) -> Layout | None:
    text.fill(_SAMPLE_BYTES)
    separator = source.separator
    if hint := _EXCEL_HINT.match(text.lines):
        separator = separator or hint[1].decode()
        text.consume(hint.end(), 2)
    _skip_to_line(text, source.header_row or 1)
    size = _SAMPLE_BYTES
    while True:
        text.fill(size)
        last = _LINE.match(text.lines, size)
        sample = text.lines[: last.end() if last else None].decode()
        candidates = separator or ("\t" if tabs and "\t" in sample else ",;\t|")
        dialects = [
            Dialect(it, source.quote, source.escape, one_column_tsv=tabs and it not in sample)
            for it in candidates
            if it not in (source.quote, source.escape) or it == candidates
        ]
        if layout := find_layout(sample, text.line, dialects, columns.expected, source):
            text.consume(len(sample[: layout.offset].encode()), layout.line)
            return layout
        final = text.ended and last is None
        # The sample is empty lines, or ends inside a quote.
        skipped = Records(sample, dialects[0], text.line, final=final)
        next(iter(skipped), None)
        if final:
            return None
        text.consume(len(sample[: skipped.position].encode()), skipped.line)
        size = _SAMPLE_BYTES if skipped.position else size * 2


def _skip_to_line(text: LineBuffer, line: int) -> None:
    while text.line < line:
        ends = [it.end() for it in islice(_LINE.finditer(text.lines), line - text.line)]
        if ends:
            text.consume(ends[-1], text.line + len(ends))
        elif not text.extend():
            break
    if 1 < line >= text.line and text.ended and not text.lines.strip():
        raise BadFileError(
            f"line {text.line}: the file ends before its header. Check header_row={line}."
        )


def _read_rows(text: LineBuffer, layout: Layout, names: tuple[str, ...]) -> Iterator[Chunk]:
    check = DialectCheck(layout.dialect)
    widths: set[int] = set()

    def rows(records: Records, size: int) -> Iterator[Row]:
        for record in records:
            row = _row(record, records, layout, names)
            if text.lacks_line_end and records.position == size:
                _check_not_cut(record, records, min(widths, default=0))
            widths.add(len(record.cells))
            yield row

    def buffered() -> Iterator[Chunk]:
        if chunk := None if layout.dialect.spaced else _read_fast(text, layout, names, check):
            widths.update([len(names)] if chunk.frame.height else ())
            yield chunk
        if text.lines and (text.ended or not chunk):
            decoded = text.lines.decode()
            records = Records(decoded, layout.dialect, text.line, final=text.ended)
            yield from chunks_of(rows(records, len(decoded)), "line")
            check.check_quotes(quoted=bool(records.first_quoted), stray=records.first_stray)
            text.consume(len(decoded[: records.position].encode()), records.line)

    while True:
        may_escape = check.may_escape(text.lines)
        for chunk in buffered():
            if may_escape:
                check.check_backslashes(chunk)
            yield chunk
        if not text.extend():
            return


def _read_fast(
    text: LineBuffer, layout: Layout, names: Sequence[str], check: DialectCheck
) -> Chunk | None:
    dialect, quote = layout.dialect, layout.dialect.quote.encode()
    block, line = whole_records(text.lines, quote), text.line
    lines = count_lines(block)
    frame = read_block(block, dialect, layout.widths, lines) if block else None
    if frame is None:
        return None
    check.check_quotes(quoted=bool(quote) and quote in block, stray=None)
    text.consume(len(block), line + lines)
    frame.columns = list(names)
    empty = empty_rows(frame)

    numbers: list[int] = []
    records = (it for text in [block] for it in Records(text.decode(), dialect, line, final=True))

    def place(at: int) -> str:
        if frame.height == lines and not empty.any():
            return f"line {line + at}"
        numbers.extend(it.number for it in islice(records, max(at + 1 - len(numbers), 0)))
        return f"line {numbers[at]}"

    return Chunk(frame.filter(~empty) if empty.any() else frame, place)


def _row(record: Record, records: Records, layout: Layout, names: tuple[str, ...]) -> Row:
    cells = record.cells
    if len(cells) not in layout.widths:
        raise _wrong_width(record, records, layout, len(names))
    has_lines = records.line > record.number + 1
    if has_lines and may_be_rows(records.latest, layout.dialect, layout.widths):
        raise swallowed_rows(record.number)
    return Row(record.number, names, cells + [None] * (len(names) - len(cells)), {}, 0)


def _check_not_cut(last: Record, records: Records, narrowest: int) -> None:
    """With a line break after it, such a row would be whole: a writer may leave fields out."""
    if records.ends_in_quotes:
        cause, hint = "a quote is never closed", f" {NAME_THE_QUOTE}"
    elif len(last.cells) < narrowest:
        cause, hint = f"it has {len(last.cells)} field(s), and the rows above {narrowest}", ""
    else:
        return
    raise BadFileError(
        f"line {last.number}: the last line has no line break and {cause}, so the file may be cut "
        f"short. Deliver it again, whole and with a line break at its end.{hint}"
    )


def _wrong_width(record: Record, records: Records, layout: Layout, width: int) -> BadFileError:
    dialect, fields = layout.dialect, len(record.cells)
    way_out = (
        "The file may be cut short: deliver it again with every field."
        if fields < width
        else f"Quote the values that hold {dialect.separator!r}."
    )
    wanted, hint = "columns names", "If that is not so, mend columns or pass separator"
    if layout.has_header:
        wanted = "the header has"
        hint = (
            f"If line {layout.line - 1} is not the header, or {dialect.separator!r} not the "
            "separator, pass header_row or separator"
        )
    said = (
        f"line {record.number}: the row has {fields} field(s), but {wanted} {width}. "
        f"{way_out} {hint} to lh.Files."
    )
    if not dialect.escape and records.may_be_escaped:
        said += f" {NAME_THE_ESCAPE}"
    if dialect.quote and dialect.quote in records.latest:
        said += f" {NAME_THE_QUOTE}"
    if dialect.declared_quote is None and records.latest.count("'") > 1:
        said += ' If apostrophes surround fields, pass quote="\'".'
    return BadFileError(said)
