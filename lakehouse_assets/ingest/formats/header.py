"""Finding the header among a table's first rows."""

import re
from collections.abc import Sequence, Set
from itertools import islice
from typing import NamedTuple

from lakehouse_assets.errors import BadFileError
from lakehouse_assets.ingest.formats.header_words import share_of_names, stands_for_a_value
from lakehouse_assets.ingest.schema.columns import loose
from lakehouse_assets.ingest.schema.spellings import MISSING
from lakehouse_assets.model.quoting import quoted

SAMPLE_ROWS = 50
_NOTES = 5
_NO_NAMES = "it has none of the table's column names, so it may be a row of data"
_VALUE = re.compile(r"\s*[-+]?\d[\d\s.,:/TZ+-]*")
_KINDS = {
    "year": re.compile(r"(?:19|20)\d\d"),
    "time": re.compile(r"\d+(?:[-/:]\d|\.\d\d?\.\d).*"),
    "number": _VALUE,
}
_DIGITS = re.compile(r"\d+")
# Words that are values, and no column's name.
_DATUM = re.compile(
    r"(?i)[^@\s]+@[^@\s]+\.[a-z]+|https?://\S+|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|true|false"
)


class Record(NamedTuple):
    """A row of a delimited file or a sheet, as text."""

    number: int
    """Its first line, or its row in the sheet."""
    cells: list[str | None]

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell and not cell.isspace()]

    @property
    def reach(self) -> int:
        """The number of cells up to the last one that is not blank."""
        return max(
            (at for at, cell in enumerate(self.cells, 1) if cell and cell.strip()), default=0
        )

    def matches(self, expected: Set[str]) -> int:
        return len(expected & set(map(loose, self.filled))) if expected else 0


def is_value(cell: str) -> bool:
    """Whether it is a number, a date or a time."""
    return bool(_VALUE.fullmatch(cell))


def find_header(
    rows: Sequence[Record], expected: Set[str], unit: str, declared: Set[str] = frozenset()
) -> int:
    """The header's index among the non-empty `rows`. The rows above it are a title.

    A row taken for a title is lost, so an ambiguous case is an error. `expected` are the table's
    column names, and `declared` those from the schema, which no file need have had yet.
    """
    if (at := _by_names(rows, expected)) is not None:
        _check_no_rows_above(rows, at, unit)
        # A note such as "Date,2026-03-04" may hold one of the names too.
        rival = _above_values(rows, at)
        if not rival or rows[rival].matches(expected) < rows[at].matches(expected):
            return at
    else:
        at = _by_shape(rows)
        rival = at if at and not _has_title(rows, at) else _below_wide_title(rows, at, expected)
        rival = rival or _above_values(rows, at) or _below_notes(rows, at)
    if rival:
        raise BadFileError(
            f"{unit} {rows[0].number}: this may be the header, or a title above the header in "
            f"{unit} {rows[rival].number}. Say which, as in "
            f"lh.Files(..., header_row={rows[rival].number})."
        )
    header, below = rows[at], rows[at + 1 :]
    doubt = _data_by_values(header, below, expected) or _data_by_words(
        header, below, expected, declared
    )
    if doubt:
        raise BadFileError(
            f"{unit} {rows[at].number}: {doubt}. If the file has no header, name its columns, as "
            'in lh.Files(..., columns=["id", "name"]). If this is the header, pass '
            f"header_row={rows[at].number}."
        )
    return at


def has_header(rows: Sequence[Record], names: Sequence[str], unit: str) -> bool:
    """Whether the first row holds most of the declared `names`, and so is a header after all."""
    expected = set(map(loose, names))
    header = next((row for row in rows if row.matches(expected) * 2 > len(names)), None)
    if header is not None and header is not rows[0]:
        raise BadFileError(
            f"{unit} {header.number}: this looks like a header, so the rows above may be a title "
            "or data. Take it or the title out of the file, or leave out columns in lh.Files."
        )
    return header is not None


def _check_no_rows_above(rows: Sequence[Record], at: int, unit: str) -> None:
    """Refuse data above the header, as left by sorting a file's lines or joining two files."""
    full = [it for it in rows[:at] if it.reach == rows[at].reach]
    kinds = {_kind(it.filled[0]) for it in (*full, *rows[at + 1 : at + 2])}
    if full and None not in kinds:
        raise BadFileError(
            f"{unit} {rows[at].number}: this is the header, yet {unit} {full[0].number} above it "
            "looks like a row of data. Deliver the file with its header first, or pass "
            f"header_row={rows[at].number} to lh.Files to skip what lies above."
        )


def _data_by_values(row: Record, below: Sequence[Record], expected: Set[str]) -> str | None:
    """Why the supposed header may be data, judging by its numbers and dates, or None."""
    values = {at: cell for at, cell in enumerate(row.cells) if cell and _VALUE.fullmatch(cell)}
    is_strange = bool(expected) and not row.matches(expected)
    if values:
        first = next(iter(values.values()))
        # Years, days or 1, 2, 3 may head the columns of a cross table.
        counted = [str(number) for number in range(len(values) + 1)]
        is_series = len(values) > 1 and list(values.values()) in (counted[:-1], counted[1:])
        is_alike = not is_series and all(_is_like_below(*it, below) for it in values.items())
        if first == row.filled[0] or is_strange or (is_alike and not expected):
            return f"{quoted(first[:40])} looks like a value, not a column's name"
    if is_strange and len(row.filled) == len(expected) > 1:
        return _NO_NAMES
    return None


def _data_by_words(
    row: Record, below: Sequence[Record], expected: Set[str], declared: Set[str]
) -> str | None:
    """Why the supposed header may be data, where the rows below hold only words too, or None."""
    below = [it for it in below if not _is_repeat(it, row)]
    columns = [(cell.strip(), _column(below, at)) for at, cell in enumerate(row.cells) if cell]
    if any(not is_value(cell) and any(map(is_value, cells)) for cell, cells in columns):
        return None
    share = share_of_names(row.filled)
    for cell, cells in columns:
        is_datum = _DATUM.fullmatch(cell) and (len(cell) > 5 or not share)
        if is_datum or (share <= 0.5 and _recurs(cell, cells) and not is_value(cell)):
            return f"{quoted(cell[:40])} looks like a value, not a column's name"
    if expected and not row.matches(expected) and (len(columns) > 1 or expected - declared):
        return _NO_NAMES
    return None


def _recurs(cell: str, cells: Sequence[str]) -> bool:
    """Whether the cell recurs in `cells` if digits are ignored, as SKU-17 does in SKU-18."""
    form = _DIGITS.sub("0", cell.strip())
    return len(form) > 1 and any(_DIGITS.sub("0", it) == form for it in cells)


def _column(rows: Sequence[Record], at: int) -> list[str]:
    """The cells of one column, without blanks and placeholders such as "n/a"."""
    cells = (cell.strip() for row in rows for cell in row.cells[at : at + 1] if cell)
    return [cell for cell in cells if cell.lower() not in MISSING]


def _kind(text: str) -> str | None:
    return next((name for name, form in _KINDS.items() if form.fullmatch(text.strip())), None)


def _is_like_below(column: int, value: str, below: Sequence[Record]) -> bool:
    kinds = [found for cell in _column(below, column) if (found := _kind(cell))]
    return kinds.count(_kind(value) or "") * 2 > len(kinds) if kinds else _kind(value) == "number"


def _by_names(rows: Sequence[Record], expected: Set[str]) -> int | None:
    """The index of the row that has most of the table's column names."""
    best, most, widest = None, 0, 0
    for at, row in enumerate(rows):
        # A row below one just as full is data, even if it holds a column's name.
        matches = row.matches(expected) if len(row.filled) >= widest else 0
        # The same names further down are a header that comes again.
        is_better = len(row.filled) > widest or most < matches == widest > 1
        if matches >= max(most, 1) and is_better:
            best, most = at, matches
        widest = max(widest, len(row.filled))
    return best


def _by_shape(rows: Sequence[Record]) -> int:
    """The index of the first row that spans the table, or 0 if that cannot be a header."""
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


def _below_wide_title(rows: Sequence[Record], at: int, expected: Set[str]) -> int | None:
    """Find a better header below, as there is under a title that is as wide as its table."""
    for other, row in enumerate(rows[at + 1 : at + 6], at + 1):
        if _has_values(row):
            continue
        odd_above = _has_values(rows[at]) or row.number > rows[other - 1].number + 1
        heads_values = other == at + 1 and any(map(_has_values, rows[other + 1 : other + 2]))
        if row.matches(expected) or (odd_above and heads_values and row.reach >= rows[at].reach):
            return other
    return None


def _above_values(rows: Sequence[Record], at: int) -> int | None:
    """Find a row of words below `at` where a column of values starts, as it does under a header."""
    near = range(at + 1, min(len(rows) - 1, max(at + _NOTES, (at + len(rows)) // 2) + 1))
    heads = (it for it in near if _has_values(rows[it + 1]) and _could_head(rows[it], rows[at]))
    for other in islice(heads, 3):
        row, above, below = rows[other], rows[at:other], rows[other + 1 :]
        if any(it and _recurs(it, _column(below, n)) for n, it in enumerate(row.cells)):
            continue
        for column in range(row.reach):
            kinds = set(map(_kind, _column(below, column)))
            heading = [it for it in _column([row], column) if not stands_for_a_value(it)]
            starts = kinds and None not in kinds and heading
            if starts and not kinds & set(map(_kind, _column(above, column))):
                return other
    return None


def _below_notes(rows: Sequence[Record], at: int) -> int | None:
    """Find a row of words under rows that are written as notes, or that a gap sets apart."""
    for other in range(at + 1, min(at + 1 + _NOTES, len(rows) - 1)):
        last, row, following = rows[other - 1 : other + 2]
        is_note = all(_is_note(it) for it in rows[at:other]) and not _is_note(row)
        set_apart = other == at + 1 and _is_gap(last, row) and not _is_gap(row, following)
        if (is_note or set_apart) and _could_head(row, rows[at]):
            return other
    return None


def _could_head(row: Record, first: Record) -> bool:
    names = row.filled
    is_full = len(set(names)) == len(names) >= len(first.filled)
    # A first row of names is no note, unless this one reads as much like names.
    is_outdone = share_of_names(first.filled) > max(0.5, share_of_names(names))
    return is_full and not is_outdone and not _is_repeat(row, first) and not _has_values(row)


def _is_repeat(row: Record, header: Record) -> bool:
    return {loose(it).strip('"') for it in row.filled} == set(map(loose, header.filled))


def _is_note(row: Record) -> bool:
    return any(
        it.startswith("# ") or it.rstrip().endswith(":") or ": " in it for it in row.filled[:1]
    )


def _is_gap(row: Record, following: Record) -> bool:
    lines = 1 + sum(len(re.findall(r"\r\n|\n|\r", cell)) for cell in row.cells if cell)
    return following.number > row.number + lines


def _is_remark(row: Record) -> bool:
    first, *rest = row.filled
    return not rest or first.endswith(":") or rest[0].startswith(" ") or _has_values(row)


def _has_values(row: Record) -> bool:
    return any(_VALUE.fullmatch(cell) for cell in row.filled)
