"""The grammar of delimited text: the one place that defines how it splits into records and fields.

Python's `csv` cannot tell `""` from an empty field, and its limit on a field's length is global
to the process. Arrow's reader counts rows and not lines, and passes over misplaced quotes. Neither
reads `\\N` or `\\t`.
"""

import re
from collections.abc import Iterable, Iterator

from lakehouse_assets.errors import BadFileError
from lakehouse_assets.ingest.formats.csv.dialect import NAME_THE_ESCAPE, Dialect
from lakehouse_assets.ingest.formats.header import Record
from lakehouse_assets.ingest.schema import limits
from lakehouse_assets.model.quoting import quoted

LINE_END = r"\r\n|\n|\r"
_END = rf"{LINE_END}|\Z"
_NEVER = "(?!)"
_EMPTY_LINES = re.compile(r"[ \t\r\n]*[\r\n]")
_PADDED_FIELD_CHARACTERS = 1 << 20
NAME_THE_QUOTE = 'If quotes are plain text in this file, pass quote="" to lh.Files.'


class Records:
    """Splits whole lines of text into records, skipping empty ones.

    `position` and `line` track the progress. Unless the text is `final`, iteration stops before a
    record whose quote is still open.
    """

    def __init__(self, text: str, dialect: Dialect, line: int, *, final: bool) -> None:
        self.position, self.line = 0, line
        self.first_quoted: int | None = None
        """The first line that has a quoted field."""
        self.first_stray: int | None = None
        """The first line that has a quote in a field that is not quoted."""
        self.ends_in_quotes = False
        """Whether the latest record has a quote after spaces that the final text never closes."""
        self._text, self._dialect, self._final, self._start = text, dialect, final, 0
        mark, quote, escape = map(re.escape, (dialect.separator, dialect.quote, dialect.escape))
        escaped = rf"{escape}(?:\r\n|[\s\S])" if escape else _NEVER
        inside = f"[^{quote}{escape}]*+"
        opened = f"{quote}({inside}(?:(?:{quote}{quote}|{escaped}){inside})*+)" if quote else _NEVER
        closed = opened + quote
        pad = "" if dialect.separator == " " else " *+"
        lead = pad if dialect.quotes_after_spaces else ""
        space = f"(?:(?<={mark}) )?" if dialect.spaced else ""
        outside = rf"[^{mark}{escape}\r\n]*+"
        self._plain_line = re.compile(rf"([^{quote}{escape}\r\n]*+)(?:{_END})")
        self._closed = re.compile(closed)
        self._open = re.compile(rf"{lead}{opened}\Z")
        self._quoted = re.compile(rf"{lead}{closed}{pad}({mark}|{_END})")
        self._bare = re.compile(rf"{space}({outside}(?:{escaped}{outside})*+)({mark}|{_END})")

    @property
    def latest(self) -> str:
        """The text of the latest record."""
        return self._text[self._start : self.position]

    @property
    def may_be_escaped(self) -> bool:
        """Whether the latest record has a backslash, or the line before it ends in one."""
        before = self._text[max(0, self._start - 3) : self._start]
        return "\\" in self.latest or before.rstrip("\r\n").endswith("\\")

    def __iter__(self) -> Iterator[Record]:
        null = self._dialect.escape and f"{self._dialect.escape}N"
        for record in self.with_blanks():
            # A row of \N is a row, though it has no value.
            is_nulls = null and null in self.latest
            if is_nulls or any(it and not it.isspace() for it in record.cells):
                yield record

    def with_blanks(self) -> Iterator[Record]:
        """Also yield the records whose fields are all empty."""
        text, separator, spaced = self._text, self._dialect.separator, self._dialect.spaced
        while self.position < len(text):
            line, self._start, self.ends_in_quotes = self.line, self.position, False
            if empty := _EMPTY_LINES.match(text, self.position):
                self._advance(empty.end())
                continue
            cells: list[str | None] | None
            if not spaced and (plain := self._plain_line.match(text, self.position)):
                cells = [cell or None for cell in plain[1].split(separator, limits.COLUMNS)]
                self.position, self.line = plain.end(), line + 1
            elif (cells := self._field_by_field()) is None:
                return
            if len(cells) > limits.COLUMNS:
                raise limits.too_many_columns(f"line {line}")
            yield Record(line, cells)

    def _field_by_field(self) -> list[str | None] | None:
        text, at, dialect = self._text, self.position, self._dialect
        cells: list[str | None] = []
        while len(cells) <= limits.COLUMNS:
            if field := self._quoted.match(text, at):
                cells.append(dialect.quoted_value(field[1]))
                self.first_quoted = self.first_quoted or self.line
            elif self._goes_on_later(at):
                return None
            else:
                field = self._bare.match(text, at)
                if field is None or not field[2]:  # The last line's end is escaped.
                    self._refuse_if_final("the last line ends in an escape", "")
                    return None
                cells.append(dialect.bare_value(field[1], self.line))
                # A byte-order mark hides the opening quote of a header that is repeated.
                if dialect.quote and dialect.quote in field[1] and field[1][0] != "\ufeff":
                    self.first_stray = self.first_stray or self.line
            at = field.end()
            if field[2] != dialect.separator:
                break
        self._advance(at)
        return cells

    def _goes_on_later(self, at: int) -> bool:
        """Whether a quote that opens here is still open where the text ends."""
        if self._dialect.quote and self._text.startswith(self._dialect.quote, at):
            return not self._is_stray(at)
        # After spaces, a quote that is never closed is plain text, so the wait has a bound.
        is_near_end = len(self._text) - at < _PADDED_FIELD_CHARACTERS
        is_open = is_near_end and bool(self._open.match(self._text, at))
        self.ends_in_quotes |= is_open and self._final
        return is_open and not self._final

    def _is_stray(self, at: int) -> bool:
        """Whether the opening quote of a malformed field is plain text. Raises if it is a fault."""
        closed, quote = self._closed.match(self._text, at), self._dialect.quote
        if closed and self._dialect.rarely_quotes and not re.search(r"[\t\r\n]", closed[1]):
            return True
        passed = closed[0] if closed else self._text[at:]
        is_escaped = not self._dialect.escape and f"\\{quote}" in passed
        hint = NAME_THE_ESCAPE if is_escaped else NAME_THE_QUOTE
        if closed is None:
            self._refuse_if_final("a quote is never closed", f" {hint}")
            return False
        raise BadFileError(
            f"line {self.line}: text follows the closing quote of {quoted(repr(closed[0][:40]))}. "
            f"Quote the whole field, and write a quote inside it as {quote * 2}. {hint}"
        )

    def _refuse_if_final(self, cause: str, hint: str) -> None:
        if self._final:
            raise BadFileError(
                f"line {self.line}: {cause}, so the file may be cut short. "
                f"Deliver it again, whole.{hint}"
            )

    def _advance(self, end: int) -> None:
        passed = self._text[self.position : end]
        self.line += passed.count("\n") + passed.count("\r") - passed.count("\r\n")
        self.position = end


def well_formed(dialect: Dialect, *, unambiguous: bool) -> str:
    """A Polars regex for the subset of the grammar that Polars splits as `Records` does.

    Quotes only surround fields, and lines end in LF or CRLF. `unambiguous` also excludes
    multi-line fields that could be rows between stray quotes.
    """
    mark, quote = (rf"\x{ord(it):02x}" for it in (dialect.separator, dialect.quote))

    def without(characters: str) -> str:
        return f"(?:[^{quote}{characters}]|{quote}{quote})*"

    inside = without("")
    if unambiguous and dialect.declared_quote is None:
        harmless = f"|{without(mark)}|{inside}{mark} {inside}" if dialect.usually_quotes else ""
        inside = without(r"\r\n") + harmless
    field = rf"(?:{quote}(?:{inside}){quote}|[^{quote}{mark}\r\n]*)"
    return rf"\A(?:{field}(?:{mark}|\r?\n))*\z"


def whole_records(lines: bytes, quote: bytes) -> bytes:
    """Drop the last record of well-formed lines if its quote is still open."""
    end = len(lines)
    quotes = lines.count(quote) if quote and quote in lines else 0
    while quotes % 2:
        start = lines.rfind(b"\n", 0, lines.rfind(quote, 0, end)) + 1
        quotes -= lines.count(quote, start, end)
        end = start
    return lines[:end]


def may_end_in_quotes(blocks: Iterable[bytes], quote: str) -> bool:
    """Whether text without escapes may end inside a quoted field."""
    return sum(block.count(quote.encode()) for block in blocks) % 2 == 1


def rows_ignoring_quotes(record: str, separator: str) -> list[list[str]]:
    """Split a record as if its quotes were plain text."""
    return [line.split(separator) for line in re.split(LINE_END, record) if line.strip()]


def quoted_spans(record: str) -> list[str]:
    """The parts of a record that lie between double quotes."""
    return re.findall(r'"[^"]*+(?:""[^"]*+)*+"', record)
