"""Signs, over a whole delimited file, that it has another quote or escape than it is read with."""

from collections.abc import Set

import polars as pl

from lakehouse_assets.errors import BadFileError
from lakehouse_assets.ingest.chunk import Chunk
from lakehouse_assets.ingest.csv_dialect import NAME_THE_ESCAPE, Dialect
from lakehouse_assets.ingest.csv_records import NAME_THE_QUOTE

_NAME_EITHER = f"{NAME_THE_QUOTE} If they surround fields, pass quote='\"'."


def swallowed_rows(line: int) -> BadFileError:
    return BadFileError(
        f"line {line}: a quote opens a field of several lines, each of which could be a row. "
        + _NAME_EITHER
    )


class Doubts:
    def __init__(self, dialect: Dialect, typed: Set[str]) -> None:
        """`typed` are the columns in which `\\N` is null anyway."""
        self._dialect, self._typed = dialect, typed
        self._has_quoted = self._has_escapes = False
        self._stray: int | None = None
        self._null: str | None = None

    def check_quotes(self, *, quoted: bool, stray: int | None) -> None:
        """A writer that leaves 5" bare does not quote, so its "Heroes" must keep the quotes."""
        self._has_quoted, self._stray = self._has_quoted or quoted, self._stray or stray
        if self._dialect.may_not_quote and self._has_quoted and self._stray:
            raise BadFileError(
                f"line {self._stray}: a quote is plain text here, yet quotes surround other "
                f"fields of the file. {_NAME_EITHER}"
            )

    def check_backslashes(self, chunk: Chunk) -> None:
        """Only a writer that escapes writes `\\N`."""
        if self._dialect.declared_escape is not None:
            return
        for column in chunk.frame.iter_columns():
            if (at := column.index_of("\\N")) is not None:
                is_text = column.name not in self._typed
                self._null = chunk.place(at) if is_text or not self._null else self._null
                self._has_escapes |= is_text
        escaped = pl.any_horizontal(pl.all().str.contains(r"\\[\\bfnrtvZ0]").any())
        self._has_escapes = self._has_escapes or chunk.frame.select(escaped).item()
        if self._null and self._has_escapes:
            raise BadFileError(
                f"{self._null}: \\N is how a file with escapes writes null. {NAME_THE_ESCAPE} "
                'If they are plain text, pass escape="".'
            )
