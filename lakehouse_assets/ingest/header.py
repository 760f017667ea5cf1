"""Finding the header among a table's first rows."""

import re
from collections.abc import Sequence, Set
from typing import NamedTuple

from lakehouse_assets.errors import BadFileError
from lakehouse_assets.ingest.columns import loose

SAMPLE_ROWS = 50
_VALUE = re.compile(r"\s*[-+]?\d[\d\s.,:/TZ+-]*")


class Record(NamedTuple):
    number: int
    """Its first line, or its row in the sheet."""
    cells: list[str | None]

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell and not cell.isspace()]

    @property
    def reach(self) -> int:
        """How far it goes, to its last filled cell."""
        return max(
            (at for at, cell in enumerate(self.cells, 1) if cell and cell.strip()), default=0
        )

    def matches(self, expected: Set[str]) -> int:
        return len(expected & set(map(loose, self.filled))) if expected else 0


def find_header(rows: Sequence[Record], expected: Set[str], unit: str) -> int:
    """Give the header's index among rows that are not empty. What lies above it is a title.

    Taking a row for a title loses it, so that needs evidence, and doubt is an error.
    """
    at = _by_names(rows, expected)
    if at is not None:
        return at
    at = _by_shape(rows)
    rival = at if at and not _has_title(rows, at) else _rival(rows, at, expected)
    if rival:
        raise BadFileError(
            f"{unit} {rows[0].number}: this may be the header, or a title above the header in "
            f"{unit} {rows[rival].number}. Say which, as in "
            f"lh.Files(..., header_row={rows[rival].number})."
        )
    if _VALUE.fullmatch(rows[at].filled[0]):
        raise BadFileError(
            f'{unit} {rows[at].number}: "{rows[at].filled[0][:40]}" looks like a value, not a '
            "column's name. Add a header to the file, or say where it is, as in "
            f"lh.Files(..., header_row={rows[at].number})."
        )
    return at


def _by_names(rows: Sequence[Record], expected: Set[str]) -> int | None:
    best, most, widest = None, 0, 0
    for at, row in enumerate(rows):
        # A row below one just as full is data, even if it holds a column's name.
        matches = row.matches(expected) if len(row.filled) >= widest else 0
        if matches >= max(most, 1) and (len(row.filled) > widest or matches == widest > 1):
            best, most = at, matches
        widest = max(widest, len(row.filled))
    return best


def _by_shape(rows: Sequence[Record]) -> int:
    """Give the first row that spans the table, if it could be a header."""
    reach = max(row.reach for row in rows)
    for at, row in enumerate(rows):
        if row.reach == reach or (len(row.filled) > 1 and _heads_the_next(rows, at)):
            spans_more = at and len(row.filled) > max(len(it.filled) for it in rows[:at])
            return at if spans_more and not _VALUE.fullmatch(row.filled[0]) else 0
    return 0


def _heads_the_next(rows: Sequence[Record], at: int) -> bool:
    row, below = rows[at], rows[at + 1 : at + 3]
    return not _has_values(row) and all(it.reach <= row.reach for it in below)


def _has_title(rows: Sequence[Record], at: int) -> bool:
    header, above, below = rows[at], rows[:at], rows[at + 1 :]
    set_apart = header.number > above[-1].number + 1
    heads_values = any(map(_has_values, below))
    if _has_values(header):
        return set_apart and all(len(row.filled) == 1 for row in above)
    if any(len(row.filled) > 1 for row in above):
        return set_apart or (heads_values and all(map(_is_remark, above)))
    # One column of "Doe, John" must not pass for a title above two columns.
    prose = any(cell.startswith(" ") for cell in header.filled)
    titled = all(" " in row.filled[0].strip() or len(row.cells) > 1 for row in above)
    return set_apart or heads_values or (titled and bool(below) and not prose)


def _rival(rows: Sequence[Record], at: int, expected: Set[str]) -> int | None:
    """Find a better header below, as there is under a title that is as wide as its table."""
    for other, row in enumerate(rows[at + 1 : at + 6], at + 1):
        if _has_values(row):
            continue
        odd_above = _has_values(rows[at]) or row.number > rows[other - 1].number + 1
        heads_values = other == at + 1 and any(map(_has_values, rows[other + 1 : other + 2]))
        if row.matches(expected) or (odd_above and heads_values and row.reach >= rows[at].reach):
            return other
    return None


def _is_remark(row: Record) -> bool:
    first, *rest = row.filled
    return not rest or first.endswith(":") or rest[0].startswith(" ") or _has_values(row)


def _has_values(row: Record) -> bool:
    return any(_VALUE.fullmatch(cell) for cell in row.filled)
