"""Dropping repeated headers and rows of totals from a CSV file or a sheet."""

import re
from collections.abc import Callable, Iterable, Iterator, Set
from dataclasses import replace
from math import isclose

import polars as pl

from lakehouse_assets.errors import BadFileError
from lakehouse_assets.ingest.schema.chunk import Chunk
from lakehouse_assets.ingest.schema.columns import loose
from lakehouse_assets.ingest.schema.spellings import is_missing, number_readings

TOTAL = r"(?:grand )?totals?|sum"
_LABEL = re.compile(rf"(?i)\s*(?:{TOTAL}):?\s*")
# A byte-order mark before a quoted name leaves its quotes in the field.
_AROUND = ' \t\ufeff"'
_SIEVED_NAMES = 200
_Sums = dict[tuple[str, str], float]
"""Sums by column and decimal mark."""


def data_rows(
    chunks: Iterable[Chunk], reread: Callable[[], Iterable[Chunk]], typed: Set[str]
) -> Iterator[Chunk]:
    """Drop those rows, and list them in `left_out`. `typed` are the columns that are not text.

    Only a row with a total's label makes it read the file again, for the sums.
    """
    sums, start, count = _ColumnSums(reread), 0, 0
    held: Chunk | None = None

    def ending(row: Chunk, at: int) -> Chunk:
        if not sums.is_total(row, at, start):
            return row
        return replace(row.slice(0, 0), left_out=(f"{row.place(0)} (the sums above it)",))

    for chunk in chunks:
        if not (height := chunk.frame.height):
            yield chunk
            continue
        repeats = _repeated_headers(chunk, typed)
        if held:
            yield ending(held, count - 1) if repeats[:1] == [0] else held
        held, notes = None, {}
        for at in repeats:
            is_labelled = at and _is_labelled(chunk, at - 1)
            if is_labelled and sums.is_total(chunk.slice(at - 1, 1), count + at - 1, start):
                notes[at - 1] = "the sums above it"
            notes[at], start = "the header again", count + at + 1
        # Only what follows shows whether it is the last of its table.
        if height - 1 not in notes and _is_labelled(chunk, height - 1):
            held, chunk = chunk.slice(height - 1, 1), chunk.slice(0, height - 1)
        count += height
        yield _without(chunk, notes) if notes else chunk
    if held:
        yield ending(held, count - 1)


def _without(chunk: Chunk, notes: dict[int, str]) -> Chunk:
    rows = pl.int_range(chunk.frame.height, eager=True)
    kept = rows.filter(~rows.is_in(list(notes)))
    return replace(
        chunk,
        frame=chunk.frame[kept],
        place=lambda at: chunk.place(kept[at]),
        exact={name: column[kept] for name, column in chunk.exact.items()},
        left_out=tuple(f"{chunk.place(at)} ({why})" for at, why in notes.items()),
    )


def _repeated_headers(chunk: Chunk, typed: Set[str]) -> list[int]:
    headers = {name: it.strip(_AROUND) for name, it in chunk.headers.items()}
    if not headers or _has_numeric_column(chunk.frame, headers):
        return []
    names = [loose(headers.get(it, "")) for it in chunk.frame.columns]
    first, repeats = chunk.frame[next(iter(headers))], []
    sieve = _header_pattern(tuple(headers.values())[:_SIEVED_NAMES])
    suspects = first.str.contains(sieve).arg_true()
    for name in list(headers)[1:3] if len(suspects) > 0 and len(headers) <= _SIEVED_NAMES else ():
        suspects = suspects.filter(chunk.frame[name].gather(suspects).str.contains(sieve))
    for at in suspects:
        row = [loose((it or "").strip(_AROUND)) for it in chunk.frame.row(at)]
        # In a lone column of words, the header's word may be a value too.
        if row == names and (len(headers) > 1 or first.name in typed or first[at][0] == "\ufeff"):
            repeats.append(at)
        elif row != names and sorted(row) == sorted(names):
            raise BadFileError(
                f"{chunk.place(at)}: the header comes again, with its columns in another order. "
                "Deliver each export as a file of its own."
            )
    return repeats


def _has_numeric_column(frame: pl.DataFrame, headers: dict[str, str]) -> bool:
    """Whether every value of some column starts with a digit, so no row can be a header."""
    if any(it.lstrip()[:1].isdigit() for it in headers.values()):
        return False
    column = next((frame[it] for it in headers if (frame[it][0] or "")[:1].isdigit()), None)
    return column is not None and str(column.min()) >= "0" and str(column.max()) < ":"


def _header_pattern(headers: tuple[str, ...]) -> str:
    """A regex for the start of any header, ignoring case and word separators."""
    names = (re.sub(r"[\s_-]", "", it) for it in headers)
    gap = r'[ \t\r\n\x{feff}"_-]*'
    forms = (gap.join([*map(pl.escape_regex, it[:16]), "$" * (len(it) <= 16)]) for it in names)
    return f"(?i)^{gap}(?:{'|'.join(forms)})"


def _is_labelled(chunk: Chunk, at: int) -> bool:
    label = next((it for it in chunk.frame.row(at) if it and it.strip()), "")
    return bool(_LABEL.fullmatch(label))


def _matches_sums(row: Chunk, sums: _Sums) -> bool:
    """Whether the row has numbers, each its column's sum under either decimal mark."""
    figures = [it for it in row.frame if it[0] and not is_missing(it)[0]][1:]
    return bool(figures) and all(
        any(
            it[0] is not None and isclose(it[0], sums.get((cell.name, it.name), 0), abs_tol=1e-6)
            for it in _numbers(cell)
        )
        for cell in figures
    )


def _numbers(text: pl.Series) -> pl.DataFrame:
    plain = text.str.replace_all(r"\p{Sc}", "")
    return number_readings(plain, pl.Float64()).cast(pl.Float64, strict=False)


def _add(sums: _Sums, more: _Sums) -> None:
    sums.update({key: sums.get(key, 0) + it for key, it in more.items()})


class _ColumnSums:
    """Sums each column in a second, lazy pass over the file."""

    def __init__(self, reread: Callable[[], Iterable[Chunk]]) -> None:
        self._frames = (it.frame for read in [reread] for it in read())
        self._at, self._rest = 0, pl.DataFrame()
        self._in_all: _Sums = {}

    def is_total(self, row: Chunk, at: int, start: int) -> bool:
        """Whether row `at` holds the sums of the rows from `start`, or of all data rows."""
        _add(self._in_all, self._sums_up_to(start))
        _add(self._in_all, own := self._sums_up_to(at))
        is_total = start < at and (_matches_sums(row, own) or _matches_sums(row, self._in_all))
        if is_total:
            self._sums_up_to(at + 1)
        return is_total

    def _sums_up_to(self, stop: int) -> _Sums:
        sums: _Sums = {}
        while self._at < stop:
            frame = self._rest if self._rest.height else next(self._frames, None)
            if frame is None:  # It has changed, which the load will notice.
                break
            frame, self._rest = frame.head(stop - self._at), frame.slice(stop - self._at)
            self._at += frame.height
            for column in frame:
                _add(sums, {(column.name, it.name): float(it.sum()) for it in _numbers(column)})
        return sums
