"""A workbook's sheet, whatever its format, and its cells as text."""

import re
from collections.abc import Callable, Iterator
from datetime import date, datetime, time
from typing import Any, NamedTuple

from lakehouse_assets.errors import BadFileError
from lakehouse_assets.ingest.formats.header import Record
from lakehouse_assets.ingest.schema import limits
from lakehouse_assets.ingest.schema.json.values import Number

Cell = tuple[int, Any, str]
"""Its column from 0, its value, and its number format. A formula with no result has `...`."""
Rows = Iterator[tuple[int, list[Cell]]]


class Sheet(NamedTuple):
    title: str
    is_visible: bool
    rows: Callable[[], Rows]
    """Yields each row's number and its non-empty cells."""

    def records(self, expansion: limits.Expansion, *, is_chosen: bool = True) -> Iterator[Record]:
        """Yield the non-empty rows as text, with numeric cells as `Number`."""
        for number, cells in self.rows():
            texts: list[str | None] = [None] * max((it[0] + 1 for it in cells), default=0)
            # Gaps and shared strings take no room in the file.
            size = 32 * (len(texts) - len(cells))
            for column, value, shown in cells:
                if value is ... and is_chosen:
                    raise _uncalculated(self.title, number, column)
                texts[column] = text = _text(value, shown)
                size += len(text)
            expansion.add(size)
            if (record := Record(number, texts)).filled:
                yield record


def _uncalculated(title: str, row: int, column: int) -> BadFileError:
    return BadFileError(
        f'sheet "{title}", cell {_letters(column)}{row}: the formula has no saved result. '
        "Open and save the workbook in a spreadsheet, or deliver values."
    )


def _letters(column: int) -> str:
    return (_letters(column // 26 - 1) if column >= 26 else "") + chr(ord("A") + column % 26)


def _text(value: Any, shown: str) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int | float):
        digits = repr(value).removesuffix(".0")
        # The format 00000 is how a postcode keeps its leading zeros.
        if digits.isdigit() and re.fullmatch("0+", shown):
            digits = digits.zfill(len(shown))
        return Number(digits)
    if isinstance(value, datetime):
        day_only = value.time() == time() and "h" not in shown.lower()
        return value.date().isoformat() if day_only else value.isoformat(" ")
    return value.isoformat() if isinstance(value, date | time) else str(value)
