"""The slow, thorough way through delimited text.

The standard library's reader cannot tell `""` from an empty field, and its limit on a field's
length is global to the process.
"""

import re
from collections.abc import Iterator

from lakehouse_assets.errors import BadFileError
from lakehouse_assets.ingest import limits
from lakehouse_assets.ingest.header import Record
from lakehouse_assets.model.quoting import quoted

_END = r"\r\n|\n|\r|\Z"
_QUOTED = r'"([^"]*+(?:""[^"]*+)*+)"'
_UNQUOTED_LINE = re.compile(rf'([^"\r\n]*+)(?:{_END})')
_CLOSED = re.compile(_QUOTED)
_EMPTY_LINES = re.compile(r"[ \t\r\n]*[\r\n]")


class Records:
    """The records of a text that ends at a line's end, less the empty ones.

    `position` and `line` say how far it has been read. Unless the text is `final`, reading stops
    before a record whose quote is still open.
    """

    def __init__(
        self, text: str, separator: str, line: int, *, final: bool, spaced: bool = False
    ) -> None:
        self.position, self.line = 0, line
        self._text, self._separator, self._final = text, separator, final
        mark, pad = re.escape(separator), "" if separator == " " else " *+"
        self._quoted = re.compile(rf"{pad}{_QUOTED}{pad}({mark}|{_END})")
        self._spaced, space = spaced, f"(?:(?<={mark}) )?" if spaced else ""
        self._bare = re.compile(rf"{space}([^{mark}\r\n]*+)({mark}|{_END})")

    def __iter__(self) -> Iterator[Record]:
        text = self._text
        while self.position < len(text):
            line = self.line
            if empty := _EMPTY_LINES.match(text, self.position):
                self._advance(empty.end())
                continue
            cells: list[str | None] | None
            if not self._spaced and (simple := _UNQUOTED_LINE.match(text, self.position)):
                cells = [cell or None for cell in simple[1].split(self._separator, limits.COLUMNS)]
                self.position, self.line = simple.end(), line + 1
            elif (cells := self._field_by_field()) is None:
                return
            if len(cells) > limits.COLUMNS:
                raise limits.too_many_columns(f"line {line}")
            if any(cell and not cell.isspace() for cell in cells):
                yield Record(line, cells)

    def _field_by_field(self) -> list[str | None] | None:
        text, at = self._text, self.position
        cells: list[str | None] = []
        while len(cells) <= limits.COLUMNS:
            if field := self._quoted.match(text, at):
                cells.append(field[1].replace('""', '"'))
            elif text.startswith('"', at) and not self._is_plain_quote(at):
                return None
            else:
                field = self._bare.match(text, at)
                assert field
                cells.append(field[1] or None)
            at = field.end()
            if field[2] != self._separator:
                break
        self._advance(at)
        return cells

    def _is_plain_quote(self, at: int) -> bool:
        """Judge a field that starts with a quote, yet is not a quoted field."""
        closed = _CLOSED.match(self._text, at)
        if closed is None and not self._final:
            return False
        if closed is None:
            raise BadFileError(
                f"line {self.line}: a quote is never closed, so the file may be cut short. "
                "Deliver it again, whole."
            )
        # Most writers of tab-separated text never quote.
        if self._separator == "\t" and not re.search(r"[\t\r\n]", closed[1]):
            return True
        raise BadFileError(
            f"line {self.line}: text follows the closing quote of {quoted(repr(closed[0][:40]))}. "
            'Quote the whole field, and write a quote inside it as "".'
        )

    def _advance(self, end: int) -> None:
        passed = self._text[self.position : end]
        self.line += passed.count("\n") + passed.count("\r") - passed.count("\r\n")
        self.position = end
