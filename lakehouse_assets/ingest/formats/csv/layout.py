"""Detecting a delimited file's separator and header."""

from collections.abc import Sequence, Set
from dataclasses import replace
from typing import NamedTuple

from lakehouse_assets.errors import BadFileError
from lakehouse_assets.ingest.formats.csv.ambiguity import may_be_rows, swallowed_rows
from lakehouse_assets.ingest.formats.csv.dialect import Dialect
from lakehouse_assets.ingest.formats.csv.grammar import Records
from lakehouse_assets.ingest.formats.header import SAMPLE_ROWS, Record, find_header, has_header
from lakehouse_assets.ingest.schema.columns import loose
from lakehouse_assets.model.sources.files import FileOptions


class Layout(NamedTuple):
    dialect: Dialect
    headers: list[str | None]
    """One for each field of a row."""
    required: int
    """How many fields a row must have. The rest have no header and may be left out."""
    offset: int
    """The number of characters before the first row."""
    line: int
    has_header: bool = True

    @property
    def widths(self) -> range:
        """How many fields a row may have."""
        return range(self.required, len(self.headers) + 1)


class _Score(NamedTuple):
    """How well a separator fits. Earlier fields weigh more."""

    known_names: int = 0
    splits: bool = False
    has_rows: bool = False
    next_row_agrees: bool = False
    earliness: int = 0
    share_that_agrees: float = 0
    width: int = 0


class _Trial(NamedTuple):
    score: _Score
    separator: str
    outcome: Layout | BadFileError | None


def find_layout(
    text: str, line: int, dialects: Sequence[Dialect], expected: Set[str], source: FileOptions
) -> Layout | None:
    """Try each dialect on the start of a file and pick the best. None if there is no row."""
    trials = [_try(text, line, it, expected, source) for it in dialects]
    best, *others = sorted(trials, key=lambda trial: trial.score, reverse=True)
    if isinstance(best.outcome, BadFileError):
        raise best.outcome
    if best.score.width > 1 and others and others[0].score == best.score:
        raise BadFileError(
            f"line {line}: the fields may be separated by {best.separator!r} or by "
            f"{others[0].separator!r}. Say which, as in "
            f"lh.Files(..., separator={others[0].separator!r})."
        )
    return best.outcome


def _try(text: str, line: int, dialect: Dialect, expected: Set[str], source: FileOptions) -> _Trial:
    separator, records = dialect.separator, Records(text, dialect, line, final=False)
    rows: list[Record] = []
    ends: list[tuple[int, int]] = []
    try:
        for row in records:
            if not rows and may_be_rows(
                records.latest, dialect, range(row.reach, len(row.cells) + 1)
            ):
                raise swallowed_rows(row.number)
            rows.append(row)
            ends.append((records.position, records.line))
            if len(rows) == SAMPLE_ROWS:
                break
    except BadFileError as error:
        # Later faults are met again when the rows are read.
        if not rows:
            return _Trial(_Score(splits=separator in text.partition("\n")[0]), separator, error)
    if not rows:
        return _Trial(_Score(splits=separator in text, earliness=1), separator, None)
    if source.columns and not has_header(rows, source.columns, "line"):
        header = Record(0, list(source.columns))
        layout = Layout(dialect, _padded(header, rows), header.reach, 0, line, False)
        width = len(rows[0].cells)
        score = _score([header, *rows], 0, set())
        return _Trial(score._replace(splits=width > 1, width=width), separator, layout)
    declared = set(map(loose, source.schema or ()))
    try:
        is_first = source.header_row or source.columns
        at = 0 if is_first else find_header(rows, expected, "line", declared)
        _check_apostrophes(rows[at], dialect)
    except BadFileError as error:
        widths = [len(row.cells) for row in rows]
        at = widths.index(max(widths, key=widths.count))
        return _Trial(_score(rows, at, expected), separator, error)
    header, below = rows[at], rows[at + 1 :]
    dialect = replace(dialect, spaced=_is_spaced(header, below))
    layout = Layout(dialect, _padded(header, below), header.reach, *ends[at])
    return _Trial(_score(rows, at, expected), separator, layout)


def _check_apostrophes(header: Record, dialect: Dialect) -> None:
    names = [it.strip() for it in header.filled]
    is_wrapped = all(len(it) > 2 and it[0] == it[-1] == "'" for it in names)
    if names and is_wrapped and dialect.declared_quote is None:
        raise BadFileError(
            f"line {header.number}: apostrophes surround the names. If they are the file's quotes, "
            "pass quote=\"'\" to lh.Files. If they are plain text, pass quote='\"'."
        )


def _padded(header: Record, below: Sequence[Record]) -> list[str | None]:
    """The headers, plus a nameless one if every row ends in an extra separator."""
    is_trailing = len(below) > 1 and all(row.cells[len(header.cells) :] == [None] for row in below)
    return [*header.cells, None] if is_trailing else list(header.cells)


def _is_spaced(header: Record, below: Sequence[Record]) -> bool:
    later = header.cells[1:]
    return (
        bool(later)
        and all(cell and cell == " " + cell.strip() for cell in later)
        and not (header.cells[0] or "").startswith(" ")
        and any(cell and cell.startswith(" ") for row in below for cell in row.cells[1:])
    )


def _score(rows: Sequence[Record], at: int, expected: Set[str]) -> _Score:
    header = rows[at]
    width = len(header.cells)
    agree = [header.reach <= len(row.cells) and row.reach <= width for row in rows[at + 1 :]]
    return _Score(
        known_names=header.matches(expected),
        splits=width > 1 or len(rows[0].cells) > 1,
        has_rows=True,
        next_row_agrees=all(agree[:1]),
        earliness=-at,
        share_that_agrees=sum(agree) / len(agree) if agree else 1,
        width=width,
    )
