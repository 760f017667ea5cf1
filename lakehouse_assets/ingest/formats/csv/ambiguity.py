"""Refusing delimited text whose rows would differ under another quote or escape character."""

import re

from lakehouse_assets.errors import BadFileError
from lakehouse_assets.ingest.formats.csv.dialect import NAME_THE_ESCAPE, Dialect
from lakehouse_assets.ingest.formats.csv.grammar import (
    NAME_THE_QUOTE,
    quoted_spans,
    rows_ignoring_quotes,
)
from lakehouse_assets.ingest.formats.header import is_value
from lakehouse_assets.ingest.schema.chunk import Chunk

_NAME_EITHER = f"{NAME_THE_QUOTE} If they surround fields, pass quote='\"'."
# A writer that escapes would have doubled this backslash.
_PATH = re.compile(rb'[\n\t,;|"][A-Za-z]:\\\w')
_ESCAPE = r"""\\[\\bfnrtvZ0"',;|]"""
# Each of its backslashes is an escape, and it is no path such as C:\temp.
_ESCAPED = (
    rf"^(?:[^\\]?|[^\\][^:\\]|[^\\]{{3,}}){_ESCAPE}(?:[^\\]|{_ESCAPE})*$"
    rf"|^[^\\]:\\\\(?:[^\\]|{_ESCAPE})*$"
)


def may_be_rows(record: str, dialect: Dialect, widths: range) -> bool:
    """Whether a multi-line record could as well be several rows with stray quotes."""
    if dialect.declared_quote is not None:
        return False
    rows = rows_ignoring_quotes(record, separator := dialect.separator)
    fitting = [row for row in rows if len(row) in widths]
    if len(fitting) < 2:
        return False
    has_values = any(all(map(is_value, it)) for it in zip(*fitting, strict=False))
    all_fit = len(fitting) == len(rows)
    if not dialect.usually_quotes:
        return has_values or all_fit
    # A separator with a space after it is punctuation, as in an address.
    spans = (it for it in quoted_spans(record) if dialect.spaced or f"{separator} " not in it)
    multiline = (it for it in spans if "\n" in it or "\r" in it)
    return has_values and all_fit and any(separator in it for it in multiline)


def swallowed_rows(line: int) -> BadFileError:
    return BadFileError(
        f"line {line}: a quote opens a field of several lines, each of which could be a row. "
        + _NAME_EITHER
    )


class DialectCheck:
    """Collects evidence, over a whole file, that it is read with the wrong quote or escape."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self._has_quoted = self._has_escapes = self._has_paths = False
        self._stray: int | None = None
        self._null: str | None = None

    def check_quotes(self, *, quoted: bool, stray: int | None) -> None:
        """Refuse a TSV file with both stray quotes, as in 5", and quoted fields, as in "Heroes"."""
        self._has_quoted, self._stray = self._has_quoted or quoted, self._stray or stray
        if self._dialect.rarely_quotes and self._has_quoted and self._stray:
            raise BadFileError(
                f"line {self._stray}: a quote is plain text here, yet quotes surround other "
                f"fields of the file. {_NAME_EITHER}"
            )

    def may_escape(self, lines: bytes) -> bool:
        """Whether the rows of these lines need `check_backslashes`."""
        if self._dialect.declared_escape is not None or (at := lines.find(b"\\")) < 0:
            return False
        self._has_paths |= bool(_PATH.search(lines, max(at - 3, 0), at + 4096))
        return not self._has_paths

    def check_backslashes(self, chunk: Chunk) -> None:
        """Refuse a file with both `\\N` and values like `a\\tb`. Either alone may be plain text."""
        for column in chunk.frame.iter_columns():
            if not self._null and (at := column.index_of("\\N")) is not None:
                self._null = chunk.place(at)
            self._has_escapes = self._has_escapes or column.str.contains(_ESCAPED).any()
        if self._null and self._has_escapes:
            raise BadFileError(
                f"{self._null}: \\N is how a file with escapes writes null, and other values seem "
                f'to have escapes too. {NAME_THE_ESCAPE} If they are plain text, pass escape="".'
            )
