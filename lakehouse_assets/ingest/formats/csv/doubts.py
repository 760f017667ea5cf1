"""Signs, over a whole delimited file, that it has another quote or escape than it is read with."""

import re

from lakehouse_assets.errors import BadFileError
from lakehouse_assets.ingest.formats.csv.dialect import NAME_THE_ESCAPE, Dialect
from lakehouse_assets.ingest.formats.csv.records import NAME_THE_QUOTE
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


def swallowed_rows(line: int) -> BadFileError:
    return BadFileError(
        f"line {line}: a quote opens a field of several lines, each of which could be a row. "
        + _NAME_EITHER
    )


class Doubts:
    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self._has_quoted = self._has_escapes = self._has_paths = False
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

    def may_escape(self, lines: bytes) -> bool:
        """Whether the rows of these lines need `check_backslashes`."""
        if self._dialect.declared_escape is not None or (at := lines.find(b"\\")) < 0:
            return False
        self._has_paths |= bool(_PATH.search(lines, max(at - 3, 0), at + 4096))
        return not self._has_paths

    def check_backslashes(self, chunk: Chunk) -> None:
        """`\\N` alone is text, or null in a typed column. Beside `a\\tb`, it shows escapes."""
        for column in chunk.frame.iter_columns():
            if not self._null and (at := column.index_of("\\N")) is not None:
                self._null = chunk.place(at)
            self._has_escapes = self._has_escapes or column.str.contains(_ESCAPED).any()
        if self._null and self._has_escapes:
            raise BadFileError(
                f"{self._null}: \\N is how a file with escapes writes null, and other values seem "
                f'to have escapes too. {NAME_THE_ESCAPE} If they are plain text, pass escape="".'
            )
